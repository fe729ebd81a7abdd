//! `pktsieve check`

use std::path::{Path, PathBuf};

use super::build_flags::BuildFlags;
use super::chain_options::arguments;
use super::device_option::DeviceOption;
use super::report::rule_counts;
use super::terminal;
use crate::config::{Argument, Config, Filter};
use crate::engine::ports::{Claims, expected_ports};
use crate::engine::summary::SignatureSummary;
use crate::engine::{Engine, Plan, Purpose};
use crate::error::{Error, Place, Result};
use crate::filter::{Chain, Link, Parameter, Role, bundled};
use crate::signatures::RuleSet;
use crate::signatures::is_rule_file;
use crate::text::printable;
use crate::tools::offloading;
use crate::tools::test::ENDING;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Options {
    /// A config: its filters are compiled, and their arguments and lists loaded
    #[arg(short, long, group = "subject")]
    config: Option<PathBuf>,
    /// A filter to compile; or a file, folder or archive of Suricata's or Snort's rules to load
    #[arg(value_name = "FILE.cl|RULES", group = "subject")]
    filter: Option<String>,
    /// An argument of the filter signatures for those rules, such as vars; the value is TOML or a bare string
    #[arg(long = "arg", value_name = "NAME=VALUE", conflicts_with = "config")]
    args: Vec<String>,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    device: DeviceOption,
}

pub fn run(options: &Options) -> Result<()> {
    options.refuse_mix_ups()?;
    if let Some(rules) = options.filter.as_deref().filter(|name| names_rules(name)) {
        return check_rules(rules, options);
    } else if !options.args.is_empty() {
        return Err(Error::invalid(
            "--arg is for rules; to check a filter's arguments, give them in a config, with -c",
        ));
    }
    let mut config = options.device.apply(options.config.as_deref().map(Config::load).transpose()?.unwrap_or_default());
    let (verdict, filters): (_, String) = if let Some(path) = &options.config {
        let mut plan = Plan::for_daemon(config)?;
        plan.chain.links.iter_mut().for_each(|link| link.is_checked = true);
        let (Plan { config, chain, .. }, ports) = (&plan, expected_ports(&plan.config));
        // The daemon may run as another user, or on another machine.
        Claims::new(Some(path), chain).add_outputs(config).unwrap_or_else(|error| log::warn!("{error}"));
        let verdict = format!("{}: ok (ports: {}, filters: {})", path.display(), config.ports.len(), chain.links.len());
        let plan = Engine::default().start(plan, Purpose::Check, ports.clone())?.plan();
        if ports.capture_threads > 0 {
            // `run` may compile other kernels, for small batches, and is to find those in the cache.
            without_log(|| Engine::default().start(Plan::clone(&plan), Purpose::Listen, ports))?;
        }
        let rules = |index| plan.signatures(index).map(describe_rules).unwrap_or_default();
        let filters = plan.chain.links.iter().enumerate().map(|(index, link)| describe(link) + &rules(index));
        (verdict, filters.chain(plan.config.offload.then(|| offloading::describe(&plan))).collect())
    } else {
        let (file, build) = (options.filter.as_deref().unwrap_or_default(), options.build.resolve()?);
        config.filters.push(Filter { build, ..Filter::new(file, Path::new(""), Place::flag("check")) });
        // A lone filter lacks those that it shares buffers with.
        let plan = Chain::read(&config).map(|chain| Plan::with_chain(config, chain))?;
        Engine::default().compile(&plan, true)?;
        let link = &plan.chain.links[0];
        (format!("{}: ok", link.definition.source.files[0].display()), describe(link))
    };
    terminal::to_stdout(&format!("{}\n{filters}", printable(&verdict)))
}

/// For work that would only repeat what has been said.
fn without_log<T>(work: impl FnOnce() -> T) -> T {
    let level = log::max_level();
    log::set_max_level(log::LevelFilter::Off);
    let outcome = work();
    log::set_max_level(level);
    outcome
}

fn names_rules(name: &str) -> bool {
    let path = Path::new(name);
    is_rule_file(path) || (path.is_dir() && !bundled::names().any(|ours| ours.eq_ignore_ascii_case(name)))
}

/// Rules compile no kernel, so this needs no device.
fn check_rules(path: &str, options: &Options) -> Result<()> {
    let (args, place) = (arguments(&options.args)?, Place::flag("check"));
    if options.build.are_given() || args.iter().any(|arg| arg.name == "rules") {
        return Err(place.invalid("rules take no build settings and no --arg rules; remove those"));
    }
    let mut filter = Filter { args, ..Filter::new("signatures", Path::new(""), place.clone()) };
    filter.set_argument(Argument { name: "rules".into(), value: path.into(), place });
    let mut plan = Plan::new(Config { filters: vec![filter], ..Config::default() })?;
    plan.chain.links[0].is_checked = true;
    plan.bindings = Some(plan.chain.bind(&[], &|_, _| Err(Error::internal()), None)?);
    let rules = plan.signatures(0).map(describe_rules).unwrap_or_default();
    terminal::to_stdout(&format!("{}: ok\n{rules}", printable(path)))
}

/// The counts come last, where a long list leaves them in sight.
fn describe_rules(set: &RuleSet) -> String {
    let skipped: String = set.skipped.iter().map(|rule| format!("skipped ({}) {rule}\n", rule.skip.cause)).collect();
    format!("{skipped}{}\n", rule_counts(&SignatureSummary::of(set)))
}

impl Options {
    /// `new` writes three files of one name, and each has its own command.
    fn refuse_mix_ups(&self) -> Result<()> {
        let config = self.config.as_deref().map(Path::to_string_lossy);
        let file = config.as_deref().or(self.filter.as_deref()).unwrap_or_default();
        let ends_in = |ending| file.to_lowercase().ends_with(ending);
        let (kind, command) = match config {
            _ if ends_in(ENDING) => ("a test file", "test"),
            None if ends_in(".toml") => ("a config", "check -c"),
            Some(_) if ends_in(".cl") => ("a filter", "check"),
            Some(_) if is_rule_file(Path::new(file)) => ("rules", "check"),
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("{file} looks like {kind}; run `pktsieve {command} {file}`")))
    }
}

fn describe(link: &Link) -> String {
    let definition = &link.definition;
    let kind = if definition.raw.is_some() { "kernel" } else { "filter" };
    let origin = format!("{kind} {} in {}", definition.filter.name, definition.source.files[0].display());
    let mut text = format!("\n{}: {}\n", printable(&link.name), printable(&origin));
    if !definition.parameters.is_empty() {
        let row = |ours: &Parameter| vec![ours.name.clone(), ours.spelling.clone(), direction(ours), notes(ours)];
        text +=
            &terminal::table(&["PARAMETER", "TYPE", "DIRECTION", "NOTES"], 4, definition.parameters.iter().map(row));
    }
    for tunable in &definition.tunables {
        let kind = if tunable.parameter.is_some() { "argument" } else { "define" };
        text += &format!("tunable {kind} {}: {:?}\n", tunable.name, tunable.values);
    }
    text
}

fn direction(parameter: &Parameter) -> String {
    let direction = match parameter.role {
        Role::Scalar(_) | Role::Table(_) | Role::Signatures => "in",
        _ if parameter.is_read_only => "in",
        _ if parameter.is_output => "out",
        Role::Local(_) => "local",
        _ if parameter.is_transient() && parameter.shared.is_none() => "scratch",
        _ => "in/out",
    };
    direction.to_owned()
}

fn notes(parameter: &Parameter) -> String {
    let lifetime = match parameter.role {
        Role::State(_) => Some("lasts across batches"),
        Role::Scratch(_) => Some("per packet"),
        Role::PerBatch(_) => Some("per batch"),
        _ => None,
    };
    let notes = [
        lifetime.map(str::to_owned),
        parameter.shared.as_ref().map(|name| format!("shared as {name}")),
        parameter.default.as_ref().map(|value| format!("default {value}")),
        (parameter.is_argument() && parameter.is_required()).then(|| "required".to_owned()),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
