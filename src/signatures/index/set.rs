//! A filter's rules, ready to run.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU32, Ordering};

use strum::EnumCount;

use super::gates::Gates;
use super::keys::Keys;
use super::order;
use super::sieve::{Entry, Header, Sieve};
use crate::error::Result;
use crate::signatures::model::{Field, Settings, TCP, TO_SERVER, UDP};
use crate::signatures::protocols::Needs;
use crate::signatures::reading::{Loaded, Skipped};
use crate::signatures::rule::{Action, Rule, Transform, Transport};
use crate::table::Image;

/// For the payloads of one transport.
pub struct PayloadIndex {
    pub sieve: Sieve,
    pub gates: Gates,
}

#[derive(Default)]
pub struct FieldIndex {
    /// Each searches what its transforms make of the field.
    pub sieves: Vec<(Vec<Transform>, Sieve)>,
    /// The rules with no pattern, for which the field's presence has to do.
    pub always: Vec<u32>,
}

pub struct RuleSet {
    /// Everything else knows them by their place here.
    pub rules: Vec<Rule>,
    pub skipped: Vec<Skipped>,
    pub disabled: Vec<Option<u32>>,
    pub settings: Settings,
    pub needs: Needs,
    /// Whether any rule drops, so that what cannot be vouched for must be dropped too.
    pub enforces: bool,
    pub has_urgent: bool,
    /// Tells it from the sets before a reload.
    pub generation: u32,
    /// The same, in any process, for sets that have the same rules in the same places.
    pub digest: u64,
    pub explained: Option<u32>,
    /// For TCP, UDP and the rest.
    payloads: [PayloadIndex; 3],
    pub fields: Vec<FieldIndex>,
    /// The rules that any transaction may match, as they need no field to be there.
    pub fieldless: Vec<u32>,
}

fn transports(rule: &Rule) -> impl Iterator<Item = usize> {
    let transport = rule.header.transport;
    let is_other = !matches!(transport, Transport::Only(TCP | UDP));
    [transport.allows(TCP), transport.allows(UDP), is_other]
        .into_iter()
        .zip(0..)
        .filter_map(|(is_ours, at)| is_ours.then_some(at))
}

impl RuleSet {
    pub fn new(Loaded { mut rules, skipped, disabled, mut sources, .. }: Loaded, settings: Settings) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        order::sort(&mut rules);
        order::mark_urgent(&mut rules);
        rules.shrink_to_fit();
        // Another release may look for a rule by another pattern.
        env!("CARGO_PKG_VERSION").hash(&mut sources);
        rules.iter().for_each(|rule| (rule.id, rule.action as u8).hash(&mut sources));
        let (keys, mut fieldless) = (Keys::of(&rules), Vec::new());
        let mut payloads: [(Vec<Entry>, Vec<u32>); 3] = Default::default();
        let mut fields: Vec<FieldIndex> = (0..Field::COUNT).map(|_| FieldIndex::default()).collect();
        let mut entries: indexmap::IndexMap<(usize, &[Transform]), Vec<Entry>> = Default::default();
        for (number, rule) in (0..).zip(&rules) {
            let needed = rule.inspections.iter().filter(|ours| !ours.passes_absent && ours.side != Some(TO_SERVER));
            match (
                keys.choose(rule).map(|pattern| (pattern.inspection, keys.entry(number, rule, pattern))),
                needed.max_by_key(|ours| ours.field),
            ) {
                (Some((Some(ours), entry)), _) => {
                    entries.entry((ours.field as usize, &ours.transforms)).or_default().push(entry)
                }
                (Some((None, entry)), _) => transports(rule).for_each(|at| payloads[at].0.push(entry)),
                (None, Some(ours)) => fields[ours.field as usize].always.push(number),
                (None, None) if rule.inspections.is_empty() => {
                    transports(rule).for_each(|at| payloads[at].1.push(number))
                }
                (None, None) => fieldless.push(number),
            }
        }
        for ((field, transforms), entries) in entries {
            fields[field].sieves.push((transforms.to_vec(), Sieve::new(entries)));
        }
        let wanted = rules.iter().flat_map(|rule| &rule.inspections).fold(0, |all, ours| all | ours.field.bit());
        let enforces = rules.iter().flat_map(Rule::actions).any(Action::drops);
        Self {
            payloads: payloads
                .map(|(entries, rest)| PayloadIndex { sieve: Sieve::new(entries), gates: Gates::new(rest, &rules) }),
            needs: Needs { fields: wanted, body_limits: settings.body_limits },
            enforces,
            has_urgent: rules.iter().any(|rule| rule.is_urgent),
            generation: MADE.fetch_add(1, Ordering::Relaxed),
            digest: sources.finish(),
            explained: rules.iter().position(|rule| Some(rule.id.sid) == settings.explained).map(|at| at as u32),
            rules,
            skipped,
            disabled,
            settings,
            fields,
            fieldless,
        }
    }

    pub fn for_payloads(&self, protocol: u8) -> &PayloadIndex {
        &self.payloads[match protocol {
            TCP => 0,
            UDP => 1,
            _ => 2,
        }]
    }

    /// A `pks_signature_set`.
    pub fn image(&self) -> Result<Vec<u8>> {
        let mut image = Image::<[Header; 3]>::new();
        let [tcp, udp, rest] = self.payloads.each_ref().map(|ours| ours.sieve.add_to(&mut image));
        Ok(image.finish(&[tcp?, udp?, rest?]))
    }
}
