//! `pktsieve filters`

use serde_json::json;

use super::terminal;
use crate::config::{Build, FilterFile};
use crate::error::{Place, Result};
use crate::filter::{Definition, Parameter, Role, Scalar, bundled};

#[derive(clap::Args)]
pub struct Options {
    /// Show only this filter
    name: Option<String>,
    /// Print the filter's OpenCL source, as a start for your own
    #[arg(long, requires = "name", conflicts_with = "json")]
    source: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let names = options.name.as_deref().map_or_else(|| bundled::names().collect(), |name| vec![name]);
    let place = Place::flag("filters");
    let load = |name: &str| Definition::load(&FilterFile::Bundled(name.to_owned()), &Build::default(), &place);
    let definitions: Vec<Definition> = names.into_iter().map(load).collect::<Result<_>>()?;
    if options.json {
        return terminal::print_json(&json!({ "filters": definitions.iter().map(to_json).collect::<Vec<_>>() }));
    }
    let source = |definition: &Definition| bundled::file(&definition.source.files[0]).unwrap_or_default().to_owned();
    let pages: Vec<String> = definitions.iter().map(if options.source { source } else { page }).collect();
    terminal::to_stdout(&pages.join("\n"))
}

fn page(definition: &Definition) -> String {
    let indent = |text: &str, by: usize| -> String {
        text.lines().map(|line| format!("{:by$}{line}", "").trim_end().to_owned() + "\n").collect()
    };
    let argument = |parameter: &Parameter| {
        let default = match &parameter.default {
            Some(value) => format!("default {value}"),
            None if parameter.is_required() => "required".to_owned(),
            None => "optional".to_owned(),
        };
        format!("    {} ({}; {default})\n{}", parameter.name, takes(parameter), indent(&parameter.doc, 8))
    };
    let arguments: String = definition.arguments().map(argument).collect();
    format!("{}\n{}\n{arguments}", definition.filter.name, indent(&definition.doc, 4))
}

fn takes(parameter: &Parameter) -> String {
    match (&parameter.role, parameter.range) {
        _ if !parameter.choices.is_empty() => parameter.choices.join(" | "),
        (_, Some((least, most))) => format!("{least} to {most}"),
        (Role::Table(kind), _) => format!("file or list of {}", kind.entries),
        (Role::Signatures, _) => "files, folders or rules".to_owned(),
        (Role::Scalar(Scalar::Setting), _) => "setting".to_owned(),
        (Role::Input(element), _) => format!("buffer of {}", element.spelling),
        (Role::State(_), _) => "state".to_owned(),
        (Role::Scalar(Scalar::Rate), _) => "rate".to_owned(),
        (Role::Scalar(Scalar::Burst), _) => "packets or bytes".to_owned(),
        (Role::Scalar(Scalar::Secret), _) => "number, random if not given".to_owned(),
        _ => parameter.spelling.clone(),
    }
}

fn to_json(definition: &Definition) -> serde_json::Value {
    let argument = |parameter: &Parameter| {
        json!({
            "name": parameter.name,
            "takes": takes(parameter),
            "required": parameter.is_required(),
            "default": parameter.default,
            "doc": parameter.doc,
        })
    };
    let arguments: Vec<_> = definition.arguments().map(argument).collect();
    json!({ "name": definition.filter.name, "doc": definition.doc, "arguments": arguments })
}
