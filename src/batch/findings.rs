//! What filters' stages on the host have found in a batch, beside their verdicts.

use super::records::Event;

#[derive(Clone)]
pub struct Alert {
    /// One that a flow's end has brought out has none.
    pub packet: Option<u32>,
    pub sid: u32,
    pub time: u64,
    /// With only the filter, the rule and the ends.
    pub event: Event,
}

#[derive(Default, Clone)]
pub struct Findings {
    pub alerts: Vec<Alert>,
    /// Their lines in the log, if there is one.
    pub eve: Vec<u8>,
    /// What has become of the rule that is being explained, by packet and filter.
    pub explanations: Vec<(u32, usize, String)>,
    /// A packet for each time that the host agrees: see [`super::Outcome::LASTS`].
    pub lasting: Vec<u32>,
}

impl Findings {
    /// Leaves `other` empty.
    pub fn append(&mut self, other: &mut Self) {
        self.alerts.append(&mut other.alerts);
        self.lasting.append(&mut other.lasting);
        self.eve.append(&mut other.eve);
        self.explanations.append(&mut other.explanations);
    }
}
