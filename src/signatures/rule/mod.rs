//! A rule, ready to run, and how each of its parts is tested.

mod conditions;
mod header;
mod numbers;
mod options;
mod ranges;
mod regex;
mod search;
mod steps;
mod tracking;
mod transforms;
mod whole;

pub use conditions::*;
pub use header::{Header, Transport};
pub use numbers::Comparison;
pub use options::{header_options, tcp_option};
pub use ranges::Ranges;
pub use regex::Regex;
pub use search::Search;
pub use steps::*;
pub use tracking::*;
pub use transforms::{Transform, base64_prefix, hex_pair, transformed};
pub use whole::*;
