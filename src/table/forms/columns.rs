//! The one column of a CSV that holds entries. A title and a header may come first.

use super::translation::{Translated, Translation, lines};
use crate::table::list_file::split_lines;
use crate::text::{fields, quote};

const MOST_TITLE_LINES: usize = 20;
/// Above a lone column, any other text may be a mistyped entry.
const LONE_HEADINGS: [&str; 9] = ["ip", "ips", "ipaddress", "ipv4", "address", "cidr", "network", "indicator", "ioc"];
/// A hosts file is no CSV, though it has tabs.
const SINKS: [&str; 4] = ["0.0.0.0", "127.0.0.1", "::", "::1"];

/// `is_plain` says whether a line is a good one as it stands.
pub fn read(text: &[u8], is_entry: fn(&str) -> bool, is_plain: fn(&str) -> bool) -> Translated {
    let (mut out, mut header) = (Translation::default(), None::<String>);
    for (number, line) in lines(text).take(MOST_TITLE_LINES) {
        let (separator, cells) = fields(line.as_bytes(), None);
        let columns: Vec<usize> = (0..cells.len()).filter(|at| is_entry(&cells[*at])).collect();
        let headings = header.as_ref().map(|header| fields(header.as_bytes(), Some(separator)).1).unwrap_or_default();
        let bare = |heading: &String| heading.replace(['_', ' ', '-'], "").to_lowercase();
        let has_header = headings.len() > 1 || headings.first().is_some_and(|it| LONE_HEADINGS.contains(&&*bare(it)));
        match columns[..] {
            _ if is_plain(&line) && !has_header => break,
            _ if cells.first().is_some_and(|cell| SINKS.contains(&&**cell)) => break,
            [] if line.trim_start_matches('"').starts_with(|first: char| first.is_ascii_digit()) && cells.len() < 2 => {
                break;
            }
            [] => {
                out.pass_over(number);
                header = Some(line.into());
            }
            [column] if cells.len() > 1 || has_header => return Ok(Some(take(text, number, separator, column, out))),
            [first, second, ..] if has_header => {
                let name = |at: usize| headings.get(at).map_or((at + 1).to_string(), quote);
                let why =
                    format!("the columns {} and {} could both be the list; keep only one", name(first), name(second));
                return Err((number, why));
            }
            _ => break,
        }
    }
    Ok(None)
}

fn take(text: &[u8], first_line: u32, separator: u8, column: usize, mut out: Translation) -> Translation {
    let starts: Vec<usize> = split_lines(text).map(|line| line.as_ptr().addr() - text.as_ptr().addr()).collect();
    let (start, mut csv, mut row) =
        (starts[first_line as usize - 1], csv::ReaderBuilder::new(), csv::ByteRecord::new());
    let mut csv =
        csv.has_headers(false).flexible(true).comment(Some(b'#')).delimiter(separator).from_reader(&text[start..]);
    while csv.read_byte_record(&mut row).unwrap_or(false) {
        let line = starts.partition_point(|at| *at < start + csv.position().byte() as usize) as u32;
        match row.get(column).map(<[u8]>::trim_ascii).filter(|cell| !cell.is_empty()) {
            Some(cell) => out.add(line, &String::from_utf8_lossy(cell)),
            None if row.as_slice().trim_ascii().is_empty() => {}
            None => out.pass_over(line),
        }
    }
    out
}
