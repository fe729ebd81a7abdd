//! List files compiled to flat tables that kernels read. Each kind has a twin in `filters/pktsieve/`.

mod domains;
mod edits;
mod forms;
mod hashes;
mod image;
mod kind;
mod list;
mod list_file;
mod pasted;
mod patterns;
mod prefixes;
mod regexes;
mod rules;
mod subject;

pub use domains::syntax::normalize as normalize_name;
pub use edits::{Edited, Edits};
pub use forms::in_plain_form;
pub use image::{Image, Lengths, Table};
pub use kind::Kind;
pub use list::{ADDED, Files, Line, List, Options, is_signature};
pub use list_file::{ListFile, MAX_LIST_BYTES, Standing, split_lines};
pub use patterns::read_patterns;
pub use prefixes::addresses::{Addresses, Family};
pub use subject::Subject;
