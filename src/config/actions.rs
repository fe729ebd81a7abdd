//! The words of a filter's `action`.

use std::net::IpAddr;

use super::ports::{Port, find_egress};
use crate::batch::Answer;
use crate::text::{quote, suggest};

const MAX_MARKS: usize = 16;
const KNOWN: [&str; 12] = [
    "drop",
    "forward",
    "to:PORT",
    "reject",
    "nxdomain",
    "sinkhole:ADDRESS",
    "count",
    "copy:PORT",
    "event",
    "mark:NAME",
    "fwmark:N",
    "ban:LIST",
];

/// What a match does.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Action {
    /// Without one, the packet goes on down the chain.
    pub decision: Option<Decision>,
    /// For the packets that the filter drops.
    pub answer: Option<Answer>,
    pub copies: u32,
    pub marks: u16,
    pub fwmark: Option<u32>,
    pub event: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Drop,
    Forward,
    /// A set of ports.
    To(u32),
}

/// Also returns the list that it bans to. `marks` has the names of those that earlier filters set.
pub fn parse_action<'a>(
    words: &'a [String],
    ports: &[Port],
    marks: &mut Vec<String>,
) -> Result<(Action, Option<&'a str>), String> {
    if words.is_empty() {
        return Err("the list is empty; use \"count\" for a filter that only counts".into());
    }
    let (mut action, mut banned_to) = (Action::default(), None);
    for word in words {
        let (verb, object) =
            word.split_once(':').map_or((word.as_str(), None), |(verb, name)| (verb, Some(name.trim())));
        match (verb.trim().to_lowercase().as_str(), object) {
            ("drop", None) => action.decide(Decision::Drop, None)?,
            ("forward", None) => action.decide(Decision::Forward, None)?,
            ("to", Some(port)) => action.decide(Decision::To(1 << find_egress(ports, port)?), None)?,
            ("reject", None) => action.decide(Decision::Drop, Some(Answer::Reject))?,
            ("nxdomain", None) => action.decide(Decision::Drop, Some(Answer::Nxdomain))?,
            ("sinkhole", Some(address)) => action.decide(Decision::Drop, Some(sinkhole(address)?))?,
            ("count", None) => {}
            ("event", None) => action.event = true,
            ("copy", Some(port)) => action.copies |= 1 << find_egress(ports, port)?,
            ("mark", Some(name)) if !name.is_empty() => action.marks |= mark_bit(marks, name)?,
            ("fwmark", Some(number)) if action.fwmark.is_none() => action.fwmark = Some(fwmark(number)?),
            ("ban", Some(list)) if !list.is_empty() && banned_to.is_none() => banned_to = Some(list),
            ("fwmark" | "ban", Some(object)) if !object.is_empty() => {
                return Err(format!("{} is a second one; keep only one", quote(word)));
            }
            _ => return Err(format!("{} is unknown; {}", quote(word), suggest(word, KNOWN))),
        }
    }
    Ok((action, banned_to))
}

impl Action {
    fn decide(&mut self, decision: Decision, answer: Option<Answer>) -> Result<(), &'static str> {
        match (self.decision, decision, self.answer, answer) {
            (None, ..) => (self.decision, self.answer) = (Some(decision), answer),
            (Some(Decision::To(some)), Decision::To(more), ..) => self.decision = Some(Decision::To(some | more)),
            (.., Some(Answer::Sinkhole(v4, v6)), Some(Answer::Sinkhole(more_v4, more_v6))) => {
                if v4.and(more_v4).is_some() || v6.and(more_v6).is_some() {
                    return Err("give a sinkhole at most one IPv4 and one IPv6 address");
                }
                self.answer = Some(Answer::Sinkhole(v4.or(more_v4), v6.or(more_v6)));
            }
            _ => {
                return Err(
                    "keep only one of \"drop\", \"forward\", \"to:PORT\", \"reject\", \"nxdomain\" and \"sinkhole:ADDRESS\"",
                );
            }
        }
        Ok(())
    }
}

fn sinkhole(address: &str) -> Result<Answer, String> {
    match address.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => Ok(Answer::Sinkhole(Some(address), None)),
        Ok(IpAddr::V6(address)) => Ok(Answer::Sinkhole(None, Some(address))),
        Err(_) => Err(format!("{} is not an address; write \"sinkhole:0.0.0.0\" or \"sinkhole:::\"", quote(address))),
    }
}

fn fwmark(text: &str) -> Result<u32, String> {
    let lower = text.to_ascii_lowercase();
    let number = lower.strip_prefix("0x").map_or_else(|| lower.parse(), |digits| u32::from_str_radix(digits, 16));
    number.map_err(|_| format!("{} is not a fwmark; use a number up to 0xffffffff", quote(text)))
}

fn mark_bit(marks: &mut Vec<String>, name: &str) -> Result<u16, String> {
    let bit = marks.iter().position(|mark| mark == name).unwrap_or(marks.len());
    if bit == MAX_MARKS {
        return Err(format!("more than {MAX_MARKS} different marks; reuse one"));
    }
    if bit == marks.len() {
        marks.push(name.to_owned());
    }
    Ok(1 << bit)
}
