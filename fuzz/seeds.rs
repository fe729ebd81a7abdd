//! Inputs for the fuzzers to start from: made here, or among the project's own files.

use std::fs;
use std::io::Write;
use std::path::Path;

use super::targets::{FROM_SERVER, KINDS, RULES};
use crate::frame::{Headers, ICMP, TCP, UDP};
use crate::port::live::netlink::nest;

const QUERY: &[u8] = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x03ads\x07example\0\0\x01\0\x01";
const RESPONSE: &[u8] = b"\0\x07\x81\x80\0\x01\0\x02\0\0\0\0\x03www\x07example\0\0\x01\0\x01\
    \xc0\x0c\0\x05\0\x01\0\0\0\x09\0\x06\x03ads\xc0\x10\xc0\x29\0\x01\0\x01\0\0\0\x09\0\x04\xc0\0\x02\x01";
const REQUEST: &[u8] = b"POST http://u@ads.example:80/a/../%41?b HTTP/1.1\r\nHost: ads.example\r\nCookie: a\r\n\
    Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\nGET / HTTP/1.1\r\nContent-Length: 1\r\n\r\na";
const HTTP2: &[u8] = b"PROXY TCP4 a b 1 2\r\nPRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\
    \0\0\x24\x01\x2c\0\0\0\x01\x01\0\0\0\0\0\x82\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff\0\x04host\x07ads.e:1\0";
const MAIL: &[u8] =
    b"DATA\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\nContent-Disposition: attachment; \
    filename=a\r\nContent-Transfer-Encoding: base64\r\n\r\nYWFh\r\n--b--\r\n.\r\nSTARTTLS\r\n";
const LISTS: [&str; 17] = [
    "create a hash:net\nadd a 192.0.2.0/24 timeout 9\n",
    "table inet t {\nset a {\nelements = { 192.0.2.1, 2001:db8::/32,\n10.0.0.1 - 10.0.0.9 }\n}\n}\n",
    "{\"prefixes\": [{\"ip_prefix\": \"192.0.2.0/24\"}]}",
    "{\"cidr\":\"192.0.2.0/24\"}\nlabel:192.000.002.000-192.000.002.009\n192[.]0.2.1:80 ; why\n",
    "Start\tEnd\n192.0.2.0\t192.0.2.255\t24\t1\n",
    "192.000.002.000 - 192.000.002.255 , 000 , Some\n",
    "A title\nseen;ip\n1;\"192.0.2.1\"\n",
    "[Adblock]\n||a.example^$important\n@@||b.example^|\na.example##b\n0.0.0.0 c.example\n*.b\u{fc}.example\n",
    "address=/a.example/b.example/#\nserver=/c.example/192.0.2.1\n",
    "server:\nlocal-zone: \"a.example.\" static\nlocal-data: \"b.example A 0.0.0.0\"\n",
    "$ORIGIN z.\n@ IN SOA a. b. (\n1 )\n*.a.example 9 IN CNAME .\nb.example.z. CNAME rpz-passthru.\n",
    "a\\x00b\\\\\nsome text\n",
    "t13d1516h2_8daaf6152771_*\ne7d705a3286e19ea42f587b344ee6865,why\n",
    "drop tcp from 192.0.2.0/24 port 1-9 to any port 80\n@10.0.0.0/8\t10.0.0.0/8\t0 : 9\t1 : 2\t0x06/0xFF\n",
    "(?i)^a[b-d]{2,9}\\s+(e|fg)*$\n/x\\d+(?=y)\\b/is\n",
    "hxxp://a[.]example/b?c\n\"a\\x41\" # why\n- 192.0.2.1:80 beacon\n[2001:db8::1]:9\n",
    "type,indicator\ndomain,a.example\nstring,\"a,b\"\n",
];
const REQUESTS: [&str; 5] = [
    r#"{"set":{"name":"a","value":"[1, \"5ms\"]"}}"#,
    r#"{"add":{"name":"a","entries":["10 MiB","1h"],"ttl":{"secs":1,"nanos":0}}}"#,
    r#"{"write":{"name":"a","offset":0,"data":{"values":["1.5"]}}}"#,
    r#"{"why":{"subject":"a.example"}}"#,
    "GET /metrics HTTP/1.1\r\n\r\n",
];

fn sized(width: usize, parts: &[&[u8]]) -> Vec<u8> {
    [&parts.concat().len().to_be_bytes()[8 - width..], &parts.concat()].concat()
}

fn hello() -> Vec<u8> {
    let name = sized(2, &[&sized(2, &[&[0], &sized(2, &[b"ads.example"])])]);
    let others = b"\0\x0a\0\x04\0\x02\0\x17\0\x0b\0\x02\x01\0\0\x0d\0\x04\0\x02\x04\x03\0\x10\0\x05\0\x03\x02h2\0\x2b\0\x03\x02\x03\x04";
    [vec![1], sized(3, &[&[3, 3], &[7; 32], b"\0\0\x04\x13\x01\x0a\x0a\x01\0", &sized(2, &[others, &[0, 0], &name])])]
        .concat()
}

fn record(message: &[u8]) -> Vec<u8> {
    [&[22, 3, 3], &sized(2, &[message])[..]].concat()
}

fn server_hello() -> Vec<u8> {
    let der = |tag: u8, parts: &[&[u8]]| [vec![tag], sized(1, parts)].concat();
    let (algorithm, bits) = (der(0x30, &[b"\x06\x03\x2b\x65\x70"]), b"\x03\x02\0\0");
    let name = der(0x30, &[&der(0x31, &[&der(0x30, &[b"\x06\x03\x55\x04\x03\x0c\x01C"])])]);
    let (times, key) = (der(0x30, &[&b"\x17\x0d260101000000Z"[..]; 2]), der(0x30, &[&algorithm, bits]));
    let certificate =
        der(0x30, &[&der(0x30, &[b"\x02\x01\x01", &algorithm, &name, &times, &name, &key]), &algorithm, bits]);
    let chain = sized(3, &[&sized(3, &[&sized(3, &[&certificate])])]);
    record(&[&[2], &sized(3, &[&[3, 3], &[7; 32], b"\0\xc0\x2f\0\0\0"])[..], &[11], &chain].concat())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn googles_quic() -> Vec<u8> {
    [&b"\x0912345678Q043\x01"[..], &[0; 12], b"\xa0\x01\0\x1bCHLO\x01\0\0\0SNI\0\x0b\0\0\0ads.example"].concat()
}

/// In the form that `converse` takes.
pub(super) fn conversations() -> Vec<Vec<u8>> {
    let answer =
        [b"HTTP/1.1 200 OK\r\nContent-Type: t\r\nContent-Encoding: gzip\r\n\r\n", &gzip(b"a body")[..]].concat();
    let mail = [&b"220 a ESMTP\r\n"[..], b"EHLO a\r\n", b"250 a\r\n250 b\r\n250 c\r\n354 d\r\n", MAIL].concat();
    let script = |choice: u8, turns: &[(u8, &[u8])]| {
        let steps = turns
            .iter()
            .flat_map(|(side, bytes)| bytes.chunks(200).map(|piece| [vec![*side], sized(1, &[piece])].concat()));
        std::iter::once(choice).chain(steps.flatten()).collect()
    };
    vec![
        script(0, &[(0, REQUEST), (FROM_SERVER, &answer)]),
        script(1, &[(0, &record(&hello())), (FROM_SERVER, &server_hello())]),
        script(2, &[(0, &sized(2, &[QUERY])), (FROM_SERVER, &sized(2, &[RESPONSE]))]),
        script(3, &[(0, b"SSH-2.0-open c\r\n"), (FROM_SERVER, b"SSH-2.0-other\r\n\0\0\0\x0c\x0a\x15")]),
        script(
            4,
            &[
                (FROM_SERVER, &mail[..13]),
                (0, b"EHLO a\r\nMAIL FROM:<a>\r\nRCPT TO:<b>\r\n"),
                (0, MAIL),
                (FROM_SERVER, &mail[21..48]),
            ],
        ),
        script(0x80 | 2, &[(0, QUERY), (FROM_SERVER, RESPONSE)]),
        script(0x80 | 1, &[(0, &googles_quic())]),
    ]
}

fn frame(protocol: u8, port: u16, payload: &[u8]) -> Vec<u8> {
    let hosts = if port % 2 == 1 { [[192, 0, 2, 1]; 2].map(Into::into) } else { [[0x20; 16]; 2].map(Into::into) };
    Headers { tcp_flags: 0x10, icmp_type_and_code: [3, 3], ..Headers::new(hosts, protocol, [40_000, port]) }
        .frame(payload)
        .unwrap()
}

/// Each behind its link type.
fn frames() -> Vec<Vec<u8>> {
    let plain = frame(UDP, 53, QUERY);
    let wifi = [&[0x88, 1][..], &[0; 24], b"\xaa\xaa\x03\0\0\0", &plain[12..]].concat();
    let tunnels: [(u16, &[u8]); 6] = [
        (4789, b"\x08\0\0\0\0\0\x01\0"),
        (6081, b"\0\0\x65\x58\0\0\x01\0"),
        (37008, b"\x01\0\0\x01\x01"),
        (5247, b"\0\x10\x42\0\0\0\0\0"),
        (4790, b"\x0c\0\0\x03\0\0\x01\0"),
        (1701, b"\0\x02\0\x01\0\x01\xff\x03\0\x21"),
    ];
    let ethernet = tunnels.map(|(port, header)| frame(UDP, port, &[header, &plain].concat()));
    let others = [
        frame(TCP, 80, REQUEST),
        frame(TCP, 443, &record(&hello())),
        frame(UDP, 53, RESPONSE),
        frame(ICMP, 1, &plain[14..]),
    ];
    let links = [
        [&b"\0\x7f\0\0\x08\0\0\0\0\0"[..], &wifi].concat(),
        [&b"\0\xc0\0\0\x08\0\x69\0\0\0"[..], &wifi].concat(),
        [&b"\0\xef\x02\0\0\0\x3d\0\x09\0"[..], &plain[14..]].concat(),
        [&[0, 197][..], &[0; 8], &[2], &[0; 9], &plain].concat(),
        [&b"\x01\x02\x0c\0\0\0\x01\0\0\0\x01\0\0\0"[..], &plain].concat(),
    ];
    ethernet.into_iter().chain(others).map(|frame| [vec![0, 1], frame].concat()).chain(links).collect()
}

fn own_files(folder: &str, ending: &str) -> Vec<Vec<u8>> {
    let all =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = all.filter(|path| path.to_string_lossy().ends_with(ending)).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// By target, the host's and the device's.
pub(super) fn seeds() -> Vec<(&'static str, Vec<Vec<u8>>)> {
    let each_kind = |text: &[u8]| (0..=KINDS.len() as u8).map(|kind| [&[kind], text].concat()).collect::<Vec<_>>();
    let lists = LISTS.iter().flat_map(|text| each_kind(text.as_bytes())).chain(each_kind(&gzip(b"192.0.2.1")));
    let header = [&[0; 4][..], &0x300u16.to_ne_bytes(), &[0; 14]].concat();
    let queued = |frame: &Vec<u8>| [&header[..], &nest(&[(1, &[0; 7]), (10, &frame[16..])])].concat();
    let mut captures = own_files("tests/releases/01579cc/captures", "");
    captures.iter_mut().for_each(|capture| capture.truncate(1500));
    let streams = [
        REQUEST,
        HTTP2,
        &record(&hello()),
        &sized(2, &[QUERY]),
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x01aGET / HTTP/1.1\n",
    ];
    vec![
        ("captures", captures),
        ("lists", lists.collect()),
        ("rules", RULES.lines().map(Vec::from).chain(own_files("config/lists", ".rules")).collect()),
        ("filters", [own_files("filters", ".cl"), own_files("config", ".cl")].concat()),
        ("control", REQUESTS.map(Vec::from).into_iter().chain(own_files("config", ".toml")).collect()),
        ("netlink", frames().iter().map(queued).collect()),
        ("protocols", conversations()),
        ("device-packet", frames()),
        (
            "device-stream",
            streams.iter().flat_map(|bytes| [[&[7], *bytes].concat(), [&[0x83], *bytes].concat()]).collect(),
        ),
        ("device-tls", vec![hello(), record(&hello())]),
        ("device-quic", vec![googles_quic(), hello()]),
        ("device-dns", vec![QUERY.into(), RESPONSE.into(), sized(2, &[RESPONSE])]),
        ("device-http", streams.map(Vec::from).into()),
    ]
}

/// Into a folder for each target.
pub fn write_seeds(folder: &Path) {
    for (target, all) in seeds() {
        fs::create_dir_all(folder.join(target)).unwrap();
        all.iter()
            .enumerate()
            .for_each(|(number, seed)| fs::write(folder.join(format!("{target}/seed-{number}")), seed).unwrap());
    }
}
