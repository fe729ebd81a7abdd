"""The guest's cards, and a case's network: left's e1000 -- port a, port b -- right's e1000."""

import ctypes
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

CLONE_NEWNET = 0x40000000
SIDES = ("left", "right")
PATIENCE = 10.0


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Cable:
    """Joins one of pktsieve's ports to a peer, which has the same name in its side's namespace."""

    number: int
    name: str
    model: str
    side: str

    @property
    def port_mac(self) -> str:
        return f"02:00:00:00:01:{self.number:02x}"

    @property
    def peer_mac(self) -> str:
        return f"02:00:00:00:02:{self.number:02x}"


CABLES = [
    Cable(1, "igb0", "igb", "left"),
    Cable(2, "igb1", "igb", "right"),
    Cable(3, "virtio0", "virtio-net-pci", "left"),
    Cable(4, "virtio1", "virtio-net-pci", "right"),
]
# Each queue of this card has a cable of its own, and a bond of the two peers spreads flows over them.
TWO_QUEUES = "virtio0"
SECOND_PEER_MAC = "02:00:00:00:03:00"


def require(is_so: object, complaint: str) -> None:
    if not is_so:
        raise Failure(complaint)


def eventually(condition: Callable[[], object], seconds: float = PATIENCE) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


@contextmanager
def inside(side: str | None) -> Iterator[None]:
    """Sockets and processes that are made meanwhile stay there. The ports are in no side."""

    def enter(path: str) -> None:
        with open(path) as namespace:
            require(ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0, f"cannot enter {path}")

    enter(f"/run/netns/{side or 'ports'}")
    try:
        yield
    finally:
        enter("/run/netns/ports")


def run(line: str, side: str | None = None, lines: str = "") -> str:
    with inside(side):
        done = subprocess.run(line.split(), input=lines, capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"{line} {lines!r}: {' '.join(done.stderr.split())}")
    return done.stdout


def ip(*lines: str, side: str | None = None) -> None:
    """In one process, as each is slow to start here."""
    run("ip -batch -", side, "\n".join(lines) + "\n")


def set_sysctl(side: str | None, path: str, value: int) -> None:
    with inside(side):
        Path("/proc/sys/net", path).write_text(str(value))


def card(name: str, setting: str) -> Path:
    return Path("/sys/class/net", name, setting)


def name_cards() -> None:
    """Names the cards, and moves the peers to their sides, where they make and check checksums in software."""
    setup = f"netns attach ports {os.getpid()}\nnetns add left\nnetns add right\n"
    subprocess.run(["ip", "-batch", "-"], input=setup, text=True, check=True)
    for side in (None, *SIDES):
        for scope in ("all", "default"):
            set_sysctl(side, f"ipv6/conf/{scope}/disable_ipv6", 1)
        # A packet that has lost its VLAN tag must not be taken for one that has it.
        set_sysctl(side, "ipv4/conf/all/rp_filter", 1)
    names = {path.read_text().strip(): path.parent.name for path in Path("/sys/class/net").glob("*/address")}
    ip(*(f"link set dev {names[cable.port_mac]} name {cable.name}" for cable in CABLES))
    for cable in CABLES:
        peers = {cable.name: cable.peer_mac}
        if cable.name == TWO_QUEUES:
            peers = {"first": cable.peer_mac, "second": SECOND_PEER_MAC}
        for name, mac in peers.items():
            ip(f"link set dev {names[mac]} netns {cable.side} name {name}")
            # So that it counts every frame.
            ip(f"link set dev {name} promisc on", side=cable.side)
            run(f"ethtool -K {name} tx off rx off gro off rxvlan off", cable.side)
        if cable.name == TWO_QUEUES:
            bond = f"link add name {cable.name} type bond mode balance-xor xmit_hash_policy layer3+4"
            ip(bond, *(f"link set dev {name} master {cable.name}" for name in peers), side=cable.side)


class Rig:
    """One case's network. `stack` undoes what the case has added."""

    def __init__(self, stack: ExitStack, log: Path) -> None:
        self.stack, self.log = stack, log
        self.cards = ("", "")

    def cable(self, driver: str, mtu: int = 1500, queues: int = 0, gro: bool = False, rxvlan: bool = False) -> None:
        """Sets up that driver's two cards, and gives their peers 192.0.2.1 and 192.0.2.2.

        By default igb has one queue, and virtio all of its own.
        """
        self.cards = (f"{driver}0", f"{driver}1")
        for host, (side, name) in enumerate(zip(SIDES, self.cards), 1):
            self.stack.callback(ip, f"address flush dev {name}", f"neighbour flush dev {name}", side=side)
            ip(f"link set dev {name} mtu {mtu} up", f"address add 192.0.2.{host}/24 dev {name}", side=side)
            usual = 2 if name == TWO_QUEUES else 1
            if driver == "igb" or name == TWO_QUEUES:
                run(f"ethtool -L {name} combined {queues or usual}")
            stripping = f"rxvlan {'on' if rxvlan else 'off'}" if driver == "igb" else ""
            run(f"ethtool -K {name} gro {'on' if gro else 'off'} {stripping}")
            # An emulated card hands over one frame at a time, so GRO has to wait for more.
            card(name, "gro_flush_timeout").write_text("3000000" if gro else "0")
        ip(*(f"link set dev {name} mtu {mtu} up" for name in self.cards))

    def add_link(self, name: str, kind: str, side: str | None = None) -> None:
        ip(f"link add name {name} {kind}", f"link set dev {name} up", side=side)
        self.stack.callback(ip, f"link delete dev {name}", side=side)

    def overlay(self, name: str, number: int, kind: str) -> str:
        """Adds a VLAN or a tunnel between the peers, and returns its right end's address."""
        for side, peer, (own, other) in zip(SIDES, self.cards, ((1, 2), (2, 1))):
            self.add_link(name, kind.format(peer=peer, own=own, other=other), side)
            ip(f"address add 198.18.{number}.{own}/24 dev {name}", side=side)
        return f"198.18.{number}.2"

    def add_ipv6(self) -> None:
        for host, (side, name) in enumerate(zip(SIDES, self.cards), 1):
            set_sysctl(side, f"ipv6/conf/{name}/disable_ipv6", 0)
            self.stack.callback(set_sysctl, side, f"ipv6/conf/{name}/disable_ipv6", 1)
            ip(f"address add 2001:db8::{host}/64 dev {name} nodad", side=side)

    def await_links(self) -> None:
        def are_up() -> bool:
            # A card that is being reset loses its carrier at once, and its state only later.
            ports = all(card(name, "carrier").read_text() == "1\n" for name in self.cards)
            ports = ports and all(card(name, "operstate").read_text() == "up\n" for name in self.cards)
            return ports and not any("NO-CARRIER" in run("ip link show up", side) for side in SIDES)

        require(eventually(are_up), "the links did not come up")

    def frames_at_peers(self) -> list[int]:
        """How many each side has received."""
        counts = []
        for side, name in zip(SIDES, self.cards):
            with inside(side):
                counts.append(int(Path("/proc/thread-self/net/dev").read_text().split(f"{name}:")[1].split()[1]))
        return counts

    def await_quiet(self) -> None:
        """A stop may reset a card, and so lose the frames that close a connection."""

        def is_quiet() -> bool:
            before = self.frames_at_peers()
            time.sleep(0.3)
            return before == self.frames_at_peers()

        eventually(is_quiet)

    def frames_by_queue(self) -> list[int]:
        """How many the left port has received on each."""
        found = re.findall(r"rx_queue_\d+_packets: (\d+)", run(f"ethtool -S {self.cards[0]}"))
        return [int(count) for count in found]
