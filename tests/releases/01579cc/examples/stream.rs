//! Plugs in a source, a sink and an event callback: copies the lines of stdin that hold none of the given words.
//!
//! `printf 'one\ntwo\n' | cargo run --example stream -- two`

use std::io::{self, BufRead, BufReader, Stdin, Write};

use pktsieve::{Filter, Packet, Packets, Processor, Sink, Source, Verdict};

/// `LINKTYPE_USER0`. pktsieve parses no headers in it, so all of a line is payload.
const PLAIN_BYTES: u16 = 147;

struct Lines {
    input: BufReader<Stdin>,
    /// A line that did not fit the last batch.
    line: Vec<u8>,
}

impl Source for Lines {
    fn fill(&mut self, packets: &mut Packets<'_>) -> io::Result<bool> {
        loop {
            if self.line.is_empty() && self.input.read_until(b'\n', &mut self.line)? == 0 {
                return Ok(false);
            }
            let mut packet = Packet::new(&self.line);
            packet.link_type = PLAIN_BYTES;
            if !packets.push(packet) {
                return Ok(true);
            }
            self.line.clear();
            // Send what there is, rather than wait for more.
            if self.input.buffer().is_empty() {
                return Ok(true);
            }
        }
    }
}

struct Print(io::StdoutLock<'static>);

impl Sink for Print {
    fn accept(&mut self, packet: Packet<'_>, verdict: Verdict) -> io::Result<()> {
        if verdict == Verdict::Forward { self.0.write_all(packet.data) } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn main() -> pktsieve::Result<()> {
    let mut processor = Processor::open("auto")?;
    let literals = processor.compile(Filter::bundled("literals"))?;
    processor.set_arg(literals, "patterns", std::env::args().skip(1).collect::<Vec<_>>())?;
    processor.on_event(|event| eprintln!("line {} has word {}", event.packet + 1, event.line.unwrap_or(0)));
    let mut lines = Lines { input: BufReader::with_capacity(1 << 20, io::stdin()), line: Vec::new() };
    processor.run(&mut lines, &mut Print(io::stdout().lock()))
}
