//! The one column of a CSV that holds entries. A title and a header may come first.

use super::translation::{Translated, Translation, bare, is_length, line_starts, lines};
use crate::text::{fields, quote};

const MOST_TITLE_LINES: usize = 20;
/// No other column may have an entry in so many rows. A later one is taken for a remark.
const TELLING_ROWS: usize = 20;
/// Above a lone column, any other text may be a mistyped entry.
const LONE_HEADINGS: [&str; 9] = ["ip", "ips", "ipaddress", "ipv4", "address", "cidr", "network", "indicator", "ioc"];
/// A hosts file is no CSV, though it has tabs.
const SINKS: [&str; 4] = ["0.0.0.0", "127.0.0.1", "::", "::1"];

struct Table {
    first_line: u32,
    separator: u8,
    column: usize,
    headings: Vec<String>,
    is_entry: fn(&str) -> bool,
}

/// Quotes after a separator and a space are not CSV's, but feeds have them.
fn unquoted(cell: &str) -> &str {
    cell.trim_ascii().trim_matches('"')
}

/// `is_plain` says whether a line is a good one as it stands.
pub fn read(text: &[u8], is_entry: fn(&str) -> bool, is_plain: fn(&str) -> bool) -> Translated {
    let (mut out, mut header) = (Translation::default(), None::<(u32, String)>);
    for (number, line) in lines(text).take(MOST_TITLE_LINES) {
        let (separator, cells) = fields(line.as_bytes(), None);
        let columns: Vec<usize> = (0..cells.len()).filter(|at| is_entry(unquoted(&cells[*at]))).collect();
        let headings = header.as_ref().map(|(_, it)| fields(it.as_bytes(), Some(separator)).1).unwrap_or_default();
        let has_header = headings.len() > 1 || headings.first().is_some_and(|it| LONE_HEADINGS.contains(&&*bare(it)));
        let word = unquoted(line.split(' ').next().unwrap_or_default());
        let is_mistyped = word.starts_with(|first: char| first.is_ascii_digit()) && word.contains(['.', ':']);
        match columns[..] {
            _ if !has_header && (is_plain(&line) || cells.first().is_some_and(|it| SINKS.contains(&&**it))) => break,
            [] if is_mistyped && cells.len() < 2 => break,
            [] => header.replace((number, line.into())).into_iter().for_each(|(title, _)| out.pass_over(title)),
            [column, ..] if has_header || (columns.len() == 1 && cells.len() > 1) => {
                // A mistyped first row passes for a header.
                let doubtful = header.filter(|(_, text)| !has_header || text.contains(['.', ':']));
                doubtful.into_iter().for_each(|(line, _)| out.pass_over(line));
                return Table { first_line: number, separator, column, headings, is_entry }.take(text, out);
            }
            _ => break,
        }
    }
    Ok(None)
}

impl Table {
    fn name(&self, column: usize) -> String {
        self.headings.get(column).map_or((column + 1).to_string(), quote)
    }

    fn take(&self, text: &[u8], mut out: Translation) -> Translated {
        let starts = line_starts(text);
        let (start, mut csv) = (starts[self.first_line as usize - 1], csv::ReaderBuilder::new());
        csv.has_headers(false).flexible(true).comment(Some(b'#')).delimiter(self.separator);
        let (mut csv, mut row, mut rows) = (csv.from_reader(&text[start..]), csv::ByteRecord::new(), 0);
        while csv.read_byte_record(&mut row).unwrap_or(false) {
            let line = starts.partition_point(|at| *at < start + csv.position().byte() as usize) as u32;
            rows += 1;
            if rows <= TELLING_ROWS {
                self.check_columns(&row).map_err(|why| (line, why))?;
            }
            if self.swallows_rows(&row) {
                return Err((line, "a quote on an earlier line is not closed, and hides entries; close it".into()));
            }
            match unquoted(&String::from_utf8_lossy(row.get(self.column).unwrap_or_default())) {
                "" if row.as_slice().trim_ascii().is_empty() => {}
                "" => out.pass_over(line),
                cell => out.add(line, cell),
            }
        }
        Ok(Some(out))
    }

    fn check_columns(&self, row: &csv::ByteRecord) -> Result<(), String> {
        for (at, cell) in row.iter().enumerate().filter(|(at, cell)| *at != self.column && !cell.is_empty()) {
            let has_length = || row.get(self.column).is_some_and(|entry| entry.contains(&b'/'));
            if self.headings.get(at).is_some_and(|heading| is_length(heading)) && !has_length() {
                return Err(format!("the column {} may belong to the address; write ADDRESS/LENGTH", self.name(at)));
            } else if (self.is_entry)(unquoted(&String::from_utf8_lossy(cell))) {
                let [first, second] = [at.min(self.column), at.max(self.column)].map(|column| self.name(column));
                return Err(format!("the columns {first} and {second} could both be the list; keep only one"));
            }
        }
        Ok(())
    }

    fn swallows_rows(&self, row: &csv::ByteRecord) -> bool {
        let mut later_lines = row.iter().flat_map(|cell| cell.split(|byte| b"\r\n".contains(byte)).skip(1));
        later_lines
            .any(|line| fields(line, Some(self.separator)).1.get(self.column).is_some_and(|it| (self.is_entry)(it)))
    }
}
