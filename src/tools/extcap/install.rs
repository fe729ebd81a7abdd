//! Writes the script by which Wireshark finds and runs `pktsieve extcap`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::filter::Chain;

const FIRST_LINES: &str = "#!/bin/sh\n# Written by `pktsieve extcap --install`. Delete it to remove the interface.\n";

/// Wireshark makes the names of preferences from it, and those allow little.
pub fn interface_name(config: Option<&Path>) -> String {
    let Some(stem) = config.and_then(Path::file_stem) else { return "pktsieve".to_owned() };
    let stem = stem.to_string_lossy().to_lowercase();
    format!("pktsieve_{}", stem.replace(|character: char| !character.is_ascii_alphanumeric(), "_"))
}

/// Returns the script's path.
pub fn install(config: Option<&Path>, folder: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = config {
        Chain::load(&Config::load(path)?)?;
    }
    let name = interface_name(config);
    let folder = folder.map(Path::to_owned).or_else(personal_folder);
    let path =
        folder.ok_or_else(|| Error::invalid("there is no home folder; name Wireshark's with --folder"))?.join(&name);
    if path.symlink_metadata().is_ok() && !fs::read(&path).is_ok_and(|old| old.starts_with(FIRST_LINES.as_bytes())) {
        return Err(Error::invalid(format!("{} exists and is not pktsieve's script; move it away", path.display())));
    }
    write_script(&path, config)
        .map_err(|error| Error::failed(format!("cannot write {}: {error}; name another --folder", path.display())))?;
    Ok(path)
}

fn write_script(path: &Path, config: Option<&Path>) -> io::Result<()> {
    let mut script = [FIRST_LINES.as_bytes(), b"exec ", &shell_word(&std::env::current_exe()?), b" extcap"].concat();
    if let Some(config) = config {
        script.extend([b" --config ", &shell_word(&absolute(config)?)[..]].concat());
    }
    script.extend(b" \"$@\"\n");
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(path, script)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

fn shell_word(path: &Path) -> Vec<u8> {
    shlex::bytes::try_quote(path.as_os_str().as_bytes()).unwrap_or_default().into_owned()
}

/// Since Wireshark 4.2 it has a place of its own. Before, it lay in the personal configuration.
fn personal_folder() -> Option<PathBuf> {
    let listing =
        Command::new("tshark").args(["-G", "folders"]).output().map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let listed = |label| listing.lines().find_map(|line| Some(PathBuf::from(line.strip_prefix(label)?.trim())));
    listed("Personal Extcap path:")
        .or_else(|| Some(listed("Personal configuration:")?.join("extcap")))
        .or_else(|| Some(std::env::home_dir()?.join(".local/lib/wireshark/extcap")))
}
