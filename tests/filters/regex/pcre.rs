//! `syntax = "pcre"`.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::libpcre::Pcre;
use super::{Matches, distinct_rules};
use crate::support::*;

const CONFIG: &str = "[[filters]]\nuse = 'regex'\nargs = { patterns = 'list', syntax = 'pcre' }";

fn replay(list: &str) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.write("list", list);
    sandbox.capture("in.pcap", &[]);
    sandbox.pktsieve(&["replay", "in.pcap", "--filter", "regex", "--arg", "patterns=list", "--arg", "syntax=pcre"])
}

fn judge(lines: &[String], payloads: &[Vec<u8>]) -> Matches {
    let sandbox = Sandbox::new();
    sandbox.write("list", lines.join("\n"));
    let capture = sandbox.capture("in.pcap", &payloads.iter().map(datagram).collect::<Vec<_>>());
    sandbox.judge(Backend::Native, CONFIG, &capture, &[]).matches()
}

/// `expected` has each payload's first rule.
fn check(lines: &[String], payloads: &[Vec<u8>], expected: &[Option<usize>]) -> Matches {
    let matches = judge(lines, payloads);
    let mut found = vec![None; payloads.len()];
    matches.iter().for_each(|&(packet, rule)| found[packet] = rule.map(|rule| rule as usize));
    for ((payload, found), expected) in payloads.iter().zip(found).zip(expected) {
        let line = |rule: Option<usize>| rule.map(|rule| &lines[rule]);
        assert_eq!(line(found), line(*expected), "on \"{}\"", payload.escape_ascii());
    }
    matches
}

/// Pieces of syntax, of which a random row is often a regex.
const PIECES: &str = r"a a a b b A 1 - ] } { , < & ~ \x20 . . ^ $ $ | | * + ? *? +? *+ ++ ?+ {2} {1,2} {2,} {2}+ {a} {1 ( ( (?: ) ) ) )
    (a|b) (?:$|a) (?i) (?-i) (?s) (?m) (?x) (?i:a) (?^) (?|a|b) (?#c) (?P<n>a) (?<m>b) \n \n \r \v \V \h \H \R \N \s \S \w \W
    \d \D \b \B \A \z \Z \< \> \/ \- \e \0 \012 \141 \x61 \xa \x{62} \o{141} \cJ \Qa.\E \E [ab] [^a] []a] [^]] [a-] [-a] [a-b-1]
    [&&a] [+--] [a~~] [a[b] [\b\n] [\v] [\s\d] [[:upper:]] [[:^lower:]1] [\Qa-]\E] [\x61-\142] [\<\>] [^\W] [A-a] #";

#[test]
fn agrees_with_pcre_on_random_syntax() {
    let Some(pcre) = Pcre::load() else { return };
    let pieces: Vec<&str> = PIECES.split_whitespace().chain([" "]).collect();
    let refusals = ::regex::Regex::new(r"(?m)^(?:.*error: )?list:(\d+): (.*)").unwrap();
    let (mut taken, mut matched) = (0, 0);
    for seed in 0..6 {
        let rng = &mut Rng::with_seed(seed);
        // Each regex matches only texts that start with its own number, so none hides another.
        let line = |number| {
            let row: String = (0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let flags: String = "imsxAE".chars().filter(|_| rng.u8(..5) == 0).collect();
            (number, format!("/{number:03}:(?:{row})/{flags}"))
        };
        let mut lines: Vec<(usize, String)> = (0..600).map(line).collect();
        lines.retain(|(_, line)| pcre.compile(line).is_some());
        // The row must stay within its group.
        lines.retain(|(_, line)| pcre.compile(&line.replacen("(?:", "", 1).replacen(")/", "/", 1)).is_some());

        let log = replay(&lines.iter().map(|(_, line)| format!("{line}\n")).collect::<String>()).stderr;
        let mut refused = BTreeSet::new();
        for refusal in refusals.captures_iter(&log) {
            let (index, cause) = (refusal[1].parse::<usize>().unwrap() - 1, &refusal[2]);
            assert!(cause.contains("possessive") || cause.contains("a $ before"), "{}: {cause}", lines[index].1);
            refused.insert(lines[index].0);
        }
        lines.retain(|(number, _)| !refused.contains(number));

        let (mut payloads, mut expected) = (Vec::new(), Vec::new());
        for (rule, (number, line)) in lines.iter().enumerate() {
            let is_match = pcre.compile(line).unwrap();
            for _ in 0..60 {
                let bytes = b"aaaaabbbA1\n\n\n\r\x0b\x85 -]<&,.\0";
                let text = (0..rng.usize(..5)).map(|_| bytes[rng.usize(..bytes.len())]);
                let payload: Vec<u8> = format!("{number:03}:").bytes().chain(text).collect();
                expected.push(is_match(&payload).then_some(rule));
                payloads.push(payload);
            }
        }
        let lines: Vec<String> = lines.into_iter().map(|(_, line)| line).collect();
        taken += lines.len();
        matched += distinct_rules(&check(&lines, &payloads, &expected));
    }
    assert!(taken > 1500 && matched > 500, "{matched} of {taken} regexes matched");
}

#[test]
fn takes_bare_and_delimited_lines_and_whole_options() {
    let lines = ["/one$/i", r#"pcre:"/t\;w\"o/s";"#, "/etc/passwd", r"^th\vree$", r"/four\/", r"/\Tfive/"];
    let payloads = ["ONE\n", "t;w\"o", "/etc/passwd", "th\nree\n", "/four/", "Tfive", "one\n\n", "four/"];
    let expected = [Some(0), Some(1), Some(2), Some(3), Some(4), Some(5), None, None];
    check(&lines.map(String::from), &payloads.map(Vec::from), &expected);
    let log = replay("/a/i\n/b/Ri\n/c/U\n").succeeded().stderr;
    assert!(log.contains("list:2: flags that name a buffer") && log.contains("(1 more like it)"), "{log}");
}

#[test]
fn refuses_what_no_automaton_can_do_and_what_is_malformed() {
    let nested = "(".repeat(101) + &")".repeat(101);
    let cases = [
        ("/a(?!b)/", "look-around"),
        (r"(a)\1", "backreferences"),
        ("(?P<x>a)(?P=x)", "backreferences"),
        ("(?>a)", "atomic groups"),
        ("(a(?1))", "this kind of group"),
        ("a.*+b", "a possessive repeat"),
        (r"a$\n", "a $ before"),
        (r"\pL", "Unicode classes"),
        (r"\x{100}", "this escape stands for no byte"),
        (r#"pcre:!"/a/""#, "a line cannot be negated"),
        ("a\\", "the regex ends in a backslash"),
        ("[a", "unclosed character class"),
        ("[b-a]", "a range in this class"),
        ("[[:vowel:]]", "unknown class name"),
        ("(a", "unclosed group"),
        ("a)", "unopened group"),
        ("a**", "there is nothing to repeat"),
        ("a{99999999999}", "invalid repeat count"),
        ("<(a{60000}){60000}>", "the regex has more than 6000"),
        (&nested, "groups are nested"),
    ];
    let log = replay(&cases.map(|(line, _)| line).join("\n")).failed(2, &[]).stderr;
    for ((line, cause), number) in cases.iter().zip(1..) {
        assert!(log.contains(&format!("list:{number}: {cause}")), "{line}: {log}");
    }
}

#[test]
fn agrees_with_pcre_on_published_rules() {
    let (Some(rules), Some(pcre)) = (corpus("rules/et-open.rules.zst"), Pcre::load()) else { return };
    let rules = String::from_utf8(zstd::decode_all(std::fs::File::open(rules).unwrap()).unwrap()).unwrap();
    let looks_around = ::regex::Regex::new(r"\(\?(P=|[=!>]|<[=!])|\\[1-9g]|[*+?}]\+").unwrap();
    let options = rules.lines().filter(|rule| rule.starts_with("alert")).flat_map(|rule| rule.split("pcre:\"").skip(1));
    let lines: BTreeSet<&str> = options.filter_map(|option| Some(option.split_once("\"; ")?.0)).collect();
    let lines = lines.into_iter().filter(|line| line.starts_with('/') && !looks_around.is_match(line));

    // Most rules are for one field, so each line and each word of some real requests is a payload too.
    let capture = corpus("captures/pcpp-example.pcap").unwrap();
    let fields = tshark(&capture, &["-Y", "http", "-o", "tcp.desegment_tcp_streams:false"], &["tcp.payload"]);
    let whole: Vec<Vec<u8>> = fields.iter().take(80).map(|fields| hex::decode(fields.concat()).unwrap()).collect();
    let words = whole.iter().flat_map(|text| text.split(u8::is_ascii_whitespace)).filter(|word| word.is_ascii());
    let words = words.flat_map(|word| [word.to_vec(), [word, b"\n"].concat()]);
    let payloads: Vec<_> = BTreeSet::from_iter(words.chain(whole.iter().cloned())).into_iter().collect();

    let hits = |line: &str| {
        let is_match = pcre.compile(line)?;
        Some(((0..payloads.len()).filter(|&index| is_match(&payloads[index])).collect::<Vec<_>>(), line.to_owned()))
    };
    // Rules that match much go last, where they hide no others.
    let mut rules: Vec<(Vec<usize>, String)> = lines.filter_map(hits).collect();
    rules.sort_by_key(|(hits, _)| hits.len());
    let mut expected = vec![None; payloads.len()];
    for (rule, (hits, _)) in rules.iter().enumerate().rev() {
        hits.iter().for_each(|&index| expected[index] = Some(rule));
    }
    let lines: Vec<String> = rules.into_iter().map(|(_, line)| line).collect();
    assert!(lines.len() > 2700 && distinct_rules(&check(&lines, &payloads, &expected)) > 50);
}
