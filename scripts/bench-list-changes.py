#!/usr/bin/env python3
"""Times `ctl list add` on long lists. The daemon listens on the loopback of a network namespace of its own.

Usage, as root: bench-list-changes.py PKTSIEVE [ENTRIES]
"""

import ipaddress
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ADDS = 600
RANDOM = random.Random(1)
LISTS: list[tuple[str, str, Callable[[], str]]] = [
    ("ip_list", "list", lambda: str(ipaddress.IPv4Address(RANDOM.randrange(11 << 24, 100 << 24)))),
    ("literals", "patterns", lambda: RANDOM.randbytes(8).hex()),
    ("domains", "list", lambda: f"n{RANDOM.randbytes(6).hex()}.example"),
]


def milliseconds(command: list[str], folder: Path) -> float:
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return 1000 * (time.perf_counter() - started)


def measure(pktsieve: str, entries: int, use: str, argument: str, entry: Callable[[], str], folder: Path) -> None:
    (folder / "list").write_text("".join(entry() + "\n" for _ in range(entries)))
    (folder / "c.toml").write_text(
        "control = { socket = 's', state = 'state' }\nports.lo = { interface = 'lo' }\n"
        f"[[filters]]\nuse = '{use}'\nargs.{argument} = 'list'\n"
    )
    start = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$0" run -c c.toml', pktsieve]
    with (folder / "log").open("w") as log, subprocess.Popen(start, cwd=folder, stderr=log) as daemon:
        try:
            while "ready" not in (folder / "log").read_text() and daemon.poll() is None:
                time.sleep(0.1)
            ctl = [pktsieve, "ctl", "--socket", "s", "list"]
            idle = statistics.median(milliseconds([*ctl, "changes", use], folder) for _ in range(21))
            adds = sorted(milliseconds([*ctl, "add", use, entry()], folder) for _ in range(ADDS))
        finally:
            daemon.terminate()
    print(f"{use:10} {idle:9.1f} {adds[ADDS // 2]:7.1f} {adds[ADDS * 99 // 100]:7.1f} {adds[-1]:7.1f}")


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    pktsieve, entries = str(Path(sys.argv[1]).resolve()), int(sys.argv[2]) if sys.argv[2:] else 1_000_000
    print("ms         no change  median     p99   worst")
    for use, argument, entry in LISTS:
        with tempfile.TemporaryDirectory() as folder:
            measure(pktsieve, entries, use, argument, entry, Path(folder))


if __name__ == "__main__":
    main()
