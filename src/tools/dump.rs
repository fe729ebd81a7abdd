//! `replay --dump`: saves a filter's buffer after the run, or its output after each batch.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use std::path::PathBuf;

use serde::Serializer;
use serde_json::Value;

use crate::batch::Batch;
use crate::engine::Pipeline;
use crate::error::{Error, Place, Result};
use crate::filter::records::{Record, Talker};
use crate::filter::{Chain, ChainParameter, Element, Numeric, Slot};
use crate::port::{Losses, Sink};
use crate::process::create_output;
use crate::text::{quote, suggest};

/// A buffer, and where it goes.
pub struct Dump {
    pub path: PathBuf,
    slot: Slot,
    form: Form,
    is_streamed: bool,
}

enum Form {
    Raw,
    Numbers(Numeric, Syntax),
    Talkers(Syntax),
}

#[derive(Clone, Copy)]
enum Syntax {
    Json,
    Csv,
}

impl Dump {
    /// From `FILTER.BUFFER=FILE` or `BUFFER=FILE`. Touches no file, and makes an output of a buffer that needs to be one.
    pub fn plan(request: &str, chain: &mut Chain) -> Result<Self> {
        let place = Place::flag("--dump");
        let Some((name, path)) = request.split_once('=').filter(|(_, path)| !path.is_empty()) else {
            return Err(place.invalid(format!("{} names no file; write FILTER.BUFFER=FILE", quote(request))));
        };
        let (ChainParameter { slot, parameter, .. }, element) =
            find(name.trim(), chain).map_err(|why| place.invalid(why))?;
        let is_streamed = parameter.is_transient();
        let syntaxes = [(".json", Syntax::Json), (".csv", Syntax::Csv)];
        let syntax = syntaxes.into_iter().find(|(ending, _)| path.to_lowercase().ends_with(ending));
        let form = match (syntax, element.numeric, element.record) {
            (None, ..) => Form::Raw,
            (Some((_, syntax)), Some(numeric), _) => Form::Numbers(numeric, syntax),
            (Some((_, syntax)), _, Some(Record::Talker)) if !is_streamed => Form::Talkers(syntax),
            (Some((ending, _)), ..) => {
                let (name, spelling) = (quote(name), &element.spelling);
                let complaint =
                    format!("{name} holds {spelling}, which has no {ending} form; name a .bin file for its bytes");
                return Err(place.invalid(complaint));
            }
        };
        chain.links[slot.filter].definition.parameters[slot.parameter].is_output |= is_streamed;
        Ok(Self { path: path.into(), slot, form, is_streamed })
    }

    /// Whether it takes [`Self::stream`], and not [`Self::save`].
    pub fn is_streamed(&self) -> bool {
        self.is_streamed
    }

    pub fn stream(self) -> Result<Stream> {
        let out = BufWriter::new(create_output(&self.path).map_err(|error| self.cannot_write(&error))?);
        Ok(Stream { out, dump: self, has_begun: false })
    }

    pub fn save(&self, pipeline: &Pipeline) -> Result<()> {
        let buffer = pipeline.with_buffers(|buffers| buffers.read(self.slot))?;
        self.write(&buffer).map_err(|error| self.cannot_write(&error))
    }

    fn cannot_write(&self, error: &io::Error) -> Error {
        Error::failed(format!("--dump: cannot write {}: {error}", self.path.display()))
    }

    fn write(&self, buffer: &[u8]) -> io::Result<()> {
        let mut out = BufWriter::new(create_output(&self.path)?);
        match self.form {
            Form::Raw => out.write_all(buffer)?,
            Form::Numbers(numeric, Syntax::Json) => {
                serde_json::Serializer::new(&mut out).collect_seq(numeric.decode(buffer))?;
                writeln!(out)?;
            }
            Form::Numbers(numeric, Syntax::Csv) => {
                numeric.decode(buffer).try_for_each(|element| write_row(&mut out, [element]))?;
            }
            Form::Talkers(Syntax::Json) => {
                serde_json::to_writer(&mut out, &Talker::ranked(buffer))?;
                writeln!(out)?;
            }
            Form::Talkers(Syntax::Csv) => {
                writeln!(out, "address,count")?;
                for Talker { address, count } in Talker::ranked(buffer) {
                    writeln!(out, "{address},{count}")?;
                }
            }
        }
        out.flush()
    }
}

/// Writes an output as its batches come: a record for each packet, or else for each batch.
pub struct Stream {
    dump: Dump,
    out: BufWriter<File>,
    has_begun: bool,
}

impl Stream {
    fn write(&mut self, bytes: &[u8], is_per_packet: bool) -> io::Result<()> {
        let Form::Numbers(numeric, syntax) = self.dump.form else { return self.out.write_all(bytes) };
        for record in bytes.chunks(if is_per_packet { numeric.size() } else { bytes.len().max(1) }) {
            let mut elements = numeric.decode(record);
            if let Syntax::Csv = syntax {
                write_row(&mut self.out, elements)?;
                continue;
            }
            self.out.write_all(if std::mem::replace(&mut self.has_begun, true) { b"," } else { b"[" })?;
            match is_per_packet {
                true => serde_json::to_writer(&mut self.out, &elements.next())?,
                false => serde_json::Serializer::new(&mut self.out).collect_seq(elements)?,
            }
        }
        Ok(())
    }
}

impl Sink for Stream {
    fn send(&mut self, batch: &Batch, _: &[u32]) -> Result<Losses> {
        let ours = (self.dump.slot.filter, self.dump.slot.parameter);
        if let Some((label, bytes)) = batch.outputs().find(|(label, _)| (label.filter, label.parameter) == ours) {
            self.write(bytes, label.is_per_packet).map_err(|error| self.dump.cannot_write(&error))?;
        }
        Ok(Losses::default())
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(|error| self.dump.cannot_write(&error))
    }

    fn finish(&mut self) -> Result<()> {
        if let Form::Numbers(_, Syntax::Json) = self.dump.form {
            let end = if self.has_begun { "]" } else { "[]" };
            writeln!(self.out, "{end}").map_err(|error| self.dump.cannot_write(&error))?;
        }
        self.flush()
    }
}

fn find<'a>(wanted: &str, chain: &'a Chain) -> std::result::Result<(ChainParameter<'a>, &'a Element), String> {
    let all: Vec<_> =
        chain.parameters().filter_map(|ours| Some((ours, ours.parameter.role.global_element()?))).collect();
    let is_shared = all.iter().any(|(ours, _)| ours.parameter.shared.as_deref() == Some(wanted));
    let (mut found, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|(ours, _)| match is_shared {
        true => ours.parameter.shared.as_deref() == Some(wanted),
        false => ours.full_name() == wanted || ours.parameter.name == wanted,
    });
    if found.len() > 1 && !is_shared {
        let names: Vec<String> = found.iter().map(|(ours, _)| ours.full_name()).collect();
        return Err(format!("several filters have a buffer {}; use one of: {}", quote(wanted), names.join(", ")));
    }
    // Of a shared buffer's users, one that is fetched anyway.
    found.sort_by_key(|(ours, _)| ours.parameter.is_output);
    found.pop().ok_or_else(|| {
        let remedy = suggest(wanted, others.iter().map(|(ours, _)| ours.full_name()));
        format!("{} is not a state or input buffer, nor an output; {remedy}", quote(wanted))
    })
}

/// One line of CSV, with a column for each lane.
fn write_row(out: &mut impl Write, elements: impl IntoIterator<Item = Value>) -> io::Result<()> {
    let mut comma = "";
    for element in elements {
        for lane in element.as_array().map_or(std::slice::from_ref(&element), Vec::as_slice) {
            match lane {
                Value::String(not_finite) => write!(out, "{comma}{not_finite}")?,
                number => write!(out, "{comma}{number}")?,
            }
            comma = ",";
        }
    }
    writeln!(out)
}
