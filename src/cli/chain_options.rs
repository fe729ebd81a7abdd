//! The flags that choose a chain: a config, an expression, or one filter with its arguments.

use std::path::{Path, PathBuf};

use super::build_flags::BuildFlags;
use crate::config::{Argument, Config, Decision, Fallback, Filter, find_ingress, parse_value};
use crate::engine::NO_PORT;
use crate::error::{Error, Place, Result};

use crate::text::quote;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("chain").args(["config", "expr", "filter", "keep"]))]
pub struct ChainOptions {
    /// Use a config's filters; none of its interfaces is opened
    #[arg(short, long)]
    pub config: Option<PathBuf>,
    /// Keep only what this tcpdump expression selects
    #[arg(long, value_name = "EXPR")]
    expr: Option<String>,
    /// Drop what this bundled filter or file matches
    #[arg(long, value_name = "NAME|FILE.cl")]
    filter: Option<String>,
    /// Keep only what this bundled filter or file matches
    #[arg(long, value_name = "NAME|FILE.cl")]
    keep: Option<String>,
    /// An argument for --filter or --keep; the value is TOML or a bare string
    #[arg(long = "arg", value_name = "NAME=VALUE")]
    args: Vec<String>,
    #[command(flatten)]
    build: BuildFlags,
    /// Apply filters to the packet inside GRE, VXLAN, GTP-U, TZSP, CAPWAP and other tunnels; tcpdump expressions still see the outer one
    #[arg(long)]
    tunnels: bool,
    /// The config's port that the packets came in by
    #[arg(long, value_name = "NAME", requires = "config")]
    as_port: Option<String>,
}

impl ChainOptions {
    pub fn load(&self) -> Result<Config> {
        let mut config = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        config.tunnels |= self.tunnels;
        let (flag, file, args) = match (&self.filter, &self.keep, &self.expr) {
            (Some(file), ..) => ("--filter", file.as_str(), arguments(&self.args)?),
            (_, Some(file), _) => ("--keep", file.as_str(), arguments(&self.args)?),
            _ if !self.args.is_empty() => {
                return Err(Error::invalid("--arg needs --filter or --keep; a config gives its filters `args`"));
            }
            _ if self.build.are_given() => {
                return Err(Error::invalid("--entry, --define, --include and --build-options need --filter or --keep"));
            }
            (.., Some(text)) => {
                let place = Place::flag("--expr");
                ("--expr", "expr", vec![Argument { name: "expr".into(), value: text.as_str().into(), place }])
            }
            _ => return Ok(config),
        };
        let build = self.build.resolve()?;
        let mut filter = Filter { args, build, ..Filter::new(file, Path::new(""), Place::flag(flag)) };
        if self.keep.is_some()
            && ["sample", "anonymize", "top_talkers"].iter().any(|name| file.eq_ignore_ascii_case(name))
        {
            log::warn!("--keep drops the packets that {file} lets through; you probably want --filter {file}");
        }
        if self.filter.is_none() {
            filter.action.decision = Some(Decision::Forward);
            config.default = Fallback::Drop;
        }
        config.filters.push(filter);
        Ok(config)
    }

    /// A chain of `signatures` alone, which sees into tunnels either way.
    pub fn load_signatures(&self, rules: &str) -> Result<Config> {
        let place = Place::flag("--rules");
        let mut filter =
            Filter { args: arguments(&self.args)?, ..Filter::new("signatures", Path::new(""), place.clone()) };
        filter.set_argument(Argument { name: "rules".into(), value: rules.into(), place });
        Ok(Config { filters: vec![filter], tunnels: true, ..Config::default() })
    }

    /// The port that the packets count as coming in by.
    pub fn ingress(&self, config: &Config) -> Result<u8> {
        let remedy = "this filter has `on`; say where the packets came in with --as-port NAME";
        match (&self.as_port, config.filters.iter().find(|filter| filter.on.is_some())) {
            (Some(name), _) => find_ingress(&config.ports, name).map_err(|why| Place::flag("--as-port").invalid(why)),
            (None, choosy) => choosy.map_or(Ok(NO_PORT), |filter| Err(filter.place.invalid(remedy))),
        }
    }
}

/// Reads each `--arg`.
pub fn arguments(args: &[String]) -> Result<Vec<Argument>> {
    let place = Place::flag("--arg");
    let mut arguments: Vec<Argument> = Vec::new();
    for text in args {
        let (name, value) = text
            .split_once('=')
            .ok_or_else(|| place.invalid(format!("{} has no value; write NAME=VALUE", quote(text))))?;
        let name = name.trim();
        if arguments.iter().any(|earlier| earlier.name == name) {
            return Err(place.invalid(format!("{} is given twice; for several values, give one list", quote(name))));
        }
        arguments.push(Argument { name: name.to_owned(), value: parse_value(value), place: place.clone() });
    }
    Ok(arguments)
}
