//! The files of an archive, in the order of their packets' time, and the parts that they are read in.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::{Range, RangeInclusive};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Error, Result};
use crate::port::file::{Survey, Surveyor};
use crate::text::printable;

pub const OUTPUTS: [&str; 3] = ["hits.pcapng", "report.csv", "report.html"];
/// Without `--part-size`, an archive has at most so many parts, if they stay within these sizes.
const PARTS: u64 = 32;
const PART_SIZES: RangeInclusive<u64> = 256 << 20..=4 << 30;
/// A compressed byte counts for so many.
const COMPRESSED_WEIGHT: u64 = 4;
/// Fewer numbered files may well have been written side by side.
const SHORTEST_SERIES: usize = 4;
const FILES_PER_THREAD: usize = 32;

/// In nanoseconds since 1970.
pub type Period = RangeInclusive<u64>;

pub struct File {
    pub path: PathBuf,
    pub size: u64,
    /// In seconds since 1970.
    pub modified: i64,
    pub survey: Survey,
}

impl File {
    pub fn name(&self) -> String {
        printable(&self.path.to_string_lossy())
    }

    fn weight(&self) -> u64 {
        self.size.saturating_mul(if self.survey.is_compressed { COMPRESSED_WEIGHT } else { 1 })
    }
}

pub struct Archive {
    pub files: Vec<File>,
    /// Of `files`.
    pub parts: Vec<Range<usize>>,
    pub period: Period,
    /// Those that are no captures, each with its size and the reason.
    pub refused: Vec<(PathBuf, u64, String)>,
    /// How many files lie outside the period.
    pub skipped: usize,
}

impl Archive {
    /// Takes all files in and below `paths`, but for those in the folder `out`.
    pub fn find(paths: &[PathBuf], out: &Path, period: Period, part_size: Option<u64>) -> Result<Self> {
        let (mut files, mut refused) = list(paths, out)?;
        survey_all(&mut files, &mut refused, *period.start() > 0)?;
        refused.sort();
        if files.is_empty() {
            let reasons = refused.iter().take(5).map(|(path, _, why)| format!("{}: {why}", path.display()));
            let refusal = Error::invalid("there is no capture to read; name pcap or pcapng files, or their folders");
            return Err(refusal.with_details(reasons.collect()));
        }
        files.sort_by(|one, other| one.path.cmp(&other.path));
        if *period.start() > 0 {
            bound_compressed(&mut files)?;
        }
        files.sort_by_key(|file| file.survey.first);
        let all = files.len();
        files.retain(|File { survey, .. }| {
            survey.first.is_none_or(|first| first <= *period.end())
                && survey.last.is_none_or(|last| last >= *period.start())
        });
        let weight: u64 = files.iter().map(File::weight).sum();
        let usual = (weight / PARTS).next_power_of_two().clamp(*PART_SIZES.start(), *PART_SIZES.end());
        let parts = cut(&files, part_size.unwrap_or(usual));
        Ok(Self { skipped: all - files.len(), files, parts, period, refused })
    }

    /// One part of these files, in this order.
    pub fn in_order(paths: &[PathBuf]) -> Result<Self> {
        let mut files: Vec<File> = paths.iter().filter_map(|path| Some(file(path, &path.metadata().ok()?))).collect();
        let mut refused = Vec::new();
        survey_all(&mut files, &mut refused, false)?;
        Ok(Self { parts: cut(&files, u64::MAX), files, period: 0..=u64::MAX, refused, skipped: 0 })
    }

    /// None for the part after the last.
    pub fn files_of(&self, part: usize) -> &[File] {
        self.parts.get(part).map_or(&[], |range| &self.files[range.clone()])
    }

    pub fn bytes_of(&self, parts: &[usize]) -> u64 {
        parts.iter().flat_map(|part| self.files_of(*part)).map(|file| file.size).sum()
    }

    pub fn link_types(&self) -> Vec<u16> {
        let all: BTreeSet<u16> = self.files.iter().flat_map(|file| file.survey.link_types.iter().copied()).collect();
        all.into_iter().collect()
    }
}

fn file(path: &Path, about: &std::fs::Metadata) -> File {
    File { path: path.to_owned(), size: about.len(), modified: about.mtime(), survey: Survey::default() }
}

fn is_an_output(path: &Path) -> bool {
    OUTPUTS.iter().any(|name| path.ends_with(name)) && OUTPUTS.iter().all(|name| path.with_file_name(name).exists())
}

type Refused = Vec<(PathBuf, u64, String)>;

fn list(paths: &[PathBuf], out: &Path) -> Result<(Vec<File>, Refused)> {
    let identity = |about: &std::fs::Metadata| (about.dev(), about.ino());
    let (mut files, mut refused, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let out = out.metadata().ok().map(|about| identity(&about));
    for path in paths {
        let about =
            path.metadata().map_err(|error| Error::invalid(format!("cannot open {}: {error}", path.display())))?;
        if Some(identity(&about)) == out {
            return Err(Error::invalid(format!("--out: {} is the archive; name another folder", path.display())));
        }
        let is_out = |entry: &walkdir::DirEntry| {
            entry.file_type().is_dir() && entry.path().metadata().is_ok_and(|about| Some(identity(&about)) == out)
        };
        for entry in
            WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(|it| !is_out(it))
        {
            // A link that cannot be followed is tried again, for the reason. One that loops leads to a folder.
            let path = entry.as_ref().map_or_else(|error| error.path().unwrap_or(path), |entry| entry.path());
            let problem = match path.metadata() {
                Ok(about) if about.is_dir() => {
                    entry.as_ref().err().and_then(|it| it.io_error()).map(|why| format!("cannot open it: {why}"))
                }
                // An earlier hunt's would count its packets twice.
                Ok(_) if entry.as_ref().is_ok_and(|it| it.depth() > 0) && is_an_output(path) => None,
                Ok(about) if about.is_file() => {
                    files.extend(seen.insert(identity(&about)).then(|| file(path, &about)));
                    None
                }
                Ok(_) => Some("it is a pipe or a device, not a file".into()),
                Err(why) => Some(format!("cannot open it: {why}")),
            };
            refused.extend(problem.map(|why| (path.to_owned(), 0, why)));
        }
    }
    Ok((files, refused))
}

/// Moves those that are no captures to `refused`.
fn survey_all(files: &mut Vec<File>, refused: &mut Refused, reads_ends: bool) -> Result<()> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let share = files.len().div_ceil(cores).max(FILES_PER_THREAD);
    let survey = |files: &[File]| {
        let mut surveyor = Surveyor::new(reads_ends)?;
        Ok(files.iter().map(|file| surveyor.survey(&file.path)).collect::<Vec<_>>())
    };
    let surveys: Result<Vec<_>> = std::thread::scope(|scope| {
        let threads: Vec<_> = files.chunks(share).map(|files| scope.spawn(move || survey(files))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Err(Error::internal()))).collect()
    });
    for (file, survey) in std::mem::take(files).into_iter().zip(surveys?.into_iter().flatten()) {
        match survey {
            Ok(survey) => files.push(File { survey, ..file }),
            Err(why) => refused.push((file.path, file.size, why)),
        }
    }
    Ok(())
}

/// A compressed file's end cannot be read. In a numbered series it ends before the next but one starts, which allows
/// for some overlap. Sensors side by side also make such names, so one file is read through to see whether that holds.
/// The files are in the order of their names.
fn bound_compressed(files: &mut [File]) -> Result<()> {
    let mut series = HashMap::<Vec<u8>, Vec<(usize, u64)>>::new();
    for (index, file) in files.iter().enumerate() {
        let (folder, name) = (file.path.parent().unwrap_or(&file.path), file.path.file_name().unwrap_or_default());
        let letters = name.as_bytes().iter().filter(|byte| !byte.is_ascii_digit());
        let key = folder.as_os_str().as_bytes().iter().chain(b"/").chain(letters).copied().collect();
        series.entry(key).or_default().extend(file.survey.first.map(|first| (index, first)));
    }
    let is_series = |all: &&Vec<(usize, u64)>| all.len() >= SHORTEST_SERIES && all.is_sorted_by(|a, b| a.1 < b.1);
    let mut surveyor = Surveyor::new(true)?;
    for all in series.values().filter(is_series) {
        let bounds = all.windows(3).map(|three| (three[0].0, three[2].1));
        let bounds: Vec<_> = bounds.filter(|(index, _)| files[*index].survey.is_compressed).collect();
        if bounds
            .first()
            .is_some_and(|(index, bound)| surveyor.read_last(&files[*index].path).is_some_and(|last| last <= *bound))
        {
            bounds.into_iter().for_each(|(index, bound)| files[index].survey.last = Some(bound));
        }
    }
    Ok(())
}

fn cut(files: &[File], size: u64) -> Vec<Range<usize>> {
    let (mut parts, mut start, mut weight) = (Vec::new(), 0, 0u64);
    for (end, file) in (1..).zip(files) {
        weight = weight.saturating_add(file.weight());
        if weight >= size || end == files.len() {
            parts.push(start..end);
            (start, weight) = (end, 0);
        }
    }
    parts
}
