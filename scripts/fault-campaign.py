#!/usr/bin/env python3
"""Put faults to a bridge with while_down = "forward", under TCP and numbered UDP, and measure each fault's gap.

It runs as root, in network namespaces of its own, and restarts the daemon as systemd would. It fails if the TCP
connection breaks, a datagram arrives twice, or a listed one gets through a daemon whose counters deny it.
"""

import argparse
import ctypes
import itertools
import json
import os
import signal
import socket
import statistics
import struct
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

CLONE_NEWNET = 0x40000000
FAR_END = ("192.0.2.2", 9000)
RESTART_SECONDS = 0.2
DATAGRAM = struct.Struct("!4sQ")
FILTER = """#include "pktsieve.h"
FILTER fragile(const packet *pkt, global volatile uint *turns)
{
    uint word = pkt->protocol == PROTO_UDP && pkt->payload_len >= 4 ? load_be32(pkt->payload) : 0;
    while (word == 0x6c6f6f70) // "loop"
        turns[0]++;
    if (word == 0x626f6f6d) // "boom"
        turns[1ul << 44]++;
    return word == 0x6576696c; // "evil"
}
"""


def run(line: str) -> None:
    subprocess.run(line.split(), check=True, stdout=subprocess.DEVNULL)


@contextmanager
def inside(namespace: str) -> Iterator[None]:
    def enter(descriptor: int) -> None:
        if ctypes.CDLL(None).setns(descriptor, CLONE_NEWNET):
            raise OSError(f"cannot enter or leave {namespace}")

    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{namespace}") as other:
        enter(other.fileno())
        yield
        enter(home.fileno())


def make_network(stack: ExitStack) -> list[str]:
    left, middle, right = names = [f"pktsieve-{os.getpid()}-{part}" for part in ("left", "middle", "right")]
    for name in names:
        run(f"ip netns add {name}")
        stack.callback(run, f"ip netns delete {name}")
    for port, end, number in (("wan", left, 1), ("lan", right, 2)):
        run(f"ip -n {middle} link add name {port} up type veth peer name eth0 netns {end}")
        run(f"ip -n {end} address add 192.0.2.{number}/24 dev eth0")
        # AF_XDP cannot finish a peer's checksums.
        run(f"ip netns exec {end} ethtool -K eth0 tx off")
        run(f"ip -n {end} link set dev eth0 up")
    return names


class Traffic:
    """A datagram about every millisecond, and one connection that echoes."""

    def __init__(self, left: str, right: str) -> None:
        with inside(right):
            self.receiver, listener = socket.socket(type=socket.SOCK_DGRAM), socket.create_server(FAR_END)
            self.receiver.bind(FAR_END)
        with inside(left):
            self.sender, client = socket.socket(type=socket.SOCK_DGRAM), socket.create_connection(FAR_END, 30)
        self.ends = (client, listener.accept()[0])
        self.ends[1].settimeout(30)
        # By number: when each was sent, and when it arrived.
        self.sent: list[float] = []
        self.arrived: dict[int, float] = {}
        self.listed = 0
        self.is_over = threading.Event()
        self.problems: list[str] = []
        for work in (self.send_all, self.receive_all, self.echo):
            threading.Thread(target=work, daemon=True).start()

    def send(self, word: bytes, number: int = 0) -> None:
        self.sender.sendto(DATAGRAM.pack(word, number), FAR_END)

    def send_all(self) -> None:
        while not self.is_over.wait(0.001):
            self.sent.append(time.monotonic())
            self.send(b"good", len(self.sent) - 1)

    def receive_all(self) -> None:
        while True:
            word, number = DATAGRAM.unpack(self.receiver.recv(DATAGRAM.size))
            self.listed += word == b"evil"
            if word == b"good":
                if number in self.arrived:
                    self.problems.append(f"datagram {number} arrived twice")
                self.arrived[number] = time.monotonic()

    def echo(self) -> None:
        try:
            for number in itertools.count():
                text = b"%019d\n" % number * 500
                for sender, receiver in (self.ends, self.ends[::-1]):
                    sender.sendall(text)
                    if receiver.makefile("rb").read(len(text)) != text:
                        raise OSError("other bytes arrived")
                time.sleep(0.01)
        except OSError as error:
            self.problems.append(f"the connection broke: {error}")

    def longest_gap(self, first: int, last: int) -> float:
        times = sorted(self.arrived[number] for number in range(first, last) if number in self.arrived)
        times = [self.sent[first], *times, self.sent[last]]
        return max(later - earlier for earlier, later in itertools.pairwise(times))


class Daemon:
    def __init__(self, program: Path, namespace: str, folder: Path, mode: str) -> None:
        self.program, self.namespace, self.folder = program, namespace, folder
        self.config = 'while_down = "forward"\n[control]\nsocket = "control.sock"\n[processor]\ndevice = "cpu"\n'
        for name, to in (("wan", "lan"), ("lan", "wan")):
            self.config += f'[ports.{name}]\ninterface = "{name}"\nmode = "{mode}"\nto = "{to}"\n'
        self.config += '[[filters]]\nuse = "fragile.cl"\nargs.turns = 1\n'
        (folder / "fragile.cl").write_text(FILTER)
        self.spawn(self.config)

    def spawn(self, config: str) -> None:
        (self.folder / "config.toml").write_text(config)
        with inside(self.namespace), (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen([self.program, "run", "-c", self.folder / "config.toml"], stderr=log)

    def ctl(self, *words: str) -> subprocess.CompletedProcess[bytes]:
        command = [str(self.program), "ctl", "--socket", str(self.folder / "control.sock"), *words]
        return subprocess.run(command, capture_output=True, check=False)

    def await_ready(self) -> None:
        while "ready:" not in (log := (self.folder / "log").read_text()):
            if self.process.poll() is not None:
                raise OSError(f"pktsieve did not start:\n{log}")
            time.sleep(0.05)

    def restart(self, config: str = "") -> None:
        self.process.wait(30)
        time.sleep(RESTART_SECONDS)
        self.spawn(config or self.config)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def faults(daemon: Daemon, traffic: Traffic) -> dict[str, Callable[[], None]]:
    def end_by(cause: Callable[[], None]) -> Callable[[], None]:
        def fault() -> None:
            cause()
            daemon.restart()

        return fault

    def freeze() -> None:
        daemon.process.send_signal(signal.SIGSTOP)
        time.sleep(1)
        daemon.process.send_signal(signal.SIGCONT)

    def refused_start() -> None:
        daemon.process.terminate()
        daemon.restart("nonsense")

    def bad_reload() -> None:
        (daemon.folder / "config.toml").write_text("nonsense")
        daemon.ctl("reload")

    return {
        "stop and start": end_by(lambda: daemon.process.terminate()),
        "kill": end_by(daemon.kill),
        "freeze": freeze,
        "refused start": end_by(refused_start),
        "bad reload": bad_reload,
        "crashing filter": end_by(lambda: traffic.send(b"boom")),
        "looping filter": end_by(lambda: traffic.send(b"loop")),
    }


def check_judging(daemon: Daemon, traffic: Traffic) -> int:
    """Returns how many listed datagrams got through, as on a busy machine a lease can lapse."""

    def counters() -> dict[str, int]:
        # The kernel's count is fetched once a second.
        time.sleep(1.2)
        stats: dict[str, int] = json.loads(daemon.ctl("stats", "--json").stdout)
        return stats

    before, earlier = counters(), traffic.listed
    for _ in range(100):
        traffic.send(b"evil")
        time.sleep(0.002)
    after = counters()
    passed, dropped, unjudged = traffic.listed - earlier, *(after[key] - before[key] for key in ("dropped", "unjudged"))
    if passed > unjudged or (dropped != 100 and not unjudged):
        traffic.problems.append(f"of 100 listed, {passed} arrived; {dropped} count as dropped, {unjudged} as unjudged")
    return passed


def main(args: argparse.Namespace) -> list[str]:
    with ExitStack() as stack:
        left, middle, right = make_network(stack)
        daemon = Daemon(args.pktsieve.resolve(), middle, Path(stack.enter_context(TemporaryDirectory())), args.mode)
        stack.callback(daemon.kill)
        daemon.await_ready()
        traffic, gaps, passed = Traffic(left, right), defaultdict(list), 0
        stack.callback(traffic.is_over.set)
        end = time.monotonic() + args.seconds
        for name, fault in itertools.cycle(faults(daemon, traffic).items()):
            passed += check_judging(daemon, traffic)
            if time.monotonic() > end:
                break
            first = len(traffic.sent) - 1
            fault()
            daemon.await_ready()
            time.sleep(0.3)
            gaps[name].append(1000 * traffic.longest_gap(first, len(traffic.sent) - 20))
        print(f"{'fault':<16}{'times':>8}{'median gap, ms':>16}{'longest':>10}")
        for name, ours in gaps.items():
            print(f"{name:<16}{len(ours):>8}{statistics.median(ours):>16.0f}{max(ours):>10.0f}")
        print(f"listed datagrams that passed between faults: {passed}")
        return list(traffic.problems)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pktsieve", type=Path)
    parser.add_argument("mode", choices=["packet", "xdp"])
    parser.add_argument("--seconds", type=float, default=600)
    try:
        sys.exit("\n".join(main(parser.parse_args())) or None)
    except (OSError, subprocess.SubprocessError) as problem:
        sys.exit(f"fault-campaign: {problem}")
