//! Compiles a filter, gives it a scalar and a buffer, and judges packets from memory.

use pktsieve::{Filter, Processor};

const LOW_TTL: &str = r#"
#include "pktsieve.h"

FILTER low_ttl(const packet *pkt, uint min_ttl, global uint *by_ttl)
{
    atomic_inc(&by_ttl[pkt->ttl % LEN(by_ttl)]);
    return pkt->ip_version && pkt->ttl < min_ttl ? MATCH(0) : NEXT;
}"#;

/// An Ethernet frame with a bare IPv4 header.
fn frame(ttl: u8) -> Vec<u8> {
    [&[0; 12][..], &[8, 0], &[0x45, 0, 0, 20, 0, 0, 0, 0, ttl, 253, 0, 0], &[192, 0, 2, 1], &[192, 0, 2, 2]].concat()
}

fn main() -> pktsieve::Result<()> {
    pktsieve::devices()?.iter().for_each(|device| println!("found {device}"));
    let mut processor = Processor::open("auto")?;
    println!("using {}, with {:?}", processor.info(), processor.config());

    let by_ttl = processor.allocate::<u32>(256)?;
    let low_ttl = processor.compile(Filter::from_source("low_ttl.cl", LOW_TTL))?;
    processor.set_arg(low_ttl, "min_ttl", 5)?;
    processor.set_arg(low_ttl, "by_ttl", &by_ttl)?;

    println!("verdicts: {:?}", processor.judge(&[frame(1), frame(64), frame(64)])?);
    println!("with TTL 64: {}", processor.read(&by_ttl, ..)?[64]);
    Ok(())
}
