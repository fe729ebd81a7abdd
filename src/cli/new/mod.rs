//! `pktsieve new`

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::terminal;
use crate::error::{Error, Result};
use crate::filter::{Numeric, bundled};
use crate::text::{printable, quote};
use crate::tools::test::ENDING;

/// The filter's own files, by their endings.
const OWN_FILES: [(&str, &str); 3] = [
    (".cl", include_str!("filter.cl.in")),
    (ENDING, include_str!("test.toml.in")),
    (".toml", include_str!("config.toml.in")),
];

/// Words of OpenCL C, and names of its functions that a filter might be given, that `pktsieve.h` may not use.
const RESERVED: &str = "auto break case constant continue default do else enum extern for generic goto half inline kernel \
    local main pipe printf private read_only read_write register restrict signed sizeof struct switch typeof union uniform \
    volatile while write_only abs all any barrier clamp cross distance dot exp floor length log mad mix normalize \
    prefetch rotate round select shuffle sign step trunc";

#[derive(clap::Args)]
pub struct Options {
    /// The filter's name. Its files go into the current folder, or into FOLDER for FOLDER/NAME
    name: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let folder = options.name.parent().unwrap_or(Path::new(""));
    let name = options.name.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(".cl").unwrap_or(&name);
    let function = function_name(name)?;
    let fill = |template: &str| {
        let indent = " ".repeat("FILTER (".len() + function.len());
        template.replace("@NAME@", name).replace("@FUNCTION@", &function).replace("@INDENT@", &indent)
    };
    let own = OWN_FILES.map(|(ending, template)| (folder.join(format!("{name}{ending}")), fill(template)));
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    if let Some((path, _)) = own.iter().find(|(path, _)| exists(path)) {
        return Err(Error::invalid(format!("{} exists, so nothing was written; choose another name", path.display())));
    }
    let for_editors = [("pktsieve.h", header_for_editors()), (".clangd", include_str!("clangd.in").to_owned())];
    for (path, text) in own.into_iter().chain(for_editors.map(|(file, text)| (folder.join(file), text))) {
        let done = match exists(&path) {
            true => "kept ",
            false => create(&path, &text)
                .map(|()| "wrote")
                .map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))?,
        };
        terminal::to_stdout(&format!("{done} {}\n", printable(&path.to_string_lossy())))?;
    }
    terminal::to_stdout(&format!("next: pktsieve test {}\n", printable(&folder.join(name).to_string_lossy())))
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    File::create_new(path)?.write_all(text.as_bytes())
}

/// The name in C, with an ending where the language or the header has taken it.
fn function_name(name: &str) -> Result<String> {
    let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let function = name.replace('-', "_");
    if !function.starts_with(|first: char| first.is_ascii_alphabetic()) || !function.chars().all(is_word) {
        let remedy = "start with a letter, and use letters, digits, _ and -";
        return Err(Error::invalid(format!("{} cannot name a filter; {remedy}", quote(name))));
    }
    let header = bundled::header();
    let code = header.lines().filter_map(|line| line.split("//").next()).chain([RESERVED]);
    let is_taken = code.flat_map(|line| line.split(|character| !is_word(character))).any(|word| word == function);
    Ok(if is_taken || Numeric::named(&function).is_some() { function + "_filter" } else { function })
}

/// In one file and beside the filter, any editor finds it with no setting.
fn header_for_editors() -> String {
    let header = bundled::header();
    let lines: String = header.split_inclusive('\n').filter(|line| !line.starts_with("#line ")).collect();
    let version = env!("CARGO_PKG_VERSION");
    let notice = "Filters are compiled with the one built into pktsieve, so changes here have no effect.";
    format!("// A copy for editors, from pktsieve {version}.\n// {notice}\n{EDITOR_SETTINGS}\n{lines}")
}

/// What pktsieve defines ahead of the header, for each chain.
const EDITOR_SETTINGS: &str = "#define PKS_TUNNELS 0\n";
