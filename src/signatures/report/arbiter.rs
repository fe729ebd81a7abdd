//! Applies the actions of the rules that have matched.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::trackers::{Allowed, Trackers};
use crate::signatures::follow::{Fate, Hit, Note, Remark};
use crate::signatures::index::RuleSet;
use crate::signatures::model::{Count, Counts};
use crate::signatures::rule::{Action, Id};

/// For a packet that has any. Each has the first rule behind it.
#[derive(Clone, Copy)]
pub enum Verdict {
    Alert(u32),
    Drop(Option<u32>),
    Reject(Option<u32>),
}

pub struct Alert {
    /// In its batch, unless its flow's end has brought it out.
    pub packet: Option<u32>,
    pub hit: Box<Hit>,
    pub drops: bool,
}

/// About one batch. All are in the packets' order.
#[derive(Default)]
pub struct Decision {
    pub verdicts: Vec<(u32, Verdict)>,
    pub alerts: Vec<Alert>,
    pub explanations: Vec<(u32, String)>,
    pub lasting: Vec<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Arbiter {
    trackers: Trackers,
    pub alerts: HashMap<Id, u64>,
}

/// What one packet's notes have come to so far.
#[derive(Default)]
struct Case {
    verdict: Option<Verdict>,
    is_passed: bool,
    /// They hold from the next packet on, so that all of this one's alerts are raised.
    fates: Vec<(Fate, Action)>,
}

impl Arbiter {
    /// The notes must be in the packets' order.
    pub fn decide(&mut self, notes: Vec<Note>, set: &RuleSet, counts: &mut Counts) -> Decision {
        let (mut decision, mut notes, mut case) = (Decision::default(), notes.into_iter().peekable(), Case::default());
        while let Some(Note { packet, remark }) = notes.next() {
            match remark {
                Remark::Lasts => decision.lasting.push(packet),
                // A copy of bytes that another lane is about to drop must not get ahead of that.
                Remark::Follows(fate, raised)
                    if !fate.get().map_or(fate.weighed.load(Ordering::Relaxed) < raised, |action| action.drops()) => {}
                Remark::Follows(fate, _) if fate.get() == Some(&Action::Reject) => {
                    case.verdict = Some(Verdict::Reject(None))
                }
                Remark::Follows(..) | Remark::Refused => case.verdict = Some(Verdict::Drop(None)),
                Remark::Explained(text) => decision.explanations.push((packet, text)),
                Remark::Hit(hit) => {
                    let is_explained = set.explained == Some(hit.rule) && !hit.is_late;
                    match self.weigh(&hit, set, &mut case, counts) {
                        Ok(drops) => {
                            decision.alerts.push(Alert { packet: (!hit.is_late).then_some(packet), hit, drops })
                        }
                        Err(why) if is_explained => decision.explanations.push((packet, format!("no alert: {why}"))),
                        Err(_) => {}
                    }
                }
            }
            if notes.peek().is_none_or(|next| next.packet != packet) {
                let Case { verdict, fates, .. } = std::mem::take(&mut case);
                decision.verdicts.extend(verdict.map(|verdict| (packet, verdict)));
                fates.into_iter().for_each(|(fate, action)| _ = fate.set(action));
            }
        }
        decision
    }

    /// Returns whether its alert goes with a drop, or why there is no alert.
    fn weigh(&mut self, hit: &Hit, set: &RuleSet, case: &mut Case, counts: &mut Counts) -> Result<bool, &'static str> {
        let rule = &set.rules[hit.rule as usize];
        let mut action = rule.action;
        hit.fate.iter().for_each(|fate| _ = fate.weighed.fetch_add(action.drops().into(), Ordering::Relaxed));
        if hit.fate.as_ref().is_some_and(|fate| fate.get().is_some()) {
            return Err("a rule has dropped or passed the flow");
        } else if !self.trackers.use_bits(rule, hit, counts) {
            return Err("its xbits do not hold");
        } else if case.is_passed && !hit.is_late {
            return Err("a pass rule comes first");
        }
        let allowed = self.trackers.pace(rule, hit, &mut action, counts);
        if allowed == Allowed::Nothing {
            return Err("its threshold is not reached");
        }
        let holds_for_flow = action.drops() || (action == Action::Pass && hit.is_about_flow);
        case.fates.extend(hit.fate.clone().filter(|_| holds_for_flow).map(|fate| (fate, action)));
        // A pass rule is silent unless it says `alert`, and so is one that a rate filter makes pass.
        let is_silent = rule.is_silent || (action == Action::Pass && action != rule.action);
        let (alerts, drops) = (allowed == Allowed::Alert && !is_silent, action.drops() && !hit.is_late);
        case.is_passed |= action == Action::Pass && !hit.is_late;
        case.verdict = match case.verdict {
            None | Some(Verdict::Alert(_) | Verdict::Drop(_)) if drops && action == Action::Reject => {
                Some(Verdict::Reject(Some(hit.rule)))
            }
            None | Some(Verdict::Alert(_)) if drops => Some(Verdict::Drop(Some(hit.rule))),
            None if alerts && !hit.is_late => Some(Verdict::Alert(hit.rule)),
            earlier => earlier,
        };
        if !alerts {
            return Err(if allowed == Allowed::Silent { "its threshold holds it back" } else { "it raises none" });
        }
        counts.add(Count::Alerts);
        *self.alerts.entry(rule.id).or_default() += 1;
        Ok(drops)
    }
}
