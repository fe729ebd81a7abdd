//! Damaged messages and rules bring no panic, and do not keep sound ones from matching.

use fastrand::Rng;

use super::messages::*;
use super::scene::{CLIENT, SERVER, Scene};
use super::{config, numbered};
use crate::domains::hellos::{Hello, cut, noise};
use crate::domains::quic;
use crate::support::*;

/// Readers leave out what no rule asks for.
const BUFFERS: &str = "http.uri http.start http.header http.host http.request_header http.response_header http.request_body \
    file.data file.name smtp.rcpt_to dns.query dns.answers.rrname dns.additionals.rrname tls.sni tls.alpn tls.certs \
    tls.cert_subject tls.subjectaltname ja3.hash ja3s.hash ja4.hash quic.sni ssh.software ssh.hassh ssh.hassh.server";

fn damaged(rng: &mut Rng, bytes: &[u8], telling: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(..4) {
        let start = rng.usize(..=bytes.len());
        let (end, len) = (bytes.len().min(start + rng.usize(..4)), rng.usize(..4));
        let other = match rng.u8(..8) {
            0 => noise(rng, len * 20),
            1 => bytes[rng.usize(..=start)..end].to_vec(),
            2 => vec![b'9'; 25],
            3 => Vec::new(),
            _ => (start..end).map(|_| *rng.choice(telling).unwrap()).collect(),
        };
        bytes.splice(start..end, other);
    }
    bytes
}

#[test]
fn damaged_messages_in_every_protocol() {
    let (mut scene, rng) = (Scene::default(), &mut Rng::with_seed(1));
    let form = "--X\r\nContent-Disposition: a; filename=\"b\\\"c\"\r\n\r\nfile\r\n--X--\r\n";
    let upload =
        with_body("POST http://u@a:1/%u2215%c0%af/../b HTTP/1.1\r\nExpect: 100\r\nContent-Type: m; boundary=X", form);
    let chunks = "HTTP/1.1 100 On\r\n\r\nHTTP/1.1 400 No\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nA: b\r\n c\r\n\r\n";
    let coded = |name: &str, body| with_body(&format!("HTTP/1.1 200 OK\r\nContent-Encoding: {name}"), body);
    let attached = |coding: &str| {
        mail(&format!("Content-Type: a; name=b\r\nContent-Transfer-Encoding: {coding}\r\n\r\naGk=\r\n=41"))
    };
    let sessions: [(u16, Vec<Vec<u8>>); 7] = [
        (80, vec![upload, chunks.into(), get("/").into(), OK.into()]),
        (
            80,
            vec![
                get("/").into(),
                coded("deflate,gzip", gzip(zlib(form))),
                get("/").into(),
                coded("br", b"\x0b\x02\x80hello\x03".into()),
            ],
        ),
        (443, vec![client_hello("a.test"), server_hello()]),
        (53, vec![sized(2, &dns_query("a.test", 1)), sized(2, &dns_alias("a.test", "b.test"))]),
        (22, vec![ssh_opening("a"), ssh_opening("b")]),
        (25, attached("base64").into_iter().map(Vec::from).collect()),
        (25, attached("quoted-printable").into_iter().map(Vec::from).collect()),
    ];
    let damaged = |rng: &mut Rng, bytes: &[u8]| damaged(rng, bytes, b"\0\x01\x0c\x7f\x80\xc0\xff\r\n :%\"-.0");
    for _ in 0..300 {
        for (port, turns) in &sessions {
            let mut talk = scene.talk("stream", *port);
            talk.open();
            for (turn, bytes) in turns.iter().enumerate() {
                let bytes = damaged(rng, bytes);
                for piece in cut(rng, bytes.len(), 300) {
                    _ = if rng.u8(..40) == 0 {
                        talk.advance(turn % 2, piece.len())
                    } else {
                        talk.say(turn % 2, &bytes[piece])
                    };
                }
            }
            talk.close();
        }
        let [query, answer] = [dns_query("a.test", 1), dns_alias("a.test", "b.test")].map(|bytes| damaged(rng, &bytes));
        scene.talk("dns", 53).datagram(CLIENT, query).datagram(SERVER, answer);
        // Damage under the encryption reaches the readers of frames and hellos.
        let hello = Hello::new(rng, Some("a.test"), 30);
        let frames = quic::crypto_frame(rng, 0, &hello.bytes);
        let frames = damaged(rng, &frames);
        let packet = quic::Sender::client(rng).initial(rng, &frames);
        scene.talk("quic", 443).datagram(CLIENT, &packet).datagram(CLIENT, damaged(rng, &packet));
    }
    let mut rules: Vec<String> = BUFFERS.split(' ').map(|buffer| format!("ip {buffer}; bsize:>0;")).collect();
    for last in ["ip ttl:0;", "drop ip any any -> any any (ttl:0;)"] {
        rules.push(last.into());
        let outcome = scene.run(&rules.iter().map(String::as_str).collect::<Vec<_>>(), "");
        assert!(outcome.sids().len() >= BUFFERS.split(' ').count() - 1, "{:?}", outcome.sids());
        assert!(outcome.count("unreadable") > 100);
    }
}

#[test]
fn damaged_rules_are_loaded_or_skipped() {
    let (mut scene, sandbox, rng) = (Scene::default(), Sandbox::new(), &mut Rng::with_seed(1));
    scene.talk("udp", 9).datagram(CLIENT, b"\0\x02ab12 aGk=\xff\xff\xff\xff\xff\xff\xff\xff");
    scene.exchange("http", 80, &[&get("/ab12"), OK]);
    scene.exchange("tls", 443, &[client_hello("a.test"), server_hello()]);
    let sound = [
        r#"alert udp [10.0.0.0/8,!10.1.0.1-10.1.0.9] [1:,!7] <> $EXTERNAL_NET any (msg:"é\;"; dsize:1<>99; ttl:&3=0; tos:!x1;)"#,
        r#"udp content:"a|62|"; offset:1; depth:9; content:!"c"; distance:-1; within:5; isdataat:1,relative; pcre:"/^\d+/Ri";"#,
        "udp byte_extract:2,0,n,multiplier 2,align 4; byte_jump:n,0,post_offset -1,from_end; byte_test:8,>,n,-9,relative;",
        r#"udp byte_math:bytes 8,offset 11,oper <<,rvalue 1,result n,bitmask 0x10; content:"a"; offset:n; depth:n;"#,
        r#"udp base64_decode:bytes 4,offset 7; base64_data; content:"hi"; byte_jump:1,0,string,hex; requires:version >= 7.0 < 9;"#,
        r#"http http.uri; url_decode; xor:"00"; content:"ab",nocase,depth 4; bsize:<9; urilen:1-9,raw; flowint:a,+,1; flowbits:set,b;"#,
        "tcp flags:!S,12; stream_size:both,>,1; threshold:type both,track by_src,count 2,seconds 1; xbits:set,a,track ip_pair,expire 1;",
        "tls tls_cert_notafter:2020-01<>2040-01-01T00:00; tls.version:1.2; ssl_state:!client_hello|server_hello; metadata:a b, c d;",
    ];
    let all = numbered((0..4000).map(|number| sound[number % sound.len()]));
    let lines =
        all.lines().flat_map(|line| [damaged(rng, line.as_bytes(), b"\"\\;:,|!-<>[]()$019 \xc3"), b"\n".into()]);
    let last = b"\nalert udp any any -> any any (sid:1;)\nalert udp any any -> any any (sid:77777;)\n";
    sandbox.write("test.rules", lines.flatten().chain(*last).collect::<Vec<u8>>());
    let outcome = scene.replay(&sandbox, Backend::Native, &config("test.rules", ""));
    assert!(outcome.sids().contains(&77777) && outcome.sids().len() > 300);
    assert!(outcome.skipped() > 1000 && outcome.rules()["loaded"].as_u64().unwrap() > 1000, "{}", outcome.rules());
}
