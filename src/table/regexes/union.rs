//! One NFA for several regexes, which share the positions of equal beginnings and of equal remainders.

use std::collections::HashMap;

use super::context::ANYWHERE;
use super::nfa::{Builder, Fragment, Nfa};
use super::tree::{MAX_SIZE, Node};

/// A part of a sequence, with the required copies of a repeat as steps of their own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step<'a> {
    Once(&'a Node),
    UpTo(&'a Node, Option<usize>),
}

impl<'a> Step<'a> {
    fn all_of(regex: &'a Node) -> Vec<Self> {
        let mut steps = Vec::new();
        for part in regex.parts() {
            match part {
                Node::Repeat { body, min, max } => {
                    steps.extend(std::iter::repeat_n(Self::Once(body), *min));
                    steps.extend((*max != Some(*min)).then(|| Self::UpTo(body, max.map(|max| max - min))));
                }
                other => steps.push(Self::Once(other)),
            }
        }
        steps
    }
}

/// Matches where any of the regexes does. `None` if it would be past a limit.
pub fn of(regexes: &[&Node]) -> Option<Nfa> {
    let regexes: Vec<Vec<Step>> = regexes.iter().map(|regex| Step::all_of(regex)).collect();
    let mut union = Union::default();
    regexes.iter().for_each(|steps| union.count(steps));
    union.built.insert(0, union.builder.start());
    // Beginnings come first, so that their positions follow each other.
    let forks: Vec<_> = regexes.iter().map(|steps| union.build_beginning(steps)).collect::<Option<_>>()?;
    let (mut remainders, mut matched) = (HashMap::new(), Vec::new());
    for (beginning, rest) in forks {
        if !remainders.contains_key(rest) {
            let remainder = rest.iter().try_fold(Fragment::empty(ANYWHERE), |so_far, &step| union.append(so_far, step));
            remainders.insert(rest, remainder?);
        }
        matched.push(union.builder.join(union.built[&beginning].clone(), remainders[rest].clone()).ok()?);
    }
    union.builder.end(&matched).ok()
}

/// Beginnings have numbers, and the empty one has 0.
#[derive(Default)]
struct Union<'a> {
    builder: Builder,
    /// Each beginning's number and how many regexes have it, by the beginning before it and its last step.
    beginnings: HashMap<(usize, Step<'a>), (usize, usize)>,
    built: HashMap<usize, Fragment>,
    /// `x{0,5}` and `x{0,9}` after one beginning share their copies: the most, and the repeat up to each once built.
    copies: HashMap<(usize, &'a Node), (usize, Vec<Fragment>)>,
}

impl<'a> Union<'a> {
    fn count(&mut self, steps: &[Step<'a>]) {
        let mut before = 0;
        for &step in steps {
            if let Step::UpTo(body, Some(count)) = step {
                let (most, _) = self.copies.entry((before, body)).or_default();
                *most = count.max(*most);
            }
            let unused = self.beginnings.len() + 1;
            let (number, users) = self.beginnings.entry((before, step)).or_insert((unused, 0));
            *users += 1;
            before = *number;
        }
    }

    /// Builds as much of a regex as others may share. Returns that beginning and the steps after it.
    fn build_beginning<'s>(&mut self, mut rest: &'s [Step<'a>]) -> Option<(usize, &'s [Step<'a>])> {
        let mut before = 0;
        while let [step, after @ ..] = rest
            && let (number, users) = self.beginnings[&(before, *step)]
            && (users > 1 || matches!(step, Step::UpTo(_, Some(_))))
        {
            if !self.built.contains_key(&number) {
                let longer = self.extend(before, *step)?;
                self.built.insert(number, longer);
            }
            (before, rest) = (number, after);
        }
        Some((before, rest))
    }

    fn extend(&mut self, beginning: usize, step: Step<'a>) -> Option<Fragment> {
        let so_far = self.built[&beginning].clone();
        let Step::UpTo(body, Some(count)) = step else { return self.append(so_far, step) };
        let (most, repeats) = self.copies.get_mut(&(beginning, body))?;
        if repeats.is_empty() {
            self.builder.up_to(body, *most, |repeat| repeats.push(repeat.clone())).ok()?;
        }
        let repeat = repeats.get(count.checked_sub(1)?)?.clone();
        self.join(so_far, repeat)
    }

    fn append(&mut self, so_far: Fragment, step: Step) -> Option<Fragment> {
        let part = match step {
            Step::Once(node) => self.builder.fragment(node),
            Step::UpTo(body, max) => self.builder.fragment(&Node::Repeat { body: body.clone().into(), min: 0, max }),
        };
        self.join(so_far, part.ok()?)
    }

    fn join(&mut self, so_far: Fragment, part: Fragment) -> Option<Fragment> {
        self.builder.join(so_far, part).ok().filter(|_| self.builder.positions() <= MAX_SIZE)
    }
}
