//! HTTP/1. Servers take much that the standard forbids, and so must this, which is why no strict parser will do.

mod body;
mod coding;
mod head;
mod uri;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::mime::parameter;
use super::transaction::{Needs, Next, Output, Part, Reader, Transaction};
use super::wire::{chomp, halves, line, logged, starts_nocase};
use crate::signatures::model::{Field, Side, TO_CLIENT, TO_SERVER};
use body::{Body, Framing};
use head::Headers;

/// The fields that are open while a body is read.
const OF_BODY: u128 = Field::RequestBody.bit() | Field::FileData.bit() | Field::FileName.bit();
const LONGEST_METHOD: usize = 16;

#[derive(Default, Serialize, Deserialize)]
enum State {
    #[default]
    FirstLine,
    /// With how many bytes of whole lines have come, and whether they follow a status such as 100.
    Headers(usize, bool),
    Body(Box<Body>),
    /// After a gap, until a packet starts like a message.
    Lost,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Http {
    /// These two are by side. The transaction of its present message, or else of its next.
    ids: [u64; 2],
    states: [State; 2],
}

fn is_first_line(side: Side, text: &[u8]) -> bool {
    match side {
        TO_SERVER => halves(text, b' ').is_some_and(|(method, _)| {
            (3..=LONGEST_METHOD).contains(&method.len()) && method.iter().all(u8::is_ascii_uppercase)
        }),
        _ => starts_nocase(text.trim_ascii_start(), b"http"),
    }
}

/// Whether a line, which may be cut short, could be a message's first.
fn may_be_first_line(side: Side, text: &[u8]) -> bool {
    let text = text.trim_ascii_start();
    if side == TO_CLIENT {
        return !text.is_empty() && text.iter().zip(b"HTTP").all(|(ours, theirs)| ours.eq_ignore_ascii_case(theirs));
    }
    let method = text.iter().take_while(|byte| byte.is_ascii_uppercase() || b"-_".contains(byte)).count();
    let names_protocol = chomp(text).last_chunk::<9>().is_some_and(|end| starts_nocase(end, b" HTTP/"));
    let is_usual = text.get(method).map_or(method > 0, |next| method >= 3 && b" \t".contains(next));
    // Where a packet ends must not decide what a line is.
    let word = text
        .iter()
        .take(LONGEST_METHOD)
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
        .count();
    let is_cut =
        word > 0 && !text.ends_with(b"\n") && matches!(text[word..], [] | [b' '] | [b' ', b'/' | b'*' | b'h', ..]);
    names_protocol || is_usual || is_cut
}

/// What follows a message and is none itself. Malware sends bodies that it has not announced.
fn surplus(side: Side, rest: &[u8]) -> &[u8] {
    let lines = rest.split_inclusive(|byte| *byte == b'\n').take_while(|text| !may_be_first_line(side, text));
    Some(&rest[..lines.map(<[u8]>::len).sum()]).filter(|bytes| !bytes.trim_ascii().is_empty()).unwrap_or_default()
}

/// Gives the fields of the headers second values, which have the trailers too.
fn add_trailers(part: &mut Part, side: Side, trailers: &[u8], needs: &Needs) {
    let raw = part.get(Field::RawHeader).unwrap_or_default();
    let (joined, raw) = ([chomp(raw), trailers].concat(), [raw, trailers, b"\r\n"].concat());
    Headers::read(&joined).add_fields(part, side, &raw, needs);
}

/// How long the headers are with their empty line, or else how far they have been searched for it.
fn headers_len(bytes: &[u8], searched: usize) -> Result<usize, usize> {
    let mut rest = bytes.get(searched..).unwrap_or_default();
    while let Some(text) = line(&mut rest) {
        if chomp(text).is_empty() {
            return Ok(bytes.len() - rest.len());
        }
    }
    Err(bytes.len() - rest.len())
}

impl Http {
    /// Begins one for a request, and for a response that had none.
    fn transaction<'a>(&mut self, side: Side, out: &'a mut Output) -> &'a mut Transaction {
        let open = &out.found.open;
        let first = open.partition_point(|ours| ours.id < self.ids[side]);
        match (first..open.len()).find(|at| !open[*at].parts[side].is_done()) {
            Some(at) => {
                self.ids[side] = open[at].id;
                &mut out.found.open[at]
            }
            None => {
                let fresh = out.begin();
                self.ids[side] = fresh.id;
                if side == TO_CLIENT {
                    fresh.parts[TO_SERVER].finish();
                }
                fresh
            }
        }
    }

    fn end_message(&mut self, side: Side, out: &mut Output) -> State {
        out.found.part(self.ids[side], side).into_iter().for_each(Part::finish);
        self.ids[side] += 1;
        out.found.has_ended[side] = true;
        State::FirstLine
    }

    fn read_first_line(&mut self, side: Side, text: &[u8], out: &mut Output) -> State {
        if text.trim_ascii().is_empty() {
            return State::FirstLine;
        } else if side == TO_CLIENT && matches!(head::status_of(text), Some(100 | 102 | 103)) {
            // It has a transaction to itself, as the request still awaits its answer.
            let parts = &mut out.begin().parts;
            head::add_status_line(&mut parts[TO_CLIENT], text);
            parts.iter_mut().for_each(Part::finish);
            return State::Headers(0, true);
        }
        let part = &mut self.transaction(side, out).parts[side];
        part.reserve(3 * text.len() + 32, 6);
        if side == TO_CLIENT {
            head::add_status_line(part, text);
        } else if !head::add_request_line(part, chomp(text)) && !is_first_line(side, text) {
            return self.end_message(side, out);
        }
        State::Headers(0, false)
    }

    /// `None` where the rest of the flow is no longer HTTP. `rest` has come with the headers.
    fn read_headers(&mut self, side: Side, raw: &[u8], rest: &[u8], out: &mut Output) -> Option<State> {
        let (headers, needs) = (Headers::read(raw), out.needs);
        if side == TO_CLIENT {
            self.forgo_refused_body(out);
        }
        let [request, response] = &mut self.transaction(side, out).parts;
        let mut framing = Framing::of(&headers);
        if side == TO_CLIENT {
            headers.add_fields(response, side, raw, needs);
            let status = response.get(Field::ResponseLine).and_then(head::status_of).unwrap_or(0);
            framing = match (request.get(Field::Method), status) {
                (Some(b"CONNECT"), 200..=299) => return None,
                (_, 101) if framing.is_none_or(|framing| framing == Framing::Length(0)) => return None,
                (Some(b"HEAD"), _) => None,
                (_, 204 | 304) => framing,
                _ => framing.or(Some(Framing::UntilClose)),
            };
        } else {
            headers.add_fields(request, side, raw, needs);
            if framing.is_none_or(|framing| framing == Framing::Length(0))
                && request.get(Field::Method) != Some(b"CONNECT")
            {
                framing = Some(Framing::Length(surplus(side, rest).len() as u64));
            }
        }
        let Some(framing) = framing.filter(|framing| *framing != Framing::Length(0)) else {
            return Some(self.end_message(side, out));
        };
        let stated = headers.get(b"content-disposition").filter(|_| side == TO_CLIENT);
        let stated = stated.and_then(|value| parameter(value, b"filename="));
        let path = || request.get(Field::Uri)?.split(|byte| b"?#".contains(byte)).next();
        let name = needs.has(Field::FileName).then(|| stated.or_else(path).map(<[u8]>::to_vec)).flatten();
        let part = if side == TO_SERVER { request } else { response };
        let body = Body::new(side, framing, &headers, part, needs);
        name.filter(|_| part.get(Field::FileData).is_some())
            .into_iter()
            .for_each(|name| part.add(Field::FileName, &name));
        part.settle(!OF_BODY);
        Some(State::Body(Box::new(body)))
    }

    /// A client that has asked before sending a body, and is refused, goes on with its next request.
    fn forgo_refused_body(&mut self, out: &mut Output) {
        if matches!(&self.states[TO_SERVER], State::Body(body) if body.is_held_back)
            && self.ids[TO_SERVER] == self.ids[TO_CLIENT]
        {
            let response = &self.transaction(TO_CLIENT, out).parts[TO_CLIENT];
            if matches!(response.get(Field::ResponseLine).and_then(head::status_of), Some(400..=499)) {
                self.states[TO_SERVER] = self.end_message(TO_SERVER, out);
            }
        }
    }

    /// A response that starts with no status line is all body.
    fn read_bare_body(&mut self, out: &mut Output) -> State {
        let needs = out.needs;
        let part = &mut self.transaction(TO_CLIENT, out).parts[TO_CLIENT];
        part.settle(!OF_BODY);
        State::Body(Box::new(Body::new(TO_CLIENT, Framing::UntilClose, &Headers::read(&[]), part, needs)))
    }
}

impl Reader for Http {
    fn read(&mut self, side: Side, bytes: &mut &[u8], out: &mut Output) -> Next {
        while !bytes.is_empty() {
            self.states[side] = match &mut self.states[side] {
                State::Lost if is_first_line(side, bytes) => State::FirstLine,
                State::Lost => {
                    *bytes = &[];
                    State::Lost
                }
                // A long run of blanks would be passed over again with each packet.
                State::FirstLine if bytes.first_chunk::<64>().is_some_and(|start| start.trim_ascii().is_empty()) => {
                    *bytes = bytes.trim_ascii_start();
                    State::FirstLine
                }
                State::FirstLine
                    if side == TO_CLIENT && bytes.trim_ascii_start().len() >= 4 && !is_first_line(side, bytes) =>
                {
                    let mut rest = *bytes;
                    match line(&mut rest) {
                        // Clients pass over a stray line.
                        Some(_) if starts_nocase(rest, b"http/") => {
                            *bytes = rest;
                            State::FirstLine
                        }
                        _ => self.read_bare_body(out),
                    }
                }
                State::FirstLine => match line(bytes) {
                    Some(text) => self.read_first_line(side, text, out),
                    None => break,
                },
                State::Headers(searched, is_interim) => match headers_len(bytes, *searched) {
                    Ok(len) => {
                        let raw = bytes.split_off(..len).unwrap_or_default();
                        let next =
                            if *is_interim { Some(State::FirstLine) } else { self.read_headers(side, raw, bytes, out) };
                        let Some(next) = next else {
                            self.states = [State::Lost, State::Lost];
                            return Next::Switch;
                        };
                        next
                    }
                    Err(len) => {
                        *searched = len;
                        break;
                    }
                },
                State::Body(body) => {
                    let mut forgotten = Part::default();
                    let part = out.found.part(self.ids[side], side).unwrap_or_else(|| {
                        body.keep_no_more();
                        &mut forgotten
                    });
                    if !body.read(bytes, part, out.counts) {
                        break;
                    }
                    body.keep(bytes.split_off(..surplus(side, bytes).len()).unwrap_or_default(), part, out.counts);
                    if !body.trailers.is_empty() {
                        add_trailers(part, side, &body.trailers, out.needs);
                    }
                    self.end_message(side, out)
                }
            };
        }
        Next::More
    }

    fn skip(&mut self, side: Side, len: u64, out: &mut Output) -> bool {
        let goes_on = match &mut self.states[side] {
            State::Body(body) => body.skip(len),
            state => matches!(state, State::Lost),
        };
        if !goes_on {
            if !matches!(self.states[side], State::FirstLine) || side == TO_CLIENT {
                self.end_message(side, out);
            }
            self.states[side] = State::Lost;
        }
        true
    }

    fn end(&mut self, side: Side, rest: &[u8], out: &mut Output) {
        match std::mem::take(&mut self.states[side]) {
            State::FirstLine => drop(self.read_first_line(side, rest, out)),
            State::Headers(_, false) => drop(self.read_headers(side, rest, &[], out)),
            // A body that never began is absent, not empty.
            State::Body(_) => {
                let unbegun = out.found.part(self.ids[side], side).filter(|part| part.body.is_empty());
                unbegun.into_iter().for_each(|part| part.sections.clear());
            }
            _ => {}
        }
    }

    fn memory(&self) -> usize {
        self.states.iter().map(|state| if let State::Body(body) = state { body.memory() } else { 0 }).sum()
    }

    fn log(&self, Transaction { parts: [request, response], .. }: &Transaction, _: Side) -> Map<String, Value> {
        use Field::*;
        let keys = [("hostname", Host), ("url", RawUri), ("http_user_agent", UserAgent), ("http_refer", Referer)];
        let mut log = request.logged(&keys);
        let port = request.get(RawHost).and_then(|host| host.get(uri::without_port(host).len()..)?.strip_prefix(b":"));
        let port = port.and_then(|digits| str::from_utf8(digits).ok()?.parse::<u16>().ok());
        log.extend(port.map(|port| ("http_port".into(), port.into())));
        log.extend(request.logged(&[("http_method", Method), ("protocol", Protocol)]));
        let kind = response.get(ContentType).and_then(|value| value.split(|byte| *byte == b';').next());
        log.extend(kind.map(|kind| ("http_content_type".into(), logged(kind))));
        log.extend(response.get(ResponseLine).and_then(head::status_of).map(|status| ("status".into(), status.into())));
        log.extend(response.logged(&[("redirect", Location)]));
        log.insert("length".into(), response.body.len().into());
        log
    }
}
