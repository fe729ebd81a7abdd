mod libpcre;
mod lists;
mod pcre;
mod random;
mod signatures;
mod streams;

use std::collections::BTreeSet;

use ::regex::bytes::{Regex, RegexBuilder};
use fastrand::Rng;

use self::random::Generator;
use crate::support::*;

#[derive(Default)]
struct Case {
    patterns: Vec<String>,
    payloads: Vec<Vec<u8>>,
    nocase: bool,
    offset: usize,
    depth: usize,
}

type Matches = Vec<(usize, Option<u64>)>;

fn reference(pattern: &str, nocase: bool) -> Regex {
    RegexBuilder::new(pattern).unicode(false).case_insensitive(nocase).build().unwrap()
}

impl Case {
    fn of(patterns: &[&str], payloads: Vec<Vec<u8>>) -> Self {
        Self { patterns: patterns.iter().map(|&pattern| pattern.into()).collect(), payloads, ..Self::default() }
    }

    fn random(seed: u64, rules: usize, packets: usize, longest_filler: usize) -> Self {
        let mut generator = Generator::new(seed);
        let nocase = seed % 5 == 1;
        let mut samples: Vec<_> = (0..rules).map(|_| generator.regex()).collect();
        let payload = |index: usize| generator.payload(&samples[index % rules].1, longest_filler);
        let payloads: Vec<_> = (0..packets).map(payload).collect();
        // Rules that match much go last, where they hide no others.
        samples.sort_by_cached_key(|(pattern, _)| {
            let regex = reference(pattern, nocase);
            payloads.iter().filter(|payload| regex.is_match(payload)).count()
        });
        samples.truncate(rules * 3 / 4);
        let (offset, depth) =
            if seed % 7 == 3 { (generator.rng.usize(..9), generator.rng.usize(..200)) } else { (0, 0) };
        Self { patterns: samples.into_iter().map(|(pattern, _)| pattern).collect(), payloads, nocase, offset, depth }
    }

    /// Each rule gets a packet with its match and one with a near miss.
    fn signatures(rules: usize, most_words: usize) -> Self {
        let rng = &mut Rng::with_seed(1);
        let (patterns, texts): (Vec<_>, Vec<_>) = (0..rules).map(|_| signatures::signature(rng)).unzip();
        let mut payloads = Vec::new();
        for (pattern, text) in patterns.iter().zip(texts) {
            let mut near_miss = text.clone();
            near_miss.remove(rng.usize(..text.len()));
            for text in [text, near_miss] {
                let mut prose = |wanted: bool| -> Vec<u8> {
                    let words = if wanted { rng.usize(..most_words) } else { 0 };
                    (0..words).flat_map(|_| (signatures::word(rng) + " ").into_bytes()).collect()
                };
                payloads.push([prose(!pattern.contains('^')), text, prose(!pattern.ends_with('$'))].concat());
            }
        }
        Self { patterns, payloads, ..Self::default() }
    }

    fn expected(&self) -> Matches {
        let regexes: Vec<Regex> = self.patterns.iter().map(|pattern| reference(pattern, self.nocase)).collect();
        let find = |(index, payload): (usize, &Vec<u8>)| {
            let window = payload.get(self.offset..).unwrap_or_default();
            let window = if self.depth == 0 { window } else { &window[..self.depth.min(window.len())] };
            Some((index, Some(regexes.iter().position(|regex| regex.is_match(window))? as u64)))
        };
        self.payloads.iter().enumerate().filter_map(find).collect()
    }

    fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write("list", self.patterns.join("\n"));
        // Padding that would complete a match must not be searched.
        let padded = |payload: &Vec<u8>| [&datagram(payload), &b"abab"[..]].concat();
        sandbox.capture("in.pcap", &self.payloads.iter().map(padded).collect::<Vec<_>>());
        sandbox
    }

    fn check(&self, backends: [Backend; 2], label: &str) -> Matches {
        let (sandbox, expected) = (self.sandbox(), self.expected());
        let Self { nocase, offset, depth, .. } = self;
        let args = format!("patterns = 'list', nocase = {nocase}, offset = {offset}, depth = {depth}");
        let config = format!("[[filters]]\nuse = 'regex'\nargs = {{ {args} }}");
        for backend in backends {
            let found = sandbox.judge(backend, &config, &sandbox.path("in.pcap"), &[]).matches();
            let (ours, theirs) = (BTreeSet::from_iter(&found), BTreeSet::from_iter(&expected));
            if let Some(&&(packet, rule)) = ours.symmetric_difference(&theirs).next() {
                let (pattern, payload) = (&self.patterns[rule.unwrap() as usize], self.payloads[packet].escape_ascii());
                let reported = ours.contains(&(packet, rule));
                panic!("{label} on {backend:?}: {pattern} on \"{payload}\": reported is {reported}");
            }
            assert_eq!(found, expected);
        }
        expected
    }

    /// How many automata are started by factors and by ends, and how many DFAs and NFAs always run.
    fn plan(&self) -> [usize; 4] {
        let sandbox = self.sandbox();
        let mut command = sandbox.command(&["replay", "in.pcap", "--filter", "regex", "--arg", "patterns=list"]);
        let log = Ran::of(command.env("PKTSIEVE_LOG", "debug")).succeeded().stderr;
        let counts = ::regex::Regex::new(r"(\d+) by factors, (\d+) by ends, (\d+) DFAs and (\d+) NFAs").unwrap();
        counts.captures(&log).expect(&log).extract().1.map(|count| count.parse().unwrap())
    }
}

fn distinct_rules(matches: &Matches) -> usize {
    matches.iter().map(|(_, rule)| rule).collect::<BTreeSet<_>>().len()
}

#[test]
fn agrees_with_the_regex_crate() {
    let (mut matched, mut rules) = (0, 0);
    for seed in 0..12 {
        let matches = Case::random(seed, 40, 400, 1500).check(REAL_BACKENDS, &format!("seed {seed}"));
        matched += matches.len();
        rules += distinct_rules(&matches);
    }
    assert!((1500..4500).contains(&matched), "the cases should both match and miss, but {matched} matched");
    assert!(rules > 150, "only {rules} rules were ever the first to match");
}

#[test]
fn agrees_on_anchored_regexes() {
    let mut rules = 0;
    for seed in 0..8 {
        let mut case = Case::random(seed, 120, 600, 4);
        for (index, pattern) in case.patterns.iter_mut().enumerate() {
            let (start, end) = [("^", ""), ("", "$"), ("^", "$"), ("(?:^|a)", "(?:$|b)")][index % 4];
            *pattern = format!("{start}(?:{pattern}){end}");
        }
        rules += distinct_rules(&case.check(REAL_BACKENDS, &format!("seed {seed}")));
    }
    assert!(rules > 150, "only {rules} rules were ever the first to match");
}

#[test]
fn finds_the_first_of_many_regexes_that_share_a_literal() {
    let rng = &mut Rng::with_seed(1);
    let mut counts: Vec<usize> = (0..60).map(|index| 40 + 3 * index).collect();
    rng.shuffle(&mut counts);
    let shapes =
        ["user=.{N}x", r"user=[^y]{N,}z\b", "pass=.{M}[xy]", "^user=.{N}y", "name=.{N}x$", r"(?:abc|id\d)=.{9,N}\nx"];
    for shapes in shapes.chunks(2) {
        let spelled =
            |shape: &str, count: usize| shape.replace('N', &count.to_string()).replace('M', &(600 + count).to_string());
        let patterns = counts.iter().flat_map(|&count| shapes.iter().map(move |it| spelled(it, count))).collect();
        let mut payload = |_| {
            let literal = ["user=", "pass=", "name=", "id7="][rng.usize(..4)];
            let mut text = literal.repeat(rng.usize(1..40)).into_bytes();
            text.resize(rng.usize(45..230) + 600 * usize::from(literal == "pass="), b'-');
            for _ in 0..rng.usize(..3) {
                let at = rng.usize(..text.len());
                text[at] = b"xyz\n"[rng.usize(..4)];
            }
            [&text, [&b"x"[..], b"y", b"z", b"\nx"][rng.usize(..4)]].concat()
        };
        let case = Case { patterns, payloads: (0..300).map(&mut payload).collect(), ..Case::default() };
        assert!(case.plan().iter().sum::<usize>() < 30, "{shapes:?} should share automata: {:?}", case.plan());
        assert!(distinct_rules(&case.check(REAL_BACKENDS, "crowds")) > 8, "{shapes:?}");
    }
}

#[test]
fn takes_more_short_factors_than_the_sieve_has_room_for() {
    let pairs = || (0..400).map(|number| [0x80 + (number / 20) as u8, 0xc0 + (number % 20) as u8]);
    let patterns = pairs().map(|[first, second]| format!(r"\x{first:x}\x{second:x}")).collect();
    let payloads = pairs().zip(0..).map(|(pair, lead)| [&vec![pair[0]; lead % 30], &pair[..]].concat()).collect();
    assert_eq!(distinct_rules(&Case { patterns, payloads, ..Case::default() }.check(REAL_BACKENDS, "pairs")), 400);
}

#[test]
fn runs_clean_under_oclgrind() {
    let mut case = Case::random(2, 40, 60, 150);
    case.patterns.extend([r"^\w.*\d$", r"\w.{30}\w\d", r"\s\w\W"].map(String::from));
    case.patterns.extend((70..90).map(|gap| format!("user=.{{{gap}}}x")));
    case.payloads.push(format!("{}x", "user=".repeat(17)).into_bytes());
    assert!(!case.plan().contains(&0), "every kind of search should run: {:?}", case.plan());
    assert!(distinct_rules(&case.check(SIMULATED_BACKENDS, "random")) > 10);
}

#[test]
#[ignore = "slow; `make test-all` runs it"]
fn takes_a_thousand_signatures() {
    let case = Case::signatures(1000, 90);
    let [by_factors, by_ends, dfas, nfas] = case.plan();
    assert!(by_factors > 700 && by_ends > 50 && dfas + nfas < 9, "{by_factors} {by_ends} {dfas} {nfas}");
    let matches = case.check(REAL_BACKENDS, "signatures");
    assert!(distinct_rules(&matches) > 950 && matches.len() < 1600, "{}", matches.len());
}

#[test]
fn tells_apart_rules_that_share_a_candidate_bit() {
    let patterns = (0..3000).map(|number| format!(r"id{number:04}=\d")).collect();
    let payloads = (0..3000).step_by(7).map(|number| format!("id{:04}=x id{number:04}=1", number % 1024).into());
    let case = Case { patterns, payloads: payloads.collect(), ..Case::default() };
    assert_eq!(distinct_rules(&case.check(REAL_BACKENDS, "3,000 rules")), case.payloads.len());
}

#[test]
fn runs_regexes_whose_dfa_explodes() {
    let rng = &mut Rng::with_seed(1);
    let mut payloads = Vec::new();
    for (start, gap, end) in [("user=", 100, "x"), ("a", 40, "c"), ("<", 5998, ">"), ("#", 600, "!")] {
        for gap in [gap - 1, gap, gap + 1] {
            for lead in [0, 1, 700, 30_000] {
                let mut filler = |len| (0..len).map(|_| if rng.bool() { 'a' } else { 'b' }).collect::<String>();
                payloads.push(format!("{}{start}{}{end}", filler(lead), filler(gap)).into_bytes());
            }
        }
    }
    payloads.push("user=".repeat(12_000).into_bytes());
    let case = Case::of(&["user=.{100}x", "a[ab]{40}c", "<.{5998}>", "#(a|b|#a){300,600}!"], payloads);
    assert_eq!(distinct_rules(&case.check(REAL_BACKENDS, "explosive")), 4);
}

#[test]
fn searches_an_empty_window_like_any_other() {
    let payloads = ["", "a", "abc", "abcd", "abcde"].map(Vec::from).to_vec();
    let case = Case { offset: 3, ..Case::of(&["^d$", "^$", "x*"], payloads) };
    let rules: Vec<_> = case.check(REAL_BACKENDS, "empty").iter().map(|(_, rule)| rule.unwrap()).collect();
    assert_eq!(rules, [1, 1, 1, 0, 2]);
    let case = Case::of(&["a.{20}b|^$"], case.payloads);
    assert_eq!(case.check(REAL_BACKENDS, "empty, without a DFA"), [(0, Some(0))]);
}

#[test]
fn a_users_filter_can_search_a_range() {
    let case = Case::random(2, 40, 400, 1500);
    let sandbox = case.sandbox();
    let filter = "#include \"pktsieve.h\"\nRULES(list)\nFILTER own(const packet *pkt, global const regex_set *list) {\n\
        uint rule = regex_search(list, pkt->payload, pkt->payload_len);\nreturn rule == NO_RULE ? NEXT : MATCH(rule); }";
    sandbox.write("own.cl", filter);
    for backend in REAL_BACKENDS {
        let config = "[[filters]]\nuse = 'own.cl'\nargs = { list = 'list' }";
        assert_eq!(sandbox.judge(backend, config, &sandbox.path("in.pcap"), &[]).matches(), case.expected());
    }
}

#[test]
fn agrees_with_the_regex_crate_on_real_traffic() {
    let Some(capture) = corpus("captures/pcpp-example.pcap") else { return };
    let fields = tshark(&capture, &["-o", "tcp.desegment_tcp_streams:false"], &["tcp.payload", "udp.payload"]);
    let protocols = [
        r"(?i)^get /\S*\.(js|css|png|gif)\b",
        r"(?m)^Cookie:[^\r\n]{200}",
        r"(?s)^HTTP/1\.[01] 30\d.*Location: ",
        r"(?i)content-type:.{0,100}charset",
        r"(?s)^\x16\x03[\x00-\x03]..\x01",
        r"(?i)<a\s[^>]*href=",
        r"\b\d{1,3}(\.\d{1,3}){3}\b",
        r"(?s)\xff.{60}\x00\x00",
    ];
    let mut case = Case::of(&protocols, fields.iter().map(|fields| hex::decode(fields.concat()).unwrap()).collect());
    let agents = std::fs::read_to_string(corpus("lists/patterns-crawler-agents.txt").unwrap()).unwrap();
    case.patterns.extend(agents.lines().map(::regex::escape));
    case.patterns.extend(Case::signatures(300, 1).patterns);
    let (sandbox, expected) = (case.sandbox(), case.expected());
    assert!(distinct_rules(&expected) >= protocols.len());
    for backend in REAL_BACKENDS {
        let config = "[[filters]]\nuse = 'regex'\nargs = { patterns = 'list' }";
        assert_eq!(sandbox.judge(backend, config, &capture, &[]).matches(), expected, "{backend:?}");
    }
}

#[test]
fn a_dfa_that_drops_copies_of_repeats_finds_the_same() {
    let rng = &mut Rng::with_seed(1);
    let patterns = [
        "^(?:c?[ab]{1,4}c?){24,}$",
        "cc[ab]{70}",
        "cab.{0,70}ccc",
        "b(?:[ab]{1,4}c){2,20}ab{3}",
        r"ac(?:a|b\b-?|c?){9,30}bbbb",
        "bbc[ab-]{65,}cb",
    ];
    let mut payload = |_| {
        let rarity = [4, 12, 90][rng.usize(..3)];
        (0..rng.usize(20..200))
            .map(|_| if rng.u8(..rarity) == 0 { b"ccc-"[rng.usize(..4)] } else { b"ab"[rng.usize(..2)] })
            .collect()
    };
    let mut payloads: Vec<Vec<u8>> = (0..3000).map(&mut payload).collect();
    payloads.extend((60..80).map(|len| format!("ccacc{}ccb", "a".repeat(len)).into_bytes()));
    for pattern in patterns {
        let matched = Case::of(&[pattern], payloads.clone()).check(REAL_BACKENDS, "copies").len();
        assert!((3..2500).contains(&matched), "{pattern} matches {matched}");
    }
}

#[test]
fn finds_a_match_at_any_place_of_a_run_that_is_full_of_its_factor() {
    let payload = |at: usize| [&b"f".repeat(at)[..], b"!", &b"f".repeat(1400 - at)].concat();
    let case = Case::of(&["[a-f]{40}[!-/]{0,9}[^a-z]"], (0..1400).step_by(7).map(payload).collect());
    assert_eq!(case.plan(), [1, 0, 0, 0]);
    assert_eq!(case.check(REAL_BACKENDS, "runs").len(), 194);
}
