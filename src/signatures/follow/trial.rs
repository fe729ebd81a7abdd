//! Tries one rule.

use crate::signatures::model::{Apps, Ends, FlowState, Packet, Side};
use crate::signatures::protocols::Transaction;
use crate::signatures::reading::options_of;
use crate::signatures::rule::{Inspection, Rule, Search, transformed};
use crate::text::printable;

/// Why a rule does not match. The later ones have got further, and name an option by its number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Miss {
    Side,
    Header,
    App,
    Condition(u16),
    /// The field has not come yet, or never will.
    Awaited(u16),
    Absent(u16),
    /// With whether more bytes or values could change that.
    Step(u16, bool),
}

impl Miss {
    /// Whether the same transaction could not match later.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Condition(_) | Self::Awaited(_) | Self::Step(_, true))
    }

    pub fn explain(self, rule: &Rule) -> String {
        let option = |number: u16| {
            let (name, value) = options_of(&rule.about.text).nth(number.into()).unwrap_or_default();
            printable(&if value.is_empty() { name.to_owned() } else { format!("{name}:{value}") })
        };
        match self {
            Self::Side => "it is for the flow's other direction".into(),
            Self::Header => "its protocol, addresses or ports do not fit".into(),
            Self::App => "the flow does not speak its application protocol, or not yet".into(),
            Self::Condition(number) | Self::Step(number, _) => format!("it fails at {}", option(number)),
            Self::Awaited(number) => format!("the buffer for {} has not come yet", option(number)),
            Self::Absent(number) => format!("there is no buffer for {}", option(number)),
        }
    }
}

/// What a rule is tried on.
pub struct Trial<'a> {
    pub packet: Option<&'a Packet<'a>>,
    pub ends: &'a Ends,
    pub side: Side,
    pub flow: &'a FlowState,
    /// For its steps over the payload. One must pass.
    pub texts: [Option<&'a [u8]>; 2],
    pub transaction: Option<&'a Transaction>,
}

impl Trial<'_> {
    pub fn run(&self, rule: &Rule, search: &mut Search) -> Result<(), Miss> {
        // A fragment has no ports.
        let is_fragment = self.packet.is_some_and(|packet| packet.is_fragment);
        if rule.sides & 1 << self.side == 0 {
            return Err(Miss::Side);
        } else if !rule.header.fits(&self.ends.on(rule.spans_sides.into()))
            || (is_fragment && rule.header.ports != [None, None])
        {
            return Err(Miss::Header);
        } else if rule.apps != Apps::MAX && self.flow.app.is_none_or(|app| app.bit() & rule.apps == 0) {
            return Err(Miss::App);
        } else if let Some((_, option)) =
            rule.conditions.iter().find(|(ours, _)| !ours.holds(self.packet, self.flow, self.side))
        {
            return Err(Miss::Condition(*option));
        }
        rule.inspections.iter().try_for_each(|inspection| self.inspect(inspection, search))?;
        let Some(first) = rule.payload.first() else { return Ok(()) };
        match self.texts.iter().flatten().any(|text| !text.is_empty() && search.passes(&rule.payload, text)) {
            true => Ok(()),
            false => Err(Miss::Step(search.reached.max(first.option), true)),
        }
    }

    fn inspect(&self, inspection: &Inspection, search: &mut Search) -> Result<(), Miss> {
        let Inspection { field, side, transforms, steps, passes_absent, passes_present, option } = inspection;
        let part = &self.transaction.ok_or(Miss::Awaited(*option))?.parts[side.unwrap_or(self.side)];
        let (is_settled, mut reached) = (part.settled & field.bit() != 0, None);
        for value in part.all(*field) {
            if *passes_present && search.passes(steps, &transformed(transforms, value)) {
                return Ok(());
            }
            reached = reached.max(Some(search.reached.max(*option)));
        }
        match reached {
            Some(option) => Err(Miss::Step(option, !is_settled)),
            None if !is_settled => Err(Miss::Awaited(*option)),
            None if *passes_absent => Ok(()),
            None => Err(Miss::Absent(*option)),
        }
    }
}
