//! Rule files to rules.
//!
//! | Files | Job |
//! |---|---|
//! | `load`, `files`, `selection`, `threshold_file` | which rules there are, and what is changed about them |
//! | `text`, `parse`, `header` | one rule |
//! | `keywords` | the table of options, whose readers are in `payload`, `bytes`, `numbers`, `state` and `requires` |
//! | `draft`, `skip` | a rule so far, and why one cannot run |

mod bytes;
mod draft;
mod files;
mod header;
mod keywords;
mod load;
mod numbers;
mod parse;
mod payload;
mod requires;
mod selection;
mod skip;
mod state;
mod text;
mod threshold_file;

pub use draft::Syntax;
pub use files::{Source, files_at, is_rule_file};
pub use load::{Loaded, Request, load};
pub use selection::Selection;
pub use skip::{Cause, Skipped};
pub use text::options_of;
