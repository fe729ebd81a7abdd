//! One of a filter's parameters, with all that is declared about it.

use toml::Value;

use super::types::{Role, Scalar};

#[derive(Debug, Clone)]
pub struct Parameter {
    pub name: String,
    pub doc: String,
    /// The type as written.
    pub spelling: String,
    pub role: Role,
    pub default: Option<Value>,
    pub range: Option<(f64, f64)>,
    pub choices: Vec<String>,
    pub length: Option<Length>,
    /// Whether it is a `global const T *`, whatever declarations have made of its role.
    pub is_read_only: bool,
    /// Whether the host fetches it after each batch.
    pub is_output: bool,
    /// How many bytes of it, if not all.
    pub fetched: Option<Length>,
    /// The name by which the chain's other filters reach its buffer.
    pub shared: Option<String>,
    /// Whether it is state with one element for each flow.
    pub is_per_flow: bool,
    /// Set if the filter's file does not have it.
    pub implied: Option<Implied>,
}

impl Parameter {
    pub(super) fn new(name: String, doc: String, spelling: String, role: Role) -> Self {
        Self {
            is_read_only: matches!(role, Role::Input(_)),
            name,
            doc,
            spelling,
            role,
            default: None,
            range: None,
            choices: Vec::new(),
            length: None,
            is_output: false,
            fetched: None,
            shared: None,
            is_per_flow: false,
            implied: None,
        }
    }

    /// Whether it is a buffer that holds nothing from one batch to the next.
    pub fn is_transient(&self) -> bool {
        matches!(self.role, Role::Scratch(_) | Role::PerBatch(_))
    }

    /// Whether a config can set it.
    pub fn is_argument(&self) -> bool {
        !self.is_transient() && !matches!(self.role, Role::Local(_)) && !self.follows_flows()
    }

    /// Whether the flow table decides its length and who uses it.
    pub fn follows_flows(&self) -> bool {
        self.is_per_flow || self.implied.is_some()
    }

    /// Whether a config must give it.
    pub fn is_required(&self) -> bool {
        match self.role {
            Role::Scalar(Scalar::Secret) => false,
            Role::State(_) if self.length.is_some() => false,
            _ => self.default.is_none() && self.shared.is_none(),
        }
    }
}

/// The least number of elements in a buffer.
#[derive(Debug, Clone, Copy)]
pub enum Length {
    Fixed(u64),
    /// The value of the integer parameter with this index.
    Argument(usize),
}

/// A buffer that the generated kernels use on a filter's behalf.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Implied {
    Notes,
    /// These two stand for what the host keeps, which lasts as long as their values do.
    Streams,
    Volumes,
    FlowEvictions,
    DatagramEvictions,
    Conflicts,
    PastCap,
    Midstream,
    HelloVerdicts,
    UnreadHellos,
}
