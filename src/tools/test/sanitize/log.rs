//! Reads what Oclgrind and its debugger print.

use super::simulate::{MARK, Mark};

/// One of Oclgrind's complaints.
#[derive(Debug, Default)]
pub struct Complaint {
    pub headline: String,
    /// Files and lines: one, or two for a race.
    pub places: Vec<(String, usize)>,
    /// Functions and their lines, innermost first. Races have none, being found after the launch.
    pub stack: Vec<(String, usize)>,
}

/// Takes the output line by line.
#[derive(Default)]
pub struct Log {
    pub mark: Mark,
    pub packets: usize,
    /// pktsieve's own error, with the lines after it.
    pub error: Vec<String>,
    /// The last line that is none of the above, in case the simulator gives up.
    pub last_words: String,
    /// An instruction may draw several before the debugger shows its stack.
    open: Vec<Complaint>,
    stack: Vec<(String, usize)>,
    is_stopped: bool,
}

impl Log {
    /// Hands `report` the complaints that this line completes.
    pub fn read(&mut self, line: &str, report: &mut impl FnMut(Complaint, &Mark)) {
        if let Some(mark) = line.strip_prefix(MARK).and_then(|json| serde_json::from_str::<Mark>(json).ok()) {
            self.finish(report);
            self.packets += mark.packets;
            self.mark = mark;
        } else if line.starts_with("pktsieve: error: ") || !self.error.is_empty() {
            self.error.push(line.trim_start_matches("pktsieve: error: ").to_owned());
        } else if line.starts_with("\tKernel: ") {
            // Nothing but the line after it tells a headline from a filter's printf.
            self.open.push(Complaint { headline: self.last_words.clone(), ..Complaint::default() });
        } else if let Some(place) = place(line) {
            self.open.last_mut().into_iter().for_each(|complaint| complaint.places.push(place.clone()));
        } else if line.starts_with("In function ") {
            self.is_stopped = true;
        } else if let Some((depth, frame)) = frame(line) {
            // The debugger also stops as each launch starts, which ends the races of the launch before.
            self.stack.extend(self.is_stopped.then_some(frame));
            if depth == 0 {
                self.finish(report);
            }
        } else if !line.is_empty() && !line.starts_with('\t') {
            line.clone_into(&mut self.last_words);
        }
    }

    pub fn finish(&mut self, report: &mut impl FnMut(Complaint, &Mark)) {
        for complaint in self.open.drain(..) {
            let is_here = complaint.places.len() == 1
                && self.stack.first().is_some_and(|(_, line)| *line == complaint.places[0].1);
            report(Complaint { stack: if is_here { self.stack.clone() } else { Vec::new() }, ..complaint }, &self.mark);
        }
        self.stack.clear();
        self.is_stopped = false;
    }
}

/// From "\tAt line 9 (column 29) of mine.cl:".
fn place(line: &str) -> Option<(String, usize)> {
    let (number, rest) = line.strip_prefix("\tAt line ")?.split_once(' ')?;
    Some((rest.split_once("of ")?.1.strip_suffix(':')?.to_owned(), number.parse().ok()?))
}

/// From "#2 helper(pkt=0xf00000000) at line 4".
fn frame(line: &str) -> Option<(usize, (String, usize))> {
    let (depth, rest) = line.strip_prefix('#')?.split_once(' ')?;
    let (function, number) = (rest.split_once('(')?.0, rest.rsplit_once(" at line ")?.1);
    Some((depth.parse().ok()?, (function.to_owned(), number.parse().ok()?)))
}
