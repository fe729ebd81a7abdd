//! A test file: a config, and then its cases.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::{Spanned, Value};

use super::buffers::Contents;
use super::keys::{Keys, Table};
use super::packets::{Entry, Reader};
use crate::config::{Argument, Config, Document};
use crate::engine::Plan;
use crate::error::{Error, Place, Result};
use crate::filter::{Chain, ChainParameter, Slot};
use crate::text::{self, quote, suggest};

const MAX_FILE_BYTES: u64 = 64 << 20;

pub struct TestFile {
    pub path: PathBuf,
    pub config: Config,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub name: String,
    pub place: Place,
    /// In place of the config's, each with its filter's index.
    pub args: Vec<(usize, Argument)>,
    pub entries: Vec<Entry>,
    /// How many of its packets the chain drops.
    pub dropped: Option<(u64, Place)>,
    pub buffers: Vec<Buffer>,
}

pub struct Buffer {
    pub name: String,
    pub place: Place,
    pub slot: Slot,
    /// Whether it is an output or scratch, which is gathered packet by packet.
    pub is_transient: bool,
    pub contents: Contents,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    cases: Vec<CaseKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[cases]] table")]
struct CaseKeys {
    name: Spanned<String>,
    #[serde(default)]
    args: Table,
    packets: Vec<Spanned<Table>>,
    dropped: Option<Spanned<u64>>,
    #[serde(default)]
    buffers: Table,
}

impl TestFile {
    pub fn load(path: &Path) -> Result<Self> {
        let text = text::read_string(path, MAX_FILE_BYTES)
            .map_err(|error| Error::invalid(format!("cannot read the test file {}: {error}", path.display())))?;
        let Some(start) = first_case(&text) else {
            // Broken syntax may be why none is found.
            Document::new(path, &text).parse::<Table>()?;
            let remedy = "`pktsieve new NAME` writes an example";
            return Err(Error::invalid(format!("{}: it has no [[cases]]; {remedy}", path.display())));
        };
        let Plan { config, chain, .. } = Plan::with_all_matches(load_config(path, &text[..start])?)?;

        let cases = "\n".repeat(text::line_at(text.as_bytes(), start) - 1) + &text[start..];
        let document = Document::new(path, &cases);
        let Cases { cases } = document.parse().map_err(|error| match error.to_string() {
            message if message.contains("unknown key `case`") => Error::invalid(message),
            message if message.ends_with("expected `cases`") => Error::invalid(message + "; move it above the cases"),
            _ => error,
        })?;
        let folder = document.folder();
        let mut reader = Reader { config: &config, chain: &chain, folder: &folder, clock: 0, taken: (0, 0) };
        let cases = cases.into_iter().map(|keys| keys.resolve(&document, &mut reader)).collect::<Result<_>>()?;
        Ok(Self { path: path.to_owned(), config, cases })
    }

    /// With a case's arguments.
    pub fn plan_for(&self, case: &Case) -> Result<Plan> {
        let mut config = self.config.clone();
        case.args.iter().for_each(|(filter, argument)| config.filters[*filter].set_argument(argument.clone()));
        let mut plan = Plan::new(config)?;
        for Buffer { slot, is_transient, .. } in &case.buffers {
            plan.chain.links[slot.filter].definition.parameters[slot.parameter].is_output |= is_transient;
        }
        Ok(plan)
    }
}

impl Case {
    pub fn link_types(&self) -> Vec<u16> {
        self.entries.iter().flat_map(|entry| entry.packets.iter()).map(|(packet, _)| packet.link_type).collect()
    }
}

/// The offset of the first `[[cases]]` line.
fn first_case(text: &str) -> Option<usize> {
    let is_header = |line: &&str| line.replace([' ', '\t'], "").starts_with("[[cases]]");
    let before: usize = text.split_inclusive('\n').take_while(|line| !is_header(line)).map(str::len).sum();
    (before < text.len()).then_some(before)
}

/// What stands before the cases is a config, or names one.
fn load_config(path: &Path, text: &str) -> Result<Config> {
    let document = Document::new(path, text);
    let table: Table = document.parse()?;
    let config = match table.iter().find(|(key, _)| key.get_ref() == "config") {
        None => Config::parse(path, text)?,
        Some((_, Value::String(other))) if table.len() == 1 => Config::load(&document.folder().join(other))?,
        Some((key, _)) => {
            return Err(document.place(key).invalid("write config = \"FILE\" alone, or the config's own keys"));
        }
    };
    if config.filters.is_empty() {
        return Err(Place::line(path, 1).invalid("there is no filter to test; put a [[filters]] table above the cases"));
    }
    Ok(config)
}

impl CaseKeys {
    fn resolve(self, document: &Document, reader: &mut Reader) -> Result<Case> {
        let (place, chain) = (document.place(&self.name), reader.chain);
        if self.packets.is_empty() {
            return Err(place.invalid("this case has no packets; list at least one"));
        }
        reader.clock = 0;
        let entry = |table: Spanned<Table>| {
            let place = document.place(&table);
            reader.entry(Keys::new(document, table.into_inner(), place))
        };
        let entries: Vec<Entry> = self.packets.into_iter().map(entry).collect::<Result<_>>()?;
        let mut args = Vec::new();
        for (ChainParameter { slot, parameter, .. }, value, place) in by_parameter(self.args, document, chain, false)? {
            args.push((slot.filter, Argument { name: parameter.name.clone(), value, place }));
        }
        let buffers: Vec<_> =
            by_parameter(self.buffers, document, chain, true)?.into_iter().map(buffer).collect::<Result<_>>()?;
        if self.dropped.is_none() && buffers.is_empty() && entries.iter().all(|entry| entry.expected.is_nothing()) {
            return Err(place.invalid("this case expects nothing; give a packet a verdict, or the case `dropped`"));
        }
        let dropped = self.dropped.map(|count| (*count.get_ref(), document.place(&count)));
        Ok(Case { name: self.name.into_inner(), place, args, entries, dropped, buffers })
    }
}

/// A value for one of a filter's parameters.
type Named<'a> = (ChainParameter<'a>, Value, Place);

fn buffer((ChainParameter { slot, parameter, .. }, value, place): Named) -> Result<Buffer> {
    let name = parameter.name.clone();
    let Some(element) = parameter.role.global_element() else {
        return Err(place.invalid(format!("{name} is not a state or input buffer, nor an output")));
    };
    let contents = Contents::read(&value, element).map_err(|why| place.invalid(format!("{name}: {why}")))?;
    Ok(Buffer { name, place, slot, is_transient: parameter.is_transient(), contents })
}

/// Keys are `PARAMETER` or `FILTER.PARAMETER`. With `by_any_user`, a shared buffer's users count as one.
fn by_parameter<'a>(table: Table, document: &Document, chain: &'a Chain, by_any_user: bool) -> Result<Vec<Named<'a>>> {
    let find = |name: &str, value, place: &Place| {
        let mut found: Vec<_> =
            chain.parameters().filter(|ours| ours.full_name() == name || ours.parameter.name == name).collect();
        found.dedup_by(|ours, theirs| {
            by_any_user && ours.parameter.shared.is_some() && ours.parameter.shared == theirs.parameter.shared
        });
        let why = match found[..] {
            [only] => return Ok((only, value, place.clone())),
            [] => {
                let names = chain
                    .parameters()
                    .map(|ours| if name.contains('.') { ours.full_name() } else { ours.parameter.name.clone() });
                format!("no filter has a parameter {}; {}", quote(name), suggest(name, names))
            }
            [first, ..] => format!("several filters have {}; write {} or the like", quote(name), first.full_name()),
        };
        Err(place.invalid(why))
    };
    let mut all = Vec::new();
    for (key, value) in table {
        let (place, key) = (document.place(&key), key.into_inner());
        let is_filter = chain.links.iter().any(|link| link.name == key)
            && !chain.parameters().any(|ours| ours.parameter.name == key);
        match value {
            // TOML reads a dotted key as a table.
            Value::Table(inner) if is_filter => {
                for (name, value) in inner {
                    all.push(find(&format!("{key}.{name}"), value, &place)?);
                }
            }
            value => all.push(find(&key, value, &place)?),
        }
    }
    Ok(all)
}
