//! Other programs' list formats, plain and compressed.

use std::process::Command;

use crate::domains::query;
use crate::support::*;

const NAMES: [&str; 4] = ["x.ads.example", "track.example", "ok.ads.example", "news.example"];
const HOSTS: [&str; 4] = ["192.0.2.255", "203.0.113.7", "2001:db8::1", "198.51.100.1"];

fn replay(sandbox: &Sandbox, filter: &str, list: &str) -> Ran {
    let from = |host: &str| {
        ip(host.parse().unwrap(), if host.contains(':') { "::2" } else { "10.0.0.2" }.parse().unwrap(), 253, b"")
    };
    sandbox.capture("in.pcap", &if filter == "domains" { NAMES.map(query) } else { HOSTS.map(from) });
    sandbox.pktsieve(&["replay", "in.pcap", "--filter", filter, "--arg", &format!("list={list}"), "--events", "events"])
}

/// For each packet, the line that matches it, or 0.
fn lines(sandbox: &Sandbox) -> [u64; 4] {
    let mut lines = [0; 4];
    for event in
        serde_json::Deserializer::from_slice(&sandbox.read("events")).into_iter::<serde_json::Value>().flatten()
    {
        lines[event["packet"].as_u64().unwrap() as usize - 1] = event["line"].as_u64().unwrap();
    }
    lines
}

fn check(filter: &str, cases: &[(&str, [u64; 4], &str)]) {
    let sandbox = Sandbox::new();
    for (text, expected, passed_over) in cases {
        for text in [text.to_string(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            sandbox.write("list", &text);
            let said = replay(&sandbox, filter, "list").succeeded().stderr;
            let told = said.lines().find_map(|line| Some(line.split_once("cannot use: ")?.1));
            assert_eq!((lines(&sandbox), told.unwrap_or("")), (*expected, *passed_over), "{text}");
        }
    }
}

#[test]
fn name_lists() {
    check(
        "domains",
        &[
            (
                "[Adblock Plus 2.0]\n! note\n||ads.example^$important\n||track.example^|\n@@||ok.ads.example^$document,important\n\
             news.example##.banner\n||news.example^$third-party\n.example.\n||203.0.113.9^\n/re[g]ex/\n",
                [3, 4, 0, 0],
                "5 (line 6, 7, 8, 9, 10)",
            ),
            (
                "no-resolv\naddress=/a.test/ads.example/0.0.0.0\nserver=/track.example/\nserver=/news.example/192.0.2.1\n",
                [2, 3, 2, 0],
                "2 (line 1, 4)",
            ),
            (
                "server:\n  local-zone: \"ads.example.\" always_nxdomain\nlocal-data: \"track.example. A 0.0.0.0\"\n\
             local-zone: \"ok.ads.example\" always_transparent\nlocal-zone: \"news.example\" transparent\n",
                [2, 3, 0, 0],
                "1 (line 5)",
            ),
            (
                "$TTL 300\n$ORIGIN rpz.test.\n@ IN SOA news.example. news.example. (\n 1 ; serial\n 2 3 4 5 )\n  IN NS news.example.\n\
             *.ads.example CNAME .\nTrack.Example.rpz.test. 60 IN A 0.0.0.0\nok.ads.example CNAME rpz-passthru.\n\
             ads.example CNAME rpz-passthru.\n24.0.2.0.192.rpz-ip CNAME .\n",
                [7, 8, 0, 0],
                "2 (line 10, 11)",
            ),
            ("rank,domain\n1,ads.example\n2,\"track[.]example\"\n", [2, 3, 2, 0], ""),
            ("news.example##.banner\nads.example\n", [2, 0, 2, 0], "1 (line 1)"),
            (
                "||ads.example^$important\n@@||ok.ads.example^\n||track.example^\n||track.example^$badfilter\n",
                [1, 0, 1, 0],
                "3 (line 2, 3, 4)",
            ),
            (
                "$ORIGIN .\nrpz.test IN SOA a. b. 1 2 3 4 5\n$ORIGIN example.rpz.test.\nads CNAME .\nnews CNAME news.example.\n\
                 $ORIGIN ads.example.rpz.test.\nok CNAME rpz-passthru.\n",
                [4, 0, 0, 0],
                "",
            ),
            ("ads[.]example\ntrack(dot)example\n", [1, 2, 1, 0], ""),
        ],
    );
}

#[test]
fn address_lists() {
    check(
        "ip_list",
        &[
            ("# top\nStart\tEnd\tNetmask\n192.0.2.0\t192.0.2.255\t24\t9\tA NET\tZZ\n", [3, 0, 0, 0], ""),
            (
                "192.000.002.000 - 192.000.002.255 , 000 , One, two\n198.051.100.000 - 198.051.100.255 , 200 , Allowed\n",
                [1, 0, 0, 0],
                "1 (line 2)",
            ),
            (
                "create a hash:net family inet\nadd a 192.0.2.0/24 timeout 9 comment \"nomatch\"\ncreate b hash:ip family inet6\nadd b 2001:db8::1\n",
                [2, 0, 4, 0],
                "",
            ),
            (
                "table inet t {\n set a {\n  type ipv4_addr\n  elements = { 192.0.2.0/24 timeout 1h, 10.9.0.1 - 10.9.0.5,\n   203.0.113.7 comment \"a, b\" }\n }\n\
             chain c {\n  ip saddr 198.51.100.1 accept\n }\n}\ndefine six = { 2001:db8::/32 }\n",
                [4, 5, 11, 0],
                "1 (line 8)",
            ),
            (
                "{\"token\": \"17\",\n\"prefixes\": [{\"ip_prefix\": \"192.0.2.0/24\"},\n{\"addressPrefixes\": [\"203.0.113.7\", \"2001:db8::/32\"]}]}",
                [2, 3, 3, 0],
                "",
            ),
            (
                "Our feed\nseen;ip;why\n2026;192.0.2.255;\"two\nlines\"\n# note\n2026;203.0.113[.]7:80;scan\n",
                [4, 6, 0, 0],
                "1 (line 1)",
            ),
            ("# \"seen\",\"ip\"\n\"2026-01-01\",\"192.0.2.255\"\n", [2, 0, 0, 0], ""),
            ("192.0.2.256,a\n203.0.113.7,b\n", [0, 2, 0, 0], "1 (line 1)"),
            ("IP address\n192.0.2.255\n", [2, 0, 0, 0], ""),
            ("2026 list\nip,why\n127.0.0.1,a\n192.0.2.255,b\n", [4, 0, 0, 0], "1 (line 1)"),
            ("\"2026\", \"192.0.2.255:443\", \"c2\"\n", [1, 0, 0, 0], ""),
            ("203.0.113.7 ; 198.51.100.1:80\n", [0, 1, 0, 0], ""),
            ("define bad = { \"192.0.2.255\" }\n", [1, 0, 0, 0], ""),
            (
                "[{\"prefix\": {\"addr\": \"192.0.2.0\", \"len\": 24}},\n{\"range\": [\"203.0.113.1\", \"203.0.113.9\"]},\n\
                 {\"2001:db8::1\": {\"reporter\": \"198.51.100.1\"}}]",
                [1, 2, 3, 0],
                "",
            ),
            ("192[.]0[.]2[.]255\n203.0.113.7:8080\n[2001:db8::1]:443\n", [1, 2, 3, 0], ""),
        ],
    );
}

#[test]
fn an_ambiguity_is_named() {
    let sandbox = Sandbox::new();
    for (text, part) in [
        ("src,dst\n192.0.2.1,192.0.2.2\n", "list:2: the columns \"src\" and \"dst\""),
        (
            "create bad hash:ip\nadd bad 192.0.2.1\ncreate good hash:ip\nadd good 192.0.2.2\n",
            "list:4: the sets \"bad\" and \"good\"",
        ),
        ("a,b\n192.0.2.1,\n,2001:db8::1\n", "list:3: the columns \"a\" and \"b\""),
        ("network,prefix_length\n192.0.2.0,24\n", "write ADDRESS/LENGTH"),
        ("ip,note\n192.0.2.1,\"5 inch\n203.0.113.7,x\n", "is not closed"),
        ("{\"block\": [\"192.0.2.1\"], \"allow\": [\"192.0.2.2\"]}", "\"block\" and \"allow\""),
        ("[\"192.0.2.1\", \"2001:db8::1/129\"]", "0 to 128"),
        (
            "table ip a {\nset s {\nelements = { 192.0.2.1 }\n}\n}\ntable ip b {\nset s {\nelements = { 192.0.2.2 }\n}\n}\n",
            "the sets \"a s\" and \"b s\"",
        ),
        ("create a hash:net\nadd a 192.0.2.1 nomatch\n", "list:2: nomatch"),
        ("[{\"ip\": \"192.0.2.1\", \"reporter\": \"192.0.2.2\"}]", "the keys \"ip\" and \"reporter\""),
        ("{\n\"prefixes\": [\"192.0.2.1\",\n", "this is not JSON"),
        ("ip,why\n192.0.2.1,a\nnone,b\n", "list:3: \"none\" is not an IP address"),
    ] {
        sandbox.write("list", text);
        replay(&sandbox, "ip_list", "list").failed(2, &[part]);
    }
    sandbox.write("list", "ads.example.rpz.local. 300 IN CNAME .\n");
    replay(&sandbox, "domains", "list").failed(2, &["start with $ORIGIN"]);
}

#[test]
fn compressed_lists() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "\u{feff}# a feed\r\n192.0.2.0/24\r\n");
    let pack = "import bz2, gzip, lzma, zipfile\ntext = open('list', 'rb').read()\n\
        for it in bz2, gzip, lzma: open(it.__name__ + '.dat', 'wb').write(it.compress(text))\n\
        with zipfile.ZipFile('zip.dat', 'w', zipfile.ZIP_DEFLATED) as it: it.write('list')";
    Ran::of(Command::new("python3").args(["-c", pack]).current_dir(sandbox.path(""))).succeeded();
    sandbox.write("zstd.dat", zstd::encode_all(&sandbox.read("list")[..], 1).unwrap());
    for name in ["bz2.dat", "gzip.dat", "lzma.dat", "zip.dat", "zstd.dat"] {
        replay(&sandbox, "ip_list", name).succeeded();
        assert_eq!(lines(&sandbox), [2, 0, 0, 0], "{name}");
        sandbox.write("cut", &sandbox.read(name)[..25]);
        replay(&sandbox, "ip_list", "cut").failed(2, &["cannot unpack"]);
    }
}
