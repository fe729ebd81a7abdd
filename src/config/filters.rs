//! The `[[filters]]` tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::actions::{Action, Decision, parse_action};
use super::build::{Build, is_c_name};
use super::ports::{Port, PortKind, find_ingress};
use super::syntax::{Document, Words, parse_duration};
use crate::batch::{Ban, MAX_FILTERS};
use crate::error::{Place, Result};
use crate::text::{quote, suggest};

const USUAL_ANSWER_RATE: u32 = 10_000;
const USUAL_BAN: Duration = Duration::from_secs(600);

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
    pub answer_rate: u32,
    pub ban: Option<Ban>,
    /// These four are [`super::Config::choose_events`]'s. Whether the host must hear of each match.
    pub records_matches: bool,
    /// Whether `[log]` takes its events.
    pub is_logged: bool,
    /// Whether anything reads their fields.
    pub wants_fields: bool,
    /// Whether the host is to hear of verdicts that hold for a flow.
    pub lists_flows: bool,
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
            answer_rate: USUAL_ANSWER_RATE,
            ban: None,
            records_matches: false,
            is_logged: false,
            wants_fields: false,
            lists_flows: false,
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
    answer_rate: Option<Spanned<i64>>,
    ban_for: Option<Spanned<String>>,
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
        let action = document.convert("action", &keys.action, |Words(words)| {
            let (action, banned_to) = parse_action(words, ports, &mut marks)?;
            let is_queue = |port: &Port| matches!(port.kind, PortKind::Nfqueue { .. });
            if action.fwmark.is_some() && !ports.is_empty() && !ports.iter().any(is_queue) {
                return Err("only netfilter reads a fwmark; add a port with nfqueue, or use \"mark:NAME\"".into());
            }
            filter.ban = banned_to.map(|list| Ban { list: list.into(), time: USUAL_BAN });
            Ok(action)
        })?;
        document.convert("ban_for", &keys.ban_for, |text| {
            let ban = filter.ban.as_mut().ok_or("the filter bans nothing; add \"ban:LIST\" to its action")?;
            match parse_duration(text)? {
                time if (1..=100 * 365 * 86_400).contains(&time.as_secs()) => {
                    ban.time = time;
                    Ok(())
                }
                _ => Err("use 1s to 100 years".into()),
            }
        })?;
        let answer_rate = document.number("answer_rate", &keys.answer_rate, 1..=1_000_000)?;
        filter.answer_rate = answer_rate.map_or(USUAL_ANSWER_RATE, |rate| rate as u32);
        (filter.action, filter.is_action_given) = (action.unwrap_or(filter.action), action.is_some());
        let argument =
            |(name, value)| Argument { place: document.place(&name), name: Spanned::into_inner(name), value };
        filter.args = keys.args.into_iter().map(argument).collect();
        filters.push(Filter { invert: keys.invert, sticky: keys.sticky, dry_run: keys.dry_run, ..filter });
    }
    Ok(filters)
}
