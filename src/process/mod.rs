//! The process itself: its main loop and signals, its threads, its children and its standard output.

mod channel;
mod confine;
mod crash;
mod environment;
mod main_loop;
mod memory;
mod stdout;
mod threads;

pub use channel::{Channel, Passed};
pub use confine::confine;
pub use crash::exit_at_once;
pub use environment::*;
pub use main_loop::{Interrupt, MainLoop, Worker, run_task};
pub use memory::{memory_left, offer_to_oom_killer};
pub use stdout::{create_output, with_stdout_diverted, with_stdout_on};
pub use threads::{Stop, lock, start_thread};
