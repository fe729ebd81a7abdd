//! Makes up the workloads' lists, and the traffic that goes with them.

use std::cell::OnceCell;

use fastrand::Rng;

use super::block::{Block, Records};
use super::firewall::{Addresses, Rules};
use super::list::{ADDRESSES, Filter, Listed, PATTERN_COUNTS, REGEXES, RULES, Traffic};
use super::payloads::{self, Language, Plant};
use super::signatures::{self, Signature};
use super::{headers, single};
use crate::batch::Batch;
use crate::error::Result;
use crate::port::generator::{Amount, Generator, Patterns, Recipe};
use crate::port::{Pace, Stop};
use crate::tools::bench::latency;

/// The sizes of the corpus's lists, and its mix's pace.
const LONG_LITERALS: usize = 20_000;
const SHORT_LITERALS: usize = 3000;
const DOMAINS: usize = 350;
const MIX_PACE: Pace = Pace::PacketsPerSecond(1e4);
/// Enough for the longest flows to begin and end.
const MODEL_BYTES: u64 = 100_000_000;
/// Any more, and in stream scope every long flow would match early and need no further search.
const MODEL_PLANTED: f64 = 0.001;

/// Each is the same, whichever workloads came before.
pub struct Lists {
    seed: u64,
    shrink: usize,
    language: Language,
    rules: OnceCell<Rules>,
    addresses: OnceCell<Addresses>,
}

impl Lists {
    pub fn new(seed: u64, shrink: usize) -> Result<Self> {
        let language = Language::new(seed, PATTERN_COUNTS[2] / shrink)?;
        Ok(Self { seed, shrink, language, rules: OnceCell::new(), addresses: OnceCell::new() })
    }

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

    /// A few have one or two bytes, so that most packets with a payload match.
    fn short_literals(&self) -> String {
        let mut rng = self.rng(5);
        let literal = |number: usize| {
            let len = (1 + number.ilog(7)).min(4) + u32::from(number >= 343) * rng.u32(..4);
            (0..len).map(|_| format!("\\x{:02x}", rng.u8(..))).collect::<String>() + "\n"
        };
        (1..=SHORT_LITERALS / self.shrink).map(literal).collect()
    }

    pub fn text(&self, filter: Filter) -> Option<String> {
        match filter {
            Filter::Search(list) | Filter::Stream(list) => match list {
                Listed::LongLiterals => self.text(Filter::Literals(LONG_LITERALS)),
                Listed::AllLiterals => Some(self.text(Filter::Literals(LONG_LITERALS))? + &self.short_literals()),
                Listed::Regexes => self.text(Filter::Regex),
                Listed::Domains => {
                    let words = self.rng(6).choose_multiple(self.language.words(), DOMAINS);
                    Some(words.into_iter().map(|word| word + ".com\n").collect())
                }
                Listed::Overlapping => {
                    Some((100..300).step_by(self.shrink).map(|gap| format!("user=.{{{gap}}}x\n")).collect())
                }
            },
            Filter::Literals(count) => Some(self.patterns(count).join("\n") + "\n"),
            Filter::Regex => Some(self.signatures().into_iter().map(|signature| signature.regex + "\n").collect()),
            Filter::IpList => Some(self.addresses().text()),
            Filter::Acl => Some(self.rules().text()),
            _ => None,
        }
    }

    pub fn block(&self, traffic: Traffic, bytes: u64, stop: &Stop) -> Result<Block> {
        let rng = &mut self.rng(4);
        Ok(match traffic {
            Traffic::Mix => Block::multiplied(self.model(bytes.min(MODEL_BYTES), stop)?, bytes),
            Traffic::Download => single::download(bytes, rng),
            Traffic::HotFlow => single::hot_flow(bytes, rng),
            Traffic::TinySegments => single::tiny_segments(bytes, rng),
            Traffic::Repeats => single::repeats(bytes),
            Traffic::Headers => headers::block(bytes, self.rules(), self.addresses(), rng),
            _ => self.payloads(traffic, bytes, rng),
        })
    }

    fn model(&self, bytes: u64, stop: &Stop) -> Result<Records> {
        let texts = self.signatures().into_iter().map(|signature| signature.plant.text);
        let plants = texts.chain(self.patterns(PATTERN_COUNTS[0]).iter().cloned()).map(String::into_bytes);
        let patterns = Patterns::Given(plants.collect());
        let recipe = Recipe { patterns, planted: MODEL_PLANTED, ..Recipe::model(self.seed, MIX_PACE) };
        let mut records = Records::default();
        let mut keep = |batch: &Batch, _: &[u32]| {
            batch.descriptors().iter().for_each(|packet| records.push(packet.timestamp / 1000, batch.packet(packet)));
            Ok(())
        };
        Generator::new(recipe).run(Amount::Bytes(bytes), &mut keep, stop)?;
        Ok(records)
    }

    fn payloads(&self, traffic: Traffic, bytes: u64, rng: &mut Rng) -> Block {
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
