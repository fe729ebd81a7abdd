//! A rule's header, and the keywords for a packet's.

use super::scene::{CLIENT, SERVER, Scene};
use crate::support::*;

#[test]
fn addresses_ports_and_directions() {
    let mut scene = Scene::default();
    scene.talk("low", 9).datagram(CLIENT, "ask").datagram(SERVER, "tell");
    scene.talk("high", 8080).datagram(CLIENT, "ask");
    scene.talk("v6", 80).datagram(CLIENT, "ask");
    scene.talk("tcp", 80).open().say(CLIENT, "ask").close();
    scene.check(
        r#"alert udp $HOME_NET any -> $EXTERNAL_NET any () ==> low high
        alert ip any any -> any $HTTP_PORTS (content:"ask";) ==> v6 tcp
        alert udp [10.0.0.0/24,!10.0.0.1] any -> any any () ==> high
        alert ip 10.0.0.2-10.0.0.4 any -> any any () ==> high tcp
        alert udp ::/0 any -> 2001:db8::/32 any () ==> v6
        alert udp any any -> any [1:100,!80] () ==> low
        alert udp any any -> any 1024: (content:"ask";) ==> high
        alert udp any any -> any 9 (content:"tell";) ==>
        alert udp any any <> any 9 (content:"tell";) ==> low
        ipv6 ==> v6
        udp l3_proto:ipv4; ==> low high
        udp flow:to_client,established; ==> low
        udp flow.pkts:both,1; ==> low
        udp flow.bytes:either,>60; ==> v6
        ip ip.src; content:"|0a 00 00 02|"; ==> high
        ip ip.dst; bsize:16; ==> v6"#,
    );
}

#[test]
fn fields_of_ip_icmp_and_tcp() {
    let mut scene = Scene::default();
    scene
        .talk("marked", 9)
        .packet(CLIENT, UDP, b"x", |it| (it.ttl, it.tos, it.dont_fragment, it.fragment_id) = (5, 0x28, true, 77));
    scene.talk("ping", 0).packet(CLIENT, ICMP, b"\x08\0\xf7\xf6\0\x07\0\x02", |it| it.is_bare = true);
    scene.talk("ping6", 0).packet(CLIENT, ICMPV6, b"hello", |_| {});
    scene.talk("big6", 0).packet(CLIENT, ICMPV6, b"\x02\0\0\0\0\0\x04\0", |it| it.is_bare = true);
    scene.talk("syn", 80).segment(CLIENT, -1, SYN, "");
    scene.talk("xmas", 80).packet(CLIENT, TCP, b"", |it| (it.tcp_flags, it.tcp_window) = (0x29, 31));
    let mut talk = scene.talk("pieces", 9);
    let whole = talk.headers(CLIENT, UDP).frame(b"1234across56789").unwrap();
    talk.frame(&fragment(&whole, 1, 16..23)).frame(&fragment(&whole, 1, 0..16));
    scene.check(
        r#"ip ttl:<10; ==> marked
        ip tos:x28; ==> marked
        ip id:77; ==> marked
        ip fragbits:D; ==> marked
        ip fragbits:M+; ==> pieces
        ip fragoffset:2; ==> pieces
        udp content:"across"; ==> pieces
        ip ip_proto:1; ==> ping
        ip ipv4.hdr; content:"|05 11|"; offset:8; depth:2; ==> marked
        udp udp.hdr; content:"|00 09 00 09|"; ==> marked
        icmp itype:8; icode:0; icmp_id:7; icmp_seq:2; ==> ping
        icmp itype:>127; content:"hello"; depth:5; ==> ping6
        ip icmpv6.mtu:<1280; ==> big6
        tcp flags:S,12; seq:1000; ack:0; ==> syn
        tcp flags:FPU; window:31; ==> xmas
        tcp flags:*SF; ==> syn xmas
        tcp flags:!S; ==> xmas"#,
    );
}
