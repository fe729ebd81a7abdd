//! The standard workloads: what each is called, and what it is made of.

use indicatif::HumanCount;

use super::payloads::Flaw;
use crate::error::{Place, Result};
use crate::text::quote;
use crate::tools::bench::figures::Measure;

/// What is measured unless the user chooses.
pub const USUAL: &str = "mix,download";

pub const PATTERN_COUNTS: [usize; 3] = [1000, 10_000, 100_000];
pub const REGEXES: usize = 1000;
pub const RULES: usize = 10_000;
pub const ADDRESSES: usize = 1_000_000;

/// One capture, which several workloads may share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// The corpus's, or else the model's.
    Mix,
    Download,
    HotFlow,
    TinySegments,
    /// Payloads of the text that every one of [`Listed::Overlapping`] starts with.
    Repeats,
    Text,
    /// The same, and only as much as a light load needs.
    LittleText,
    Random,
    /// Packed with flawed copies of this many patterns.
    Near(Flaw, usize),
    Signatures,
    Headers,
}

/// A list of the corpus, or one that is made up in its place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listed {
    LongLiterals,
    AllLiterals,
    Regexes,
    Domains,
    /// Always made up.
    Overlapping,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    /// In packet scope.
    Search(Listed),
    Stream(Listed),
    Udp,
    StickyUdp,
    FlowCutoff,
    RateLimit,
    Dedup,
    Literals(usize),
    Regex,
    IpList,
    Acl,
    Expr,
}

pub struct Workload {
    pub name: String,
    pub(super) traffic: Traffic,
    pub(super) filters: Vec<Filter>,
    pub measures: &'static [Measure],
}

impl Workload {
    /// Those that share a capture are neighbours.
    pub fn all() -> Vec<Self> {
        let new = |name: &str, traffic, filters: &[Filter]| Self {
            name: name.to_owned(),
            traffic,
            filters: filters.to_vec(),
            measures: &[Measure::Rate, Measure::Stages],
        };
        let literals = |count: usize, payload: &str, traffic| {
            new(&format!("literals-{}k-{payload}", count / 1000), traffic, &[Filter::Literals(count)])
        };
        let light = |name, measures| Self { measures, ..new(name, Traffic::LittleText, &[Filter::Literals(100_000)]) };
        let rate =
            |name: &str, traffic, filters: &[_]| Self { measures: &[Measure::Rate], ..new(name, traffic, filters) };
        let scopes = |name: &str, traffic, list| {
            let stream = format!("{name}-stream");
            [rate(name, traffic, &[Filter::Search(list)]), rate(&stream, traffic, &[Filter::Stream(list)])]
        };
        let keyed = |start: &str, traffic| {
            [
                ("flow_cutoff", Filter::FlowCutoff),
                ("rate_limit", Filter::RateLimit),
                ("dedup", Filter::Dedup),
                ("sticky", Filter::StickyUdp),
            ]
            .map(|(name, filter)| rate(&format!("{start}-{name}"), traffic, &[filter]))
        };
        let mut all = vec![rate("mix-no-filter", Traffic::Mix, &[]), rate("mix-expr", Traffic::Mix, &[Filter::Udp])];
        all.extend(scopes("mix-literals-8", Traffic::Mix, Listed::LongLiterals));
        all.extend(scopes("mix-literals-all", Traffic::Mix, Listed::AllLiterals));
        all.extend(scopes("mix-regex", Traffic::Mix, Listed::Regexes));
        all.push(rate("mix-domains", Traffic::Mix, &[Filter::Search(Listed::Domains)]));
        all.extend(keyed("mix", Traffic::Mix));
        all.extend(scopes("download-literals-8", Traffic::Download, Listed::LongLiterals));
        all.extend(keyed("worst-hot", Traffic::HotFlow));
        all.extend([
            rate("worst-segments-stream", Traffic::TinySegments, &[Filter::Stream(Listed::LongLiterals)]),
            rate("worst-repeats-regex", Traffic::Repeats, &[Filter::Search(Listed::Overlapping)]),
            new("no-filter", Traffic::Text, &[]),
        ]);
        all.extend(PATTERN_COUNTS.map(|count| literals(count, "text", Traffic::Text)));
        all.extend(PATTERN_COUNTS.map(|count| literals(count, "random", Traffic::Random)));
        all.extend(PATTERN_COUNTS.map(|count| literals(count, "near-end", Traffic::Near(Flaw::End, count))));
        all.extend(PATTERN_COUNTS.map(|count| literals(count, "near-middle", Traffic::Near(Flaw::Middle, count))));
        all.extend([
            new("regex", Traffic::Signatures, &[Filter::Regex]),
            new("no-filter-small", Traffic::Headers, &[]),
            new("ip_list-acl", Traffic::Headers, &[Filter::IpList, Filter::Acl]),
            new("acl", Traffic::Headers, &[Filter::Acl]),
            new("expr", Traffic::Headers, &[Filter::Expr]),
            light("latency", &[Measure::Latency]),
            light("startup", &[Measure::Startup]),
        ]);
        all
    }

    /// Each word is a whole name, or else a part that names have between their dashes.
    pub fn choose(words: &[String]) -> Result<Vec<Self>> {
        let all = Self::all();
        let mut is_chosen = vec![false; all.len()];
        for given in words {
            let word = given.trim().to_lowercase();
            let is_name = all.iter().any(|workload| workload.name == word);
            let fits = |workload: &Self| match is_name {
                true => workload.name == word,
                false => word == "all" || format!("-{}-", workload.name).contains(&format!("-{word}-")),
            };
            if !all.iter().any(fits) {
                let message = format!("no workload is called {}; `pktsieve bench --list` has the names", quote(given));
                return Err(Place::flag("--workload").invalid(message));
            }
            is_chosen.iter_mut().zip(&all).for_each(|(is_chosen, workload)| *is_chosen |= fits(workload));
        }
        Ok(all.into_iter().zip(is_chosen).filter_map(|(workload, is_chosen)| is_chosen.then_some(workload)).collect())
    }

    /// Whether a run's verdicts depend on the runs before it.
    pub fn has_state(&self) -> bool {
        use Filter::*;
        let has_state = |filter: &Filter| {
            matches!(filter, Stream(_) | Search(Listed::Domains) | StickyUdp | FlowCutoff | RateLimit | Dedup)
        };
        self.filters.iter().any(has_state)
    }

    /// How far its figures can be trusted, in a word or three.
    pub fn data(&self, has_corpus: bool) -> &'static str {
        match (self.traffic, has_corpus) {
            (Traffic::Mix, true) => "real",
            (Traffic::Download, true) => "model, real lists",
            (Traffic::Mix | Traffic::Download, false) => "model, made-up lists",
            _ => "made up to show a limit",
        }
    }

    pub fn about(&self) -> String {
        let count = |count: usize| HumanCount(count as u64);
        let listed = |list| match list {
            Listed::LongLiterals => "an IDS's literals of 8 bytes or more",
            Listed::AllLiterals => "an IDS's literals of any length",
            Listed::Regexes => "an IDS's regexes",
            Listed::Domains => "a list of domains",
            Listed::Overlapping => "200 regexes, user=.{100}x to user=.{299}x",
        };
        let filters = self.filters.iter().map(|filter| match *filter {
            Filter::Search(list) => listed(list).to_owned(),
            Filter::Stream(list) => format!("{}, in stream scope", listed(list)),
            Filter::Udp => "the expression udp".to_owned(),
            Filter::StickyUdp => "the expression udp, sticky".to_owned(),
            Filter::FlowCutoff => "a cutoff after 20 kB of each flow".to_owned(),
            Filter::RateLimit => "200 packets a second for each source".to_owned(),
            Filter::Dedup => "duplicates within 1 ms".to_owned(),
            Filter::Literals(patterns) => format!("{} patterns", count(patterns)),
            Filter::Regex => format!("{} regexes", count(REGEXES)),
            Filter::IpList => format!("{} addresses", count(ADDRESSES)),
            Filter::Acl => format!("{} rules", count(RULES)),
            Filter::Expr => "an expression of six terms".to_owned(),
        });
        let filters = filters.reduce(|first, second| format!("{first}, then {second}")).unwrap_or("no filter".into());
        let traffic = match self.traffic {
            Traffic::Mix => "mixed traffic",
            Traffic::Download => "one TCP download with its ACKs",
            Traffic::HotFlow => "one 400-byte packet, over and over",
            Traffic::TinySegments => "TCP segments of one byte",
            Traffic::Repeats => "full segments of user= repeated",
            Traffic::Text | Traffic::LittleText | Traffic::Signatures => "1,500-byte packets of text",
            Traffic::Random => "1,500-byte packets of random bytes",
            Traffic::Near(Flaw::End, _) => "1,500-byte packets full of patterns whose last byte is wrong",
            Traffic::Near(Flaw::Middle, _) => "1,500-byte packets full of patterns whose middle byte is wrong",
            Traffic::Headers => "64-byte packets",
        };
        let focus = match self.measures {
            [Measure::Latency] => "; latency under light load",
            [Measure::Startup] => "; the time to start",
            _ => "",
        };
        format!("{filters}; {traffic}{focus}")
    }
}
