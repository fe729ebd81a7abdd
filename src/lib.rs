//! Judges packets with OpenCL filters, on a GPU or any CPU.
//!
//! A [`Processor`] is an open device with a chain of filters. [`Processor::judge`] takes packets from memory, and
//! [`Processor::run`] takes a [`Source`] and a [`Sink`] of your own. `docs/writing-filters.md` has the filters'
//! language, and `examples/` has whole programs.
//!
//! ```
//! use pktsieve::{Filter, Processor, Verdict};
//!
//! let mut processor = Processor::open("auto")?;
//! let source = "FILTER runt(const packet *pkt, uint least) { return pkt->wire_len < least; }";
//! let runt = processor.compile(Filter::from_source("runt.cl", source))?;
//! processor.set_arg(runt, "least", 60)?;
//! assert_eq!(processor.judge(&[vec![0; 59], vec![0; 60]])?, [Verdict::Drop, Verdict::Forward]);
//! # Ok::<(), pktsieve::Error>(())
//! ```
//!
//! Filters are trusted code: on a CPU they run inside your process. Warnings go to the `log` crate.
#![warn(missing_docs)]

mod batch;
mod cli;
mod config;
mod daemon;
mod decompress;
mod device;
mod engine;
mod error;
mod expression;
mod filter;
mod flow;
mod frame;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
#[path = "../fuzz/mod.rs"]
pub mod fuzz;
#[cfg(feature = "hot-loops")]
#[path = "../benches/hot_loops/loops.rs"]
pub mod hot_loops;
mod kernel;
mod library;
mod port;
mod process;
mod quic;
mod signatures;
mod table;
mod text;
mod tools;

#[doc(hidden)]
pub use cli::main;
pub use library::*;
