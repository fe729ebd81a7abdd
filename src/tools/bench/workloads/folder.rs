//! Writes the workloads' captures, lists and configs.

use std::cell::OnceCell;
use std::io;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use tempfile::TempDir;

use super::block::{Block, Expected, IN_ACL, IN_EXPR, IN_IP_LIST, IN_PAYLOAD};
use super::firewall::{Addresses, Rules};
use super::headers;
use super::list::{ADDRESSES, Filter, PATTERN_COUNTS, REGEXES, RULES, Traffic, Workload};
use super::payloads::{self, Flaw, Language, Plant};
use super::signatures::{self, Signature};
use crate::error::{Error, Result};
use crate::port::Stop;
use crate::tools::bench::latency;
use crate::tools::bench::trial::Files;

pub struct Folder {
    path: PathBuf,
    /// Unless the user keeps the files, only one capture is there at a time.
    temporary: Option<TempDir>,
    bytes: u64,
    lists: Lists,
    latest: Option<(Traffic, Block)>,
}

impl Folder {
    pub fn new(kept: Option<&Path>, seed: u64, bytes: u64, shrink: usize) -> Result<Self> {
        let temporary = kept.is_none().then(|| TempDir::with_prefix("pktsieve-bench-")).transpose();
        let temporary = temporary.map_err(|error| cannot_write(&std::env::temp_dir(), &error))?;
        let path = kept.or(temporary.as_ref().map(TempDir::path)).unwrap_or(Path::new(".")).to_owned();
        std::fs::create_dir_all(&path).map_err(|error| cannot_write(&path, &error))?;
        let language = Language::new(seed, PATTERN_COUNTS[2] / shrink)?;
        let lists = Lists { seed, shrink, language, rules: OnceCell::new(), addresses: OnceCell::new() };
        Ok(Self { path, temporary, bytes, lists, latest: None })
    }

    pub fn is_kept(&self) -> bool {
        self.temporary.is_none()
    }

    pub fn prepare(&mut self, workload: &Workload, stop: &Stop) -> Result<(Files, Expected)> {
        let (mut text, mut dropped) = (format!("# {}: {}\n", workload.name, workload.about()), 0);
        for &filter in &workload.filters {
            let (name, argument, marks, value) = match filter {
                Filter::Literals(count) => {
                    ("literals", "patterns", IN_PAYLOAD, format!("patterns-{}k.txt", count / 1000))
                }
                Filter::Regex => ("regex", "patterns", IN_PAYLOAD, "regexes.txt".into()),
                Filter::IpList => ("ip_list", "list", IN_IP_LIST, "addresses.txt".into()),
                Filter::Acl => ("acl", "rules", IN_ACL, "rules.txt".into()),
                Filter::Expr => ("expr", "expr", IN_EXPR, headers::EXPRESSION.into()),
            };
            self.lists.text(filter).map(|list| self.write(&value, &list)).transpose()?;
            text += &format!("\n[[filters]]\nuse = \"{name}\"\nargs = {{ {argument} = \"{value}\" }}\n");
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
                let block = self.lists.block(workload.traffic, self.bytes);
                block.write(&capture, stop).map_err(|error| cannot_write(&capture, &error))?;
                block
            }
        };
        let expected = block.expected(dropped);
        self.latest = Some((workload.traffic, block));
        Ok((Files { config, capture }, expected))
    }

    fn capture(&self, traffic: Traffic) -> PathBuf {
        self.path.join(match traffic {
            Traffic::Text => "text.pcap".into(),
            Traffic::LittleText => "little-text.pcap".into(),
            Traffic::Random => "random.pcap".into(),
            Traffic::Near(Flaw::End, count) => format!("near-end-{}k.pcap", count / 1000),
            Traffic::Near(Flaw::Middle, count) => format!("near-middle-{}k.pcap", count / 1000),
            Traffic::Signatures => "signatures.pcap".into(),
            Traffic::Headers => "headers.pcap".into(),
        })
    }

    fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        std::fs::write(&path, text).map_err(|error| cannot_write(&path, &error)).map(|()| path)
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::failed(format!("cannot write {}: {error}; lower --bytes, or name another --folder", path.display()))
}

/// Each is the same, whichever workloads came before.
struct Lists {
    seed: u64,
    shrink: usize,
    language: Language,
    rules: OnceCell<Rules>,
    addresses: OnceCell<Addresses>,
}

impl Lists {
    fn rng(&self, purpose: u64) -> Rng {
        Rng::with_seed(self.seed ^ purpose << 56).fork()
    }

    /// A shorter list is the start of a longer one.
    fn patterns(&self, count: usize) -> &[String] {
        &self.language.patterns[..count / self.shrink]
    }

    fn signatures(&self) -> Vec<Signature> {
        signatures::make_up(REGEXES / self.shrink, &self.language.words(), &mut self.rng(1))
    }

    fn rules(&self) -> &Rules {
        self.rules.get_or_init(|| Rules::new(RULES / self.shrink, &mut self.rng(2)))
    }

    fn addresses(&self) -> &Addresses {
        self.addresses.get_or_init(|| Addresses::new(ADDRESSES / self.shrink, &mut self.rng(3)))
    }

    fn text(&self, filter: Filter) -> Option<String> {
        match filter {
            Filter::Literals(count) => Some(self.patterns(count).join("\n") + "\n"),
            Filter::Regex => Some(self.signatures().into_iter().map(|signature| signature.regex + "\n").collect()),
            Filter::IpList => Some(self.addresses().text()),
            Filter::Acl => Some(self.rules().text()),
            Filter::Expr => None,
        }
    }

    fn block(&self, traffic: Traffic, bytes: u64) -> Block {
        let rng = &mut self.rng(4);
        if traffic == Traffic::Headers {
            return headers::block(bytes, self.rules(), self.addresses(), rng);
        }
        // Every list has the shortest one's patterns, so one capture serves them all.
        let plants = |count| self.patterns(count).iter().map(|pattern| Plant::anywhere(pattern)).collect();
        let (material, plants, bytes): (_, Vec<Plant>, _) = match traffic {
            Traffic::Random => (payloads::noise(bytes, rng), plants(PATTERN_COUNTS[0]), bytes),
            Traffic::Near(flaw, count) => {
                (payloads::near_misses(self.patterns(count), flaw, bytes, rng), plants(count), bytes)
            }
            Traffic::Signatures => {
                let plants = self.signatures().into_iter().map(|signature| signature.plant);
                (self.language.text.clone(), plants.collect(), bytes)
            }
            Traffic::LittleText => {
                let bytes = bytes.min((latency::MOST_PACKETS * payloads::FRAME_LEN) as u64);
                (self.language.text.clone(), plants(PATTERN_COUNTS[0]), bytes)
            }
            _ => (self.language.text.clone(), plants(PATTERN_COUNTS[0]), bytes),
        };
        payloads::block(bytes, &material, &plants, rng)
    }
}
