//! What rules, protocols and flows all speak of.

mod counts;
mod fields;
mod flow;
mod packet;
mod settings;

pub use counts::{Count, Counts};
pub use fields::{App, Apps, BOTH_SIDES, Field, Fields, Side, Sides, TO_CLIENT, TO_SERVER};
pub use flow::FlowState;
pub use packet::*;
pub use settings::Settings;
