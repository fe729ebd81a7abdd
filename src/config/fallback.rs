//! The choice that `default`, `on_failure` and `past_cap` share.

/// What to do with a packet that no filter decides on, or that cannot be judged.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    #[default]
    Forward,
    Drop,
}

pub const FALLBACKS: [(&str, Fallback); 2] = [("forward", Fallback::Forward), ("drop", Fallback::Drop)];
