//! The buffers of protocols other than HTTP, and those that are only named.

use fastrand::Rng;

use super::messages::*;
use super::scene::{CLIENT, SERVER, Scene};
use crate::domains::hellos::Hello;
use crate::domains::quic;

#[test]
fn dns_over_udp_and_tcp() {
    let mut scene = Scene::default();
    scene
        .talk("udp", 53)
        .datagram(CLIENT, dns_query("www.A.test", 1))
        .datagram(SERVER, dns_alias("www.A.test", "cdn.test"));
    let stream = [dns_query("first.test", 1), dns_query("www.b.test", 16)].map(|query| sized(2, &query)).concat();
    scene.talk("tcp", 53).open().say(CLIENT, &stream[..40]).say(CLIENT, &stream[40..]).close();
    scene.talk("junk", 53).datagram(CLIENT, "www.A.test");
    scene.check(
        r#"dns ==> udp tcp
        dns dns.query; content:"www.A.test"; bsize:10; ==> udp
        dns dns_query; content:"a.test"; ==>
        dns dns.query; content:"www."; startswith; ==> udp tcp
        dns dns.query; content:"first"; content:"www"; ==>
        dns dns.answers.rrname; content:"A.test"; ==> udp
        dns flow:to_client; dns.queries.rrname; content:"www"; ==> udp
        dns dns.rrtype:16; ==> tcp
        dns dns.opcode:!0; ==>
        dns content:"|01|b|04|test|00|"; ==> tcp"#,
    );
}

#[test]
fn tls_hellos_and_certificates() {
    let mut scene = Scene::default();
    scene.exchange("whole", 8443, &[client_hello("www.a.test"), server_hello()]);
    let hello = client_hello("b.test");
    scene.talk("cut", 443).open().say(CLIENT, &hello[..50]).say(CLIENT, &hello[50..]).close();
    let starting =
        ["", "220 ready\r\n", "EHLO me\r\n", "250 STARTTLS\r\n", "STARTTLS\r\n", "220 go\r\n"].map(Vec::from);
    scene.exchange("mail", 25, &[&starting[..], &[client_hello("mx.test"), server_hello()]].concat());
    scene.check(
        r#"tls tls.sni; content:".test"; endswith; ==> whole cut mail
        tls tls.sni; content:"b.test"; bsize:6; ==> cut
        tls tls.alpn; content:"h2"; ==> whole cut mail
        tls tls.random; content:"ssss"; ==> whole mail
        tls ja3.string; content:"771,49199-156,0-10-16,29,"; endswith; ==> whole cut mail
        tls ja3.hash; content:"fea4fccdc4eff08487dba1d783239bd2"; ==> whole cut mail
        tls ja4.hash; content:"t12d0203h2_08dfa304a768"; ==> whole cut mail
        tls ja3s.string; content:"771,49199,65281"; ==> whole mail
        tls tls.cert_subject; content:"CN=www.a.test"; tls.cert_issuer; content:"CN=Test CA"; ==> whole mail
        tls tls.subject:"Test CA"; ==>
        tls tls.cert_serial; content:"12:AB"; tls.certs; content:"|06 03 55 04 03|"; ==> whole mail
        tls tls.subjectaltname; content:"alt.a.test"; ==> whole mail
        tls tls.cert_chain_len:1; ==> whole mail
        tls tls_cert_notbefore:2019<>2020-01-02; ==> whole mail
        tls tls_cert_notafter:>2030-01-01T00:00:01; ==>
        tls flow:to_client; tls.version:1.2; ==> whole mail
        tls ssl_version:sslv3; ==>"#,
    );
}

#[test]
fn a_quic_initial_is_decrypted() {
    let (mut scene, rng) = (Scene::default(), &mut Rng::with_seed(1));
    for name in ["a.test", "b.test"] {
        let hello = Hello::new(rng, Some(name), 300);
        let (mut client, mut talk) = (quic::Sender::client(rng), scene.talk(name, 443));
        for piece in [40..usize::MAX, 0..40] {
            talk.datagram(CLIENT, client.part(rng, &hello, piece));
        }
    }
    let outcome =
        scene.run(&[r#"quic quic.sni; content:"b.test";"#, r#"quic ja4.hash; content:"q12d"; startswith;"#], "");
    assert_eq!([1, 2].map(|sid| scene.names(&outcome.alerts, sid)), ["b.test", "a.test b.test"]);
}

#[test]
fn ssh_banners_and_fingerprints() {
    let mut scene = Scene::default();
    scene.exchange("ssh", 2222, &[ssh_opening("Client_1 a comment"), ssh_opening("Server_2")]);
    scene.check(
        r#"ssh ssh.proto; content:"2.0"; ==> ssh
        ssh flow:to_server; ssh.software; content:"Client_1"; endswith; ==> ssh
        ssh flow:to_server; ssh.software; content:"Server"; ==>
        ssh ssh.hassh.string; content:"a0|3b|a2|3b|a4|3b|a6"; ==> ssh
        ssh ssh.hassh.server.string; content:"a0|3b|a3|3b|a5|3b|a7"; ==> ssh"#,
    );
}

#[test]
fn mail_envelopes_and_attachments() {
    let mut scene = Scene::default();
    let file = "Content-Disposition: attachment; filename=\"a.txt\"\r\n";
    let parts = [
        ("plain", format!("{file}\r\nhello world")),
        ("coded", format!("{file}Content-Transfer-Encoding: base64\r\n\r\naGVsb\r\nG8g d29*ybGQ")),
        ("quoted", format!("{file}Content-Transfer-Encoding: quoted-printable\r\n\r\nhe=6Clo=\r\n world")),
        ("forwarded", format!("Content-Type: message/rfc822\r\n\r\n{file}\r\nhello world")),
        ("text", "Subject: name=a.txt\r\n\r\nhello world".into()),
    ];
    parts.iter().for_each(|(name, part)| scene.exchange(name, 25, &mail(part)));
    let mut refused = mail("");
    refused.splice(
        9..12,
        ["554 no", "RSET", "250 ok", "MAIL FROM:<next@me.test>", "250 ok"].map(|it| format!("{it}\r\n")),
    );
    scene.exchange("refused", 25, &refused);
    scene.check(
        r#"smtp file.data; content:"hello world"; startswith; ==> plain coded quoted forwarded
        smtp file.name; content:"a.txt"; ==> plain coded quoted forwarded
        smtp smtp.helo; content:"me.test"; smtp.rcpt_to; content:"<b@you.test>"; ==> plain coded quoted forwarded text refused
        smtp smtp.mail_from; content:"SIZE"; ==>
        smtp smtp.mail_from; content:"<next@"; ==> refused"#,
    );
}

#[test]
fn other_protocols_are_told_by_how_they_start() {
    let mut scene = Scene::default();
    scene.exchange("ftp", 2121, &["", "220 (files)\r\n", "USER me\r\n", "331 go on\r\n"]);
    scene.exchange("smb", 445, &[sized(4, &[&b"\xffSMBr"[..], &[0; 30]].concat())]);
    scene.exchange("rfb", 5900, &["", "RFB 003.008\n", "RFB 003.008\n"]);
    scene.talk("sip", 5060).datagram(CLIENT, "OPTIONS sip:a@a.test SIP/2.0\r\nTo: a\r\n\r\n");
    scene.talk("ntp", 123).datagram(CLIENT, [0x23; 48]);
    scene.talk("none", 9).datagram(CLIENT, "nothing known").datagram(SERVER, "nor this");
    scene.check(
        r#"ftp content:"USER"; ==> ftp
        smb ==> smb
        rfb ==> rfb
        sip ==> sip
        udp app-layer-protocol:ntp; ==> ntp
        udp app-layer-protocol:failed; ==> none"#,
    );
}
