//! Stream scope, where a search leaves out what earlier packets have shown.

use std::collections::BTreeMap;
use std::ops::Range;

use super::random::Generator;
use super::reference;
use crate::support::*;

/// The reference cannot tell that more may follow, so no assertion may look at what does.
fn looks_ahead(pattern: &str) -> bool {
    ["$", r"\z", r"\b", r"\B", r"\<", r"\>", "mR"].iter().any(|it| pattern.contains(it))
}

#[test]
fn a_flow_is_matched_by_the_segment_that_completes_its_first_match() {
    for seed in 0..8 {
        let mut generator = Generator::new(seed);
        let samples = std::iter::repeat_with(|| generator.regex());
        let samples: Vec<_> = samples
            .filter(|(pattern, text)| !looks_ahead(pattern) && (12..400).contains(&text.len()))
            .take(200)
            .collect();
        let filler = generator.text(300);
        let is_rare = |(pattern, _): &(String, _)| !reference(pattern, false).is_match(&filler);
        let samples: Vec<_> = samples.into_iter().filter(is_rare).take(24).collect();
        let regexes: Vec<_> = samples.iter().map(|(pattern, _)| reference(pattern, false)).collect();

        let (mut frames, mut ports, mut expected) = (Vec::new(), Vec::new(), BTreeMap::new());
        for port in 1..=120 {
            let (client, server) = (socket(&format!("192.0.2.1:{port}")), socket("192.0.2.2:80"));
            let text = generator.payload(&samples[port % samples.len()].1, 300);
            frames.push(tcp(client, server, 0, SYN, b""));
            let mut from = 0;
            while from < text.len() {
                let to = text.len().min(from + 1 + (generator.rng.usize(..200) >> generator.rng.u8(..6)));
                if let Some(rule) = regexes.iter().position(|regex| regex.is_match(&text[..to])) {
                    expected.entry(port).or_insert((frames.len(), Some(rule as u64)));
                }
                frames.push(tcp(client, server, 1 + from as u32, ACK, &text[from..to]));
                from = to;
            }
            ports.resize(frames.len(), port);
        }
        assert!((30..120).contains(&expected.len()), "seed {seed}: {} flows match", expected.len());

        let sandbox = Sandbox::new();
        sandbox.write("list", samples.iter().map(|(pattern, _)| format!("{pattern}\n")).collect::<String>());
        let capture = sandbox.capture("in.pcap", &frames);
        for backend in REAL_BACKENDS {
            let config = "[[filters]]\nuse = 'regex'\nargs = { patterns = 'list', scope = 'stream' }";
            let matches = sandbox.judge(backend, config, &capture, &[]).matches();
            let firsts: BTreeMap<_, _> = matches.into_iter().rev().map(|found| (ports[found.0], found)).collect();
            assert_eq!(firsts, expected, "seed {seed} on {backend:?}");
        }
    }
}

/// Long matches: two random regexes, with a repeat between them that takes thousands of bytes.
#[test]
fn whole_streams_match_at_any_length_however_they_are_cut_and_ordered() {
    // The last has too large a DFA.
    let repeats = ["(?s:.*)", "[^#]+", "(?:~`)*", "[~`]{700,}", "(?:[~`]{3})*[~`]?", "[^#]*~[^#]{41}"];
    for seed in 0..6 {
        let mut generator = Generator::new(seed);
        let filler = generator.text(300);
        let mut part = || {
            let is_plain = |(pattern, text): &(String, Vec<u8>)| {
                !looks_ahead(pattern) && (1..60).contains(&text.len()) && !reference(pattern, false).is_match(&filler)
            };
            std::iter::repeat_with(|| generator.regex()).find(is_plain).unwrap()
        };
        let samples: Vec<_> = (0..12).map(|_| (part(), part())).collect();
        let whole = |(((start, _), (end, _)), repeat): (&((String, _), (String, _)), _)| {
            format!("(?:{start}){repeat}(?:{end})")
        };
        let patterns: Vec<String> = samples.iter().zip(repeats.iter().cycle()).map(whole).collect();
        let regexes: Vec<_> = patterns.iter().map(|pattern| reference(pattern, false)).collect();
        let first_rule = |text: &[u8]| regexes.iter().position(|regex| regex.is_match(text));

        // For each flow: its frames, the one that completes a match, and the rules that may get the hit.
        let (mut frames, mut flows) = (Vec::new(), Vec::new());
        for port in 1..=120 {
            let ((_, start), (_, end)) = &samples[port % samples.len()];
            let lead = [0, 0, 3, 700, 2000][generator.rng.usize(..5)];
            let rng = &mut generator.rng;
            let mut middle = b"~`".repeat(rng.usize(400..3000));
            if rng.u8(..4) == 0 {
                middle.insert(rng.usize(..middle.len()), b'#');
            }
            let text = [&b"#".repeat(lead)[..], start, &middle, end, &b"#".repeat(rng.usize(..50))].concat();
            let (longest, mut parts) = ([40, 300, 1400, 4000][rng.usize(..4)], Vec::<Range<usize>>::new());
            while let from = parts.last().map_or(0, |part| part.end)
                && from < text.len()
            {
                parts.push(
                    from.saturating_sub(rng.usize(..2) * rng.usize(..30))..text.len().min(from + rng.usize(1..longest)),
                );
            }
            let window = [1, 1, 4, 1000][rng.usize(..4)];
            parts.chunks_mut(window).for_each(|near| rng.shuffle(near));

            let (client, server) = (socket(&format!("192.0.2.1:{port}")), socket("192.0.2.2:80"));
            let (first, mut has, mut completing) = (frames.len(), vec![false; text.len()], None);
            let shortest =
                (0..=text.len()).collect::<Vec<_>>().partition_point(|&len| first_rule(&text[..len]).is_none());
            frames.push(tcp(client, server, 0, SYN, b""));
            for part in parts {
                has[part.clone()].fill(true);
                let in_order = has.iter().take_while(|has| **has).count();
                completing =
                    completing.or((in_order >= shortest).then(|| (frames.len(), first_rule(&text[..in_order]))));
                frames.push(tcp(client, server, 1 + part.start as u32, ACK, &text[part]));
            }
            flows.push((first..frames.len(), completing, window == 1, text));
        }
        let matching = flows.iter().filter(|flow| flow.1.is_some()).count();
        assert!((15..110).contains(&matching), "seed {seed}: {matching} flows match");

        let sandbox = Sandbox::new();
        sandbox.write("list", patterns.join("\n"));
        let capture = sandbox.capture("in.pcap", &frames);
        for backend in REAL_BACKENDS {
            let args = "patterns = 'list', scope = 'whole_stream', on_overflow = 'count'";
            let config = format!("[flows]\nsize = 4096\n[[filters]]\nuse = 'regex'\nargs = {{ {args} }}");
            let matches = sandbox.judge(backend, &config, &capture, &[]).matches();
            for (own, completing, is_in_order, text) in &flows {
                let found = matches.iter().find(|(packet, _)| own.contains(packet));
                let found = found.map(|&(packet, rule)| (packet, rule.map(|rule| rule as usize)));
                let label = format!("seed {seed} on {backend:?}: {found:?} for {completing:?}");
                // Bytes beyond a gap may show a match before it is complete in order.
                match found.zip(*completing).filter(|_| !is_in_order) {
                    Some(((packet, rule), (latest, _))) => {
                        assert!(packet <= latest && regexes[rule.unwrap()].is_match(text), "{label}");
                    }
                    None => assert_eq!(found, *completing, "{label}"),
                }
            }
        }
    }
}
