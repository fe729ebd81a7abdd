"""The guest's first process: runs the cases that it is given, reports each on the second serial port, and ends."""

import json
import os
import shutil
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

from .cases import CASES
from .daemon import BINARY, POCL_SETTINGS
from .rig import Failure, Rig, name_cards

SHARED = Path("/run/lab")


def run_case(name: str) -> tuple[bool, str]:
    try:
        with ExitStack() as stack:
            return True, CASES[name](Rig(stack, SHARED / f"{name}.log"))
    except (Failure, OSError) as failure:
        traceback.print_exc()
        return False, "; ".join([str(failure), *getattr(failure, "__notes__", [])])


def main() -> None:
    if os.getpid() != 1:
        sys.exit("this takes over a machine's interfaces, so only scripts/test-drivers.py runs it, in its guest")
    os.environ |= POCL_SETTINGS | {"PATH": "/usr/sbin:/usr/bin", "TMPDIR": "/run", "POCL_CACHE_DIR": "/run/pocl"}
    shutil.copy(SHARED / "pktsieve", BINARY)
    shutil.copytree(SHARED / "pocl", "/run/pocl")
    name_cards()
    passed = []
    with open("/dev/ttyS1", "w") as report:
        for name in sys.argv[1:]:
            print(f"case {name}", flush=True)
            started = time.monotonic()
            has_passed, remark = run_case(name)
            passed += [name] * has_passed
            verdict = "ok" if has_passed else "FAILED"
            print(f"{verdict:6} {name:24} {time.monotonic() - started:3.0f} s  {remark}", file=report, flush=True)
    (SHARED / "passed.json").write_text(json.dumps(passed))
    Path("/proc/sysrq-trigger").write_text("b")


main()
