//! What a case expects of a packet.

use std::collections::BTreeSet;

use toml::Value;

use super::keys::{Keys, Read, number, position, text};
use crate::batch::Event;
use crate::config::{Config, find_egress, one_or_many};
use crate::error::Result;
use crate::filter::Chain;
use crate::text::{quote, suggest};
use crate::tools::inspector::Judged;
use crate::tools::story::differences;

pub const KEYS: [&str; 5] = ["verdict", "matched", "rule", "alerts", "copies"];

#[derive(Default, PartialEq)]
pub struct Expected {
    verdict: Option<String>,
    matched: Option<Matched>,
    /// Of the last filter that matched.
    rule: Option<u32>,
    /// The sids, of all filters together.
    alerts: Option<BTreeSet<u32>>,
    copies: Option<Vec<String>>,
    pub bytes: Option<Vec<u8>>,
}

#[derive(PartialEq)]
enum Matched {
    Any,
    /// In the chain's order.
    Exactly(Vec<String>),
}

impl Expected {
    pub fn take(keys: &mut Keys, config: &Config, chain: &Chain) -> Result<Self> {
        let filters: Vec<&str> = chain.links.iter().map(|link| link.name.as_str()).collect();
        let ports: Vec<&str> = config.ports.iter().map(|port| port.name.as_str()).collect();
        Ok(Self {
            verdict: keys.take("verdict", |value| verdict(text(value)?, config))?,
            matched: keys.take("matched", |value| match value.as_bool() {
                Some(true) => Ok(Matched::Any),
                Some(false) => Ok(Matched::Exactly(Vec::new())),
                None => some_of(value, "filter", &filters).map(Matched::Exactly),
            })?,
            rule: keys.take("rule", |value| number(value, Event::NO_RULE - 1))?,
            alerts: keys.take("alerts", |value| match chain.has_signatures() {
                true => one_or_many(value).iter().map(|sid| number(sid, u32::MAX)).collect(),
                false => Err("no filter is `signatures`; for another filter, write matched or rule".into()),
            })?,
            copies: keys.take("copies", |value| some_of(value, "port", &ports))?,
            bytes: None,
        })
    }

    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    /// A sentence for each expectation that is not met.
    pub fn misses(&self, judged: &Judged, config: &Config, chain: &Chain) -> Vec<String> {
        let matches = || chain.links.iter().zip(&judged.steps).filter(|(_, step)| step.tally.matched > 0);
        let matched: Vec<String> = matches().map(|(link, _)| link.name.clone()).collect();
        let rule = matches().next_back().and_then(|(_, step)| step.rule);
        let list = |names: &[String]| if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        let wanted_matches = self.matched.as_ref().map(|wanted| match wanted {
            Matched::Exactly(names) => list(names),
            Matched::Any if matched.is_empty() => "a match".to_owned(),
            Matched::Any => list(&matched),
        });
        let alerts = judged.steps.iter().flat_map(|step| &step.alerts).copied().collect();
        let sids = |sids: &BTreeSet<u32>| list(&sids.iter().map(u32::to_string).collect::<Vec<_>>());
        let pairs = [
            ("verdict", self.verdict.clone(), judged.verdict(&config.ports)),
            ("matched", wanted_matches, list(&matched)),
            ("rule", self.rule.map(|rule| rule.to_string()), rule.map_or("none".into(), |rule| rule.to_string())),
            ("alerts", self.alerts.as_ref().map(sids), sids(&alerts)),
            ("copies", self.copies.as_deref().map(list), list(&judged.copies(&config.ports))),
        ];
        let miss = |(key, wanted, got): (&str, Option<String>, String)| {
            wanted.filter(|wanted| *wanted != got).map(|wanted| format!("{key}: expected {wanted}, got {got}"))
        };
        let bytes = self.bytes.as_ref().filter(|wanted| **wanted != judged.bytes).map(|wanted| {
            match (wanted.len(), judged.bytes.len()) {
                (wanted, got) if wanted != got => format!("becomes: expected {wanted} bytes, got {got}"),
                _ => format!("becomes: bytes differ (expected -> got) {}", differences(wanted, &judged.bytes)),
            }
        });
        pairs.into_iter().filter_map(miss).chain(bytes).collect()
    }
}

fn verdict(word: &str, config: &Config) -> Read<String> {
    let (verb, port) = word.split_once(':').map_or((word, None), |(verb, port)| (verb, Some(port.trim())));
    match (verb.trim().to_lowercase().as_str(), port) {
        (verb @ ("forward" | "drop"), None) => Ok(verb.to_owned()),
        ("to", Some(port)) => find_egress(&config.ports, port).map(|_| format!("to:{port}")),
        ("match" | "next", None) => {
            Err("this is the whole chain's; for a filter's, write matched = true or false".into())
        }
        _ => Err(format!("{} is unknown; {}", quote(word), suggest(word, ["forward", "drop", "to:PORT"]))),
    }
}

/// The named ones, in the order of `known`.
fn some_of(value: &Value, what: &str, known: &[&str]) -> Read<Vec<String>> {
    let mut indices =
        one_or_many(value).iter().map(|name| position(text(name)?, what, known)).collect::<Read<Vec<_>>>()?;
    indices.sort_unstable();
    indices.dedup();
    Ok(indices.into_iter().map(|index| known[index].to_owned()).collect())
}
