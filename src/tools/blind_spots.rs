//! Warns of the captures of a replay that its filters could not read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::batch::Batch;
use crate::filter::{Chain, Link};

/// A few cut packets are usual, where the capture's limit is near the MTU.
const CUT_ONE_IN: u64 = 10;

/// By capture: all packets, those with no IP header, and those that are cut short.
#[derive(Default)]
pub struct BlindSpots(BTreeMap<usize, [u64; 3]>);

impl BlindSpots {
    pub fn add(&mut self, batch: &Batch) {
        let ([all, no_ip, cut], unread) = (self.0.entry(batch.origin.capture).or_default(), &batch.tally().unread);
        (*all, *no_ip, *cut) = (*all + batch.len() as u64, *no_ip + unread.without_ip(), *cut + u64::from(unread.cut));
    }

    pub fn warn(&self, chain: &Chain, captures: &[PathBuf]) {
        let parsing = || {
            chain.links.iter().filter(|Link { definition, .. }| {
                definition.reads_packet || definition.opening.is_some() || definition.stage.is_some()
            })
        };
        for (path, &[all, no_ip, cut]) in
            self.0.iter().filter_map(|(at, counts)| Some((captures.get(*at)?.display(), counts)))
        {
            if let Some(Link { name, .. }) = parsing().next().filter(|_| no_ip == all) {
                log::warn!(
                    "{path}: none of its {all} packets has an IP header that {name} could read; check its link type and encryption"
                );
            } else if let Some(Link { name, .. }) =
                parsing().find(|link| !link.definition.headers_only).filter(|_| cut * CUT_ONE_IN >= all)
            {
                log::warn!(
                    "{path}: {cut} of its {all} packets are cut short, so {name} misses their ends; capture with a larger snap length"
                );
            }
        }
    }
}
