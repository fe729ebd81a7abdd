"""Network namespaces for the live scripts that are written in Python."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

CLONE_NEWNET = 0x40000000


def run(line: str) -> None:
    subprocess.run(line.split(), check=True, stdout=subprocess.DEVNULL)


@contextmanager
def inside(namespace: str) -> Iterator[None]:
    def enter(descriptor: int) -> None:
        if ctypes.CDLL(None).setns(descriptor, CLONE_NEWNET):
            raise OSError(f"cannot enter or leave {namespace}")

    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{namespace}") as other:
        enter(other.fileno())
        try:
            yield
        finally:
            enter(home.fileno())


def make_namespaces(stack: ExitStack) -> list[str]:
    """The left, the middle and the right. Without IPv6, they send nothing unasked."""
    names = [f"pktsieve-{os.getpid()}-{part}" for part in ("left", "middle", "right")]
    for name in names:
        run(f"ip netns add {name}")
        stack.callback(run, f"ip netns delete {name}")
        with inside(name), suppress(FileNotFoundError):
            Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    return names
