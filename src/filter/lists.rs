//! Reads a table argument: entries, a file, a folder, or feeds with their guards and exceptions.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use toml::Value;

use super::guards::{Guards, Vetted};
use super::safeguards::{LastGood, Safeguards};
use crate::config::one_or_many;
use crate::error::{Error, Place, Result};
use crate::table::{Files, Kind, List, ListFile, MAX_LIST_BYTES, Options, Standing, in_plain_form};
use crate::text::{quote, suggest};

const MAX_FILES: usize = 1000;
/// What editors, downloads and package managers leave beside a file.
const LEFTOVERS: [&str; 9] = ["~", ".bak", ".tmp", ".part", ".orig", ".swp", ".dpkg-old", ".dpkg-new", ".dpkg-dist"];

pub(super) struct ListReader<'a> {
    pub kind: &'a Kind,
    pub options: Options,
    /// What paths start from.
    pub folder: &'a Path,
    pub place: &'a Place,
    pub safeguards: &'a Safeguards,
    /// The files of the list that this one replaces.
    pub running: HashMap<&'a Path, &'a ListFile>,
    /// What to read in place of each file and folder that it has.
    pub copies: Option<&'a LastGood>,
}

/// By name, without those that are hidden or left over.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        !(name.starts_with(b".") || LEFTOVERS.iter().any(|end| name.ends_with(end.as_bytes())) || path.is_dir())
    });
    paths.sort();
    Ok(paths)
}

/// Every file that the argument would be read from now.
pub(super) fn files_named_by(value: &Value, folder: &Path) -> Vec<PathBuf> {
    let expand = |name: &str| files_in(&folder.join(name)).unwrap_or_else(|_| vec![folder.join(name)]);
    match value {
        Value::String(name) => expand(name),
        Value::Table(settings) => {
            let names = settings.get("files").into_iter().flat_map(one_or_many).filter_map(Value::as_str);
            let except = settings.get("except").into_iter().flat_map(|except| files_named_by(except, folder));
            names.flat_map(expand).chain(except).collect()
        }
        _ => Vec::new(),
    }
}

impl ListReader<'_> {
    pub fn read(&self, value: &Value) -> Result<List> {
        let refusal =
            || self.place.invalid(format!("give a file's name, or a list of {} in quotes", self.kind.entries));
        match value {
            Value::String(name) => self.read_files(&[name], None).map(List::Files),
            Value::Array(entries) => {
                let entries = entries.iter().map(|entry| entry.as_str().map(str::to_owned).ok_or_else(refusal));
                Ok(List::Inline { place: self.place.clone(), entries: entries.collect::<Result<_>>()? })
            }
            Value::Table(settings) => self.read_feeds(settings).map(List::Files),
            _ => Err(refusal()),
        }
    }

    fn read_feeds(&self, settings: &toml::Table) -> Result<Files> {
        let (place, keys) = (self.place, [&["files", "except"][..], &Guards::KEYS].concat());
        if let Some(stray) = settings.keys().find(|key| !keys.contains(&key.as_str())) {
            return Err(place.invalid(format!("a list has no key {}; {}", quote(stray), suggest(stray, &keys))));
        }
        let names = settings.get("files").and_then(|names| one_or_many(names).iter().map(Value::as_str).collect());
        let names: Vec<_> = names.ok_or_else(|| place.invalid("name its files and folders: files = [\"...\"]"))?;
        let guards = Guards::new(settings).map_err(|complaint| place.invalid(complaint))?;
        let except = match settings.get("except") {
            None => None,
            Some(_) if self.kind.coverage.is_none() => {
                return Err(place.invalid(
                    "only addresses and domains have exceptions; put a filter with action = \"forward\" before this one",
                ));
            }
            Some(except) if except.get("except").is_some() => {
                return Err(place.invalid("exceptions have none of their own; remove the inner `except`"));
            }
            Some(except) => Some(self.read(except)?.into()),
        };
        Ok(Files { except, ..self.read_files(&names, Some(&guards))? })
    }

    fn read_files(&self, names: &[&str], guards: Option<&Guards>) -> Result<Files> {
        let (mut list, mut seen, mut bytes) = (Files::default(), HashSet::new(), 0);
        for path in names.iter().map(|name| self.folder.join(name)) {
            let found = self.look_into(&path, guards)?;
            list.folders.extend(found.is_some().then(|| path.clone()));
            for path in found.unwrap_or(vec![path]).into_iter().filter(|path| seen.insert(path.clone())) {
                let file = self.read_file(&path, guards)?;
                bytes += file.text.len() as u64;
                list.files.push(file);
                if bytes > MAX_LIST_BYTES || list.files.len() > MAX_FILES {
                    let limits = format!("more than {} MiB or {MAX_FILES} files", MAX_LIST_BYTES >> 20);
                    return Err(self.place.invalid(format!("the list has {limits}; split it among several filters")));
                }
            }
        }
        Ok(Files { are_named: guards.is_some() || !list.folders.is_empty(), ..list })
    }

    /// `None` for what is no folder.
    fn look_into(&self, path: &Path, guards: Option<&Guards>) -> Result<Option<Vec<PathBuf>>> {
        let remembered = self.copies.and_then(|copies| copies.files_in(path));
        if remembered.is_some() || !path.is_dir() {
            return Ok(remembered);
        }
        let refuse = |why: String| self.place.invalid(format!("the folder {} {why}", path.display()));
        let files = files_in(path).map_err(|error| refuse(format!("cannot be read: {error}")))?;
        if files.is_empty() && guards.is_some_and(|guards| guards.min_entries > 0) {
            return Err(refuse("has no list; if that is right, set min_entries = 0".into()));
        }
        Ok(Some(files))
    }

    fn read_file(&self, path: &Path, guards: Option<&Guards>) -> Result<ListFile> {
        let fresh = self.copies.and_then(|copies| copies.read(path)).map_or_else(
            || self.safeguards.before_reading(path, self.place).and_then(|()| ListFile::read(path, self.place)),
            Ok,
        );
        let fresh = fresh.and_then(|file| in_plain_form(file, self.kind.forms));
        let running = self.running.get(path).copied();
        let fresh = fresh.map(|fresh| {
            let Some(old) = running.filter(|old| old.text == fresh.text) else { return fresh };
            old.set_standing(fresh.standing());
            let mut same = old.clone();
            same.skipped.clear();
            (same.passed_over, same.origins) = (fresh.passed_over, fresh.origins);
            same
        });
        let Some(guards) = guards else { return fresh };
        let earlier = running.cloned().or_else(|| self.safeguards.last_good.as_ref()?.read(path));
        let vet = |file| guards.vet(file, self.kind, &self.options);
        let earlier = earlier.filter(|old| !fresh.as_ref().is_ok_and(|fresh| fresh.text == old.text));
        let earlier = earlier.and_then(|old| vet(old).ok());
        let verdict = fresh.and_then(|file| {
            let vetted = vet(file).and_then(|fresh| guards.check_shrinking(fresh, earlier.as_ref()));
            vetted.map_err(|why| Error::invalid(format!("{} {why}", path.display())))
        });
        let Vetted { file, complaints, .. } = verdict.or_else(|error| {
            let Some(earlier) = earlier else { return Err(error) };
            log::warn!("{error}");
            log::warn!("{} is held back, and its earlier entries stay", path.display());
            earlier.file.set_standing(Standing { is_held_back: true, ..earlier.file.standing() });
            Ok(earlier)
        })?;
        if !file.skipped.is_empty() {
            complaints.iter().for_each(|complaint| log::warn!("{complaint}"));
            log::warn!("{}: bad lines skipped: {}", path.display(), file.skipped.len());
        }
        Ok(file)
    }
}
