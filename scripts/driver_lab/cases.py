"""The cases. Each raises Failure, or returns a remark."""

import time
from collections.abc import Callable
from functools import partial

from .daemon import CUTOFF, LITERALS, Daemon, bridge_config
from .rig import Failure, Rig, ip, require, run
from .traffic import RIGHT, download, download_merged, exchange

MODES = ("packet", "xdp")
# Short enough for any receive buffer.
SHORT_FRAMES = range(60, 700)
VLAN = "link {peer} type vlan id 7"

OVER_IPV4 = "local 192.0.2.{own} remote 192.0.2.{other}"
OVER_IPV6 = "local 2001:db8::{own} remote 2001:db8::{other} encaplimit none"
GRE = {
    "plain": f"type gre {OVER_IPV4}",
    "keyed": f"type gre {OVER_IPV4} key 1 csum",
    "bridged": f"type gretap {OVER_IPV4} key 2",
    "over6": f"type ip6gre {OVER_IPV6}",
}
OVER_UDP = {
    "vxlan": f"type vxlan id 1 dstport 4789 {OVER_IPV4} udpcsum dev {{peer}}",
    "geneve": "type geneve id 2 remote 192.0.2.{other} udpcsum",
}
OVER_IP = {"ipip": f"type ipip {OVER_IPV4}", "ip6tnl": f"type ip6tnl mode any {OVER_IPV6}"}


def bridge(rig: Rig, mode: str, threads: tuple[int, int] = (1, 1)) -> Daemon:
    return Daemon(rig, bridge_config(rig.cards, (mode, mode), LITERALS, threads))


def frame_lens(mtu: int, step: int) -> list[int]:
    """With all those near the MTU, and near where a driver's buffer may end."""
    edges = [*range(1024, mtu, 1024), *range(4096 - 256, mtu, 4096), 2048 - 256, mtu + 14]
    near = {edge + by for edge in edges for by in range(-4, 5)}
    return [length for length in range(60, mtu + 15) if length % step == 0 or length in near]


def zero_copy(rig: Rig, mtu: int) -> str:
    rig.cable("igb", mtu)
    daemon = bridge(rig, "xdp")
    with daemon.forwarding():
        modes = [binding.split()[0] for binding in daemon.bindings()]
        require(modes == ["zero-copy"] * 2, "the log does not say zero-copy once for each port")
        daemon.marked = exchange(frame_lens(mtu, 1))
        download()
    return daemon.remark()


def sizes(rig: Rig, driver: str, mode: str, mtu: int) -> str:
    rig.cable(driver, mtu)
    daemon = bridge(rig, mode)
    # igb runs no XDP program on frames of several buffers.
    if (driver, mode, mtu) == ("igb", "xdp", 9000) and "MTU" in (daemon.refusal() or ""):
        return f"refused: {daemon.refusal()}"
    with daemon.forwarding():
        daemon.marked = exchange(frame_lens(mtu, 23))
        download()
    return daemon.remark()


def queues(rig: Rig, driver: str, mode: str, count: int) -> str:
    rig.cable(driver, queues=count)
    if driver == "igb":
        # By default it spreads UDP by addresses alone.
        run(f"ethtool -N {rig.cards[0]} rx-flow-hash udp4 sdfn")
    daemon = bridge(rig, mode, (min(count, 2), 2 if driver == "igb" else 1))
    with daemon.forwarding():
        # A port looks at its queues about once a second.
        time.sleep(3)
        require(len(daemon.bindings()) <= 2, f"its two ports were bound {len(daemon.bindings())} times")
        before = rig.frames_by_queue()
        daemon.marked = exchange(SHORT_FRAMES)
        used = sum(now > then for now, then in zip(rig.frames_by_queue(), before))
        require(driver != "igb" or used > 1, f"the frames came on {used} of {count} queues")
    return daemon.remark()


def vlan(rig: Rig, mode: str) -> str:
    # AF_PACKET has to put back the tags that the card strips, and AF_XDP cannot.
    rig.cable("igb", gro=mode == "packet", rxvlan=mode == "packet")
    right = rig.overlay("tagged", 1, VLAN)
    daemon = bridge(rig, mode)
    with daemon.forwarding(merges=mode == "packet"):
        daemon.marked = exchange(frame_lens(1500, 23), right)
        download(right)
    return daemon.remark()


def gro(rig: Rig, driver: str) -> str:
    rig.cable(driver, gro=True)
    daemon = bridge(rig, "packet")
    with daemon.forwarding(merges=True):
        download_merged(rig.cards[1])
    return daemon.remark()


def gro_in_tunnels(rig: Rig, tunnels: dict[str, str], egress_mode: str = "packet") -> str:
    rig.cable("igb", gro=True)
    # GRO looks inside UDP only on a host that has such a tunnel itself.
    rig.add_link("vxlan", "type vxlan id 9 dstport 4789")
    rig.add_link("geneve", "type geneve id 9 remote 192.0.2.9")
    daemon = Daemon(rig, bridge_config(rig.cards, (egress_mode, "packet"), LITERALS))
    with daemon.forwarding(merges=True):
        rig.add_ipv6()
        for number, (name, kind) in enumerate(tunnels.items()):
            try:
                download_merged(rig.cards[1], rig.overlay(name, number, kind), 256 << 10)
            except (Failure, OSError) as failure:
                raise Failure(f"in {kind.split()[1]}: {failure}") from failure
    return daemon.remark()


def bond(rig: Rig, mode: str) -> str:
    rig.cable("igb", queues=2)
    rig.add_link("team", "type bond mode active-backup")
    ip(f"link set dev {rig.cards[0]} down", f"link set dev {rig.cards[0]} master team")
    rig.await_links()
    daemon = Daemon(rig, bridge_config(("team", rig.cards[1]), (mode, mode), LITERALS))
    if mode == "xdp" and (refusal := daemon.refusal()):
        require("bond" in refusal, f"its refusal does not name the bond: {refusal}")
        return f"refused: {refusal}"
    with daemon.forwarding():
        daemon.marked = exchange(SHORT_FRAMES)
        require(mode == "packet", "it started on a bond")
        download()
    return daemon.remark()


def offload(rig: Rig, driver: str, mode: str, is_tagged: bool = False, merges: bool = False) -> str:
    rig.cable(driver, gro=merges, rxvlan=mode == "packet")
    right = rig.overlay("tagged", 1, VLAN) if is_tagged else RIGHT
    daemon = Daemon(rig, bridge_config(rig.cards, (mode, mode), CUTOFF))
    with daemon.forwarding(merges):
        download(right)
    require(daemon.summary.get("offloaded", 0) > 0, f"nothing was offloaded; {daemon.remark()}")
    return daemon.remark()


CASES: dict[str, Callable[[Rig], str]] = {
    **{f"zero-copy-{mtu}": partial(zero_copy, mtu=mtu) for mtu in (1500, 3000)},
    **{f"queues-igb-{mode}": partial(queues, driver="igb", mode=mode, count=4) for mode in MODES},
    "queues-virtio-xdp": partial(queues, driver="virtio", mode="xdp", count=2),
    "queues-virtio-spare": partial(queues, driver="virtio", mode="xdp", count=1),
    **{f"vlan-{mode}": partial(vlan, mode=mode) for mode in MODES},
    **{f"gro-tcp-{driver}": partial(gro, driver=driver) for driver in ("igb", "virtio")},
    "gro-gre": partial(gro_in_tunnels, tunnels=GRE),
    "gro-vxlan": partial(gro_in_tunnels, tunnels=OVER_UDP),
    "gro-ipip": partial(gro_in_tunnels, tunnels=OVER_IP),
    "gro-to-xdp": partial(gro_in_tunnels, tunnels={"keyed": GRE["keyed"], **OVER_UDP}, egress_mode="xdp"),
    **{f"bond-{mode}": partial(bond, mode=mode) for mode in MODES},
    **{f"mtu-{mtu}-igb-packet": partial(sizes, driver="igb", mode="packet", mtu=mtu) for mtu in (1500, 3000, 9000)},
    "mtu-9000-igb-xdp": partial(sizes, driver="igb", mode="xdp", mtu=9000),
    **{f"mtu-{mtu}-virtio-xdp": partial(sizes, driver="virtio", mode="xdp", mtu=mtu) for mtu in (1500, 3000, 9000)},
    **{f"offload-igb-{mode}": partial(offload, driver="igb", mode=mode) for mode in MODES},
    "offload-vlan-packet": partial(offload, driver="igb", mode="packet", is_tagged=True, merges=True),
    "offload-vlan-xdp": partial(offload, driver="igb", mode="xdp", is_tagged=True),
    "offload-virtio-xdp": partial(offload, driver="virtio", mode="xdp"),
}
