//! Reads the options about flows, variables and thresholds.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::draft::{Draft, small_number};
use super::skip::{Cause, Parsed};
use super::text::{name_and_value, negation, unquoted, words};
use crate::signatures::model::{App, TO_CLIENT, TO_SERVER};
use crate::signatures::rule::{
    BitChange, BitUse, Comparison, Condition, Effect, HostBit, Operand, Pace, Scope, Threshold, Track,
};
use crate::text::quote;

pub const SECOND: u64 = 1_000_000_000;
/// Where an `xbits` does not say.
const BIT_SECONDS: u32 = 30;

/// Each kind of variable has its own names.
fn hashed(kind: &str, name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (kind, name.trim()).hash(&mut hasher);
    hasher.finish()
}

pub fn flow(draft: &mut Draft, value: &str) -> Parsed {
    for word in words(value).map(str::to_ascii_lowercase) {
        let is = |wanted: bool| Comparison::between(wanted.into(), wanted.into());
        match word.as_str() {
            "to_server" | "from_client" => draft.rule.sides &= 1 << TO_SERVER,
            "to_client" | "from_server" => draft.rule.sides &= 1 << TO_CLIENT,
            "established" | "not_established" => draft.require(Condition::Established(word == "established"))?,
            "only_frag" | "no_frag" => {
                draft.require(Condition::Packet(|packet| Some(packet.is_joined.into()), is(word == "only_frag")))?;
            }
            "only_stream" => draft.scope = Some(Scope::OnlyStreams),
            "no_stream" => draft.scope = Some(Scope::Packets),
            "stateless" => {}
            _ => return Err(format!("{} is unknown", quote(word)).into()),
        }
    }
    draft.rule.is_once = false;
    Ok(())
}

pub fn app_layer_protocol(draft: &mut Draft, value: &str) -> Parsed {
    let (is_negated, name) = negation(unquoted(value));
    let app: App = name.parse().map_err(|_| Cause::Protocol.because(format!("{} is not supported", quote(name))))?;
    draft.require(Condition::App(if is_negated { !app.bit() } else { app.bit() }))
}

fn bit_change(verb: &str) -> Parsed<BitChange> {
    match verb {
        "set" => Ok(BitChange::Set),
        "unset" => Ok(BitChange::Unset),
        "toggle" => Ok(BitChange::Toggle),
        _ => Err(Cause::Keyword.because(format!("{} is not supported", quote(verb)))),
    }
}

pub fn noalert(draft: &mut Draft, _: &str) -> Parsed {
    draft.rule.is_silent = true;
    Ok(())
}

pub fn alert(draft: &mut Draft, _: &str) -> Parsed {
    draft.rule.is_silent = false;
    Ok(())
}

pub fn flowbits(draft: &mut Draft, value: &str) -> Parsed {
    let mut words = words(value);
    // Snort's third word is a group, which matters only to verbs that are not supported.
    let (verb, names) = match (words.next().unwrap_or_default().to_ascii_lowercase(), words.next()) {
        (verb, None) if verb == "noalert" => return noalert(draft, ""),
        (verb, names) => (verb, names.ok_or("write a verb and a name")?),
    };
    for name in names.split('&') {
        match verb.as_str() {
            "isset" | "isnotset" => {
                draft.require(Condition::Bits(
                    name.split('|').map(|name| hashed("bit", name)).collect(),
                    verb == "isset",
                ))?;
            }
            _ => draft.rule.effects.push(Effect::Bit(hashed("bit", name), bit_change(&verb)?)),
        }
    }
    Ok(())
}

pub fn flowint(draft: &mut Draft, value: &str) -> Parsed {
    let (name, operator, operand) = match words(value).collect::<Vec<_>>()[..] {
        [name, verb @ ("isset" | "notset" | "isnotset")] => {
            return draft.require(Condition::HasInteger(hashed("integer", name), verb == "isset"));
        }
        [name, operator, operand] => (hashed("integer", name), operator, operand),
        _ => return Err("write a name, an operator and a value".into()),
    };
    let operand = small_number(operand).map_or(Operand::Named(hashed("integer", operand)), Operand::Fixed);
    let operate: fn(u32, u32) -> u32 = match operator {
        "=" => |_, value| value,
        "+" => u32::saturating_add,
        "-" => u32::saturating_sub,
        _ => {
            let known = ["==", "!=", "<", "<=", ">", ">="].into_iter().find(|known| *known == operator);
            return draft.require(Condition::Integer(name, known.ok_or("the operator is unknown")?, operand));
        }
    };
    draft.rule.effects.push(Effect::Integer(name, operate, operand));
    Ok(())
}

/// Also `hostbits`, whose third word is `src` or `dst`.
pub fn xbits(draft: &mut Draft, value: &str) -> Parsed {
    let (verb, name, rest) = match &words(value).collect::<Vec<_>>()[..] {
        ["noalert"] => return noalert(draft, ""),
        [verb, name, rest @ ..] => (*verb, *name, rest.to_vec()),
        _ => return Err("write a verb and a name".into()),
    };
    let (mut ours, mut seconds) = (Track::Source, BIT_SECONDS);
    for (key, value) in rest.into_iter().map(name_and_value) {
        match key.as_str() {
            "expire" => seconds = small_number(value)?,
            "track" => ours = track(value)?,
            other => ours = track(other)?,
        }
    }
    let usage = match verb {
        "isset" | "isnotset" => BitUse::Test(verb == "isset"),
        _ => BitUse::Change(bit_change(verb)?, u64::from(seconds) * SECOND),
    };
    draft.rule.host_bits.push(HostBit { name: hashed("host", name), track: ours, usage });
    Ok(())
}

pub fn track(word: &str) -> Parsed<Track> {
    word.parse().map_err(|_| Cause::Keyword.because(format!("tracking {} is not supported", quote(word))))
}

/// Arguments that are a key and a value each.
pub struct Pairs<'a>(Vec<(String, &'a str)>);

impl<'a> Pairs<'a> {
    pub fn new(words: impl Iterator<Item = &'a str>, known: &[&str]) -> Parsed<Self> {
        let pairs: Vec<_> = words.map(name_and_value).collect();
        match pairs.iter().find(|(key, _)| !known.contains(&key.as_str())) {
            Some((key, _)) => Err(Cause::Keyword.because(format!("{} is not supported", quote(key)))),
            None => Ok(Self(pairs)),
        }
    }

    pub fn get(&self, key: &str) -> Parsed<&'a str> {
        Ok(self.0.iter().find(|(ours, _)| ours == key).ok_or(format!("it lacks {key}"))?.1)
    }

    pub fn nanoseconds(&self, key: &str) -> Parsed<u64> {
        Ok(u64::from(small_number::<u32>(self.get(key)?)?) * SECOND)
    }

    /// Without a `kind`, the key `type` gives it.
    pub fn threshold(&self, kind: Option<Pace>) -> Parsed<Threshold> {
        let named = || match self.get("type")?.to_ascii_lowercase().as_str() {
            "limit" => Ok(Pace::Limit),
            "threshold" => Ok(Pace::Every),
            "both" => Ok(Pace::Both),
            "backoff" => Ok(Pace::Backoff(small_number(self.get("multiplier")?)?)),
            _ => Parsed::Err("the type is limit, threshold, both or backoff".into()),
        };
        let kind = kind.map_or_else(named, Ok)?;
        let nanoseconds = if matches!(kind, Pace::Backoff(_)) { u64::MAX } else { self.nanoseconds("seconds")? };
        Ok(Threshold { kind, track: track(self.get("track")?)?, count: small_number(self.get("count")?)?, nanoseconds })
    }
}

pub fn threshold(draft: &mut Draft, value: &str, kind: Option<Pace>) -> Parsed {
    let pairs = Pairs::new(words(value), &["type", "track", "count", "seconds", "multiplier"])?;
    pairs.threshold(kind).map(|threshold| draft.rule.thresholds.push(threshold))
}
