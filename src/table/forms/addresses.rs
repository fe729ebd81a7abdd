//! The formats of address lists.

use std::collections::HashMap;

use super::translation::{Form, Translated, Translation, by_line, starts_with_any};
use super::{columns, json};
use crate::table::prefixes::addresses::{Addresses, parse_decimal};
use crate::table::prefixes::syntax::{parse, parse_word};
use crate::text::quote;

pub const ADDRESSES: [Form; 6] = [
    Form { name: "JSON", read: json::read },
    Form { name: "ipset's output", read: ipset },
    Form { name: "nftables sets", read: nftables },
    Form { name: "a DShield list", read: dshield },
    Form { name: "an eMule list", read: emule },
    Form { name: "CSV", read: |text| columns::read(text, |cell| parse_word(cell).is_ok(), is_plain) },
];

/// eMule lets through the ranges above it.
const HIGHEST_BLOCKING_LEVEL: u32 = 127;

fn is_plain(line: &str) -> bool {
    parse(line).is_ok()
}

/// By whether it is for IPv6, the set that has been taken.
#[derive(Default)]
struct Sets(HashMap<bool, String>);

impl Sets {
    /// A second set may as well be an allow list.
    fn add(&mut self, out: &mut Translation, line: u32, set: &str, member: &str) -> Result<(), String> {
        if Addresses::parse(member).is_err() {
            out.pass_over(line);
            return Ok(());
        }
        let taken = self.0.entry(member.contains(':')).or_insert_with(|| set.into());
        if taken != set {
            return Err(format!(
                "the sets {} and {} could both be the list; save only one",
                quote(&*taken),
                quote(set)
            ));
        }
        out.add(line, member);
        Ok(())
    }
}

fn ipset(text: &[u8]) -> Translated {
    let is_command = |line: &str| {
        (line.starts_with("add ") && !line.contains('{')) || (line.starts_with("create ") && line.contains(':'))
    };
    if !starts_with_any(text, |line| is_command(line) && !line.starts_with("add table") && !is_plain(line))
        || starts_with_any(text, is_nft)
    {
        return Ok(None);
    }
    let mut sets = Sets::default();
    by_line(text, |out, number, line| {
        match line.split('"').next().unwrap_or(line).split_whitespace().collect::<Vec<_>>()[..] {
            ["create" | "flush", ..] => Ok(()),
            ["add", ref rest @ ..] if rest.contains(&"nomatch") => {
                Err("nomatch makes an exception; move it to `except`".into())
            }
            ["add", set, member, ..] => sets.add(out, number, set, member),
            _ => {
                out.add(number, line);
                Ok(())
            }
        }
    })
}

fn is_nft(line: &str) -> bool {
    ["table ", "set ", "define ", "add element ", "elements"].iter().any(|start| line.starts_with(start))
        && line.contains('{')
}

fn nftables(text: &[u8]) -> Translated {
    if !starts_with_any(text, is_nft) {
        return Ok(None);
    }
    let (mut sets, mut table, mut set, mut is_inside) = (Sets::default(), String::new(), String::new(), false);
    by_line(text, |out, number, line| {
        let unquoted: String = (0..)
            .zip(line.split('"'))
            .filter(|(at, it)| at % 2 == 0 || (!line.contains("comment") && Addresses::parse(it).is_ok()))
            .map(|(_, it)| it)
            .collect();
        for part in unquoted.split('#').next().unwrap_or_default().split_inclusive(['{', '}', ',', ';']) {
            let words: Vec<&str> = part.trim_end_matches(['{', '}', ',', ';']).split_whitespace().collect();
            match words[..] {
                [] => {}
                // A concatenation, or a map's.
                [_, "." | ":", ..] if is_inside => out.pass_over(number),
                [first, "-", last, ..] if is_inside => sets.add(out, number, &set, &format!("{first}-{last}"))?,
                [member, ..] if is_inside => sets.add(out, number, &set, member)?,
                ["table", .., name] => table = format!("{name} "),
                ["set" | "map" | "define", name, ..] => set = format!("{table}{name}"),
                ["add", "element", .., table, name] => set = format!("{table} {name}"),
                _ if words.iter().any(|word| Addresses::parse(word).is_ok()) => out.pass_over(number),
                _ => {}
            }
            let opens = part.ends_with('{')
                && matches!(words[..], ["elements" | "elements=" | "define", ..] | ["add", "element", ..]);
            is_inside = (is_inside || opens) && !part.ends_with('}');
        }
        Ok(())
    })
}

fn range(first: &str, last: &str) -> Option<String> {
    Addresses::parse(&format!("{}-{}", first.trim(), last.trim())).ok().map(|range| range.to_string())
}

fn dshield(text: &[u8]) -> Translated {
    // The length must agree, or the two addresses may be anything.
    let network = |line: &str| {
        let mut words = line.split_whitespace();
        let (range, bits) = (range(words.next()?, words.next()?)?, words.next()?);
        (range.split_once('/').map_or("32", |(_, bits)| bits) == bits && !range.contains('-')).then_some(range)
    };
    if !starts_with_any(text, |line| network(line).is_some()) {
        return Ok(None);
    }
    by_line(text, |out, number, line| {
        if !line.to_lowercase().starts_with("start") {
            out.add(number, network(line).as_deref().unwrap_or(line));
        }
        Ok(())
    })
}

fn emule(text: &[u8]) -> Translated {
    let entry = |line: &str| {
        let (first, rest) = line.split_once(['-', ','])?;
        let mut cells = rest.splitn(3, ',');
        let (range, level) = (range(first, cells.next()?)?, parse_decimal(cells.next()?.trim())?);
        // With a comma for the dash, only the padding tells it from a CSV of two hosts.
        (cells.next().is_some() && (line[first.len()..].starts_with('-') || first.trim().len() == 15))
            .then_some((range, level))
    };
    if !starts_with_any(text, |line| entry(line).is_some() && !is_plain(line)) {
        return Ok(None);
    }
    by_line(text, |out, number, line| {
        match entry(line) {
            Some((range, ..=HIGHEST_BLOCKING_LEVEL)) => out.add(number, &range),
            Some(_) => out.pass_over(number),
            None => out.add(number, line),
        }
        Ok(())
    })
}
