#!/usr/bin/env python3
"""Put faults to an inline daemon, under TCP and numbered UDP, and measure each fault's gap.

It runs as root, in network namespaces of its own, and restarts the daemon as systemd would. A bridge has
while_down = "forward", and a queue's rule has --queue-bypass. It fails if the TCP connection breaks, a datagram arrives
twice, a listed one gets through that no counter owns up to, or the daemon's count differs from the far end's.
"""

import argparse
import ctypes
import itertools
import json
import os
import re
import signal
import socket
import statistics
import struct
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from namespaces import inside, make_namespaces, run

PR_SET_CHILD_SUBREAPER = 36
FAR_END = ("192.0.2.130", 9000)
RESTART_SECONDS = 0.2
DISK_BYTES = 4 << 20
LIST = "never in th[e] data"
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


def make_network(stack: ExitStack, is_routed: bool) -> list[str]:
    left, middle, right = names = make_namespaces(stack)
    for port, end, number in (("wan", left, 2), ("lan", right, 130)):
        mac = f"02:00:00:00:00:{number:02x}"
        run(f"ip -n {middle} link add name {port} address {mac} up type veth peer name eth0 address {mac} netns {end}")
        run(f"ip -n {end} address add 192.0.2.{number}/{25 if is_routed else 24} dev eth0")
        # AF_XDP cannot finish a peer's checksums.
        run(f"ip netns exec {end} ethtool -K eth0 tx off")
        run(f"ip -n {end} link set dev eth0 up")
        if is_routed:
            # With no ARP, the far end gets only what the daemon has counted.
            run(f"ip -n {middle} address add 192.0.2.{number - 1}/25 dev {port}")
            run(f"ip -n {middle} neighbour add 192.0.2.{number} lladdr {mac} dev {port}")
            run(f"ip -n {end} neighbour add 192.0.2.{number - 1} lladdr {mac} dev eth0")
            run(f"ip -n {end} route add default via 192.0.2.{number - 1}")
    run(f"ip -n {middle} link add name spare up type veth peer name unused")
    if is_routed:
        with inside(middle):
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
            for queue, port in enumerate(("wan", "lan")):
                run(f"iptables -A FORWARD -i {port} -j NFQUEUE --queue-num {queue} --queue-bypass")
    return names


class Traffic:
    """A datagram about every millisecond, and one connection that echoes."""

    def __init__(self, left: str, right: str) -> None:
        self.left, self.right = left, right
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
        self.is_over, self.flows = threading.Event(), threading.Event()
        self.flows.set()
        self.problems: list[str] = []
        for work in (self.send_all, self.receive_all, self.echo):
            threading.Thread(target=work, daemon=True).start()

    def send(self, word: bytes, number: int = 0) -> None:
        self.sender.sendto(DATAGRAM.pack(word, number), FAR_END)

    def poison(self, word: bytes, times: int = 1) -> None:
        """Sends it from a port of its own, each time with a listed datagram behind it."""
        with inside(self.left), socket.socket(type=socket.SOCK_DGRAM) as sender:
            for _ in range(times):
                sender.sendto(DATAGRAM.pack(word, 0), FAR_END)
                self.send(b"evil")
                time.sleep(0.01)

    def far_end_count(self) -> int:
        with inside(self.right):
            row = Path("/proc/thread-self/net/dev").read_text().partition("eth0:")[2]
        return int(row.split()[1])

    def send_all(self) -> None:
        while self.flows.wait() and not self.is_over.wait(0.001):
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
                self.flows.wait()
        except OSError as error:
            self.problems.append(f"the connection broke: {error}")

    def longest_gap(self, first: int, last: int) -> float:
        times = sorted(self.arrived[number] for number in range(first, last) if number in self.arrived)
        times = [self.sent[first], *times, self.sent[last]]
        return max(later - earlier for earlier, later in itertools.pairwise(times))


class Daemon:
    def __init__(self, args: argparse.Namespace, namespace: str, folder: Path) -> None:
        self.program, self.namespace, self.folder = args.pktsieve.resolve(), namespace, folder
        self.config = "" if args.mode == "nfqueue" else 'while_down = "forward"\n'
        self.config += f'[control]\nsocket = "control.sock"\nstate = "state"\n[processor]\ndevice = "{args.device}"\n'
        for queue, (name, to) in enumerate((("wan", "lan"), ("lan", "wan"))):
            bridge = f'interface = "{name}"\nmode = "{args.mode}"\nto = "{to}"'
            self.config += f"[ports.{name}]\n{f'nfqueue = {queue}' if args.mode == 'nfqueue' else bridge}\n"
        self.config += '[ports.evidence]\nfile = "disk/evidence.pcapng"\nmax_files = 2\nrotate_size = "1MiB"\n'
        self.config += '[[filters]]\nuse = "fragile.cl"\nargs.turns = 1\naction = ["copy:evidence", "drop"]\n'
        self.config += '[[filters]]\nuse = "regex"\nargs = { patterns = "list", scope = "stream" }\n'
        (folder / "fragile.cl").write_text(FILTER)
        (folder / "list").write_text(LIST)
        self.spawn(self.config)

    def spawn(self, config: str) -> None:
        (self.folder / "config.toml").write_text(config)
        command = [self.program, "run", "--json", "-c", self.folder / "config.toml"]
        with inside(self.namespace), (self.folder / "log").open("w") as log, (self.folder / "ends").open("a") as ends:
            # Only its id is used, as its successors have no other handle.
            self.first = subprocess.Popen(command, stdout=ends, stderr=log)
        self.id = self.first.pid

    def ctl(self, *words: str, fails: bool = False) -> str:
        command = [str(self.program), "ctl", "--socket", str(self.folder / "control.sock"), *words]
        done = subprocess.run(command, capture_output=True, check=False, text=True)
        if bool(done.returncode) != fails:
            raise OSError(f"ctl {words[0]} said: {done.stdout}{done.stderr}")
        return done.stdout

    def await_judging(self) -> None:
        while "ready:" not in (log := (self.folder / "log").read_text()):
            if os.waitpid(self.id, os.WNOHANG)[0]:
                raise OSError(f"pktsieve did not start:\n{log}")
            time.sleep(0.05)
        while json.loads(self.ctl("stats", "--json"))["state"] != "judging":
            time.sleep(0.05)

    def counters(self) -> dict[str, int]:
        """Sums over all its processes that have not been killed."""
        lines = [*(self.folder / "ends").read_text().splitlines(), self.ctl("stats", "--json")]
        ports = [json.loads(line)["ports"]["wan"] for line in lines]
        return {key: sum(port[key] for port in ports) for key in ("forwarded", "unjudged")}

    def end(self, cause: signal.Signals) -> None:
        os.kill(self.id, cause)
        os.waitpid(self.id, 0)

    def start_again(self, cause: signal.Signals, config: str = "") -> None:
        self.end(cause)
        time.sleep(RESTART_SECONDS)
        self.spawn(config or self.config)

    def hand_over(self) -> None:
        successor = int(re.findall(r"\d+", self.ctl("restart"))[0])
        os.waitpid(self.id, 0)
        self.id = successor

    def with_config(self, config: str, command: str, fails: bool) -> None:
        (self.folder / "config.toml").write_text(config)
        self.ctl(command, fails=fails)
        (self.folder / "config.toml").write_text(self.config)


@dataclass
class Fault:
    cause: Callable[[], object]
    # False where counts end with a process, or packets pass that no process sees.
    is_counted: bool = True


def faults(daemon: Daemon, traffic: Traffic, is_routed: bool) -> dict[str, Fault]:
    def freeze() -> None:
        os.kill(daemon.id, signal.SIGSTOP)
        time.sleep(1)
        os.kill(daemon.id, signal.SIGCONT)

    def refused_start() -> None:
        daemon.start_again(signal.SIGTERM, "nonsense")
        daemon.start_again(signal.SIGCONT)

    def bad_list() -> None:
        (daemon.folder / "list").write_text("(")
        daemon.ctl("reload", fails=True)
        daemon.start_again(signal.SIGTERM)
        daemon.await_judging()
        (daemon.folder / "list").write_text(LIST)
        daemon.ctl("reload")

    def change_ports() -> None:
        daemon.with_config(daemon.config + '[ports.spare]\ninterface = "spare"\n', "reload", fails=False)
        daemon.ctl("reload")

    def full_disk() -> None:
        with suppress(OSError):
            (daemon.folder / "disk/ballast").write_bytes(bytes(DISK_BYTES))
        traffic.poison(b"evil", 50)
        daemon.hand_over()
        traffic.poison(b"evil", 50)
        (daemon.folder / "disk/ballast").unlink()

    def fail(word: bytes, times: int = 1) -> None:
        before = json.loads(daemon.ctl("stats", "--json"))["device_failures"]
        traffic.poison(word, times)
        while json.loads(daemon.ctl("stats", "--json"))["device_failures"] == before:
            time.sleep(0.1)

    return {
        "crashing filter": Fault(lambda: fail(b"boom")),
        "stop and start": Fault(lambda: daemon.start_again(signal.SIGTERM), not is_routed),
        "looping filter": Fault(lambda: fail(b"loop")),
        "kill": Fault(lambda: daemon.start_again(signal.SIGKILL), is_counted=False),
        "200 crashes": Fault(lambda: fail(b"boom", 200)),
        "freeze": Fault(freeze),
        "refused start": Fault(refused_start, not is_routed),
        "bad list": Fault(bad_list, not is_routed),
        "bad reload": Fault(lambda: daemon.with_config("nonsense", "reload", fails=True)),
        "changed ports": Fault(change_ports),
        "refused restart": Fault(lambda: daemon.with_config("nonsense", "restart", fails=True)),
        "ctl restart": Fault(daemon.hand_over),
        "full disk": Fault(full_disk),
    }


def take_stock(daemon: Daemon, traffic: Traffic) -> dict[str, int]:
    """Sends listed datagrams, and then counts while nothing is on its way."""
    traffic.poison(b"evil", 20)
    traffic.flows.clear()
    while True:
        arrived = traffic.far_end_count()
        # The kernel's count is fetched once a second.
        time.sleep(1.2)
        stock = daemon.counters() | {"arrived": traffic.far_end_count(), "listed": traffic.listed}
        if stock["arrived"] == arrived:
            traffic.flows.set()
            time.sleep(0.1)
            return stock


def main(args: argparse.Namespace) -> list[str]:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    with ExitStack() as stack:
        is_routed, folder = args.mode == "nfqueue", Path(stack.enter_context(TemporaryDirectory()))
        left, middle, right = make_network(stack, is_routed)
        (folder / "disk").mkdir()
        run(f"mount -t tmpfs -o size={DISK_BYTES} tmpfs {folder}/disk")
        stack.callback(run, f"umount --lazy {folder}/disk")
        daemon = Daemon(args, middle, folder)
        stack.callback(lambda: daemon.end(signal.SIGKILL))
        daemon.await_judging()
        print(f"judging on {json.loads(daemon.ctl('stats', '--json'))['device']}")
        traffic, gaps, missing = Traffic(left, right), defaultdict(list), defaultdict(list)
        stack.callback(traffic.is_over.set)
        end, before = time.monotonic() + args.seconds, take_stock(daemon, traffic)
        for name, fault in itertools.cycle(faults(daemon, traffic, is_routed).items()):
            if time.monotonic() > end:
                break
            first = len(traffic.sent) - 1
            fault.cause()
            daemon.await_judging()
            time.sleep(0.3)
            last, after = len(traffic.sent) - 1, take_stock(daemon, traffic)
            gaps[name].append(1000 * traffic.longest_gap(first, last))
            missing[name].append(sum(number not in traffic.arrived for number in range(first, last)))
            change, before = {key: after[key] - before[key] for key in after}, after
            is_untrue = change["forwarded"] != change["arrived"] or change["listed"] > change["unjudged"]
            if is_untrue if fault.is_counted else change["listed"] > max(change["unjudged"], 0):
                traffic.problems.append(f"{name}: the counters do not match the far end: {change}")
        print(f"{'fault':<16}{'times':>8}{'median gap, ms':>16}{'longest':>10}{'most lost':>11}")
        for name, ours in gaps.items():
            print(f"{name:<16}{len(ours):>8}{statistics.median(ours):>16.0f}{max(ours):>10.0f}{max(missing[name]):>11}")
        print(f"listed datagrams that passed: {traffic.listed}")
        return list(traffic.problems)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pktsieve", type=Path)
    parser.add_argument("mode", choices=["packet", "xdp", "nfqueue"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=600)
    try:
        sys.exit("\n".join(main(parser.parse_args())) or None)
    except (OSError, subprocess.SubprocessError) as problem:
        sys.exit(f"fault-campaign: {problem}")
