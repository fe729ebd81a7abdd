//! `regex_set`: byte regexes. `filters/pktsieve/regex_set.h` explains the search.

mod bytes;
mod context;
mod dfa;
mod factors;
mod layout;
mod mistakes;
mod nfa;
mod syntax;

use self::dfa::Dfa;
use self::factors::Factor;
use self::mistakes::Mistakes;
use self::nfa::Nfa;
use super::image::{Lengths, Table};
use super::list::{Line, List, Options};
use crate::error::Result;

/// A DFA's cell has 14 bits for the rule.
const MAX_RULES: usize = 10_000;
const MAX_TOTAL_SIZE: usize = 1_000_000;
/// These cost time on every packet, and the most at load.
const MAX_WITHOUT_LITERALS: usize = 2000;
/// With more automata than this on every packet, the list runs far slower than its length suggests.
const MANY_PASSES: usize = 32;

/// Each regex's automaton, beside its rule.
#[derive(Default)]
struct Rules {
    with_literals: Vec<(u32, Nfa)>,
    /// One list for each of `with_literals`.
    candidates: Vec<Vec<Factor>>,
    without_literals: Vec<(u32, Nfa)>,
    total_size: usize,
    lengths: Lengths,
}

impl Rules {
    /// Every refusal comes from here, before any DFA is built.
    fn add(&mut self, rule: u32, line: Line, nocase: bool) -> std::result::Result<&Nfa, String> {
        let regex = syntax::parse(line.text, nocase)?;
        match (regex.longest(), &mut self.lengths) {
            (u32::MAX, Lengths { first_unbounded: first @ 0, .. }) => *first = line.number,
            (u32::MAX, _) => {}
            (len, Lengths { longest, .. }) => *longest = len.max(*longest),
        }
        let nfa = Nfa::new(&regex)?;
        self.total_size += regex.size() + nfa.jumps().count();
        if self.total_size > MAX_TOTAL_SIZE {
            return Err(format!(
                "the list has more than {MAX_TOTAL_SIZE} bytes, classes and branches once its repeats are written \
                 out; split it among several filters"
            ));
        }
        let candidates = factors::candidates(&regex);
        let home = if !candidates.is_empty() {
            self.candidates.push(candidates);
            &mut self.with_literals
        } else if self.without_literals.len() < MAX_WITHOUT_LITERALS {
            &mut self.without_literals
        } else {
            return Err(format!(
                "the list has more than {MAX_WITHOUT_LITERALS} regexes without three fixed bytes in a row; \
                 give them some, or split the list among several filters"
            ));
        };
        home.push((rule, nfa));
        Ok(&home[home.len() - 1].1)
    }
}

pub fn compile(list: &List, options: &Options) -> Result<Table> {
    list.check_size(MAX_RULES, |_| true)?;
    let (mut rules, mut mistakes) = (Rules::default(), Mistakes::default());
    for (rule, line) in (0..).zip(list.lines()) {
        let nfa = rules.add(rule, line, options.nocase).map_err(|cause| list.refuse_line(line.number, cause))?;
        mistakes.inspect(line.number, line.text, nfa);
    }
    mistakes.warn(list);

    let first_without_literals = rules.without_literals.first().and_then(|&(rule, _)| list.lines().nth(rule as usize));
    let (mut nfas, mut mergeable) = (rules.with_literals, Vec::new());
    for (rule, nfa) in rules.without_literals {
        match Dfa::new(&nfa, rule) {
            Some(dfa) => mergeable.push(dfa),
            None => nfas.push((rule, nfa)),
        }
    }
    let (factors, merged, dfas) = (factors::choose(&rules.candidates), mergeable.len(), dfa::merge_all(mergeable));
    let image = layout::write(&nfas, &factors, &dfas, rules.lengths)?;
    log::debug!(
        "regexes are searched for: {} by literals, {merged} in {} DFAs, {} one by one; the table takes {} KiB",
        factors.len(),
        dfas.len(),
        nfas.len() - factors.len(),
        image.len() >> 10
    );
    let passes = dfas.len() + nfas.len() - factors.len();
    if let Some(line) = first_without_literals.filter(|_| passes > MANY_PASSES) {
        log::warn!(
            "{}: this and other regexes have no three fixed bytes in a row, so every payload is read {passes} times; \
             give them some",
            list.place(line.number)
        );
    }
    Ok(Table { image, lines: list.lines().map(|line| line.number).collect(), lengths: Some(rules.lengths) })
}
