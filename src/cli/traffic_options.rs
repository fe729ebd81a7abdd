//! The flags that describe generated traffic.

use std::net::SocketAddrV4;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ipnet::Ipv4Net;
use pnet::util::MacAddr;

use crate::filter::Rate;
use crate::port::Pace;
use crate::port::generator::{FRAME_SIZES, Patterns, Payload, Recipe, Sizes};

#[derive(clap::Args)]
pub struct TrafficOptions {
    /// Model real traffic: TLS, HTTP, DNS, QUIC and more, in both directions and in flows of very unequal sizes
    #[arg(long, conflicts_with_all = ["size", "flows", "tcp", "payload", "sequence", "src", "dst"])]
    model: bool,
    /// Frame size in bytes, without the FCS: a number, a range such as 60-1514, or imix
    #[arg(long, default_value = "1500", value_parser = parse_sizes)]
    size: Sizes,
    /// Number of flows; they differ in source address and port
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    flows: u32,
    /// Make each flow one direction of a TCP connection, not UDP: a SYN, then segments in order
    #[arg(long)]
    tcp: bool,
    /// What payloads hold
    #[arg(long, default_value = "text", ignore_case = true, value_parser = payload_parser())]
    payload: Payload,
    /// Share of packets that hold one of the patterns, in percent
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = parse_percent)]
    plant: f64,
    /// Start each payload with the packet's number: 64 bits, big-endian, from 0
    #[arg(long)]
    sequence: bool,
    /// The source address, or a prefix of them
    #[arg(long, value_name = "IPV4[/LEN]", default_value = "198.18.0.0/16", value_parser = parse_sources)]
    src: Ipv4Net,
    /// The destination
    #[arg(long, value_name = "IPV4:PORT", default_value = "198.19.0.1:9")]
    dst: SocketAddrV4,
    /// The destination's Ethernet address
    #[arg(long, value_name = "MAC", default_value = "02:00:00:00:00:02")]
    dst_mac: MacAddr,
    /// Equal seeds give equal traffic
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl TrafficOptions {
    /// Packets are a microsecond apart unless a `rate` is given.
    pub fn recipe(&self, patterns: Patterns, rate: Option<Pace>) -> Recipe {
        Recipe {
            seed: self.seed,
            is_model: self.model,
            sizes: self.size.clone(),
            flows: self.flows,
            tcp: self.tcp,
            payload: self.payload,
            patterns,
            planted: self.plant,
            numbered: self.sequence,
            sources: self.src,
            destination: self.dst,
            destination_mac: self.dst_mac,
            pace: rate.unwrap_or(Pace::PacketsPerSecond(1e6)),
        }
    }
}

pub fn pattern_count_parser() -> impl TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=4_000_000)
}

pub fn parse_rate(text: &str) -> Result<Pace, String> {
    Rate::parse(&text.into()).map(|rate| match rate.in_bits {
        true => Pace::BitsPerSecond(rate.per_second()),
        false => Pace::PacketsPerSecond(rate.per_second()),
    })
}

fn payload_parser() -> impl TypedValueParser<Value = Payload> {
    let meaning = |word: String| if word.eq_ignore_ascii_case("text") { Payload::Text } else { Payload::Random };
    PossibleValuesParser::new(["text", "random"]).map(meaning)
}

fn parse_sources(text: &str) -> Result<Ipv4Net, String> {
    let single = || text.parse::<std::net::Ipv4Addr>().map(Ipv4Net::from);
    text.parse().or_else(|_| single()).map_err(|_| "use an IPv4 address or prefix".to_owned())
}

fn parse_sizes(text: &str) -> Result<Sizes, String> {
    if text.eq_ignore_ascii_case("imix") {
        return Ok(Sizes::Imix);
    }
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let size = |text: &str| text.trim().parse().ok().filter(|size| FRAME_SIZES.contains(size));
    match size(least).zip(size(most)) {
        Some((least, most)) if least <= most => Ok(Sizes::Between(least..=most)),
        _ => Err(format!("use imix, or a size or a rising range within {}-{}", FRAME_SIZES.start(), FRAME_SIZES.end())),
    }
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(|percent: f64| percent / 100.0).ok_or_else(|| "use 0 to 100".to_owned())
}
