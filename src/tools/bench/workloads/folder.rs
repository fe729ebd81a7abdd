//! Writes the workloads' captures, lists and configs.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::block::{Block, Expected, IN_ACL, IN_EXPR, IN_IP_LIST, IN_PAYLOAD, Marks};
use super::corpus::Corpus;
use super::headers;
use super::list::{Filter, Listed, Traffic, Workload};
use super::lists::Lists;
use super::payloads::Flaw;
use crate::error::{Error, Result};
use crate::port::Stop;
use crate::tools::bench::trial::Files;

/// A workload that is ready to run.
pub struct Prepared {
    pub files: Files,
    /// Known only where every match is planted.
    pub expected: Option<Expected>,
    pub data: &'static str,
}

pub struct Folder {
    path: PathBuf,
    /// Unless the user keeps the files, only one capture is there at a time.
    temporary: Option<TempDir>,
    bytes: u64,
    corpus: Option<Corpus>,
    lists: Lists,
    latest: Option<(Traffic, Block)>,
}

impl Folder {
    pub fn new(kept: Option<&Path>, corpus: Option<Corpus>, seed: u64, bytes: u64, shrink: usize) -> Result<Self> {
        let temporary = kept.is_none().then(|| TempDir::with_prefix("pktsieve-bench-")).transpose();
        let temporary = temporary.map_err(|error| cannot_write(&std::env::temp_dir(), &error))?;
        let path = kept.or(temporary.as_ref().map(TempDir::path)).unwrap_or(Path::new(".")).to_owned();
        std::fs::create_dir_all(&path).map_err(|error| cannot_write(&path, &error))?;
        Ok(Self { path, temporary, bytes, corpus, lists: Lists::new(seed, shrink)?, latest: None })
    }

    pub fn is_kept(&self) -> bool {
        self.temporary.is_none()
    }

    pub fn prepare(&mut self, workload: &Workload, stop: &Stop) -> Result<Prepared> {
        let data = workload.data(self.corpus.is_some());
        let (mut text, mut dropped) = (format!("# {}: {} ({data})\n", workload.name, workload.about()), 0);
        for &filter in &workload.filters {
            let (table, marks) = self.table(filter)?;
            text += &table;
            dropped |= marks;
        }
        let config = self.write(&format!("{}.toml", workload.name), &text)?;

        let capture = self.capture(workload.traffic);
        let block = match self.latest.take() {
            Some((traffic, block)) if traffic == workload.traffic => block,
            earlier => {
                if let Some((traffic, _)) = earlier.filter(|_| self.temporary.is_some()) {
                    let _ = std::fs::remove_file(self.capture(traffic));
                }
                let block = match (workload.traffic, &self.corpus) {
                    (Traffic::Mix, Some(corpus)) => Block::multiplied(corpus.mix()?, self.bytes),
                    (traffic, _) => self.lists.block(traffic, self.bytes, stop)?,
                };
                block.write(&capture, stop).map_err(|error| cannot_write(&capture, &error))?;
                block
            }
        };
        let expected = block.expected(dropped);
        self.latest = Some((workload.traffic, block));
        Ok(Prepared { files: Files { config, capture }, expected, data })
    }

    /// Writes a filter's list. Returns its part of the config, and the marks of the packets that it drops.
    fn table(&self, filter: Filter) -> Result<(String, Marks)> {
        let with_list = |name, argument, file: &str, marks| -> Result<_> {
            self.write(file, self.lists.text(filter).unwrap_or_default())?;
            Ok((name, format!("{argument} = \"{file}\""), marks))
        };
        let (name, args, marks) = match filter {
            Filter::Search(list) | Filter::Stream(list) => {
                let (name, argument, stand_in) = match list {
                    Listed::LongLiterals => ("literals", "patterns", "made-up-literals-8.txt"),
                    Listed::AllLiterals => ("literals", "patterns", "made-up-literals-all.txt"),
                    Listed::Regexes => ("regex", "patterns", "regexes.txt"),
                    Listed::Domains => ("domains", "list", "made-up-domains.txt"),
                    Listed::Overlapping => ("regex", "patterns", "overlapping-regexes.txt"),
                };
                match self.corpus.as_ref().and_then(|corpus| corpus.list(list)).transpose()? {
                    Some((file, text)) => {
                        self.write(file, text).map(|_| (name, format!("{argument} = \"{file}\""), 0))?
                    }
                    None => with_list(name, argument, stand_in, 0)?,
                }
            }
            Filter::Udp | Filter::StickyUdp => ("expr", "expr = \"udp\"".into(), 0),
            Filter::FlowCutoff => ("flow_cutoff", "bytes = 20000".into(), 0),
            Filter::RateLimit => ("rate_limit", "rate = \"200pps\", burst = 50, seed = 1".into(), 0),
            Filter::Dedup => ("dedup", "seed = 1".into(), 0),
            Filter::Literals(count) => {
                with_list("literals", "patterns", &format!("patterns-{}k.txt", count / 1000), IN_PAYLOAD)?
            }
            Filter::Regex => with_list("regex", "patterns", "regexes.txt", IN_PAYLOAD)?,
            Filter::IpList => with_list("ip_list", "list", "addresses.txt", IN_IP_LIST)?,
            Filter::Acl => with_list("acl", "rules", "rules.txt", IN_ACL)?,
            Filter::Expr => ("expr", format!("expr = \"{}\"", headers::EXPRESSION), IN_EXPR),
        };
        let (before, scope, after) = match filter {
            // With "drop", conflicting segments would be dropped too, and no peer could check the selection.
            Filter::Stream(_) => ("default = \"drop\"\n", ", scope = \"stream\"", "action = \"forward\"\n"),
            Filter::StickyUdp => ("", "", "sticky = true\n"),
            _ => ("", "", ""),
        };
        Ok((format!("{before}\n[[filters]]\nuse = \"{name}\"\nargs = {{ {args}{scope} }}\n{after}"), marks))
    }

    fn capture(&self, traffic: Traffic) -> PathBuf {
        self.path.join(match traffic {
            Traffic::Mix => if self.corpus.is_some() { "mix.pcap" } else { "model.pcap" }.into(),
            Traffic::Download => "download.pcap".into(),
            Traffic::HotFlow => "hot-flow.pcap".into(),
            Traffic::TinySegments => "tiny-segments.pcap".into(),
            Traffic::Repeats => "repeats.pcap".into(),
            Traffic::Text => "text.pcap".into(),
            Traffic::LittleText => "little-text.pcap".into(),
            Traffic::Random => "random.pcap".into(),
            Traffic::Near(Flaw::End, count) => format!("near-end-{}k.pcap", count / 1000),
            Traffic::Near(Flaw::Middle, count) => format!("near-middle-{}k.pcap", count / 1000),
            Traffic::Signatures => "signatures.pcap".into(),
            Traffic::Headers => "headers.pcap".into(),
        })
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path.join(name);
        std::fs::write(&path, text).map_err(|error| cannot_write(&path, &error)).map(|()| path)
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::failed(format!("cannot write {}: {error}; lower --bytes, or name another --folder", path.display()))
}
