//! The `[[filters]]` tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::{Spanned, Value};

use super::build::{Build, is_c_name};
use super::ports::{Port, find_egress, find_ingress};
use super::syntax::{Document, Words};
use crate::batch::MAX_FILTERS;
use crate::error::{Place, Result};
use crate::text::{quote, suggest};

const MAX_MARKS: usize = 16;

/// One link of the chain.
#[derive(Debug, Clone)]
pub struct Filter {
    /// `None` until it is named after its function.
    pub name: Option<String>,
    pub file: FilterFile,
    pub place: Place,
    /// What its arguments' paths are relative to.
    pub folder: PathBuf,
    pub args: Vec<Argument>,
    pub build: Build,
    /// By parameter, the name under which its buffer is shared.
    pub share: BTreeMap<String, (String, Place)>,
    pub action: Action,
    pub is_action_given: bool,
    /// The ingress ports whose packets it sees, a bit each.
    pub on: Option<u32>,
    /// The tcpdump expression that a packet must pass.
    pub when: Option<(String, Place)>,
    /// The mark that a packet needs, as its bit.
    pub if_mark: Option<u16>,
    pub invert: bool,
    /// Whether its verdict holds for the rest of the flow.
    pub sticky: bool,
    pub dry_run: bool,
    /// Whether the device reports each match to the host: see [`super::Config::choose_events`].
    pub records_matches: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FilterFile {
    Bundled(String),
    Path(PathBuf),
    /// A name, and the source itself.
    Text(PathBuf, String),
}

/// A value for one of a filter's parameters.
#[derive(Debug, Clone)]
pub struct Argument {
    pub name: String,
    pub value: Value,
    pub place: Place,
}

/// What a match does.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Action {
    /// Without one, the packet goes on down the chain.
    pub decision: Option<Decision>,
    pub copies: u32,
    pub marks: u16,
    pub event: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Drop,
    Forward,
    /// A set of ports.
    To(u32),
}

impl Filter {
    /// A filter that drops what it matches. `file` is a bundled filter's name or a path.
    pub fn new(file: &str, folder: &Path, place: Place) -> Self {
        let is_path = file.contains(['.', '/']);
        Self {
            name: None,
            file: if is_path { FilterFile::Path(folder.join(file)) } else { FilterFile::Bundled(file.to_owned()) },
            place,
            folder: folder.to_owned(),
            args: Vec::new(),
            build: Build::default(),
            share: BTreeMap::new(),
            action: Action { decision: Some(Decision::Drop), ..Action::default() },
            is_action_given: false,
            on: None,
            when: None,
            if_mark: None,
            invert: false,
            sticky: false,
            dry_run: false,
            records_matches: false,
        }
    }

    /// In place of any earlier value.
    pub fn set_argument(&mut self, argument: Argument) {
        self.args.retain(|other| other.name != argument.name);
        self.args.push(argument);
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[filters]] table")]
pub struct Keys {
    r#use: Spanned<String>,
    name: Option<Spanned<String>>,
    #[serde(default)]
    args: BTreeMap<Spanned<String>, Value>,
    entry: Option<String>,
    #[serde(default)]
    defines: BTreeMap<Spanned<String>, Value>,
    include: Option<Spanned<Words>>,
    build_options: Option<Spanned<Words>>,
    #[serde(default)]
    share: BTreeMap<String, Spanned<String>>,
    /// Known only so that its refusal can name the remedy.
    dump: Option<Spanned<Value>>,
    action: Option<Spanned<Words>>,
    on: Option<Spanned<Words>>,
    when: Option<Spanned<String>>,
    if_mark: Option<Spanned<String>>,
    #[serde(default)]
    invert: bool,
    #[serde(default)]
    sticky: bool,
    #[serde(default)]
    dry_run: bool,
}

impl Keys {
    fn build(&self, document: &Document) -> Result<Build> {
        let mut build = Build::default();
        build.entry.clone_from(&self.entry);
        for (name, value) in &self.defines {
            let defined = build.define(name.get_ref(), value);
            defined.map_err(|why| document.place(name).invalid(format!("defines: {why}")))?;
        }
        document.convert("include", &self.include, |Words(folders)| {
            folders.iter().try_for_each(|name| build.add_include(document.folder().join(name)))
        })?;
        document.convert("build_options", &self.build_options, |Words(words)| build.add_options(&words.join(" ")))?;
        Ok(build)
    }
}

pub fn resolve(document: &Document, tables: Vec<Keys>, ports: &[Port]) -> Result<Vec<Filter>> {
    if let Some(keys) = tables.get(MAX_FILTERS) {
        return Err(document.place(&keys.r#use).invalid(format!("more than {MAX_FILTERS} filters; merge their lists")));
    }
    let mut filters: Vec<Filter> = Vec::new();
    let mut marks: Vec<String> = Vec::new();
    for keys in tables {
        let mut filter = Filter::new(keys.r#use.get_ref(), &document.folder(), document.place(&keys.r#use));
        filter.build = keys.build(document)?;
        document.convert("dump", &keys.dump, |_| {
            Err::<(), _>("`run` writes no outputs to files; use `replay --dump NAME=FILE` on a capture".into())
        })?;
        for (parameter, name) in keys.share {
            let place = document.place(&name);
            if !is_c_name(name.get_ref()) {
                let name = quote(name.get_ref());
                return Err(place.invalid(format!("share: {name} cannot name a buffer; use letters, digits and _")));
            }
            filter.share.insert(parameter, (name.into_inner(), place));
        }
        filter.name = document.convert("name", &keys.name, |name| {
            let taken = filters.iter().any(|other| other.name.as_ref() == Some(name));
            if taken || name.is_empty() { Err("give each filter a name of its own".into()) } else { Ok(name.clone()) }
        })?;
        filter.on = document.convert("on", &keys.on, |Words(names)| match names.is_empty() {
            true => Err("name at least one port, or remove the key".into()),
            false => names.iter().try_fold(0, |set, name| Ok(set | 1 << find_ingress(ports, name)?)),
        })?;
        filter.when = keys.when.map(|when| (when.get_ref().clone(), document.place(&when)));
        filter.if_mark = document.convert("if_mark", &keys.if_mark, |name| {
            let unknown = || format!("no earlier filter sets the mark {}; {}", quote(name), suggest(name, &marks));
            marks.iter().position(|mark| mark == name).map(|bit| 1 << bit).ok_or_else(unknown)
        })?;
        let action = document.convert("action", &keys.action, |Words(words)| parse_action(words, ports, &mut marks))?;
        (filter.action, filter.is_action_given) = (action.unwrap_or(filter.action), action.is_some());
        let argument =
            |(name, value)| Argument { place: document.place(&name), name: Spanned::into_inner(name), value };
        filter.args = keys.args.into_iter().map(argument).collect();
        filters.push(Filter { invert: keys.invert, sticky: keys.sticky, dry_run: keys.dry_run, ..filter });
    }
    Ok(filters)
}

fn parse_action(words: &[String], ports: &[Port], marks: &mut Vec<String>) -> std::result::Result<Action, String> {
    if words.is_empty() {
        return Err("the list is empty; use \"count\" for a filter that only counts".into());
    }
    let mut action = Action::default();
    for word in words {
        let (verb, object) =
            word.split_once(':').map_or((word.as_str(), None), |(verb, name)| (verb, Some(name.trim())));
        let mut decision = None;
        match (verb.trim().to_lowercase().as_str(), object) {
            ("drop", None) => decision = Some(Decision::Drop),
            ("forward", None) => decision = Some(Decision::Forward),
            ("to", Some(port)) => decision = Some(Decision::To(1 << find_egress(ports, port)?)),
            ("count", None) => {}
            ("event", None) => action.event = true,
            ("copy", Some(port)) => action.copies |= 1 << find_egress(ports, port)?,
            ("mark", Some(name)) if !name.is_empty() => action.marks |= mark_bit(marks, name)?,
            _ => {
                let known = ["drop", "forward", "to:PORT", "count", "copy:PORT", "event", "mark:NAME"];
                return Err(format!("{} is unknown; {}", quote(word), suggest(word, known)));
            }
        }
        action.decision = match (action.decision, decision) {
            (Some(Decision::To(some)), Some(Decision::To(more))) => Some(Decision::To(some | more)),
            (Some(_), Some(_)) => return Err("keep only one of \"drop\", \"forward\" and \"to:PORT\"".into()),
            (earlier, later) => earlier.or(later),
        };
    }
    Ok(action)
}

fn mark_bit(marks: &mut Vec<String>, name: &str) -> std::result::Result<u16, String> {
    let bit = marks.iter().position(|mark| mark == name).unwrap_or(marks.len());
    if bit == MAX_MARKS {
        return Err(format!("more than {MAX_MARKS} different marks; reuse one"));
    }
    if bit == marks.len() {
        marks.push(name.to_owned());
    }
    Ok(1 << bit)
}
