//! `rule_set`: ordered 5-tuple rules. `filters/pktsieve/rule_set.h` explains the look-up.

mod cells;
mod classbench;
mod forest;
mod layout;
mod rule;
mod split;
mod syntax;

use bytemuck::{Pod, Zeroable};

use self::cells::{Cell, IPV4_FIELDS, IPV6_FIELDS};
use self::forest::{MAX_TREES, Tree};
use self::layout::Layout;
use super::image::{Image, Table};
use super::list::{Fault, Line, List, Options};
use super::prefixes::addresses::warn_of_host_bits;
use super::prefixes::syntax::{check_single_lines, content, without_comment};
use super::subject::Subject;
use crate::error::Result;

/// Also the most cells for each family.
pub const MAX_RULES: usize = 1_000_000;
/// A leaf with more cells than this slows its packets enough to be worth a warning.
const SLOW_LEAF: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    trees: [[Tree; MAX_TREES]; 2],
    words: u32,
}

#[derive(Default)]
struct Rules {
    ipv4: Vec<Cell<IPV4_FIELDS>>,
    ipv6: Vec<Cell<IPV6_FIELDS>>,
    lines: Vec<u32>,
}

pub fn plain_entries(line: &Line) -> Vec<String> {
    let words = |text: &str| without_comment(text).split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    content(line).iter().map(|text| words(text)).collect()
}

pub fn count_entries(line: Line, _: &Options) -> std::result::Result<usize, String> {
    content(&line).map_or(Ok(0), |text| syntax::parse(&text).map(|_| 1))
}

/// Whether the rule names the address, at either end.
pub fn covers(line: &Line, subject: &Subject, _: &Options) -> bool {
    let (Subject::Address(address), Some(Ok(rule))) = (subject, content(line).map(|text| syntax::parse(&text))) else {
        return false;
    };
    rule.addresses().any(|ours| ours.has(*address))
}

pub fn compile(list: &List, _: &Options) -> Result<Table> {
    check_single_lines(list)?;
    list.check_size(MAX_RULES, |line| content(line).is_some())?;
    let Rules { ipv4, ipv6, lines } = read(list)?;
    let mut layout = Layout::default();
    let forests = [forest::build(&ipv4, &mut layout), forest::build(&ipv6, &mut layout)];
    if let Some(cells) = forests.iter().map(|forest| forest.largest_leaf).max().filter(|&cells| cells > SLOW_LEAF) {
        log::warn!(
            "{}: the rules overlap so much that some packets are compared with {cells} of them, which is slow; \
             use fewer wide ranges that cross each other",
            list.place(lines[0])
        );
    }
    let mut image = Image::new();
    let header = Header { trees: forests.map(|forest| forest.trees), words: image.add(&layout.words)? };
    Ok(Table { image: image.finish(&header), lines, lengths: None })
}

fn read(list: &List) -> Result<Rules> {
    let (mut rules, mut with_host_bits) = (Rules::default(), Vec::new());
    list.read_each(|line| {
        let Some(text) = content(&line) else { return Ok(()) };
        let rule = syntax::parse(&text)?;
        let number = rules.lines.len() as u32;
        if !(cells::add(&mut rules.ipv4, &rule, number, MAX_RULES)
            && cells::add(&mut rules.ipv6, &rule, number, MAX_RULES))
        {
            let remedy = "shorten their lists, or split the rules among several filters";
            let complaint = format!("the rules' lists multiply out to more than {MAX_RULES} combinations; {remedy}");
            return Err(Fault::PastLimit(complaint));
        }
        with_host_bits.extend(rule.addresses().any(|addresses| addresses.had_host_bits).then_some(line.number));
        rules.lines.push(line.number);
        Ok(())
    })?;
    warn_of_host_bits(list, &with_host_bits);
    Ok(rules)
}
