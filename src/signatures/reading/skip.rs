//! Why a rule does not run.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use crate::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumIter, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    /// It is no valid rule.
    Syntax,
    /// These three are not supported.
    Keyword,
    Protocol,
    Action,
    Variable,
    Regex,
    Duplicate,
}

#[derive(Debug, Clone)]
pub struct Skip {
    pub cause: Cause,
    pub why: String,
}

pub type Parsed<T = ()> = Result<T, Skip>;

impl Cause {
    pub fn because(self, why: impl Display) -> Skip {
        Skip { cause: self, why: why.to_string() }
    }
}

impl From<&str> for Skip {
    fn from(why: &str) -> Self {
        Cause::Syntax.because(why)
    }
}

impl From<String> for Skip {
    fn from(why: String) -> Self {
        Cause::Syntax.because(why)
    }
}

pub struct Skipped {
    pub file: Arc<Path>,
    pub line: u32,
    pub sid: Option<u32>,
    pub skip: Skip,
}

impl Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sid = self.sid.map(|sid| format!(" sid {sid}:")).unwrap_or_default();
        f.write_str(&printable(&format!("{}:{}:{sid} {}", self.file.display(), self.line, self.skip.why)))
    }
}
