//! Other programs' list formats. A file in one of them is translated to plain lines, before anything else reads it.

mod addresses;
mod columns;
mod json;
mod names;
mod translation;

pub use addresses::ADDRESSES;
pub use names::NAMES;
pub use translation::{Form, in_plain_form};
