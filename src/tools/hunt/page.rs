//! `report.html`: one page, with no script and nothing to fetch.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::net::SocketAddr;

use html_escape::encode_text;
use indicatif::{DecimalBytes, HumanCount};

use super::archive::Archive;
use super::conversations::{Conversation, Found};
use super::indicators::Indicators;
use super::records::Label;
use super::table;
use crate::text::printable;

const BARS: usize = 120;
/// A browser is slow with more. Only the lists of what was never seen and never read may be ten times as long.
const MOST_ROWS: usize = 1000;

enum Cell {
    /// It may wrap.
    Text(String),
    Word(String),
    Number(String),
    Markup(String),
}

fn count(number: u64) -> Cell {
    Cell::Number(HumanCount(number).to_string())
}

fn size(bytes: u64) -> Cell {
    Cell::Number(DecimalBytes(bytes).to_string())
}

fn second(time: u64) -> String {
    table::time(time)[..19].replace('T', " ")
}

fn cells_of(label: &Label) -> Vec<Cell> {
    vec![Cell::Text(label.text.clone()), Cell::Word(label.kind.clone()), Cell::Text(label.source.clone())]
}

/// What several conversations add up to.
#[derive(Default)]
struct Sum {
    times: Vec<u64>,
    bytes: u64,
    labels: BTreeSet<usize>,
}

impl Sum {
    fn add(&mut self, conversation: &Conversation, time: u64) {
        self.times.push(time);
        self.bytes += conversation.bytes;
        self.labels.extend(conversation.sightings.keys());
    }

    fn cells(&self) -> [Cell; 4] {
        let time = |time: Option<&u64>| Cell::Word(time.copied().map(second).unwrap_or_default());
        [count(self.times.len() as u64), size(self.bytes), time(self.times.iter().min()), time(self.times.iter().max())]
    }
}

fn busiest<K>(sums: BTreeMap<K, Sum>) -> Vec<(K, Sum)> {
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, sum)| Reverse(sum.times.len()));
    sums
}

struct Page<'a> {
    out: &'a mut dyn Write,
    found: &'a Found,
    archive: &'a Archive,
    /// The first and the last packet's time.
    span: (u64, u64),
}

pub fn write(out: &mut dyn Write, found: &Found, archive: &Archive, indicators: Option<&Indicators>) -> io::Result<()> {
    let span =
        found.files.iter().filter_map(|file| file.times).reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    let mut page = Page { out, found, archive, span: span.unwrap_or_default() };
    page.head(indicators)?;
    if found.conversations().next().is_some() {
        page.timeline().and_then(|()| page.seen()).and_then(|()| page.hosts()).and_then(|()| page.conversations())?;
    }
    indicators.map_or(Ok(()), |indicators| page.unseen(indicators))?;
    page.unread()
}

impl Page<'_> {
    fn head(&mut self, indicators: Option<&Indicators>) -> io::Result<()> {
        let Self { found, archive, .. } = *self;
        let (seen, conversations) = (HumanCount(self.by_label().len() as u64), found.conversations().count());
        let title = match indicators {
            Some(indicators) => format!("{seen} of {} indicators seen", HumanCount(indicators.all.len() as u64)),
            None => format!("Rules and entries that matched: {seen}"),
        };
        let unread = archive.refused.len() as u64 + found.total(|file| file.fault.is_some().into());
        let warning = format!(" <strong><a href=\"#unread\">Files not read to their end: {unread}.</a></strong>");
        writeln!(
            self.out,
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>pktsieve hunt: {title}</title>\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <style>\n{}</style>\n<h1>{title}</h1>\n\
             <p>Conversations in hits.pcapng: {}. Searched: {} packets, {}, in {} files{}.{}</p>",
            include_str!("page.css"),
            HumanCount(conversations as u64),
            HumanCount(found.total(|file| file.packets)),
            DecimalBytes(found.total(|file| file.bytes)),
            HumanCount(archive.files.len() as u64),
            if self.span == (0, 0) {
                String::new()
            } else {
                format!(", from {} to {} UTC", second(self.span.0), second(self.span.1))
            },
            if unread > 0 { &warning } else { "" },
        )
    }

    fn bar_of(&self, time: u64) -> usize {
        let (first, last) = self.span;
        (u128::from(time.clamp(first, last) - first) * BARS as u128 / (u128::from(last - first) + 1)) as usize
    }

    fn time_of(&self, bar: usize) -> String {
        second(self.span.0 + (u128::from(self.span.1 - self.span.0) * bar as u128 / BARS as u128) as u64)
    }

    /// Also returns the tallest bar's count.
    fn chart(&self, times: &[u64]) -> (String, u64) {
        let mut bars = BTreeMap::<usize, u64>::new();
        times.iter().for_each(|time| *bars.entry(self.bar_of(*time)).or_default() += 1);
        let most = bars.values().copied().max().unwrap_or(1);
        let bar = |(bar, count): (usize, u64)| {
            let (height, time) = ((100 * count / most).max(4), self.time_of(bar));
            format!(
                "<rect x=\"{bar}\" y=\"{}\" width=\".85\" height=\"{height}\"><title>{time}: {count}</title></rect>",
                100 - height
            )
        };
        let bars: String = bars.into_iter().map(bar).collect();
        (format!("<svg viewBox=\"0 0 {BARS} 100\" preserveAspectRatio=\"none\" role=\"img\">{bars}</svg>"), most)
    }

    fn timeline(&mut self) -> io::Result<()> {
        let first_match = |conversation: &Conversation| conversation.sightings.values().map(|seen| seen.first).min();
        let (chart, most) = self.chart(&self.found.conversations().filter_map(first_match).collect::<Vec<_>>());
        let spans = self.found.files.iter().filter_map(|file| file.times);
        let covered: BTreeSet<usize> = spans.flat_map(|(first, last)| self.bar_of(first)..=self.bar_of(last)).collect();
        let covered: String = covered.iter().map(|bar| format!("M{bar} 0h1v1h-1z")).collect();
        let axis: String = (0..=4).map(|step| format!("<span>{}</span>", self.time_of(step * BARS / 4))).collect();
        writeln!(
            self.out,
            "<h2>Timeline</h2>\n<p>Conversations by their first match; the tallest bar is {most}. \
             The strip below shows what time the captures cover.</p>\n{chart}\n\
             <svg class=\"read\" viewBox=\"0 0 {BARS} 1\" preserveAspectRatio=\"none\"><path d=\"{covered}\"/></svg>\n\
             <div class=\"axis\">{axis}</div>"
        )
    }

    fn by_label(&self) -> Vec<(usize, Sum)> {
        let mut sums = BTreeMap::<usize, Sum>::new();
        for conversation in self.found.conversations() {
            conversation
                .sightings
                .iter()
                .for_each(|(label, seen)| sums.entry(*label).or_default().add(conversation, seen.first));
        }
        busiest(sums)
    }

    fn seen(&mut self) -> io::Result<()> {
        let (sums, headings) =
            (self.by_label(), ["Indicator", "Kind", "Source", "Conversations", "Bytes", "First", "Last", "When"]);
        let row = |(label, sum): &(usize, Sum)| {
            let chart = Cell::Markup(self.chart(&sum.times).0);
            cells_of(&self.found.labels[*label]).into_iter().chain(sum.cells()).chain([chart]).collect()
        };
        let rows = sums.iter().take(MOST_ROWS).map(row).collect();
        self.table("Seen", &headings, rows, sums.len())
    }

    fn hosts(&mut self) -> io::Result<()> {
        let mut sums = BTreeMap::<_, Sum>::new();
        for (conversation, ends) in self.found.conversations().filter_map(|it| Some((it, it.ends?))) {
            let hosts = BTreeSet::from([0, 1].map(|side| ends.address(side)));
            hosts.into_iter().for_each(|host| sums.entry(host).or_default().add(conversation, conversation.first));
        }
        let sums = busiest(sums);
        let rows = sums.iter().take(MOST_ROWS).map(|(host, sum)| {
            let mut labels: Vec<_> =
                sum.labels.iter().take(3).map(|label| self.found.labels[*label].text.clone()).collect();
            labels.extend((sum.labels.len() > 3).then(|| format!("and {} more", sum.labels.len() - 3)));
            [Cell::Word(host.to_string())]
                .into_iter()
                .chain(sum.cells())
                .chain([Cell::Text(labels.join(", "))])
                .collect()
        });
        let headings = ["Host", "Conversations", "Bytes", "First", "Last", "Indicators"];
        self.table("Hosts involved", &headings, rows.collect(), sums.len())
    }

    fn conversations(&mut self) -> io::Result<()> {
        let rows = self.found.rows().take(MOST_ROWS).map(|(conversation, label, sighting)| {
            let end = |side: usize| match conversation.ends {
                Some(ends) if ends.has_ports() => SocketAddr::new(ends.address(side), ends.ports[side]).to_string(),
                ends => ends.map(|ends| ends.address(side).to_string()).unwrap_or_default(),
            };
            let protocol = conversation.ends.as_ref().map_or("no IP".into(), table::protocol);
            let name = sighting.name.clone().or(conversation.name.clone()).unwrap_or_default();
            let words = [second(conversation.first), protocol, end(0), end(1)].map(Cell::Word);
            let rest = [
                count(conversation.packets),
                size(conversation.bytes),
                Cell::Text(label.text.clone()),
                Cell::Text(name),
            ];
            words.into_iter().chain(rest).collect()
        });
        let headings = ["Start", "Protocol", "From", "To", "Packets", "Bytes", "Indicator", "Name seen"];
        self.table("Conversations", &headings, rows.collect(), self.found.rows().count())
    }

    fn unseen(&mut self, indicators: &Indicators) -> io::Result<()> {
        let unseen =
            indicators.all.iter().map(|it| &it.label).filter(|label| !self.found.labels.contains(*label)).collect();
        let lists: [(_, Vec<_>); 2] =
            [("Never seen", unseen), ("Not searched for", indicators.unsearched.iter().collect())];
        lists.into_iter().filter(|(_, labels)| !labels.is_empty()).try_for_each(|(title, labels)| {
            let rows = labels.iter().take(10 * MOST_ROWS).map(|label| cells_of(label)).collect();
            self.table(title, &["Indicator", "Kind", "Source"], rows, labels.len())
        })
    }

    fn unread(&mut self) -> io::Result<()> {
        let Self { found, archive, .. } = *self;
        let packets = found.total(|file| file.packets).max(1) as f64;
        let share = |part: u64| format!("{} ({:.2}%)", HumanCount(part), 100.0 * part as f64 / packets);
        writeln!(
            self.out,
            "<h2 id=\"unread\">What was not read</h2>\n\
             <p>Packets with no IP header, in which no address or name is found: {}.</p>\n\
             <p>Packets cut short by the capture: {}.</p>\n<p>Files outside --from and --to: {}.</p>",
            share(found.total(|file| file.without_ip)),
            share(found.total(|file| file.cut)),
            HumanCount(archive.skipped as u64)
        )?;
        let damaged = archive.files.iter().zip(&found.files);
        let damaged = damaged.filter_map(|(file, result)| Some((&file.path, file.size, result.fault.as_ref()?)));
        let all: Vec<_> = damaged.chain(archive.refused.iter().map(|(path, size, why)| (path, *size, why))).collect();
        let rows = all.iter().take(10 * MOST_ROWS).map(|(path, bytes, why)| {
            vec![Cell::Text(printable(&path.to_string_lossy())), size(*bytes), Cell::Text(printable(why))]
        });
        if all.is_empty() {
            Ok(())
        } else {
            self.table("Damaged and foreign files", &["File", "Size", "Why"], rows.collect(), all.len())
        }
    }

    fn table(&mut self, title: &str, headings: &[&str], rows: Vec<Vec<Cell>>, all: usize) -> io::Result<()> {
        let shown =
            if rows.len() < all { format!("the first {} of ", HumanCount(rows.len() as u64)) } else { String::new() };
        write!(self.out, "<h2>{title} ({shown}{})</h2>\n<div class=\"wide\"><table>\n<tr>", HumanCount(all as u64))?;
        for (heading, cell) in headings.iter().zip(rows.first().into_iter().flatten()) {
            write!(self.out, "<th{}>{heading}", if let Cell::Number(_) = cell { " class=\"number\"" } else { "" })?;
        }
        for row in rows {
            write!(self.out, "\n<tr>")?;
            row.iter().try_for_each(|cell| match cell {
                Cell::Text(text) => write!(self.out, "<td class=\"text\">{}", encode_text(text)),
                Cell::Word(text) => write!(self.out, "<td>{}", encode_text(text)),
                Cell::Number(text) => write!(self.out, "<td class=\"number\">{text}"),
                Cell::Markup(markup) => write!(self.out, "<td>{markup}"),
            })?;
        }
        writeln!(self.out, "\n</table></div>")
    }
}
