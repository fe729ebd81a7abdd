"""pktsieve between a rig's ports, and its counters against the peers'."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .rig import Failure, Rig, eventually, require

BINARY = "/run/pktsieve"
CONFIG = Path("/run/pktsieve.toml")
START_SECONDS = 180

# With these, the host compiles the very kernels that the guest's CPU needs.
POCL_SETTINGS = {"POCL_LLVM_CPU_NAME": "nehalem", "POCL_KERNELLIB_NAME": "sse41", "POCL_MAX_PTHREAD_COUNT": "1"}

MARK = b"evil"
LITERALS = f'[[filters]]\nuse = "literals"\nargs = {{ patterns = ["{MARK.decode()}"] }}\n'
CUTOFF = '[[filters]]\nuse = "flow_cutoff"\nargs = { packets = 10 }\naction = "forward"\n' + LITERALS
CHAINS = (LITERALS, CUTOFF)


def bridge_config(ports: tuple[str, str], modes: tuple[str, str], chain: str, threads: tuple[int, int] = (1, 1)) -> str:
    tables = (
        f'[ports.{name}]\ninterface = "{port}"\nmode = "{mode}"\nto = "{to}"\nthreads = {count}\n'
        for name, to, port, mode, count in zip("ab", "ba", ports, modes, threads)
    )
    top = "offload = true\n" if chain == CUTOFF else ""
    # An emulated CPU can take longer over a batch than a real one may.
    return top + "".join(tables) + '[processor]\ndevice = "cpu"\ndeadline = "60s"\n' + chain


class Daemon:
    def __init__(self, rig: Rig, config: str) -> None:
        self.rig, self.before = rig, rig.frames_at_peers()
        self.summary: dict[str, Any] = {}
        # How many frames each side has got, and how many the chain should have dropped.
        self.arrived, self.marked = [0, 0], 0
        CONFIG.write_text(config)
        with rig.log.open("w") as log:
            command = [BINARY, "run", "--json", "-c", str(CONFIG)]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        rig.stack.callback(self.process.wait)
        rig.stack.callback(self.process.kill)
        has_settled = eventually(lambda: "ready:" in self.log() or self.process.poll() is not None, START_SECONDS)
        require(has_settled, "it neither started nor ended")

    def log(self) -> str:
        return self.rig.log.read_text()

    def refusal(self) -> str | None:
        """Why it did not start."""
        return None if self.process.poll() is None else self.log().partition("error: ")[2].strip() or "it gave no cause"

    def stop(self) -> None:
        self.process.terminate()
        try:
            output = self.process.communicate(timeout=30)[0]
        except subprocess.TimeoutExpired:
            raise Failure("it did not stop") from None
        require(self.process.returncode == 0, f"it ended with status {self.process.returncode}")
        self.summary = json.loads(output)
        self.rig.log.with_suffix(".json").write_bytes(output)

        def have_all_arrived() -> bool:
            self.arrived = [now - then for now, then in zip(self.rig.frames_at_peers(), self.before)]
            return bool(sum(self.arrived) >= self.summary["forwarded"])

        eventually(have_all_arrived, 2)

    def counts(self) -> str:
        keys = [key for key in ("forwarded", "offloaded", "dropped", "lost") if key in self.summary]
        causes = [f"{cause} {count}" for cause, count in self.summary["lost_by_cause"].items() if count]
        return ", ".join([*(f"{key} {self.summary[key]}" for key in keys), *causes, f"arrived {sum(self.arrived)}"])

    def bindings(self) -> list[str]:
        """What the log says of each AF_XDP binding."""
        return [line.partition("AF_XDP in ")[2] for line in self.log().splitlines() if "AF_XDP in " in line]

    def remark(self) -> str:
        return "; ".join([self.counts(), *dict.fromkeys(self.bindings())])

    @contextmanager
    def forwarding(self, merges: bool = False) -> Iterator[None]:
        """Stops it after the traffic. A super-frame counts once, so where GRO `merges`, more frames may arrive."""
        require(self.refusal() is None, f"it did not start: {self.refusal()}")
        try:
            try:
                self.rig.await_links()
                has_noticed = eventually(lambda: self.log().count("link is up") >= self.log().count("link is down"))
                require(has_noticed, "it did not notice that the links came up")
                yield
                self.rig.await_quiet()
            finally:
                self.stop()
            for port, arrived in zip("ba", self.arrived):
                forwarded = self.summary["ports"][port]["forwarded"]
                is_right = 0 < forwarded <= arrived if merges else forwarded == arrived
                require(is_right, f"port {port} counts {forwarded} as forwarded, and {arrived} arrived")
            require(self.summary["dropped"] == self.marked, f"it should have dropped {self.marked}")
            require(self.summary["lost"] == 0, "it lost frames")
        except (Failure, OSError) as failure:
            if self.summary:
                failure.add_note(self.remark())
            raise
