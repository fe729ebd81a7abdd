#!/usr/bin/env python3
"""Measure a live bridge beside its peers, between network namespaces of its own. It runs as root.

Senders have the upper half of the CPUs, and whatever bridges them the lower half. The kernel's bridge needs none of its
own. Each row of the output is a line of JSON, with the medians of some rounds.
"""

import argparse
import itertools
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Process
from pathlib import Path
from tempfile import TemporaryDirectory

from namespaces import inside, make_namespaces, run

FAR_END = "192.0.2.2"
CPUS = sorted(os.sched_getaffinity(0))
BRIDGING, SENDING = CPUS[: len(CPUS) // 2], CPUS[len(CPUS) // 2 :]
UDP_SEGMENT = 103
SMALL_PAYLOAD = 18
WARM_UP_SECONDS = 0.5
# What a bridge may lose and still count as keeping up.
MOST_LOST = 0.005


@dataclass
class Link:
    args: argparse.Namespace
    folder: Path
    stack: ExitStack
    left: str
    middle: str
    right: str
    daemon: int = 0

    def start(self, namespace: str, cpus: Sequence[int], command: Sequence[object]) -> subprocess.Popen[bytes]:
        """It is ended with the link."""
        words = ["taskset", "-c", ",".join(map(str, cpus)), *map(str, command)]
        with inside(namespace), (self.folder / namespace).open("w") as log:
            process = subprocess.Popen(words, stdout=log, stderr=log, cwd=self.folder)
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)
        return process

    def fork(self, work: Callable[..., None], *arguments: object) -> None:
        process = Process(target=work, args=arguments)
        process.start()
        self.stack.callback(process.join)
        self.stack.callback(process.kill)

    def await_log(self, process: subprocess.Popen[bytes], text: str) -> None:
        while text not in (log := (self.folder / self.middle).read_text()):
            if process.poll() is not None:
                raise OSError(f"{process.args!r} did not start:\n{log}")
            time.sleep(0.02)

    def count(self, namespace: str, field: int) -> int:
        """Of eth0: 0 for bytes received, 1 for packets received, and 9 for packets sent."""
        with inside(namespace):
            return int(Path("/proc/thread-self/net/dev").read_text().partition("eth0:")[2].split()[field])

    def rate(self, count: Callable[[], float]) -> float:
        time.sleep(WARM_UP_SECONDS)
        before, started = count(), time.monotonic()
        time.sleep(self.args.seconds)
        return (count() - before) / (time.monotonic() - started)

    def daemons_seconds(self) -> float:
        """With its judge's."""
        tasks = list(Path(f"/proc/{self.daemon}/task").glob("*"))
        children = [child for task in tasks for child in (task / "children").read_text().split()]
        tasks += [task for child in children for task in Path(f"/proc/{child}/task").glob("*")]
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


Bridge = Callable[[Link], None]
Measure = Callable[[Link], dict[str, float]]


@contextmanager
def make_link(args: argparse.Namespace, queues: int) -> Iterator[Link]:
    with ExitStack() as stack:
        left, middle, right = make_namespaces(stack)
        link = Link(args, Path(stack.enter_context(TemporaryDirectory())), stack, left, middle, right)
        sizes = f"numrxqueues {queues} numtxqueues {queues}"
        for port, end, host in (("wan", link.left, 1), ("lan", link.right, 2)):
            run(f"ip -n {link.middle} link add name {port} up {sizes} type veth peer name eth0 {sizes} netns {end}")
            run(f"ip -n {end} address add 192.0.2.{host}/24 dev eth0")
            run(f"ip -n {end} link set dev eth0 up")
        # Made-up traffic is between these, and for nobody's MAC address, so the far end only counts it.
        run(f"ip -n {link.right} link set dev lo up")
        run(f"ip -n {link.right} route add local 198.18.0.0/15 dev lo")
        while "state UP" not in subprocess.check_output(["ip", "-n", link.left, "link", "show", "eth0"], text=True):
            time.sleep(0.05)
        yield link


def kernel(link: Link) -> None:
    run(f"ip -n {link.middle} link add name bridge up type bridge mcast_snooping 0")
    for port in ("wan", "lan"):
        run(f"ip -n {link.middle} link set dev {port} master bridge")
    with inside(link.middle), suppress(FileNotFoundError):
        Path("/proc/sys/net/bridge/bridge-nf-call-iptables").write_text("0")


def pktsieve(
    device: str, mode: str, filters: str, threads: int = 0, cpus: Sequence[int] = BRIDGING, offloads: bool = False
) -> Bridge:
    def start(link: Link) -> None:
        config = "offload = true\n" if offloads else ""
        for name, to in (("wan", "lan"), ("lan", "wan")):
            config += f'[ports.{name}]\ninterface = "{name}"\nmode = "{mode}"\nto = "{to}"\n'
            config += f"threads = {threads}\n" if threads else ""
        (link.folder / "config.toml").write_text(config + filters)
        process = link.start(link.middle, cpus, [link.args.pktsieve, "run", "-c", "config.toml", "--device", device])
        link.await_log(process, "ready:")
        link.daemon = process.pid

    return start


def xdp_filter(link: Link) -> None:
    load = "mount -t bpf bpf /sys/fs/bpf && xdp-filter load -f ipv4 wan && xdp-filter ip -m src 192.0.2.1"
    subprocess.run(["ip", "netns", "exec", link.middle, "sh", "-c", load], check=True)


def suricata(link: Link) -> None:
    program, pairs = link.args.suricata, (("wan", "lan", 98), ("lan", "wan", 99))
    settings = f"threads: {len(BRIDGING)}, cluster-type: cluster_flow, defrag: no, copy-mode: ips, ring-size: 4096"
    ports = [f"{{interface: {name}, copy-iface: {to}, cluster-id: {number}, {settings}}}" for name, to, number in pairs]
    # Its own file without the other logs, the statistics and the interfaces.
    own = re.sub(
        r"^(outputs|stats|af-packet):.*?(?=^\w)",
        "",
        program.with_name("suricata.yaml").read_text(),
        flags=re.MULTILINE | re.DOTALL,
    )
    log = "outputs: [{eve-log: {enabled: yes, filename: eve.json, types: [alert]}}]\nstats: {enabled: no}"
    (link.folder / "suricata.yaml").write_text(f"{own}\n{log}\naf-packet: [{', '.join(ports)}]\n")
    command = [program, "-c", "suricata.yaml", "-S", link.args.rules, "-l", ".", "-k", "none", "--af-packet"]
    # It would drop the rest of each flow that it has lost a packet of, and so seem to lose more.
    command += ["--set", "exception-policy=ignore", "--set", "stream.drop-invalid=no"]
    link.await_log(link.start(link.middle, BRIDGING, command), "Engine started")


def spray(namespace: str, cpu: int) -> None:
    """Sends 60-byte frames of 256 flows. Having the kernel cut them from larger ones costs the sender least."""
    os.sched_setaffinity(0, [cpu])
    burst = random.Random(cpu).randbytes(64 * SMALL_PAYLOAD)
    with inside(namespace):
        flows = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(256)]
    for flow in flows:
        flow.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, SMALL_PAYLOAD)
        flow.connect((FAR_END, 9))
    for flow in itertools.cycle(flows):
        with suppress(OSError):
            flow.send(burst)


def start_spraying(link: Link, cpus: Sequence[int]) -> None:
    run(f"ip netns exec {link.left} ethtool -K eth0 tx off tx-udp-segmentation off")
    run(f"ip -n {link.left} neighbour add {FAR_END} lladdr 02:00:00:00:00:02 dev eth0")
    for cpu in cpus:
        link.fork(spray, link.left, cpu)


def small_packets(cpus: Sequence[int]) -> Measure:
    def measure(link: Link) -> dict[str, float]:
        start_spraying(link, cpus)
        return {"Mpps": link.rate(lambda: link.count(link.right, 1)) / 1e6}

    return measure


def single_packets(link: Link) -> dict[str, float]:
    """The same from senders that make each frame by itself."""
    for cpu in SENDING:
        command = [link.args.pktsieve, "gen", "--send", "eth0", "--size", 60, "--count", 10**8, "--seed", cpu]
        link.start(link.left, [cpu], [*command, "--dst", f"{FAR_END}:9"])
    return {"Mpps": link.rate(lambda: link.count(link.right, 1)) / 1e6}


def flood(link: Link) -> dict[str, float]:
    start_spraying(link, SENDING)
    rate = link.rate(lambda: link.count(link.left, 9))
    if link.count(link.right, 1):
        raise OSError("some of the flood has passed")
    return {"Mpps": rate / 1e6}


def pump(end: socket.socket, sends: bool, cpus: Sequence[int]) -> None:
    os.sched_setaffinity(0, cpus)
    room = bytearray(random.Random(1).randbytes(1 << 20))
    with suppress(OSError):
        while end.send(room) if sends else end.recv_into(room):
            pass


def tcp(connections: int) -> Measure:
    def measure(link: Link) -> dict[str, float]:
        with inside(link.right):
            listener = link.stack.enter_context(socket.create_server((FAR_END, 9000)))
        for _ in range(connections):
            with inside(link.left):
                client = socket.create_connection((FAR_END, 9000), 10)
            for end in (client, listener.accept()[0]):
                end.settimeout(None)
                # Left to the scheduler, a lone connection's rate depends on whether its ends share a CPU.
                ours = SENDING if connections > 1 else [CPUS[0 if end is client else -1]]
                link.fork(pump, link.stack.enter_context(end), end is client, ours)
        figures = {"Gb/s": link.rate(lambda: link.count(link.right, 0)) * 8 / 1e9}
        return figures | ({"cores": link.rate(link.daemons_seconds)} if link.daemon and connections == 1 else {})

    return measure


def ping(link: Link) -> dict[str, float]:
    with inside(link.left):
        said = subprocess.check_output(["ping", "-ns16", "-c", "16", "-i", "0.1", "-w", "10", FAR_END], text=True)
    return {"ms": statistics.median(map(float, re.findall(r"time=([\d.]+)", said)[1:]))}


def lossless(link: Link) -> dict[str, float]:
    """Bisects for the highest rate of modelled traffic that gets through."""
    best, low, high = 0.0, 0.0, 1e6 * len(SENDING)
    for step in range(7):
        rate, before = (low + high) / 2, [link.count(link.left, 9), link.count(link.right, 1)]
        share, started, bits = int(rate / len(SENDING)), time.monotonic(), 8 * link.count(link.right, 0)
        command = [link.args.pktsieve, "gen", "--model", "--send", "eth0", "--rate", f"{share}pps"]
        command += ["--count", int(share * link.args.seconds), "--seed"]
        for sender in [link.start(link.left, [cpu], [*command, 1000 * step + cpu]) for cpu in SENDING]:
            if sender.wait():
                raise OSError(f"a sender failed: {(link.folder / link.left).read_text()}")
        seconds = time.monotonic() - started
        time.sleep(0.5)
        if link.count(link.right, 1) - before[1] >= (1 - MOST_LOST) * (link.count(link.left, 9) - before[0]):
            low, best = rate, max(best, (8 * link.count(link.right, 0) - bits) / seconds / 1e9)
        else:
            high = rate
    return {"Gb/s": best}


def rows(args: argparse.Namespace) -> Iterator[tuple[str, str, int, Bridge, Measure]]:
    """The work, what bridges, the queues of each interface, and how both are run."""
    literals = f'[[filters]]\nuse = "literals"\nargs.patterns = "{args.patterns}"\n'
    many = len(BRIDGING)
    yield "packets", "kernel", many, kernel, small_packets(SENDING)
    yield "single", "kernel", many, kernel, single_packets
    yield "tcp", "kernel", 1, kernel, tcp(8)
    yield "ping", "kernel", 1, kernel, ping
    for device in args.devices:
        for mode in ("packet", "xdp"):
            for threads in (count for count in (1, 2, 4, 8) if count <= many):
                # Up to four threads meet the same senders: on all the other CPUs.
                own = BRIDGING[: max(threads, 4)]
                bridge = pktsieve(device, mode, literals, threads, own)
                yield "packets", f"{device} {mode} {threads}", many, bridge, small_packets(CPUS[len(own) :])
            yield "single", f"{device} {mode}", many, pktsieve(device, mode, literals), single_packets
            yield "ping", f"{device} {mode}", 1, pktsieve(device, mode, literals, cpus=CPUS), ping
        yield "tcp", device, 1, pktsieve(device, "packet", literals + 'args.scope = "stream"\n'), tcp(8)
    cutoff = '[[filters]]\nuse = "flow_cutoff"\nargs.bytes = 1000000\naction = "forward"\n'
    yield "download", "kernel", 1, kernel, tcp(1)
    yield (
        "download",
        "offload",
        1,
        pktsieve(args.devices[0], "packet", cutoff + literals, cpus=CPUS, offloads=True),
        tcp(1),
    )
    yield "flood", "xdp-filter", len(SENDING), xdp_filter, flood
    for mode in ("packet", "xdp"):
        listed = '[[filters]]\nuse = "ip_list"\nargs.list = ["192.0.2.1"]\n'
        yield "flood", f"offload {mode}", len(SENDING), pktsieve(args.devices[0], mode, listed, offloads=True), flood
    if args.rules and args.suricata:
        rules = f'[log]\neve = "eve.json"\n[[filters]]\nuse = "signatures"\nargs.rules = "{args.rules}"\n'
        yield "signatures", "kernel", 1, kernel, lossless
        yield "signatures", "suricata", 1, suricata, lossless
        for device in args.devices:
            yield "signatures", device, 1, pktsieve(device, "packet", rules), lossless


def main(args: argparse.Namespace) -> None:
    for work, name, queues, bridge, measure in rows(args):
        if not re.search(args.only, f"{work} {name}"):
            continue
        rounds = []
        for _ in range(args.rounds):
            with make_link(args, queues) as link:
                bridge(link)
                rounds.append(measure(link))
        medians = {key: round(statistics.median(figures[key] for figures in rounds), 3) for key in rounds[0]}
        print(json.dumps({"work": work, "bridge": name, **medians}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for path in ("pktsieve", "patterns", "--rules", "--suricata"):
        parser.add_argument(path, type=lambda text: Path(text).resolve())
    parser.add_argument("--devices", nargs="+", default=["cpu"])
    parser.add_argument("--only", default="", help="a regex for the rows' work and bridge")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    try:
        main(parser.parse_args())
    except (OSError, subprocess.SubprocessError) as problem:
        sys.exit(f"bench-scaling: {problem}")
