//! Fits lines and tables into a window of any size.

use console::{Alignment, measure_text_width, pad_str, style, truncate_str};

use crate::text::printable;

/// Fixed, so that columns stay put as numbers change.
const NUMBER_WIDTH: usize = 11;
const NARROWEST_NAME: usize = 14;
/// A blank line and the headings.
const TABLE_OVERHEAD: usize = 2;

#[derive(Debug, Clone, Copy)]
pub struct Size {
    pub rows: usize,
    pub columns: usize,
}

pub struct Row {
    pub name: String,
    pub numbers: Vec<String>,
    pub is_alarming: bool,
}

/// The first heading is the names'. A narrow window loses the last columns, and a short one the last rows.
pub struct Table {
    pub headings: &'static [&'static str],
    pub rows: Vec<Row>,
}

pub fn fit(mut lines: Vec<String>, tables: &[Table], size: Size) -> Vec<String> {
    let rows = tables.iter().flat_map(|table| &table.rows);
    let longest = rows.map(|row| measure_text_width(&printable(&row.name))).max().unwrap_or(0);
    let name_width = longest.min(size.columns / 3).max(NARROWEST_NAME);
    for (table, shown) in tables.iter().zip(share(tables, size.rows.saturating_sub(lines.len()))) {
        if shown > 0 {
            lines.push(String::new());
            lines.extend(table.lines(shown, name_width, size.columns));
        }
    }
    lines.iter().take(size.rows).map(|line| clip(line, size.columns)).collect()
}

/// Deals out the lines a row at a time, so that a long table leaves room for the others.
fn share(tables: &[Table], mut lines: usize) -> Vec<usize> {
    let mut shown = vec![0; tables.len()];
    for round in 0..tables.iter().map(|table| table.rows.len()).max().unwrap_or(0) {
        let cost = if round == 0 { 1 + TABLE_OVERHEAD } else { 1 };
        for (table, shown) in tables.iter().zip(&mut shown) {
            if *shown == round && round < table.rows.len() && cost <= lines {
                *shown += 1;
                lines -= cost;
            }
        }
    }
    shown
}

impl Table {
    fn lines(&self, shown: usize, name_width: usize, columns: usize) -> Vec<String> {
        let fitting = columns.saturating_sub(name_width) / NUMBER_WIDTH;
        let line = |name: &str, numbers: &[String]| {
            let name = pad_str(&clip(name, name_width), name_width, Alignment::Left, None).into_owned();
            numbers.iter().take(fitting).fold(name, |line, number| format!("{line}{number:>NUMBER_WIDTH$}"))
        };
        let hidden = self.rows.len() - shown;
        let title = if hidden > 0 { format!("{} +{hidden}", self.headings[0]) } else { self.headings[0].to_owned() };
        let headings: Vec<String> = self.headings[1..].iter().map(|&heading| heading.to_owned()).collect();
        let rows =
            self.rows[..shown].iter().map(|row| alarm(line(&printable(&row.name), &row.numbers), row.is_alarming));
        std::iter::once(style(line(&title, &headings)).reverse().to_string()).chain(rows).collect()
    }
}

pub fn alarm(text: String, is_alarming: bool) -> String {
    if is_alarming { style(text).red().bold().to_string() } else { text }
}

fn clip(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width { text.to_owned() } else { truncate_str(text, width, "…").into_owned() }
}
