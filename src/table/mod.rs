//! List files compiled to flat tables that kernels read. Each kind has a twin in `filters/pktsieve/`.

mod domains;
mod edits;
mod image;
mod kind;
mod list;
mod pasted;
mod patterns;
mod prefixes;
mod regexes;
mod rules;

pub use edits::{Edited, Edits};
pub use image::{Image, Lengths, Table};
pub use kind::Kind;
pub use list::{Line, List, Options, is_signature, split_lines};
pub use patterns::read_patterns;
