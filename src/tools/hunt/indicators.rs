//! Reads `--indicators`: one mixed list, as people paste it, or a CSV.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;

use super::records::Label;
use crate::error::{Error, Place, Result};
use crate::table::{Addresses, List, normalize_name};
use crate::text::{escape, fields, printable, quote, refang};

const MOST: usize = 1_000_000;
const MOST_REFUSALS: usize = 50;
const MOST_CELL_LINES: usize = 20;
/// Headings, in lower case and without punctuation. A column of the first kind stands for all others.
const GENERAL_HEADINGS: &str = "indicator indicators ioc iocs value iocvalue indicatorvalue observable";
const HEADINGS: &str = "ip ips ipv4 ipv6 ipaddress ipaddr dstip srcip address cidr prefix network domain domains host \
    hostname fqdn url urls ja3 ja3md5 ja3hash ja4 ja4fingerprint hash string";
const TYPE_HEADINGS: &str = "type ioctype indicatortype kind";
/// Parts of the words in such a column.
const STRING_TYPES: &str = "string pattern useragent";
const UNSEEN_TYPES: &str = "md5 sha imphash file mail mutex reg cve yara comment";
/// Only the last is a top-level domain too.
const FILE_ENDINGS: &str = "exe dll sys bat cmd ps1 vbs js hta lnk scr msi jar doc docx docm xls xlsx xlsm rtf pdf txt \
    dat bin tmp log ini rar iso img php asp aspx jsp htm html png jpg gif elf apk json xml csv cpl chm wsf cab tar gz dmg ppt pptx zip";

pub enum Target {
    Addresses(Addresses),
    Name(String),
    Hash(String),
    Bytes(Vec<u8>),
}

pub struct Indicator {
    pub label: Label,
    pub target: Target,
    /// What the packet must also hold.
    pub path: Option<String>,
}

#[derive(Default)]
pub struct Indicators {
    pub all: Vec<Indicator>,
    /// Those that no packet shows, such as files' hashes.
    pub unsearched: Vec<Label>,
    pub repeats: usize,
}

enum Reading {
    Sought(Indicator),
    Unsearched(Label),
    /// No indicator, for this reason.
    Remark(String),
}

/// Those of a CSV with a header.
struct Columns {
    separator: u8,
    values: Vec<(usize, String)>,
    kind: Option<usize>,
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|ours| ours == word)
}

fn bare(word: &str) -> String {
    word.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

impl Indicators {
    pub fn read(path: &Path) -> Result<Self> {
        let list = List::read(path, &Place::flag("--indicators"))?;
        list.check_size(MOST, |_| true)?;
        let is_csv = path.to_string_lossy().to_lowercase().trim_end_matches(".gz").ends_with(".csv");
        let (mut indicators, mut seen, mut refusals) = (Self::default(), HashSet::new(), Vec::new());
        let (mut columns, mut lines) = (None, list.lines());
        while let Some(line) = lines.next() {
            let mut text =
                String::from_utf8_lossy(line.text).trim_matches([' ', '\u{feff}', '\u{a0}', '\u{200b}']).to_owned();
            if text.trim().is_empty() || ["#", "//", "```"].iter().any(|mark| text.trim_start().starts_with(mark)) {
                continue;
            }
            // A quoted cell may span lines.
            let is_odd = |text: &str| text.matches('"').count() % 2 == 1;
            let mut is_open = columns.is_some() && is_odd(&text);
            for more in lines.by_ref().take(if is_open { MOST_CELL_LINES } else { 0 }) {
                let more = String::from_utf8_lossy(more.text);
                text.extend(["\n", &more]);
                is_open = !is_odd(&more);
                if !is_open {
                    break;
                }
            }
            if is_open {
                refusals.push(list.refuse_line(line.number, "a quote is not closed; close it"));
                break;
            }
            let text = &*text;
            if columns.is_none()
                && indicators.all.is_empty()
                && indicators.unsearched.is_empty()
                && let found @ Some(_) = Columns::of(text)
            {
                // What came before was a title.
                refusals.clear();
                columns = found;
                continue;
            }
            match columns.as_ref().map_or_else(|| read_line(text.trim(), is_csv), |columns| columns.read(text)) {
                Ok(readings) => {
                    let source = printable(&list.place(line.number).to_string());
                    readings.into_iter().for_each(|reading| indicators.add(reading, &source, &mut seen));
                }
                Err(why) if refusals.len() < MOST_REFUSALS => refusals.push(list.refuse_line(line.number, why)),
                Err(_) => break,
            }
        }
        if let Some((first, others)) = refusals.split_first() {
            return Err(first.clone().with_details(others.iter().map(Error::to_string).collect()));
        } else if indicators.all.is_empty() {
            let remedy = "list addresses, names, URLs, JA3 or JA4 hashes, or strings in quotes";
            return Err(Error::invalid(format!("{} has nothing that a packet could show; {remedy}", path.display())));
        }
        Ok(indicators)
    }

    fn add(&mut self, reading: Reading, source: &str, seen: &mut HashSet<(String, String)>) {
        let placed = |label: Label| Label { source: source.into(), ..label };
        match reading {
            Reading::Sought(it) if !seen.insert((it.label.kind.clone(), it.label.text.clone())) => self.repeats += 1,
            Reading::Sought(it) => self.all.push(Indicator { label: placed(it.label), ..it }),
            Reading::Unsearched(label) => self.unsearched.push(placed(label)),
            Reading::Remark(_) => {}
        }
    }
}

impl Columns {
    fn of(line: &str) -> Option<Self> {
        let (separator, cells) = fields(line.as_bytes(), None);
        let headings: Vec<String> = cells.iter().map(|cell| bare(cell)).collect();
        let among =
            |words| headings.iter().cloned().enumerate().filter(|(_, it)| is_among(it, words)).collect::<Vec<_>>();
        let values = [GENERAL_HEADINGS, HEADINGS].map(among).into_iter().find(|columns| !columns.is_empty())?;
        let has_data = cells.iter().any(|cell| !matches!(read_word(cell), Ok(Reading::Remark(_))));
        (!has_data).then(|| Self { separator, values, kind: among(TYPE_HEADINGS).first().map(|(at, _)| *at) })
    }

    fn read(&self, line: &str) -> std::result::Result<Vec<Reading>, String> {
        let cells = fields(line.as_bytes(), Some(self.separator)).1;
        let kind = self.kind.and_then(|at| cells.get(at)).map_or("", String::as_str);
        let is =
            |types: &str| !kind.to_lowercase().contains("ja3") && types.split(' ').any(|it| bare(kind).contains(it));
        let read = |(cell, heading): (&String, &String)| match () {
            () if heading == "string" || is(STRING_TYPES) => Ok(string(cell.as_bytes().into())),
            () if is(UNSEEN_TYPES) => Ok(unsearched(kind, cell)),
            () => match read_word(cell)? {
                Reading::Remark(why) => Err(why),
                reading => Ok(reading),
            },
        };
        if self.values.iter().all(|(at, _)| *at >= cells.len()) {
            return Err(format!("{} lacks the header's column {}; add the other cells", quote(line), self.values[0].1));
        }
        let values = self.values.iter().filter_map(|(at, heading)| Some((cells.get(*at)?, heading)));
        values.filter(|(cell, _)| !["", "-", "n/a"].contains(&&*cell.to_lowercase())).map(read).collect()
    }
}

/// A line that no header explains.
fn read_line(line: &str, is_csv: bool) -> std::result::Result<Vec<Reading>, String> {
    let line = line.strip_prefix(['-', '*', '•']).filter(|rest| rest.starts_with(' ')).map_or(line, str::trim_start);
    if let Some((bytes, rest)) = unquote(line).filter(|_| !is_csv) {
        return match rest.trim_start_matches([' ', '\t', ',']) {
            _ if bytes.is_empty() => Err("the string is empty; remove it".into()),
            rest if rest.is_empty() || rest.starts_with('#') => {
                // Lists from JSON or a program quote addresses and names too.
                let word =
                    str::from_utf8(&bytes).ok().filter(|word| !word.contains(' ')).and_then(|it| read_word(it).ok());
                Ok(word.filter(|it| matches!(it, Reading::Sought(_))).into_iter().chain([string(bytes)]).collect())
            }
            rest => Err(format!("{} follows a string; start a comment with #, or name a CSV file .csv", quote(rest))),
        };
    }
    if is_csv
        && let [cell] = &fields(line.as_bytes(), None).1[..]
        && let Some((bytes, "")) = unquote(line)
    {
        let reading = read_word(cell)?;
        return Ok(vec![if matches!(reading, Reading::Remark(_)) && !bytes.is_empty() {
            string(bytes)
        } else {
            reading
        }]);
    }
    let line = refang(line).replace("\t#", " #").replace("](", "] (");
    let is_range = line.split_once(" - ").is_some_and(|(before, after)| {
        [before.rsplit(' ').next(), after.split([' ', ',']).next()]
            .iter()
            .flatten()
            .all(|it| it.parse::<IpAddr>().is_ok())
    });
    let line = if is_range { line.replacen(" - ", "-", 1) } else { line };
    let words =
        line.split(" #").next().unwrap_or_default().split([',', ';', ' ', '\t', '|']).filter(|word| !word.is_empty());
    let mut readings = words.map(read_word).collect::<std::result::Result<Vec<_>, _>>()?;
    if line.to_lowercase().contains("md5") && !line.to_lowercase().contains("ja3") {
        for reading in &mut readings {
            if let Reading::Sought(Indicator { label, .. }) = reading
                && label.kind == "JA3"
            {
                *reading = unsearched("file hash", &label.text);
            }
        }
    }
    // A hosts file's.
    if readings.len() > 1
        && ["0.0.0.0", "127.0.0.1", "::", "::1"].contains(&line.split_whitespace().next().unwrap_or(""))
    {
        readings.remove(0);
    }
    let sought = readings.iter().filter(|reading| matches!(reading, Reading::Sought(_))).count();
    let has_unsearched = readings.iter().any(|reading| matches!(reading, Reading::Unsearched(_)));
    match (readings.iter().find(|reading| matches!(reading, Reading::Remark(_))), sought) {
        (Some(Reading::Remark(why)), 0) if !has_unsearched && readings.len() == 1 => Err(why.clone()),
        (Some(_), 0) if !has_unsearched => {
            Err(format!("{} has no indicator; put a string in quotes, and # before a comment", quote(&line)))
        }
        (Some(_), 2..) => Err(format!(
            "{} has several indicators among other words; give each its own line, or the file a header with \"indicator\"",
            quote(&line)
        )),
        _ => Ok(readings),
    }
}

/// The string that the text starts with, and the rest. Word processors curl quotes, and paths have lone backslashes.
fn unquote(text: &str) -> Option<(Vec<u8>, &str)> {
    let (open, close) = [('"', '"'), ('\'', '\''), ('“', '”')].into_iter().find(|(open, _)| text.starts_with(*open))?;
    let (mut bytes, mut rest) = (Vec::new(), &text[open.len_utf8()..]);
    loop {
        let (plain, after) = rest.split_at(rest.find([close, '\\'])?);
        bytes.extend(plain.bytes());
        let Some(escaped) = after.strip_prefix('\\') else { return Some((bytes, &after[close.len_utf8()..])) };
        let (byte, len) = match (escaped.as_bytes(), escaped.get(1..3).and_then(|digits| hex::decode(digits).ok())) {
            ([b'x', ..], Some(byte)) => (byte[0], 3),
            ([byte @ (b'\\' | b'"' | b'\''), _, ..], _) => (*byte, 1),
            _ => (b'\\', 0),
        };
        bytes.push(byte);
        rest = &escaped[len..];
    }
}

fn sought(kind: &str, text: String, target: Target, path: Option<String>) -> Reading {
    Reading::Sought(Indicator { label: Label { text, kind: kind.into(), source: String::new() }, target, path })
}

fn string(bytes: Vec<u8>) -> Reading {
    sought("string", format!("\"{}\"", escape(&bytes, true)), Target::Bytes(bytes), None)
}

fn unsearched(kind: &str, text: &str) -> Reading {
    Reading::Unsearched(Label { text: printable(text), kind: printable(kind), source: String::new() })
}

/// The error is for a word that could be two things, or is a broken one.
fn read_word(word: &str) -> std::result::Result<Reading, String> {
    let word = refang(word).replace("\\.", ".");
    let word = word.trim_matches(['"', '\'', '<', '>', '(', ')', '`']).trim_end_matches('.');
    let lower = word.to_ascii_lowercase();
    let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_ja4 = matches!(lower.split('_').collect::<Vec<_>>()[..], [head, ciphers, extensions]
        if (head.len(), ciphers.len(), extensions.len()) == (10, 12, 12) && is_hex(ciphers) && is_hex(extensions)
            && head.starts_with(['t', 'q', 'd']) && head.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    Ok(match word.len() {
        32 if is_hex(word) => sought("JA3", lower.clone(), Target::Hash(lower), None),
        _ if is_ja4 => sought("JA4", lower.clone(), Target::Hash(lower), None),
        40 | 64 | 128 if is_hex(word) => unsearched("file hash", word),
        _ if word.contains('@') && !word.contains('/') => unsearched("mail address", word),
        _ => match Addresses::parse(word) {
            Ok(addresses) => {
                let kind = if addresses.span.first == addresses.span.last { "address" } else { "prefix" };
                sought(kind, addresses.to_string(), Target::Addresses(addresses), None)
            }
            Err(why) if word.matches('.').count() >= 3 && word.bytes().all(|it| b"0123456789./-".contains(&it)) => {
                return Err(why);
            }
            Err(_) => return read_url(word),
        },
    })
}

/// A URL, or only its host, perhaps with a port.
fn read_url(word: &str) -> std::result::Result<Reading, String> {
    let (scheme, rest) = word.split_once("://").unwrap_or(("", word));
    let scheme = scheme.to_ascii_lowercase().replace("xx", "tt").replace("**", "tt");
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (authority, path) = (authority.rsplit('@').next().unwrap_or(authority), path.split('#').next().unwrap_or(path));
    let with_port = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let host = with_port.map_or(authority, |(host, _)| host).trim_matches(['[', ']']);
    let is_url = !scheme.is_empty() || !path.is_empty();
    let ending = host.trim_end_matches('.').rsplit_once('.').map_or("", |(_, ending)| ending).to_lowercase();
    let (kind, host, target) = if host.parse::<IpAddr>().is_ok() {
        let addresses = Addresses::parse(host)?;
        ("address", addresses.to_string(), Target::Addresses(addresses))
    } else if ending.len() < 2 || !ending.starts_with(char::is_alphabetic) {
        let why = format!(
            "{} is no address, name, URL, JA3 or JA4; put a string in quotes, and # before a comment",
            quote(word)
        );
        return if scheme.is_empty() { Ok(Reading::Remark(why)) } else { Err(why) };
    } else if !is_url && is_among(&ending, FILE_ENDINGS) {
        let remedy = "put it in quotes to find its bytes, or write it as http://NAME/";
        return Ok(Reading::Remark(format!("{} could be a file's name or a host's; {remedy}", quote(word))));
    } else {
        let name = normalize_name(host)?.into_owned();
        ("name", name.clone(), Target::Name(name))
    };
    if !is_url {
        return Ok(sought(kind, host, target, None));
    }
    // Only plain HTTP shows a path, and clients differ in how they encode one that is not ASCII.
    let shown =
        (scheme == "http" && path.len() > 1 && path.bytes().all(|byte| byte.is_ascii_graphic())).then(|| path.into());
    let text = printable(&format!("{scheme}{}{authority}{path}", if scheme.is_empty() { "" } else { "://" }));
    Ok(sought(if shown.is_some() { "URL" } else { "URL's host" }, text, target, shown))
}
