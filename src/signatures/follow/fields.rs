//! Which rules to try on one side of a transaction, and when.

use crate::signatures::index::{Context, RuleSet, WINDOW};
use crate::signatures::model::Field;
use crate::signatures::protocols::Part;
use crate::signatures::rule::{Transform, transformed};

/// A rule that more of a body could undo waits for so much of it, as in Suricata, and is tried again after each step.
const FIRST_CHECK: usize = 32 << 10;
const CHECK_STEP: usize = 16 << 10;
/// Up to here, trying every rule again on each packet costs little.
const SHORT_BODY: usize = 4 << 10;
/// What a transform has made of earlier bytes is searched again only so far back.
const TRANSFORMED_OVERLAP: usize = 256;

/// The text's bytes before `searched` have been searched.
fn search(set: &RuleSet, field: Field, text: &[u8], searched: usize, context: &Context, hits: &mut Vec<u32>) {
    let index = &set.fields[field as usize];
    if searched == 0 {
        hits.extend(&index.always);
    }
    for (transforms, sieve) in &index.sieves {
        if transforms.is_empty() {
            sieve.search(text, searched.saturating_sub(WINDOW)..text.len(), context, hits);
        } else {
            let is_local = transforms.iter().all(Transform::is_local);
            let start = if is_local { searched.saturating_sub(TRANSFORMED_OVERLAP) } else { 0 };
            let text = transformed(transforms, &text[start..]);
            sieve.search(&text, 0..text.len(), context, hits);
        }
    }
}

/// Searches what is new in a part, and leaves in `hits` the rules to try now. `hits` may bring some from the payload.
pub fn due(set: &RuleSet, part: &mut Part, context: &Context, hits: &mut Vec<u32>) {
    let mut progress = std::mem::take(&mut part.progress);
    if !std::mem::replace(&mut progress.is_begun, true) {
        hits.extend(&set.fieldless);
        hits.extend(set.explained.filter(|rule| !set.rules[*rule as usize].inspections.is_empty()));
    }
    let values = part.values_from(progress.values_searched);
    let has_values = values.len() > 0;
    progress.values_searched += values.len();
    values.for_each(|(field, value)| search(set, field, value, 0, context, hits));
    let (searched, len) = (progress.body_searched, part.body.len());
    for (field, at) in part.sections.iter().rev().filter(|(_, at)| at.end > searched && (len > searched || len == 0)) {
        search(set, *field, part.section(at), searched.saturating_sub(at.start), context, hits);
    }
    progress.body_searched = len;

    hits.sort_unstable();
    hits.dedup();
    hits.retain(|rule| progress.candidates.binary_search(rule).is_err() && !progress.finished.contains(rule));
    let is_whole = part.settled & Field::FileData.bit() != 0;
    let is_check = is_whole || len >= FIRST_CHECK.max(progress.body_checked + CHECK_STEP);
    progress.body_checked = if is_check { len } else { progress.body_checked };
    let fresh = hits.len();
    hits.extend(&progress.candidates);
    if fresh > 0 {
        progress.candidates.clone_from(hits);
        progress.candidates.sort_unstable();
    }
    if !is_check {
        let mut place = 0;
        hits.retain(|number| {
            let rule = &set.rules[*number as usize];
            place += 1;
            rule.is_urgent || (rule.is_lasting && (place <= fresh || has_values || len <= SHORT_BODY))
        });
    }
    (part.progress, part.is_changed) = (progress, false);
}
