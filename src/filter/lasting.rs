//! When a filter is known to treat all of a flow's later packets alike, so that the kernel can take the flow over.

use super::chain::Chain;
use super::link::Link;
use crate::config::Decision;

/// As many as the kernel's program looks up.
pub const MOST_LEADING_LISTS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lasting {
    /// It looks only at addresses, ports and the protocol.
    Always,
    /// From its first match on, before any `invert`.
    OnceMatched,
    /// Once it has a verdict for the flow.
    OnceStuck,
    /// Once its work on the host says so.
    ByHost,
    /// With the reason.
    Never(&'static str),
}

impl Link {
    pub fn lasting(&self) -> Lasting {
        match () {
            _ if self.flows.sticks() => Lasting::OnceStuck,
            _ if self.settings.when.is_some() => Lasting::Never("its `when` is asked of every packet"),
            _ if self.is_bundled("ip_list") || self.is_bundled("acl") => Lasting::Always,
            _ if self.is_bundled("flow_cutoff") => Lasting::OnceMatched,
            _ if self.is_bundled("domains") || self.is_bundled("signatures") => Lasting::ByHost,
            _ => Lasting::Never("it reads every packet"),
        }
    }

    /// Whether its verdicts on one direction's packets depend on its seeing the other's go by.
    pub fn follows_both_directions(&self) -> bool {
        self.flows.has_flows() || self.definition.opening.is_some() || self.definition.stage.is_some()
    }

    /// Why the daemon must see each packet that it matches.
    pub fn needs_matches(&self) -> Option<&'static str> {
        let action = &self.settings.action;
        match () {
            _ if action.copies != 0 || matches!(action.decision, Some(Decision::To(_))) => {
                Some("they go to other ports")
            }
            _ if action.answer.is_some() => Some("each is answered"),
            _ if self.settings.records_matches => Some("each is recorded"),
            _ => None,
        }
    }

    fn only_drops_addresses(&self) -> bool {
        let settings = &self.settings;
        self.is_bundled("ip_list")
            && self.lasting() == Lasting::Always
            && self.drops_matches()
            && self.needs_matches().is_none()
            && !settings.dry_run
            && settings.if_mark.is_none()
    }
}

impl Chain {
    /// The first filters, as far as the kernel can look their lists up itself.
    pub fn leading_lists(&self) -> &[Link] {
        let most = if self.tunnels || self.dry_run { 0 } else { MOST_LEADING_LISTS };
        &self.links[..self.links.iter().take(most).take_while(|link| link.only_drops_addresses()).count()]
    }
}
