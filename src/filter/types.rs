//! What a parameter's C type says about the argument that it takes.

use std::collections::HashMap;

use super::number::Numeric;
use super::records::Record;
use crate::table;
use crate::text::quote;

/// How deep one typedef may refer to another.
const MAX_ALIAS_DEPTH: usize = 16;

#[derive(Debug, Clone)]
pub enum Role {
    Scalar(Scalar),
    /// `global const T *`: uploaded once.
    Input(Element),
    /// `global T *`: lasts across batches.
    State(Element),
    /// `global T *` declared `SCRATCH` or `OUTPUT`: one element for each packet.
    Scratch(Element),
    /// The same with a `LENGTH`: one buffer, zeroed before each batch.
    PerBatch(Element),
    /// `local T *`: a work-group's memory in a raw kernel.
    Local(Element),
    Table(&'static table::Kind),
    Signatures,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    Number(Numeric),
    Bool,
    Duration,
    Ports,
    /// Random unless it is given.
    Secret,
    Rate,
    /// In the unit of the filter's first rate.
    Burst,
    /// tcpdump syntax. It is compiled into the kernel, so the value carried is unused.
    Expression,
    /// Only the host reads it, so the same holds.
    Setting,
}

/// What a buffer holds.
#[derive(Debug, Clone)]
pub struct Element {
    pub spelling: String,
    /// `None` for a structure.
    pub numeric: Option<Numeric>,
    pub record: Option<Record>,
}

impl Element {
    /// The same for every spelling of one type.
    pub fn name(&self) -> String {
        self.numeric.filter(|_| self.record.is_none()).map_or_else(|| self.spelling.clone(), |numeric| numeric.c_name())
    }

    /// `None` for a structure whose size only the compiler knows.
    pub fn size(&self) -> Option<usize> {
        self.numeric.map(|numeric| numeric.size()).or(self.record.map(Record::size))
    }
}

impl Scalar {
    /// The type that carries it into a kernel.
    pub fn carrier(&self) -> String {
        match self {
            Self::Number(numeric) => numeric.c_name(),
            Self::Bool => "uchar".to_owned(),
            Self::Duration | Self::Secret | Self::Rate | Self::Burst => "ulong".to_owned(),
            Self::Ports | Self::Expression | Self::Setting => "uint".to_owned(),
        }
    }
}

/// A file's plain typedefs: each name, and the words that it stands for.
pub type Aliases<'a> = HashMap<&'a str, Vec<&'a str>>;

impl Role {
    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Scalar(Scalar::Number(numeric)) if numeric.is_integer())
    }

    /// What it holds, if it is a buffer that the host can read.
    pub fn global_element(&self) -> Option<&Element> {
        match self {
            Self::Input(element) | Self::State(element) | Self::Scratch(element) | Self::PerBatch(element) => {
                Some(element)
            }
            _ => None,
        }
    }

    /// From the words and stars of a parameter's type.
    pub fn of(words: &[&str], aliases: &Aliases) -> Result<Self, String> {
        let words = expand(words, aliases);
        let stars = words.iter().filter(|word| **word == "*").count();
        let pointee = &words[..words.iter().position(|word| *word == "*").unwrap_or(words.len())];
        let has = |word: &str| pointee.iter().any(|ours| ours.trim_start_matches("__") == word);
        let qualifiers = ["global", "local", "const", "volatile", "private"];
        let unqualified = pointee.iter().filter(|word| !qualifiers.contains(&word.trim_start_matches("__")));
        let spelling = unqualified.copied().collect::<Vec<_>>().join(" ");
        let numeric = match spelling.as_str() {
            "" => return Err("it has no type".into()),
            "pattern_match" | "verdict" | "duration" | "statistic" => Some(Numeric::ULONG),
            other => Numeric::named(other),
        };
        if stars == 0 {
            return match (spelling.as_str(), numeric) {
                ("bool", _) => Ok(Scalar::Bool),
                ("duration", _) => Ok(Scalar::Duration),
                ("expression", _) => Ok(Scalar::Expression),
                ("pks_setting", _) => Ok(Scalar::Setting),
                ("port_set", _) => Ok(Scalar::Ports),
                ("secret", _) => Ok(Scalar::Secret),
                ("traffic_rate", _) => Ok(Scalar::Rate),
                ("traffic_burst", _) => Ok(Scalar::Burst),
                (_, Some(numeric)) => Ok(Scalar::Number(numeric)),
                _ => Err(format!(
                    "a config cannot give a {}; use a number type, bool, duration, port_set or a global pointer",
                    quote(&spelling)
                )),
            }
            .map(Self::Scalar);
        }
        if stars == 1 && has("local") && spelling != "void" {
            return Ok(Self::Local(Element { record: Record::named(&spelling), spelling, numeric }));
        }
        if stars > 1 || !has("global") || spelling == "void" {
            return Err("write `global const T *` for an input, or `global T *` for state".into());
        }
        let record = Record::named(&spelling);
        match (table::Kind::named(&spelling), has("const")) {
            (Some(kind), true) => Ok(Self::Table(kind)),
            (None, true) if spelling == "pks_signature_set" => Ok(Self::Signatures),
            (Some(_), false) => Err(format!("tables are read-only; write `global const {spelling} *`")),
            (None, true) => Ok(Self::Input(Element { spelling, numeric, record })),
            (None, false) => Ok(Self::State(Element { spelling, numeric, record })),
        }
    }
}

fn expand<'a>(words: &[&'a str], aliases: &Aliases<'a>) -> Vec<&'a str> {
    let mut words = words.to_vec();
    for _ in 0..MAX_ALIAS_DEPTH {
        let is_alias =
            |&index: &usize| aliases.contains_key(words[index]) && (index == 0 || words[index - 1] != "struct");
        let Some(index) = (0..words.len()).find(is_alias) else { break };
        words.splice(index..=index, aliases[words[index]].iter().copied());
    }
    words
}
