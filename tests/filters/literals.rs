use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, MatchKind};
use fastrand::Rng;
use serde_json::json;

use crate::support::*;

struct Case {
    patterns: Vec<Vec<u8>>,
    payloads: Vec<Vec<u8>>,
    nocase: bool,
    offset: usize,
    depth: usize,
}

impl Case {
    /// Small alphabets make patterns overlap, nest and nearly match.
    fn random(seed: u64, packets: usize, longest_payload: usize) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let alphabets: [&[u8]; 4] =
            [b"ab", b"aAbB@[`{", b"\0\x01\xff\n\r\\ #\xc1\xe1", &(0..=255).collect::<Vec<u8>>()];
        let alphabet = alphabets[seed as usize % 4];
        let bytes =
            |rng: &mut Rng, len| -> Vec<u8> { (0..len).map(|_| alphabet[rng.usize(..alphabet.len())]).collect() };
        let shortest = [1, 2, 3, 5, 8, 13][seed as usize / 4 % 6];
        let mut patterns: Vec<Vec<u8>> = Vec::new();
        for _ in 0..rng.usize(1..=shortest * shortest * 4) {
            let len = shortest + if rng.u8(..8) == 0 { rng.usize(..200) } else { rng.usize(..12) };
            let stem = rng.choice(&patterns).filter(|_| rng.bool()).cloned().unwrap_or_default();
            patterns.push([stem, bytes(rng, len)].concat()[..len].to_vec());
        }
        let payload = |_| {
            let len = rng.usize(..longest_payload) >> rng.u8(..5);
            let mut payload = bytes(rng, len);
            let mut planted = rng.choice(&patterns).unwrap().clone();
            match rng.u8(..6) {
                0 => planted.clear(),
                1 => drop(planted.pop()),
                2 => planted.make_ascii_uppercase(),
                3 => *rng.choice(&mut planted).unwrap() ^= 1 << rng.u8(..8),
                _ => {}
            }
            let at = [0, len, rng.usize(..=len)][rng.usize(..3)];
            payload.splice(at..at, planted);
            payload
        };
        let payloads = (0..packets).map(payload).collect();
        let (offset, depth) = if seed.is_multiple_of(3) { (rng.usize(..20), rng.usize(..100)) } else { (0, 0) };
        Self { patterns, payloads, nocase: rng.bool(), offset, depth }
    }

    /// The rule for a text, by Aho-Corasick.
    fn reference(&self) -> impl Fn(&[u8]) -> Option<u64> {
        let mut builder = AhoCorasick::builder();
        let reference = builder.match_kind(MatchKind::LeftmostLongest).ascii_case_insensitive(self.nocase);
        let reference = reference.build(&self.patterns).unwrap();
        move |text| {
            let window = text.get(self.offset..)?;
            let window = if self.depth == 0 { window } else { &window[..self.depth.min(window.len())] };
            Some(reference.find(window)?.pattern().as_u64())
        }
    }

    fn expected(&self) -> Vec<(usize, Option<u64>)> {
        let reference = self.reference();
        let find = |(index, payload): (usize, &Vec<u8>)| Some((index, Some(reference(payload)?)));
        self.payloads.iter().enumerate().filter_map(find).collect()
    }

    fn judge(&self, backend: Backend, scope: &str, frames: &[Vec<u8>]) -> Judged {
        let sandbox = Sandbox::new();
        let escape = |pattern: &Vec<u8>| pattern.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>() + "\n";
        sandbox.write("list", self.patterns.iter().map(escape).collect::<String>());
        let Self { nocase, offset, depth, .. } = self;
        let args =
            format!("patterns = 'list', nocase = {nocase}, offset = {offset}, depth = {depth}, scope = '{scope}'");
        let config =
            format!("[flows]\nsize = 4096\nmemory = '4MiB'\n[[filters]]\nuse = 'literals'\nargs = {{ {args} }}");
        sandbox.judge(backend, &config, &sandbox.capture("in.pcap", frames), &[])
    }

    /// Sends each payload as a stream, up to the segment that completes a match. Returns how many matched.
    fn check_streams(&self, backend: Backend, seed: u64) -> usize {
        let (rng, reference) = (&mut Rng::with_seed(seed), self.reference());
        let (mut frames, mut expected) = (Vec::new(), Vec::new());
        for (number, text) in self.payloads.iter().enumerate() {
            let (src, dst) = (socket(&format!("192.0.2.1:{}", 1024 + number)), socket("192.0.2.2:80"));
            frames.push(tcp(src, dst, 0, 0x02, b""));
            let (mut sent, longest) = (0, rng.choice([3, 40, 700]).unwrap().max(text.len() / 20));
            while sent < text.len() {
                let end = text.len().min(sent + rng.usize(1..=longest));
                frames.push(tcp(src, dst, 1 + sent as u32, 0x10, &text[sent..end]));
                sent = end;
                if let Some(rule) = reference(&text[..end]) {
                    expected.push((frames.len() - 1, Some(rule)));
                    break;
                }
            }
        }
        assert_eq!(self.judge(backend, "stream", &frames).matches(), expected, "seed {seed} on {backend:?}");
        expected.len()
    }

    /// Returns how many packets matched.
    fn check(&self, backend: Backend, label: &str) -> usize {
        // Padding that would complete a pattern must not be searched.
        let padded = |payload: &Vec<u8>| [datagram(payload), self.patterns[0].clone()].concat();
        let judged = self.judge(backend, "packet", &self.payloads.iter().map(padded).collect::<Vec<_>>());

        let expected = self.expected();
        assert_eq!(judged.matches(), expected, "{label} on {backend:?}");
        assert_eq!(judged.report["dropped"], expected.len());
        let mut hits = BTreeMap::new();
        expected.iter().for_each(|(_, rule)| *hits.entry(rule.unwrap()).or_insert(0) += 1);
        let rules = judged.report["filters"]["literals"]["rules"].as_array().unwrap().iter();
        let counted: BTreeMap<u64, u64> =
            rules.map(|rule| (rule["rule"].as_u64().unwrap(), rule["hits"].as_u64().unwrap())).collect();
        assert_eq!(counted, hits, "{label} on {backend:?}");
        expected.len()
    }
}

#[test]
fn agrees_with_aho_corasick() {
    for backend in REAL_BACKENDS {
        let matched: usize =
            (0..24).map(|seed| Case::random(seed, 400, 1500).check(backend, &format!("seed {seed}"))).sum();
        assert!((2000..8000).contains(&matched), "the cases should both match and miss, but {matched} matched");
    }
}

#[test]
fn agrees_with_aho_corasick_on_streams() {
    for backend in REAL_BACKENDS {
        let matched: usize = (0..24).map(|seed| Case::random(seed, 150, 1500).check_streams(backend, seed)).sum();
        assert!((750..3000).contains(&matched), "the cases should both match and miss, but {matched} matched");
    }
}

#[test]
fn runs_clean_under_oclgrind() {
    for backend in SIMULATED_BACKENDS {
        for seed in [3, 6, 17] {
            Case::random(seed, 60, 200).check(backend, &format!("seed {seed}"));
        }
    }
}

#[test]
#[ignore = "slow; `make test-all` runs it"]
fn finds_patterns_as_long_as_a_packet() {
    let rng = &mut Rng::with_seed(1);
    let long: Vec<u8> = (0..30_000).map(|_| rng.u8(..)).collect();
    let sled = [vec![0x90; 3000], b"end".to_vec()].concat();
    let payloads = vec![
        long.clone(),
        long[..long.len() - 1].to_vec(),
        [&long[..29_999], &long].concat(),
        vec![0x90; 9000],
        [vec![0x90; 4000], sled.clone()].concat(),
    ];
    let case = Case { patterns: vec![long, sled], payloads, nocase: false, offset: 0, depth: 0 };
    for backend in REAL_BACKENDS {
        assert_eq!(case.check(backend, "long patterns"), 3);
    }
}

#[test]
#[ignore = "slow; `make test-all` runs it"]
fn takes_a_million_patterns_that_start_alike() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "list",
        (0..1_000_000).map(|number| format!("http://www.example.org/{}/\n", number * 2)).collect::<String>(),
    );
    let frames: Vec<Vec<u8>> =
        (0..2000).map(|number| datagram(format!("GET http://www.example.org/{}/x", number * 999))).collect();
    let config = "[[filters]]\nuse = 'literals'\nargs = { patterns = 'list' }";
    let judged = sandbox.judge(Backend::Native, config, &sandbox.capture("in.pcap", &frames), &[]);
    let expected: Vec<_> = (0..2000).step_by(2).map(|number| (number, Some(number as u64 * 999 / 2))).collect();
    assert_eq!(judged.matches(), expected);
}

#[test]
fn agrees_with_aho_corasick_on_real_lists_and_traffic() {
    let Some(capture) = corpus("captures/pcpp-example.pcap") else { return };
    let options = ["-o", "tcp.desegment_tcp_streams:false"];
    let payloads: Vec<Vec<u8>> = tshark(&capture, &options, &["tcp.payload", "udp.payload"])
        .iter()
        .map(|fields| hex::decode(fields.concat()).unwrap())
        .collect();
    for list in ["patterns-words-15000.txt", "patterns-words-5000.txt"] {
        let text = std::fs::read_to_string(corpus("lists").unwrap().join(list)).unwrap();
        let patterns = text.lines().map(|line| line.as_bytes().to_vec()).collect();
        let expected = Case { patterns, payloads: payloads.clone(), nocase: true, offset: 0, depth: 0 }.expected();
        assert!(!expected.is_empty());
        let sandbox = Sandbox::new();
        sandbox.write("list", text);
        for backend in REAL_BACKENDS {
            let config = "[[filters]]\nuse = 'literals'\nargs = { patterns = 'list', nocase = true }";
            assert_eq!(sandbox.judge(backend, config, &capture, &[]).matches(), expected, "{list} on {backend:?}");
        }
    }
}

#[test]
fn reads_lists_however_they_are_saved() {
    let frames = [" # two ", "# two", "one", "a\\b\0", "\u{feff}"].map(datagram);
    let clean = "one\n\n # two \na\\\\b\\x00\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts =
        [clean, &clean.replace('\n', "\r\n"), &clean.replace('\n', "\r"), &format!("\u{feff}{}", clean.trim_end())];
    for list in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain([utf16]) {
        let sandbox = Sandbox::new();
        sandbox.write("list", &list);
        let config = "[[filters]]\nuse = 'literals'\nargs = { patterns = 'list' }";
        let judged = sandbox.judge(Backend::Native, config, &sandbox.capture("in.pcap", &frames), &[]);
        let lines: Vec<_> = judged.events.iter().map(|event| json!([event["packet"], event["line"]])).collect();
        assert_eq!(json!(lines), json!([[1, 3], [3, 1], [4, 4]]), "{list:?}");
    }
}

#[test]
fn refuses_a_bad_escape_at_its_line() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.txt", "fine\n\nC:\\windows\n");
    sandbox.capture("in.pcap", &[]);
    let ran = sandbox.pktsieve(&["replay", "in.pcap", "--filter", "literals", "--arg", "patterns=bad.txt"]);
    ran.failed(2, &["bad.txt:3", "write \\\\ for a backslash"]);
}
