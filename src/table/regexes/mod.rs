//! `regex_set`: byte regexes. `filters/pktsieve/regex_set.h` explains the search.

mod automata;
mod branches;
mod bytes;
mod context;
mod copies;
mod costs;
mod dfa;
mod ends;
mod factors;
mod following;
mod gates;
mod layout;
mod mistakes;
mod nfa;
mod pcre;
mod plan;
mod sieves;
mod spelling;
mod syntax;
mod traffic;
mod tree;
mod union;

use self::branches::Branch;
use self::following::{MAX_FOLLOWED, Openings, SEARCHED};
use self::gates::Gate;
use self::mistakes::Mistakes;
use self::nfa::Nfa;
use self::plan::Plan;
use self::tree::Node;
use super::image::{Lengths, Table};
use super::list::{Fault, Line, List, Options};
use crate::error::Result;

/// A DFA's cell has 14 bits for the rule.
pub const MAX_RULES: usize = 10_000;
const MAX_LINE_BYTES: usize = 32 << 10;
const MAX_TOTAL_SIZE: usize = 1_000_000;
/// These cost time on every packet, and the most at load.
const MAX_ALWAYS: usize = 2000;

pub fn compile(list: &List, options: &Options) -> Result<Table> {
    list.check_size(MAX_RULES, |_| true)?;
    let lines: Vec<u32> = list.lines().map(|line| line.number).collect();
    let (branches, mut lengths) = read_all(list, options)?;
    let gates = gates::choose(&branches, options.streams);
    let open = branches.iter().zip(&gates).filter(|(_, gate)| matches!(gate, Gate::Open));
    let mut always: Vec<u32> = open.map(|(branch, _)| lines[branch.bounds.rule as usize]).collect();
    always.dedup();
    if let Some(&line) = always.get(MAX_ALWAYS) {
        let cause = format!(
            "the list has more than {MAX_ALWAYS} regexes without three fixed bytes in a row; \
             give them some, or split the list among several filters"
        );
        return Err(list.refuse_line(line, cause));
    }
    let plan = Plan::new(&branches, &gates);
    let openings = (options.follows && lengths.first_unbounded > 0).then(|| Openings::new(&branches));
    if let Some(openings) = &openings {
        if openings.count() > MAX_FOLLOWED {
            let cause = format!(
                "the list has more than {MAX_FOLLOWED} regexes and alternatives without a bound on their length; \
                 split it among several filters"
            );
            return Err(list.refuse_line(lengths.first_unbounded, cause));
        }
        lengths = Lengths { longest: lengths.longest.max(SEARCHED), first_unbounded: 0 };
    }
    let image = layout::write(&plan, openings.as_ref())?;
    let dfas = plan.always.iter().filter(|automaton| automaton.nfa().is_none()).count();
    log::debug!(
        "the regexes' automata run: {} by factors, {} by ends, {dfas} DFAs and {} NFAs always; the table takes {} KiB",
        plan.by_factors.len(),
        plan.by_ends.len(),
        plan.always.len() - dfas,
        image.len() >> 10
    );
    costs::warn(list, &plan, &lines);
    Ok(Table { image, lines, lengths: Some(lengths) })
}

pub fn count_entries(line: Line, options: &Options) -> std::result::Result<usize, String> {
    read(line, options).map(|_| 1)
}

fn read_all(list: &List, options: &Options) -> Result<(Vec<Branch>, Lengths)> {
    let (mut branches, mut lengths, mut mistakes) = (Vec::new(), Lengths::default(), Mistakes::default());
    let (mut rule, mut total_size) = (0, 0);
    list.read_each(|line| {
        let (regex, nfa) = read(line, options)?;
        mistakes.inspect(line.number, line.text, &nfa, options.pcre);
        match (regex.longest(), &mut lengths) {
            (u32::MAX, Lengths { first_unbounded: first @ 0, .. }) => *first = line.number,
            (u32::MAX, _) => {}
            (len, Lengths { longest, .. }) => *longest = len.max(*longest),
        }
        total_size += regex.size() + nfa.jumps().count();
        branches.extend(branches::split(rule, regex, nfa));
        rule += 1;
        if total_size > MAX_TOTAL_SIZE {
            return Err(Fault::PastLimit(format!(
                "the list has more than {MAX_TOTAL_SIZE} bytes, classes and branches once its repeats are written \
                 out; split it among several filters"
            )));
        }
        Ok(())
    })?;
    mistakes.warn(list);
    Ok((branches, lengths))
}

/// The error names the cause and the remedy.
fn read(line: Line, options: &Options) -> std::result::Result<(Node, Nfa), String> {
    if line.text.len() > MAX_LINE_BYTES {
        return Err(format!("the line is longer than {MAX_LINE_BYTES} bytes; split the regex into several lines"));
    }
    let parse = if options.pcre { pcre::parse } else { syntax::parse };
    let regex = parse(line.text, options.nocase)?.trimmed()?;
    Nfa::new(&regex).map(|nfa| (regex, nfa))
}
