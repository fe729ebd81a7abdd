//! SMTP's envelope, and the files that a mail has attached. Each mail is a transaction.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::mime::parameter;
use super::transaction::{Next, Output, Part, Reader, Transaction};
use super::wire::{chomp, halves, line, logged, starts_nocase};
use crate::signatures::model::{Count, Field, Side, TO_CLIENT, TO_SERVER};
use crate::signatures::rule::{base64_prefix, hex_pair};

const MOST_HEADER_BYTES: usize = 16 << 10;
const MOST_BOUNDARIES: usize = 16;
/// Every later mail gets a copy.
const LONGEST_REPEATED_HELO: usize = 512;

#[derive(Default, Serialize, Deserialize)]
pub struct Smtp {
    #[serde(with = "serde_bytes")]
    helo: Option<Vec<u8>>,
    /// The transaction of the mail that is being sent.
    mail: Option<u64>,
    /// Set between DATA and the lone dot.
    message: Option<Message>,
    /// Of a BDAT, whose bytes are no commands.
    chunk_left: usize,
    wants_tls: bool,
}

#[derive(Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Place {
    #[default]
    Headers,
    Text,
    File(Encoding),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Encoding {
    Plain,
    Base64,
    QuotedPrintable,
}

#[derive(Default, Serialize, Deserialize)]
struct Message {
    has_begun: bool,
    /// Then commands follow instead.
    is_refused: bool,
    place: Place,
    /// Those of the present part, or the base64 digits that await the rest of their group.
    #[serde(with = "serde_bytes")]
    pending: Vec<u8>,
    boundaries: Vec<Vec<u8>>,
}

/// The value, with the lines that continue it. `name` ends with its colon.
fn header<'a>(mut headers: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    while !starts_nocase(headers, name) {
        line(&mut headers)?;
    }
    let end = headers.windows(2).position(|pair| pair[0] == b'\n' && !b" \t".contains(&pair[1]));
    Some(headers.get(name.len()..end.unwrap_or(headers.len()))?.trim_ascii())
}

impl Message {
    fn read_line(&mut self, line: &[u8], part: &mut Part, limit: usize) {
        let text = chomp(line);
        self.has_begun = true;
        if text.strip_prefix(b"--").is_some_and(|rest| self.boundaries.iter().any(|ours| rest.starts_with(ours))) {
            self.end_part(part);
            (self.place, self.pending) = (Place::Headers, Vec::new());
            return;
        }
        match self.place {
            Place::Headers if text.is_empty() => self.end_headers(part),
            Place::Headers if self.pending.len() < MOST_HEADER_BYTES => self.pending.extend_from_slice(line),
            Place::File(encoding) if part.body.len() < limit => {
                self.decode(encoding, line, &mut part.body);
                part.is_changed = true;
            }
            _ => {}
        }
    }

    fn end_part(&mut self, part: &mut Part) {
        let (Place::File(encoding), Some((_, file))) = (self.place, part.sections.last_mut()) else { return };
        // The line end before a boundary belongs to that.
        let len = if encoding == Encoding::Base64 {
            part.body.extend(base64_prefix(&self.pending));
            part.body.len()
        } else {
            chomp(&part.body).len()
        };
        file.end = len.max(file.start);
    }

    fn end_headers(&mut self, part: &mut Part) {
        let headers = std::mem::take(&mut self.pending);
        let boundary = parameter(&headers, b"boundary=").filter(|_| self.boundaries.len() < MOST_BOUNDARIES);
        self.boundaries.extend(boundary.map(<[u8]>::to_vec));
        let encoding = match header(&headers, b"content-transfer-encoding:") {
            Some(name) if starts_nocase(name, b"base64") => Encoding::Base64,
            Some(name) if starts_nocase(name, b"quoted-printable") => Encoding::QuotedPrintable,
            _ => Encoding::Plain,
        };
        let kind = header(&headers, b"content-type:").unwrap_or_default();
        let stated = header(&headers, b"content-disposition:").and_then(|value| parameter(value, b"filename="));
        // A forwarded mail starts with headers of its own.
        self.place = if starts_nocase(kind, b"message/") { Place::Headers } else { Place::Text };
        if let Some(name) = stated.or_else(|| parameter(kind, b"name=")) {
            part.add(Field::FileName, name);
            part.sections.push((Field::FileData, part.body.len()..usize::MAX));
            self.place = Place::File(encoding);
        }
    }

    fn decode(&mut self, encoding: Encoding, mut line: &[u8], file: &mut Vec<u8>) {
        match encoding {
            Encoding::Plain => file.extend_from_slice(line),
            Encoding::Base64 => {
                self.pending.extend(line.iter().filter(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte)));
                file.extend(base64_prefix(self.pending.drain(..self.pending.len() / 4 * 4).as_slice()));
            }
            Encoding::QuotedPrintable => {
                line = chomp(line).strip_suffix(b"=").unwrap_or(line);
                while let Some(&byte) = line.split_off_first() {
                    let escaped = hex_pair(line).filter(|_| byte == b'=');
                    line = &line[escaped.map_or(0, |_| 2)..];
                    file.push(escaped.unwrap_or(byte));
                }
            }
        }
    }
}

impl Smtp {
    fn part<'a>(&mut self, out: &'a mut Output) -> Option<&'a mut Part> {
        let id = *self.mail.get_or_insert_with(|| {
            let mail = out.begin();
            mail.parts[TO_CLIENT].finish();
            self.helo.iter().for_each(|name| mail.parts[TO_SERVER].add(Field::Helo, name));
            mail.id
        });
        out.found.part(id, TO_SERVER)
    }

    fn end_mail(&mut self, out: &mut Output) {
        let message = self.message.take();
        if let Some(part) = self.mail.take().and_then(|id| out.found.part(id, TO_SERVER)) {
            message.into_iter().for_each(|mut message| message.end_part(part));
            part.finish();
        }
        out.found.has_ended[TO_SERVER] = true;
    }

    fn read_command(&mut self, text: &[u8], out: &mut Output) -> Option<()> {
        let address = || halves(text, b':').and_then(|(_, rest)| rest.trim_ascii().split(|byte| *byte == b' ').next());
        match &text.first_chunk::<4>()?.map(|byte| byte.to_ascii_uppercase()) {
            b"EHLO" | b"HELO" if self.helo.is_none() => {
                self.helo = Some(text[4..].trim_ascii().to_vec());
                self.part(out);
                self.helo.as_mut()?.truncate(LONGEST_REPEATED_HELO);
            }
            b"MAIL" => self.part(out)?.add(Field::MailFrom, address()?),
            b"RCPT" => self.part(out)?.add(Field::RcptTo, address()?),
            b"BDAT" => {
                let mut words = str::from_utf8(text).ok()?.split_whitespace();
                self.chunk_left = words.nth(1)?.parse().ok()?;
                words.next()?.eq_ignore_ascii_case("last").then(|| self.end_mail(out));
            }
            b"DATA" if text.trim_ascii().len() == 4 => {
                self.part(out)?.settle(Field::RcptTo.bit());
                self.message = Some(Message::default());
            }
            b"RSET" => self.end_mail(out),
            b"STAR" => self.wants_tls = true,
            _ => {}
        }
        Some(())
    }
}

impl Reader for Smtp {
    fn read(&mut self, side: Side, bytes: &mut &[u8], out: &mut Output) -> Next {
        let limit = out.needs.body_limits[TO_SERVER];
        loop {
            if side == TO_SERVER {
                self.chunk_left -= bytes.split_off(..self.chunk_left.min(bytes.len())).unwrap_or_default().len();
            }
            let Some(text) = line(bytes) else { return Next::More };
            if side == TO_CLIENT {
                // A refusal may be that of an earlier command, if a 354 follows.
                if let (Some(message), [digit @ b'3'..=b'5', ..]) = (&mut self.message, text) {
                    message.is_refused = *digit != b'3' && !message.has_begun;
                }
                if self.wants_tls && text.starts_with(b"220") {
                    return Next::Switch;
                }
            } else if self.message.is_some() && chomp(text) == b"." {
                self.end_mail(out);
            } else if let Some(message) = self.message.as_mut().filter(|message| !message.is_refused) {
                let Some(part) = self.mail.and_then(|id| out.found.part(id, side)) else { continue };
                let had_room = part.body.len() < limit;
                message.read_line(text.strip_prefix(b".").unwrap_or(text), part, limit);
                out.counts.add_if(had_room && part.body.len() >= limit, Count::BodiesPastLimit);
            } else {
                self.message = None;
                self.read_command(chomp(text), out);
            }
        }
    }

    fn skip(&mut self, _: Side, _: u64, _: &mut Output) -> bool {
        true
    }

    fn log(&self, transaction: &Transaction, _: Side) -> Map<String, Value> {
        let part = &transaction.parts[TO_SERVER];
        let mut log = part.logged(&[("helo", Field::Helo), ("mail_from", Field::MailFrom)]);
        let recipients: Vec<Value> = part.all(Field::RcptTo).map(logged).collect();
        log.extend((!recipients.is_empty()).then(|| ("rcpt_to".into(), recipients.into())));
        log
    }
}
