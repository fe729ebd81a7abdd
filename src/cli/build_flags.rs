//! The flags that say how a filter which is named on the command line is compiled.

use std::path::PathBuf;

use crate::config::Build;
use crate::error::{Place, Result};

/// A config has keys for these, so the command that takes them must have a `config` flag for them to exclude.
#[derive(clap::Args)]
pub struct BuildFlags {
    /// The filter or kernel to use, where the file has several
    #[arg(long, value_name = "NAME", conflicts_with = "config")]
    entry: Option<String>,
    /// Define a macro for the filter; the value is C, and 1 if left out
    #[arg(short = 'D', long = "define", value_name = "NAME[=VALUE]", conflicts_with = "config")]
    defines: Vec<String>,
    /// Look for the filter's includes in this folder too
    #[arg(short = 'I', long, value_name = "DIR", conflicts_with = "config")]
    include: Vec<PathBuf>,
    /// Options for the OpenCL compiler, such as "-Werror -cl-mad-enable"
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true, conflicts_with = "config")]
    build_options: Vec<String>,
}

impl BuildFlags {
    pub fn are_given(&self) -> bool {
        self.entry.is_some() || !(self.defines.is_empty() && self.include.is_empty() && self.build_options.is_empty())
    }

    pub fn resolve(&self) -> Result<Build> {
        let mut build = Build::default();
        build.entry.clone_from(&self.entry);
        let blame = |flag: &'static str| move |complaint| Place::flag(flag).invalid(complaint);
        for text in &self.defines {
            let (name, value) = text.split_once('=').unwrap_or((text, "1"));
            build.define(name.trim(), &value.into()).map_err(blame("--define"))?;
        }
        self.include.iter().try_for_each(|folder| build.add_include(folder.clone())).map_err(blame("--include"))?;
        self.build_options.iter().try_for_each(|words| build.add_options(words)).map_err(blame("--build-options"))?;
        Ok(build)
    }
}
