//! HTTP's buffers, and the transforms.

use super::messages::{OK, get, gzip, with_body, zlib};
use super::scene::{CLIENT, SERVER, Scene};

const POST: &str = "POST /up.php?a=b HTTP/1.1\r\nHost: a.test";
const CHUNKED: &str = "\r\nTransfer-Encoding: chunked\r\n\r\n";

#[test]
fn each_buffer_has_its_part_of_a_transaction() {
    let mut scene = Scene::default();
    let request = "POST /a%20b?k=v+w HTTP/1.1\r\nHost: WWW.A.Test:81\r\nUser-Agent: one  two\r\nCookie: c=1\r\n\
                   Accept: x\r\naccept: y\r\nReferer: r\r\nContent-Type: t";
    let response = "HTTP/1.0 302 Moved on\r\nServer: s\r\nLocation: /l\r\nSet-Cookie: d=2";
    scene.exchange("full", 8123, &[with_body(request, "p=%41"), with_body(response, "gone")]);
    scene.exchange("plain", 80, &[get("/x.exe").as_str(), OK]);
    scene.exchange("other", 80, &["not HTTP at all, POST\r\n", "nor is this, Moved on\r\n"]);
    scene.check(
        r#"http ==> full plain
        http http.method; content:"POST"; ==> full
        http http.uri; content:"/a b?k=v+w"; bsize:10; ==> full
        http http.uri.raw; content:"/a%20b"; ==> full
        http http.request_line; content:"GET /x.exe HTTP/1.1"; endswith; ==> plain
        http urilen:>6; ==> full
        http urilen:12,raw; ==> full
        http http.host; content:"www.a.test"; endswith; ==> full
        http http.host.raw; content:"A.Test:81"; ==> full
        http http.header; content:"Accept: x, y|0d 0a|"; content:!"Cookie"; ==> full
        http flow:to_server; http.header.raw; content:"c=1|0d 0a|Accept: x|0d 0a|accept"; ==> full
        http http.header_names; content:"|0d 0a|Host|0d 0a 0d 0a|"; ==> plain
        http http.start; content:"1.1|0d 0a|Host: a"; ==> plain
        http http.request_header; content:"Host"; http.request_header; content:"Referer: r"; ==> full
        http http.request_header; content:"Host"; content:"Referer: r"; ==>
        http flow:to_server; http.cookie; content:"c=1"; http.content_type; content:"t"; http.content_len; content:"5"; ==> full
        http flow:to_client; http.cookie; content:"d=2"; http.protocol; content:"1.0"; ==> full
        http http.stat_code; content:"302"; http.stat_msg; content:"Moved on"; ==> full
        http http.server; content:"s"; http.location; content:"/l"; http.response_line; content:"0 3"; ==> full
        http http.request_body; content:"p=%41"; ==> full
        http http.response_body; content:"ok"; bsize:2; ==> plain
        http fileext:"EXE"; ==> plain
        http http.referer; content:!"q"; ==> full
        http http.referer; absent; ==> plain
        tcp content:"POST"; http_method; content:"one"; http_user_agent; uricontent:"k="; ==> full
        tcp content:"/x"; http_uri; pcre:"/^\.exe$/UR"; ==> plain
        http http.host; dotprefix; content:".a.test"; endswith; ==> full plain
        http http.request_body; url_decode; content:"p=A"; ==> full
        http http.user_agent; compress_whitespace; to_uppercase; content:"ONE TWO"; ==> full
        http http.user_agent; strip_whitespace; content:"onetwo"; ==> full
        http http.header; header_lowercase; content:"host: WWW"; ==> full
        http http.method; xor:"20"; content:"get"; ==> plain
        http http.method; to_md5; content:"|75 28 03 5a|"; ==> plain
        alert http any any => any any (http.uri; content:".exe"; http.stat_code; content:"200";) ==> plain
        alert http any any => any any (http.uri; content:".exe"; http.stat_code; content:"302";) ==>"#,
    );
}

#[test]
fn targets_are_normalised() {
    let targets = [
        ("/a/./b/../c", "/a/c"),
        ("/../../d//e/", "/d/e/"),
        ("/f\\g%5ch%2fi", "/f/g/h/i"),
        ("/j/k/%2e%2e/l", "/j/l"),
        ("/m/n/..", "/m"),
        ("/o%252e%zz", "/o%2e%zz"),
        ("/p?x=/../%41", "/p?x=/../A"),
        ("/q%00r", "/q|00|r"),
        ("/%u0073%uff54%u2215u", "/st/u"),
        ("/v/%c0%ae%c0%ae/w%c0%afx", "/w/x"),
        ("/y%c3%a9%e4%b8%ad%80z", "/y|e9|??z"),
        ("http://user@b.test:81/abs?x", "/abs?x"),
    ];
    let (mut scene, mut table) = (Scene::default(), String::new());
    for (target, normal) in targets {
        scene.exchange(target, 80, &[get(target).as_str(), OK]);
        table += &format!("http http.uri; content:\"{normal}\"; startswith; endswith; ==> {target}\n");
    }
    scene.check(&table);
}

#[test]
fn bodies_come_out_of_their_framing_and_coding() {
    let (mut scene, text) = (Scene::default(), "the secret text");
    let coded = |name: &str, body| with_body(&format!("HTTP/1.1 200 OK\r\nContent-Encoding: {name}"), body);
    let responses = [
        ("chunks", format!("HTTP/1.1 200 OK{CHUNKED}6;x=y\r\nthe se\r\n9\r\ncret text\r\n0\r\n\r\n").into()),
        ("close", format!("HTTP/1.0 200 OK\r\nA: b\r\n\r\n{text}").into()),
        ("gzip", coded("gzip", gzip(text))),
        ("zlib", coded("deflate", zlib(text))),
        ("twice", coded("deflate, gzip", gzip(zlib(text)))),
        ("mislabelled", coded("gzip", text.into())),
        ("surplus", format!("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n{text}\r\n").into()),
        ("stray", [b"stray\r\n".into(), with_body("HTTP/1.1 200 OK", text)].concat()),
        ("unlabelled", with_body("HTTP/1.1 200 OK", gzip(text))),
    ];
    responses.into_iter().for_each(|(name, response)| scene.exchange(name, 80, &[get("/").into(), response]));
    let form =
        "--XX\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a\\\"b.txt\"\r\n\r\none--XXtwo\r\n--XX--\r\n";
    let upload = with_body(&format!("{POST}\r\nContent-Type: multipart/form-data; boundary=XX"), form);
    scene.exchange("upload", 80, &[upload, OK.into()]);
    scene.exchange("unannounced", 80, &[format!("{POST}\r\n\r\nkey=value").as_str(), OK]);
    scene.exchange("trailer", 80, &[format!("{POST}{CHUNKED}3\r\nkey\r\n0\r\nLate: yes\r\n\r\n").as_str(), OK]);
    scene.check(
        r#"http file.data; content:"the secret text"; startswith; ==> chunks close gzip zlib twice mislabelled surplus stray
        http flow:to_server; file.data; content:"one--XXtwo"; bsize:10; ==> upload
        http file.name; content:"a|22|b.txt"; ==> upload
        http http.request_body; content:"key"; startswith; ==> unannounced trailer
        http http.header; content:"chunked|0d 0a|Late: yes"; ==> trailer"#,
    );
}

#[test]
fn requests_are_paired_with_their_responses() {
    let (mut scene, second) = (Scene::default(), get("/second"));
    let (asking, missing) =
        (format!("{POST}\r\nExpect: 100-continue\r\nContent-Length: 3\r\n\r\n"), OK.replace("200", "404"));
    scene.exchange("pipelined", 80, &[get("/first") + &second, OK.to_owned() + &missing]);
    scene.exchange("head", 80, &[&get("/").replace("GET", "HEAD"), OK.trim_end_matches("ok"), &second, &missing]);
    scene.exchange("continued", 80, &[&asking, "HTTP/1.1 100 Continue\r\n\r\n", "abc", OK, &second, &missing]);
    scene.exchange("refused", 80, &[&asking, &OK.replace("200", "417"), &second, &missing]);
    scene.exchange("tunnel", 80, &["CONNECT a.test:80 HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\n", &second, &missing]);
    let mut talk = scene.talk("bytewise", 80);
    second.bytes().fold(talk.open(), |talk, byte| talk.say(CLIENT, [byte])).say(SERVER, &missing).close();
    let mut talk = scene.talk("gap", 80);
    talk.open().say(CLIENT, get("/")).say(SERVER, OK.trim_end_matches("ok")).advance(SERVER, 1).say(SERVER, "k");
    talk.say(CLIENT, &second).say(SERVER, &missing).close();
    scene.check(
        r#"alert http any any => any any (http.uri; content:"/second"; http.stat_code; content:"404";) ==> pipelined head continued refused tunnel bytewise gap
        alert http any any => any any (http.uri; content:"/second"; http.stat_code; content:"200";) ==>
        http http.stat_code; content:"100"; ==> continued
        http http.request_body; content:"abc"; ==> continued
        http http.request_body; content:"GET"; ==>"#,
    );
}
