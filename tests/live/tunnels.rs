//! TCP super-frames inside tunnels. They come from a tap, which needs no tunnel in the kernel.

use std::fs::File;
use std::io::Write;
use std::net::IpAddr;

use crate::bridging::assert_tcp_crosses;
use crate::daemon::{Daemon, FILTER};
use crate::frames::{self, DOT1AD, DOT1Q, ETHERNET_LEN, TCP_LEN, Tag};
use crate::mode::xdp_net;
use crate::net::{LEFT_V4, LEFT_V6, Net, RIGHT_V4, RIGHT_V6};
use crate::offloads::{GSO_TCPV4, GSO_UDP_L4};
use crate::support::{Headers, Sandbox, TCP, UDP, needs, tagged, tshark};
use crate::sys;
use crate::wire::Wire;

const GSO_TCPV6: u8 = 4;
const GRE: u8 = 47;
const SUMMED: u16 = 0x8000;
const KEYED: u16 = 0x2000;
const NUMBERED: u16 = 0x1000;

#[derive(Debug, Clone, Copy)]
enum Tunnel {
    Ip,
    Gre(u16),
    Gretap(u16),
    Vxlan { is_summed: bool },
    Geneve { option_words: u8, is_bridged: bool },
}

/// All the headers in front of a TCP payload.
#[derive(Debug, Clone, Copy)]
struct Shape {
    tunnel: Tunnel,
    /// Outside, and inside.
    is_ipv6: [bool; 2],
    /// Inside too, where there is Ethernet.
    tags: &'static [Tag],
}

impl Shape {
    fn headers(&self, layer: usize, protocol: u8, port: u16, index: u16) -> Headers {
        let addresses: [IpAddr; 2] =
            if self.is_ipv6[layer] { [LEFT_V6.into(), RIGHT_V6.into()] } else { [LEFT_V4.into(), RIGHT_V4.into()] };
        // IPv6 would get a fragment header for it.
        let fragment_id = if self.is_ipv6[layer] { 0 } else { [65_530u16, 7][layer].wrapping_add(index).into() };
        Headers { fragment_id, ..Headers::new(addresses, protocol, [1000, port]) }
    }

    fn with_tags(&self, frame: Vec<u8>) -> Vec<u8> {
        self.tags.iter().rfold(frame, |frame, &(tpid, tag)| tagged(tpid, tag, &frame))
    }

    /// A finished frame, with `index` frames and `tcp_seq` bytes before it.
    fn frame(&self, index: u16, tcp_seq: u32, payload: &[u8]) -> Vec<u8> {
        let inner = Headers { tcp_seq, ..self.headers(1, TCP, 9, index) }.frame(payload).unwrap();
        let carried = |is_bridged| match is_bridged {
            true => (vec![0x65, 0x58], self.with_tags(inner.clone())),
            false => (inner[12..ETHERNET_LEN].to_vec(), inner[ETHERNET_LEN..].to_vec()),
        };
        let bare = |protocol| Headers { is_bare: true, ..self.headers(0, protocol, 0, index) };
        let (outer, body) = match self.tunnel {
            Tunnel::Ip => (bare(if self.is_ipv6[1] { 41 } else { 4 }), carried(false).1),
            Tunnel::Gre(flags) | Tunnel::Gretap(flags) => {
                let (kind, carried) = carried(matches!(self.tunnel, Tunnel::Gretap(_)));
                let words = [SUMMED, KEYED, NUMBERED].iter().filter(|&flag| flags & flag != 0);
                let words: Vec<u8> = words.flat_map(|&flag| if flag == SUMMED { [0; 4] } else { [9; 4] }).collect();
                let mut body = [&flags.to_be_bytes()[..], &kind, &words, &carried].concat();
                if flags & SUMMED != 0 {
                    let checksum = pnet::util::checksum(&body, 2);
                    body[4..6].copy_from_slice(&checksum.to_be_bytes());
                }
                (bare(GRE), body)
            }
            Tunnel::Vxlan { is_summed } => {
                let body = [&[8, 0, 0, 0, 0, 0, 5, 0], &*carried(true).1].concat();
                (Headers { is_summed, ..self.headers(0, UDP, 4789, index) }, body)
            }
            Tunnel::Geneve { option_words, is_bridged } => {
                let ((kind, carried), options) = (carried(is_bridged), [0xff, 0xff, 1, 0].repeat(option_words.into()));
                let body = [&[option_words, 0][..], &kind, &[0, 0, 5, 0], &options, &carried].concat();
                (self.headers(0, UDP, 6081, index), body)
            }
        };
        self.with_tags(outer.frame(&body).unwrap())
    }

    /// As GRO leaves it, behind its offload header: of the TCP checksum, only the pseudo-header is summed.
    fn super_frame(&self, payload: &[u8], size: usize) -> Vec<u8> {
        let mut frame = self.frame(0, 0, payload);
        let tcp = frame.len() - payload.len() - TCP_LEN;
        let addresses = &frame[tcp - if self.is_ipv6[1] { 32 } else { 8 }..tcp];
        let pseudo_header = [addresses, &[0, TCP], &((frame.len() - tcp) as u16).to_be_bytes()].concat();
        frame[tcp + 16..][..2].copy_from_slice(&(!pnet::util::checksum(&pseudo_header, usize::MAX)).to_be_bytes());
        let fields = [tcp + TCP_LEN, size, tcp, 16].map(|field| (field as u16).to_ne_bytes());
        [&[1, if self.is_ipv6[1] { GSO_TCPV6 } else { GSO_TCPV4 }], fields.as_flattened(), &frame].concat()
    }

    fn segments(&self, payload: &[u8], size: usize) -> Vec<Vec<u8>> {
        payload.chunks(size).enumerate().map(|(n, part)| self.frame(n as u16, (n * size) as u32, part)).collect()
    }
}

fn shapes() -> Vec<Shape> {
    let mut tunnels = vec![Tunnel::Ip, Tunnel::Gretap(0), Tunnel::Gretap(SUMMED | KEYED)];
    tunnels.extend([0, KEYED, SUMMED, SUMMED | KEYED].map(Tunnel::Gre));
    tunnels.extend([false, true].map(|is_summed| Tunnel::Vxlan { is_summed }));
    let geneve = |(option_words, is_bridged)| Tunnel::Geneve { option_words, is_bridged };
    tunnels.extend([(0, true), (8, true), (1, false)].map(geneve));
    let mut shapes = Vec::new();
    for tunnel in tunnels {
        for is_ipv6 in [[false, false], [false, true], [true, false], [true, true]] {
            shapes.extend([&[][..], &[(DOT1Q, 7)], &[(DOT1AD, 3), (DOT1Q, 7)]].map(|tags| Shape {
                tunnel,
                is_ipv6,
                tags,
            }));
        }
    }
    shapes
}

/// Forwards from a tap to "b", which has this mode.
fn from_a_tap(mode: &str) -> Option<(Net, File, Daemon)> {
    let net = if mode == "xdp" { xdp_net(1)? } else { Net::new()? };
    // A veth takes in only one tag beyond its MTU.
    net.set_mtus([1500, 1500, 1500, 1504]);
    let tap = needs("/dev/net/tun", net.middle.enter(|| sys::make_tap("tap")))?;
    net.middle.run("ip link set dev tap up");
    let ports = format!("[ports.tap]\ninterface = 'tap'\nto = 'b'\n[ports.b]\ninterface = 'b'\nmode = '{mode}'\n");
    let daemon = Daemon::start(&net, &(ports + FILTER));
    Some((net, tap, daemon))
}

#[test]
fn a_tcp_super_frame_in_a_tunnel_leaves_as_the_segments_that_it_stands_for() {
    for mode in ["packet", "xdp"] {
        let Some((net, mut tap, mut daemon)) = from_a_tap(mode) else { continue };
        let (right, mut arrived) = (Wire::open(&net.right, "end"), Vec::new());
        for shape in shapes() {
            let filling = 1500 + ETHERNET_LEN + 4 * shape.tags.len() - shape.frame(0, 0, &[0; 20]).len() + 20;
            // Shorter than the MTU in all; more than a burst; and in segments that fill the MTU.
            for (len, size) in [(201, 100), (70 * 33, 33), (3 * filling + 21, filling)] {
                let payload = frames::harmless(len);
                tap.write_all(&shape.super_frame(&payload, size)).unwrap();
                for (index, expected) in shape.segments(&payload, size).into_iter().enumerate() {
                    assert_eq!(right.receive(crate::PATIENCE).as_ref(), Some(&expected), "{shape:?}, {size}, {index}");
                    arrived.extend((index < 4).then_some(expected));
                }
            }
        }
        assert_eq!((daemon.stop().fates(), right.rest().len()), ([3 * shapes().len(), 0, 0], 0));
        assert_tshark_finds_no_fault(&arrived);
    }
}

fn assert_tshark_finds_no_fault(frames: &[Vec<u8>]) {
    let sandbox = Sandbox::new();
    let options = ["-oip.check_checksum:TRUE", "-oudp.check_checksum:TRUE", "-otcp.check_checksum:TRUE"];
    let fields = ["tcp.checksum.status", "ip.checksum.status", "udp.checksum.status", "gre.checksum.status"];
    let rows = tshark(&sandbox.capture("out.pcap", frames), &options, &[&fields[..], &["_ws.malformed"]].concat());
    assert_eq!(rows.len(), frames.len());
    for row in rows {
        // 1 is good, and 0 is bad.
        assert!(row[0] == "1" && !row[1..4].concat().contains('0') && row[4].is_empty(), "{row:?}");
    }
}

#[test]
fn a_super_frame_in_a_tunnel_that_cannot_leave_in_segments_is_lost() {
    for mode in ["packet", "xdp"] {
        let Some((net, mut tap, mut daemon)) = from_a_tap(mode) else { continue };
        let (right, payload) = (Wire::open(&net.right, "end"), frames::harmless(5000));
        let made = |tunnel, size| Shape { tunnel, is_ipv6: [false; 2], tags: &[] }.super_frame(&payload, size);
        let (mut unknown, mut datagrams) = (made(Tunnel::Gre(0), 1000), made(Tunnel::Ip, 1000));
        // ERSPAN, in place of IP.
        unknown[10 + 36..][..2].copy_from_slice(&[0x88, 0xbe]);
        (datagrams[1], datagrams[10 + 43]) = (GSO_UDP_L4, UDP);
        datagrams[8..10].copy_from_slice(&6u16.to_ne_bytes());
        for frame in [made(Tunnel::Gre(NUMBERED), 1000), made(Tunnel::Gre(0), 1437), unknown] {
            tap.write_all(&frame).unwrap();
        }
        // Linux takes these from 6.2 on.
        let sent = 3 + usize::from(tap.write_all(&datagrams).is_ok());
        let summary = daemon.stop();
        assert_eq!((summary.fates(), summary.lost_as("too_big"), right.rest().len()), ([0, 0, sent], sent, 0));
    }
}

#[test]
fn a_damaged_super_frame_in_a_tunnel_leaves_or_is_counted_as_lost() {
    let Some((net, mut tap, mut daemon)) = from_a_tap("packet") else { return };
    let (right, mut rng) = (Wire::open(&net.right, "end"), fastrand::Rng::with_seed(1));
    let (shapes, mut sent) = (shapes(), 0);
    for _ in 0..2000 {
        let mut frame = shapes[rng.usize(..shapes.len())].super_frame(&frames::harmless(200), 100);
        let at = rng.usize(10 + ETHERNET_LEN..frame.len() - 200);
        frame[at] = rng.u8(..);
        frame.truncate(rng.usize(at..frame.len() * 4));
        sent += usize::from(tap.write_all(&frame).is_ok());
    }
    let [forwarded, _, lost] = daemon.stop().fates();
    assert!(forwarded + lost == sent && forwarded > 500 && lost > 100, "{forwarded} and {lost} of {sent}");
    assert!(right.rest().len() >= forwarded);
}

#[test]
fn tcp_crosses_in_the_kernels_own_vxlan() {
    let Some(net) = Net::new() else { return };
    net.middle.enter(|| sys::disable_transmit_offloads("b"));
    let mut daemon = Daemon::bridge(&net);
    net.add_ipv4();
    for (side, remote, host) in [(&net.left, RIGHT_V4, 1), (&net.right, LEFT_V4, 2)] {
        let line = format!("ip link add name inner up type vxlan id 5 dstport 4789 remote {remote} dev end udpcsum");
        let Some(()) = side.needs("VXLAN", &line) else { return };
        side.run(&format!("ip address add 198.51.100.{host}/24 dev inner"));
    }
    assert_tcp_crosses(&net, [198, 51, 100, 2].into(), 2 << 20);
    let summary = daemon.stop();
    assert!(summary.fates()[1..] == [0, 0] && summary.get("bytes") / summary.get("received") > 1500, "{summary:?}");
}
