//! What the host must know of the chain that has judged a batch, to make sense of its events.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use super::records::{Event, Outcome};

/// Where one of a filter's rules was written.
#[derive(Debug, Default, Clone)]
pub struct RuleOrigin {
    pub file: Option<String>,
    pub line: u32,
    /// A list's entry, or a signature's message.
    pub entry: String,
    pub sid: Option<u32>,
}

pub trait Origins: Send + Sync {
    fn of(&self, rule: usize) -> Option<RuleOrigin>;
}

/// What is sent in place of a dropped packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Reject,
    /// These two reject what is not DNS.
    Nxdomain,
    Sinkhole(Option<Ipv4Addr>, Option<Ipv6Addr>),
}

/// Adds a match's source to a list.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Ban {
    /// As `ctl list` names it.
    pub list: Arc<str>,
    pub time: Duration,
}

#[derive(Default, Clone)]
pub struct FilterLabel {
    pub name: String,
    pub origins: Option<Arc<dyn Origins>>,
    /// Whether its events are for those who follow them, and whether they are for `[log]`.
    pub is_followed: bool,
    pub is_logged: bool,
    /// Whether `ctl flows` lists the flows that it matches.
    pub lists_flows: bool,
    pub runs_signatures: bool,
    pub answer: Option<Answer>,
    /// Each second.
    pub answer_rate: u32,
    /// These two are `None` in a dry run.
    pub fwmark: Option<u32>,
    pub ban: Option<Ban>,
    /// The silence that ends a flow, and a TCP connection.
    pub timeouts: [Duration; 2],
    /// By port.
    pub interfaces: Arc<[Option<String>]>,
}

impl FilterLabel {
    pub fn origin(&self, event: &Event) -> Option<RuleOrigin> {
        self.origins.as_ref()?.of(event.rule()? as usize)
    }

    pub fn answer_for(&self, event: &Event) -> Option<Answer> {
        match (event.effect, event.answer) {
            (Outcome::DROP, 0) => self.answer,
            (Outcome::DROP, Event::REJECTING) => self.answer.or(Some(Answer::Reject)),
            _ => None,
        }
    }
}
