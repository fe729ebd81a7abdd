//! Applies the lines of a `threshold.config`.

use std::collections::HashMap;

use super::draft::small_number;
use super::header::{Kind, Sets, split};
use super::skip::Parsed;
use super::state::{Pairs, track};
use super::text::name_and_value;
use crate::signatures::rule::{Id, Pace, Rule, Threshold, Track};
use crate::text::quote;

const KEYS: [&str; 10] =
    ["gen_id", "sig_id", "type", "track", "count", "seconds", "multiplier", "ip", "new_action", "timeout"];

/// `places` has each rule's index.
pub fn apply(line: &str, rules: &mut [Rule], places: &HashMap<Id, usize>, sets: &mut Sets) -> Parsed {
    let (verb, rest) = name_and_value(line.split('#').next().unwrap_or_default());
    let pairs = Pairs::new(split(rest, |c| c == ',').into_iter(), &KEYS)?;
    let id = Id { gid: small_number(pairs.get("gen_id")?)?, sid: small_number(pairs.get("sig_id")?)? };
    let threshold = match verb.as_str() {
        // Snort's way to say that there is none.
        "threshold" | "event_filter" if pairs.get("count").is_ok_and(|count| count == "-1") => {
            Threshold { kind: Pace::Limit, track: Track::Rule, count: u32::MAX, nanoseconds: 0 }
        }
        "threshold" | "event_filter" => pairs.threshold(None)?,
        "rate_filter" => {
            let action = pairs.get("new_action")?.parse().map_err(|_| "new_action is alert, drop, pass or reject")?;
            pairs.threshold(Some(Pace::Rate(action, pairs.nanoseconds("timeout")?)))?
        }
        "suppress" => {
            let (track, addresses) = match pairs.get("track") {
                Ok(word) => (track(word)?, sets.read(Kind::Addresses, pairs.get("ip")?)?),
                Err(_) if pairs.get("ip").is_ok() => return Err("ip needs track by_src, by_dst or by_either".into()),
                Err(_) => (Track::Rule, None),
            };
            Threshold { kind: Pace::Suppress(addresses), track, count: 0, nanoseconds: 0 }
        }
        _ => {
            return Err(
                format!("{} is unknown; write threshold, event_filter, rate_filter or suppress", quote(verb)).into()
            );
        }
    };
    let paces_alerts = |ours: &Threshold| !matches!(ours.kind, Pace::Suppress(_) | Pace::Rate(..));
    if let Some(rule) = places.get(&id).map(|&at| &mut rules[at]) {
        rule.thresholds.retain(|own| !(paces_alerts(&threshold) && paces_alerts(own) && own.kind != Pace::Beyond));
        rule.thresholds.push(threshold);
    } else if id.sid == 0 {
        // A line for all rules yields to a rule's own threshold.
        let is_open = |rule: &&mut Rule| !(paces_alerts(&threshold) && rule.thresholds.iter().any(paces_alerts));
        let chosen = rules.iter_mut().filter(|rule| id.gid == 0 || id.gid == rule.id.gid).filter(is_open);
        chosen.for_each(|rule| rule.thresholds.push(threshold.clone()));
    }
    Ok(())
}
