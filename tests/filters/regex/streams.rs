//! Stream scope, where a search leaves out what earlier packets have shown.

use std::collections::BTreeMap;

use super::random::Generator;
use super::reference;
use crate::support::*;

#[test]
fn a_flow_is_matched_by_the_segment_that_completes_its_first_match() {
    for seed in 0..8 {
        let mut generator = Generator::new(seed);
        // The reference cannot tell that more may follow, so no assertion may look at what does.
        let looks_ahead =
            |pattern: &str| ["$", r"\z", r"\b", r"\B", r"\<", r"\>", "mR"].iter().any(|it| pattern.contains(it));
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
