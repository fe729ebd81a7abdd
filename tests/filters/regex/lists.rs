//! How lists are read, and which are refused.

use serde_json::json;

use crate::support::*;

fn replay(list: impl AsRef<[u8]>) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.write("list.txt", list);
    sandbox.capture("in.pcap", &[]);
    sandbox.pktsieve(&["replay", "in.pcap", "--filter", "regex", "--arg", "patterns=list.txt"])
}

/// The packet and line of each match.
fn matching_lines(list: &[u8], payloads: &[&[u8]]) -> serde_json::Value {
    let sandbox = Sandbox::new();
    sandbox.write("list", list);
    let capture = sandbox.capture("in.pcap", &payloads.iter().map(datagram).collect::<Vec<_>>());
    let config = "[[filters]]\nuse = 'regex'\nargs = { patterns = 'list' }";
    let events = sandbox.judge(Backend::Native, config, &capture, &[]).events;
    events.iter().map(|event| json!([event["packet"], event["line"]])).collect()
}

#[test]
fn reads_lists_however_they_are_saved() {
    let clean = "^one$\n\n # tw+o \nthree$\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [clean, &clean.replace('\n', "\r\n"), &format!("\u{feff}{}", clean.trim_end())];
    for list in texts.map(Vec::from).into_iter().chain([utf16]) {
        let found = matching_lines(&list, &[b" # two ", b"# two", b"one", b"three"]);
        assert_eq!(found, json!([[1, 3], [3, 1], [4, 4]]), "{list:?}");
    }
}

#[test]
fn non_ascii_text_stands_for_its_bytes() {
    let list = ["^café+$\n".as_bytes(), b"^caf\xe9+$\n"].concat();
    let found = matching_lines(&list, &["caféé".as_bytes(), b"caf\xe9\xe9", b"cafe"]);
    assert_eq!(found, json!([[1, 1], [2, 2]]));
}

#[test]
fn refuses_bad_syntax_at_its_line() {
    let cases: [(&[u8], &str, &str); 8] = [
        (b"a(b", "unclosed group", r"\ before punctuation"),
        (b"a(?!b)", "look-around", "match the neighbouring bytes"),
        (br"(a)\1", "backreferences are not supported", "write each alternative out"),
        (br"C:\images", r#"escape sequence, at "\images""#, r"write \\ for a backslash"),
        (br"[\<\>]", "found in character class", r"write < and > with no \"),
        (b"a\\\xe9", "escape sequence", r"\xNN"),
        ("[é]".as_bytes(), "Unicode not allowed", "a class matches one byte"),
        (br"(?u)\bword", "Unicode word boundaries", r"(?-u:\b)"),
    ];
    for (line, cause, remedy) in cases {
        replay([b"fine\n\n", line].concat()).failed(2, &["list.txt:3", cause, remedy]);
    }
}

#[test]
fn refuses_what_is_past_a_limit() {
    let cases = [
        ("a\n".repeat(10_001), "list.txt:10001", "more than 10000 entries"),
        ("a\n".repeat(2001), "list.txt:2001", "more than 2000 regexes without three fixed bytes"),
        ("a".repeat(40_000), "list.txt:1", "longer than 32768 bytes"),
        ("(".repeat(101) + "a" + &")".repeat(101), "list.txt:1", "nested"),
        ("<.{5999}>".into(), "list.txt:1", "more than 6000 bytes and classes"),
        ("(((a{4000000000}){4000000000}){4000000000})".into(), "list.txt:1", "more than 6000 bytes and classes"),
        (r"(?u)\w\w\w\w".into(), "list.txt:1", "more than 6000 bytes and classes"),
        ("<(a?b?){2000}>".into(), "list.txt:1", "more than 4000 branches"),
        ("abcd{4997}\n".repeat(300), "list.txt:201", "split it among several filters"),
    ];
    for (list, place, cause) in cases {
        replay(list).failed(2, &[place, cause]);
    }
}

#[test]
fn warns_once_about_pcre_delimiters_and_trailing_spaces() {
    let log = replay("/etc/passwd\n/abc/i\n/def/\nghi \njkl\t\n").succeeded().stderr;
    assert_eq!(log.matches("list.txt:").count(), 2, "{log}");
    assert!(log.contains("list.txt:2: this looks like /regex/flags"), "{log}");
    assert!(log.contains("list.txt:4: this line ends in a space"), "{log}");
}

#[test]
fn warns_of_a_regex_that_matches_every_packet() {
    let log = replay("^$\n\\b\nx+\n^x*$\n|0d 0a|Host\nabc|\n^x*\nx?$\n").succeeded().stderr;
    assert_eq!(log.matches("list.txt:").count(), 1, "{log}");
    assert!(log.contains("list.txt:5: this regex can match empty text") && log.contains("(3 more like it)"), "{log}");
}

#[test]
fn warns_of_what_pcre_reads_differently() {
    let alike = r#"<a>\\<\b{start}[\&\&a-z-][[:alpha:]](a+)+b+?"/""#;
    let cases: [(&str, &[&str]); 4] = [
        (r"\< and \> are the ends of a word", &[r"\<script\>", r"a\>"]),
        ("in a class, &&", &["cmd[&&|]", "[+--]", "[a[b]]"]),
        ("a + after a repeat", &["a.*+b", r"a\s{2}+b"]),
        ("this looks like /regex/flags", &[r#""/abc/i""#, r#"pcre:"/abc/Ri";"#]),
    ];
    for (warning, lines) in cases {
        let log = replay(format!("{alike}\n{}", lines.join("\n"))).succeeded().stderr;
        assert_eq!(log.matches("list.txt:").count(), 1, "{log}");
        assert!(log.contains(&format!("list.txt:2: {warning}")), "{log}");
        assert!(log.contains(&format!("({} more like it)", lines.len() - 1)), "{log}");
    }
}

#[test]
fn names_every_refused_line_up_to_a_cap() {
    replay("a(\nfine\n(?=b)\n[c\n").failed(2, &["list.txt:1: ", "list.txt:3: ", "list.txt:4: "]);
    let log = replay("(\n".repeat(60)).failed(2, &["list.txt:50: ", "more lines are refused"]).stderr;
    assert_eq!(log.matches("list.txt:").count(), 50, "{log}");
}

#[test]
fn warns_of_a_list_that_reads_every_payload_many_times() {
    let line = |index| format!("[a-z\\x{:x}].{{40}}\\w\n", 0x80 + index);
    let log = |slow| replay("fixed\n".to_owned() + &(0..slow).map(line).collect::<String>()).succeeded().stderr;
    let (few, many) = (log(20), log(120));
    assert!(!few.contains("list.txt:"), "{few}");
    assert!(many.contains("list.txt:2: this and other regexes") && many.contains("(lines 2-121)"), "{many}");
}

#[test]
fn names_the_lines_that_a_repeated_literal_makes_slow() {
    let log = |line: fn(usize) -> String| {
        replay("fixed\n".to_owned() + &(100..140).map(line).collect::<String>()).succeeded().stderr
    };
    let united = log(|gap| format!("user=.{{{gap}}}x\n"));
    assert!(!united.contains("list.txt:"), "{united}");
    let apart = log(|gap| format!("user=[^\\x{:x}]{{{gap}}}x\n", gap + 30));
    assert!(apart.contains("list.txt:2: a payload that repeats") && apart.contains("(lines 2-41)"), "{apart}");
}

#[test]
fn names_the_lines_whose_nfa_is_slow_on_a_gpu() {
    let log = replay("user=[a-z]{900}x\nuser=.{400}x\nname=.{400}.*x\n^(?:[a-z]{1,8}:?){50,}$\n").succeeded().stderr;
    assert!(log.contains("list.txt:3: these regexes are too intricate") && log.contains("(lines 3)"), "{log}");
}
