//! The formats of domain lists.

use std::collections::HashSet;
use std::net::IpAddr;

use super::columns;
use super::translation::{Form, Translated, Translation, by_line, lines, starts_with_any};
use crate::table::domains::syntax::{names, normalize};

pub const NAMES: [Form; 5] = [
    Form { name: "an Adblock list", read: adblock },
    Form { name: "dnsmasq's settings", read: dnsmasq },
    Form { name: "unbound's settings", read: unbound },
    Form { name: "an RPZ zone", read: rpz },
    Form { name: "CSV", read: |text| columns::read(text, is_host, is_plain) },
];

/// With these, a rule still blocks all of its domain.
const WHOLE_DOMAIN_OPTIONS: [&str; 4] = ["important", "all", "document", "doc"];
const BLOCKING_ZONES: [&str; 10] = [
    "always_deny",
    "always_nodata",
    "always_null",
    "always_nxdomain",
    "always_refuse",
    "deny",
    "inform_deny",
    "redirect",
    "refuse",
    "static",
];

fn is_plain(line: &str) -> bool {
    names(line.as_bytes()).is_ok_and(|mut names| names.all(|name| normalize(name).is_ok()))
}

/// Narrower than an entry, which may be any one word.
fn is_host(word: &str) -> bool {
    let is_bounded =
        word.trim_start_matches("*.").starts_with(char::is_alphanumeric) && word.ends_with(char::is_alphanumeric);
    is_bounded && normalize(word).is_ok_and(|name| name.contains('.'))
}

/// The name, and those above it.
fn zones(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| Some(name.split_once('.')?.1))
}

fn add_name(out: &mut Translation, line: u32, name: &str) {
    if normalize(name).is_ok() { out.add(line, name) } else { out.pass_over(line) }
}

fn adblock(text: &[u8]) -> Translated {
    let is_header = |line: &str| line.get(..8).is_some_and(|start| start.eq_ignore_ascii_case("[adblock"));
    let has_rules = memchr::memchr(b'|', text).is_some()
        && lines(text).any(|(_, line)| line.trim_start_matches('@').starts_with("||"));
    let is_cosmetic = |line: &str| line.split_once("##").is_some_and(|(sites, _)| is_host(sites));
    if !(has_rules || starts_with_any(text, |line| is_header(line) || is_cosmetic(line)))
        || lines(text).all(|(_, line)| is_plain(&line))
    {
        return Ok(None);
    }
    let with = |option: &str| -> HashSet<String> {
        lines(text).filter_map(|(_, line)| Some(line.strip_suffix(option)?.strip_suffix(['$', ','])?.into())).collect()
    };
    let (cancelled, important) = (with("badfilter"), with("important"));
    by_line(text, |out, number, line| {
        let (mark, rule) = line.strip_prefix("@@").map_or(("", line), |rule| ("@@", rule));
        let (pattern, options) =
            rule.split(" #").next().unwrap_or(rule).trim_end().split_once('$').unwrap_or((rule, ""));
        let is_whole = options.split_terminator(',').all(|it| WHOLE_DOMAIN_OPTIONS.contains(&&*it.to_lowercase()));
        let name = pattern
            .strip_prefix("||")
            .map(|name| name.strip_suffix("^|").or(name.strip_suffix(['^', '|'])).unwrap_or(name));
        let is_overruled = |name| zones(name).any(|zone| important.contains(&format!("||{zone}^")));
        match name {
            _ if is_header(line) => {}
            _ if cancelled.contains(line) => out.pass_over(number),
            Some(name) if mark == "@@" && !options.contains("important") && is_overruled(name) => out.pass_over(number),
            // Among a browser's rules, a bare word is a part of a URL.
            _ if is_plain(line) && (name.is_some() || line.contains([' ', '\t']) || is_host(line)) => {
                out.add(number, line)
            }
            Some(name) if is_whole && normalize(name).is_ok() && (pattern.contains('^') || is_host(name)) => {
                out.add(number, &format!("{mark}||{name}^"))
            }
            _ => out.pass_over(number),
        }
        Ok(())
    })
}

fn dnsmasq(text: &[u8]) -> Translated {
    fn setting(line: &str) -> Option<(&str, &str, &str)> {
        let (key, value) = line.split(" #").next()?.split_once('=')?;
        let (names, target) = value.trim().strip_prefix('/')?.rsplit_once('/')?;
        ["address", "local", "server"].contains(&key.trim()).then_some((key.trim(), names, target))
    }
    if !starts_with_any(text, |line| setting(line).is_some()) {
        return Ok(None);
    }
    by_line(text, |out, number, line| {
        match setting(line) {
            // With a server, the names are only forwarded.
            Some(("address", names, _) | (_, names, "")) => {
                names.split('/').for_each(|name| add_name(out, number, name))
            }
            _ => out.pass_over(number),
        }
        Ok(())
    })
}

/// An exception would also cover the entries below it, which a name server goes on blocking.
#[derive(Default)]
struct Zone {
    out: Translation,
    blocked: Vec<(u32, String)>,
    allowed: Vec<(u32, String)>,
}

impl Zone {
    fn finish(mut self) -> Translated {
        let above = self.blocked.iter().filter(|_| !self.allowed.is_empty());
        let above: HashSet<&str> = above.flat_map(|(_, name)| zones(name)).collect();
        self.blocked.iter().for_each(|(line, name)| add_name(&mut self.out, *line, name));
        for (line, name) in &self.allowed {
            match normalize(name) {
                Ok(_) if !above.contains(name.trim_start_matches("*.")) => self.out.add(*line, &format!("@@||{name}^")),
                _ => self.out.pass_over(*line),
            }
        }
        Ok(Some(self.out))
    }
}

fn unbound(text: &[u8]) -> Translated {
    if !starts_with_any(text, |line| line.starts_with("local-zone:") || line.starts_with("local-data:")) {
        return Ok(None);
    }
    let (mut zone, is_sink) =
        (Zone::default(), |word: &str| word.parse::<IpAddr>().is_ok_and(|it| it.is_unspecified() || it.is_loopback()));
    for (number, line) in lines(text) {
        let line =
            line.split('#').next().unwrap_or_default().to_lowercase().replacen(':', " ", 1).replace(['"', '\''], " ");
        let entry = |name: &str| (number, name.trim_end_matches('.').to_owned());
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["server"] => {}
            ["local-zone", name, kind] if BLOCKING_ZONES.contains(&kind) => zone.blocked.push(entry(name)),
            ["local-zone", name, "always_transparent"] => zone.allowed.push(entry(name)),
            ["local-data", name, .., address] if is_sink(address) => zone.blocked.push(entry(name)),
            _ => zone.out.pass_over(number),
        }
    }
    zone.finish()
}

fn rpz(text: &[u8]) -> Translated {
    let is_record = |line: &str| {
        let mut words = line.split([';', '#']).next().unwrap_or(line).split_whitespace().skip(1);
        words.any(|word| word.eq_ignore_ascii_case("cname") || word.eq_ignore_ascii_case("soa")) && !is_plain(line)
    };
    if !starts_with_any(text, is_record) {
        return Ok(None);
    }
    // Each starts with a dot, or is empty.
    let (mut apex, mut origin) = (String::new(), String::new());
    let (mut zone, mut is_open) = (Zone::default(), false);
    for (number, line) in lines(text) {
        let line = line.split(';').next().unwrap_or_default().to_lowercase();
        let was_open = is_open;
        is_open = (is_open || line.contains('(')) && !line.contains(')');
        let is_ttl_or_class = |word: &&str| *word == "in" || word.starts_with(|first: char| first.is_ascii_digit());
        let mut words = line.split_whitespace();
        let (owner, mut words) = (words.next().unwrap_or_default(), words.skip_while(is_ttl_or_class));
        let (kind, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let in_full = |name: &str| match name.strip_suffix('.') {
            Some("") => String::new(),
            Some(name) => format!(".{name}"),
            None if name == "@" => origin.clone(),
            None => format!(".{name}{origin}"),
        };
        let full = in_full(owner);
        let name = full.strip_suffix(&*apex).unwrap_or(&full).trim_start_matches('.');
        let unnamed = |why: &str| {
            Err((number, format!("{why}, and the zone's name is unknown; start with $ORIGIN and that name")))
        };
        match (owner, kind) {
            _ if was_open => {}
            ("$origin", _) => {
                let given = line.split_whitespace().nth(1).unwrap_or(".");
                origin = in_full(given);
                if apex.is_empty() && !zone.blocked.is_empty() {
                    return unnamed("the $ORIGIN changes");
                } else if apex.is_empty() && given.ends_with('.') {
                    apex = origin.clone();
                }
            }
            ("$ttl" | "ns" | "soa", _) | ("in", "soa") | (_, "ns") => {}
            (_, "soa") if apex.is_empty() => apex = full.clone(),
            (_, "soa") => {}
            _ if apex.is_empty() && owner.ends_with('.') && owner.contains(".rpz.") => {
                return unnamed("this name seems to end in the zone's");
            }
            // These triggers are addresses and name servers. A record that is indented has no name of its own.
            _ if name.rsplit('.').next().is_some_and(|last| last.starts_with("rpz-"))
                || matches!(name, "" | "*")
                || owner == "in"
                || owner.parse::<u32>().is_ok() =>
            {
                zone.out.pass_over(number)
            }
            (_, "cname") if target == "rpz-passthru." || target.strip_suffix('.') == Some(name) => {
                zone.allowed.push((number, name.into()))
            }
            (_, "cname" | "a" | "aaaa") if target != "rpz-tcp-only." => zone.blocked.push((number, name.into())),
            _ => zone.out.pass_over(number),
        }
    }
    zone.finish()
}
