//! The declarations beside a filter's function, such as `DEFAULT(nocase, false)`.

use std::collections::HashMap;
use std::ops::Range;

use super::definition::{Definition, Function, Tunable};
use super::directives::Directives;
use super::lexer::{Token, split_list};
use super::number::{as_float, as_integer, without_suffix};
use super::parameter::Length;
use super::raw::Amount;
use super::source::Source;
use super::types::{Role, Scalar};
use crate::config::parse_value;
use crate::error::Result;
use crate::text::{quote, suggest};

/// How the declaration of this name is written, if there is one.
pub fn form(name: &str) -> Option<&'static str> {
    Some(match name {
        "DEFAULT" => "DEFAULT(argument, value), with the value in TOML",
        "RANGE" => "RANGE(argument, least, most), for a number",
        "CHOICES" => "CHOICES(argument, \"first second\"), for an integer",
        "LENGTH" => "LENGTH(buffer, elements), with a plain number or the name of an integer argument",
        "SCRATCH" => "SCRATCH(parameter), for a `global T *`",
        "PER_FLOW_IF" => "PER_FLOW_IF(argument, value), for a scalar",
        "STREAM_IF" => "STREAM_IF(argument, value), for a scalar",
        "FRAGMENT_PORTS_IF" => "FRAGMENT_PORTS_IF(argument, value), for a scalar",
        "ENTRY_IF" => "ENTRY_IF(argument, value, \"entry\"), for a scalar",
        "FLOW_STATE" => "FLOW_STATE(parameter), for a `global T *`",
        "OUTPUT" => "OUTPUT(parameter), for a `global T *`",
        "FETCH_BYTES" => "FETCH_BYTES(output, bytes), with a plain number or the name of an integer argument",
        "SHARED" => "SHARED(buffer), for a `global T *` or a `global const T *`",
        "TUNE" => "TUNE(name, \"4 8 16\"), with whole numbers",
        "WORK_RANGE" => "WORK_RANGE(x), (x, y) or (x, y, z)",
        "WORK_GROUP" => "WORK_GROUP(x), (x, y) or (x, y, z), without PACKETS or BYTES",
        "RULES" => "RULES(argument), for a table",
        "HEADERS_ONLY" | "WRITES_PACKET" | "PER_FLOW" | "STREAM" | "READS_STREAM" | "READS_HELLO" | "FLOW_COUNTS"
        | "FRAGMENT_PORTS" => "it without parentheses",
        _ => return None,
    })
}

pub struct Declaration {
    pub name: String,
    pub operands: Vec<String>,
    pub span: Range<usize>,
}

impl Declaration {
    /// Reads what follows the declaration's name, and says how many tokens that took.
    pub fn read(name: &Token, rest: &[Token], source: &Source) -> Result<(Self, usize)> {
        let (mut operands, mut used) = (Vec::new(), 0);
        if rest.first().is_some_and(|token| token.text == "(") {
            let (items, len) = split_list(&rest[1..])
                .ok_or_else(|| source.refuse(name.offset, format!("close the parenthesis of {}", name.text)))?;
            let text = |item: &&[Token]| Some(source.text[item.first()?.offset..item.last()?.end()].to_owned());
            operands = items.iter().filter_map(text).collect();
            used = 1 + len;
        }
        used += usize::from(rest.get(used).is_some_and(|token| token.text == ";"));
        let span = name.offset..rest[..used].last().unwrap_or(name).end();
        Ok((Self { name: name.text.to_owned(), operands, span }, used))
    }

    /// A value may be the name of one of the file's `constants`.
    pub fn apply(
        &self,
        definition: &mut Definition,
        constants: &HashMap<&str, &str>,
        directives: &Directives,
    ) -> Result<()> {
        let mut operands = self.operands.clone();
        for value in operands.iter_mut().skip(1) {
            *value = without_suffix(constants.get(value.as_str()).unwrap_or(&value.as_str())).to_owned();
        }
        let applied = match self.name.as_str() {
            "WORK_RANGE" | "WORK_GROUP" => self.shape_work(definition, constants),
            "TUNE" => self.add_tunable(definition, directives),
            _ => self.try_apply(definition, &operands),
        };
        applied.map_err(|complaint| definition.source.refuse(self.span.start, format!("{}: {complaint}", self.name)))
    }

    fn shape_work(
        &self,
        definition: &mut Definition,
        constants: &HashMap<&str, &str>,
    ) -> std::result::Result<(), String> {
        let raw = definition.raw.as_mut().ok_or("a FILTER has none; put it above a `kernel void`")?;
        let sizes = self.operands.iter().map(|text| Amount::parse(text, &definition.parameters, constants));
        let sizes: Vec<Amount> = sizes.collect::<std::result::Result<_, _>>()?;
        match (self.name.as_str(), sizes.len()) {
            ("WORK_RANGE", 1..=3) => raw.range = sizes,
            (_, 1..=3) if !sizes.iter().any(Amount::varies) => raw.group = sizes,
            _ => return Err(self.usage()),
        }
        Ok(())
    }

    fn add_tunable(&self, definition: &mut Definition, directives: &Directives) -> std::result::Result<(), String> {
        let [name, words] = self.operands.as_slice() else { return Err(self.usage()) };
        let number = |word| parse_value(without_suffix(word)).as_integer();
        let values: Option<Vec<i64>> = words.trim_matches('"').split_whitespace().map(number).collect();
        let values = values.filter(|values| !values.is_empty()).ok_or_else(|| self.usage())?;
        let parameter = find(definition, name).ok();
        match parameter.map(|index| &definition.parameters[index]) {
            Some(ours) if ours.role.is_integer() && ours.choices.is_empty() => {}
            None if directives.defaults.contains(name.as_str()) => {}
            _ => {
                return Err(format!(
                    "{} is neither an integer argument nor a macro with a default under #ifndef",
                    quote(name)
                ));
            }
        }
        definition.tunables.retain(|earlier| earlier.name != *name);
        definition.tunables.push(Tunable { name: name.clone(), parameter, values });
        Ok(())
    }

    fn try_apply(&self, definition: &mut Definition, operands: &[String]) -> std::result::Result<(), String> {
        let Some((subject, values)) = operands.split_first() else {
            match self.name.as_str() {
                "HEADERS_ONLY" => definition.headers_only = true,
                "WRITES_PACKET" => definition.writes_packet = true,
                "PER_FLOW" => definition.per_flow = Some(Vec::new()),
                "STREAM" => definition.stream = Some(Vec::new()),
                "READS_STREAM" => {
                    definition.reads_stream = true;
                    definition.stream.get_or_insert_default();
                }
                "READS_HELLO" => {
                    definition.reads_hello = true;
                    definition.opening = Some(Function { name: "pks_survey_hello".into(), parameters: Vec::new() });
                }
                "FLOW_COUNTS" => definition.counts_flows = true,
                "FRAGMENT_PORTS" => definition.fragment_ports = Some(Vec::new()),
                _ => return Err(self.usage()),
            }
            return Ok(());
        };
        let index = find(definition, subject)?;
        let parameter = &mut definition.parameters[index];
        let require = |all: &mut Option<Vec<_>>, value| all.get_or_insert_default().push((index, parse_value(value)));
        match (self.name.as_str(), values, parameter.role.clone()) {
            ("DEFAULT", [value], _) => parameter.default = Some(parse_value(value)),
            ("RANGE", [least, most], Role::Scalar(Scalar::Number(_))) => {
                let range = as_float(&parse_value(least)).zip(as_float(&parse_value(most)));
                parameter.range = Some(range.ok_or_else(|| self.usage())?);
            }
            ("CHOICES", [words], role) if role.is_integer() => {
                parameter.choices = words.trim_matches('"').split_whitespace().map(str::to_owned).collect();
            }
            ("LENGTH", [length], role) if !matches!(role, Role::Scalar(_) | Role::Table(_)) => {
                definition.parameters[index].length = Some(self.length(definition, length)?);
            }
            ("FETCH_BYTES", [bytes], role) if role.global_element().is_some() => {
                definition.parameters[index].fetched = Some(self.length(definition, bytes)?);
            }
            ("SHARED", [], role) if role.global_element().is_some() => parameter.shared = Some(subject.clone()),
            ("PER_FLOW_IF", [value], Role::Scalar(_)) => require(&mut definition.per_flow, value),
            ("STREAM_IF", [value], Role::Scalar(_)) => require(&mut definition.stream, value),
            ("FRAGMENT_PORTS_IF", [value], Role::Scalar(_)) => require(&mut definition.fragment_ports, value),
            ("ENTRY_IF", [value, entry], Role::Scalar(_)) => {
                definition.stand_ins.push(((index, parse_value(value)), entry.trim_matches('"').to_owned()));
            }
            ("FLOW_STATE", [], Role::State(_)) => parameter.is_per_flow = true,
            ("SCRATCH" | "OUTPUT", [], Role::Input(element) | Role::State(element) | Role::Scratch(element)) => {
                parameter.role = Role::Scratch(element);
                parameter.is_output |= self.name == "OUTPUT" && !parameter.is_read_only;
            }
            ("RULES", [], Role::Table(_)) => definition.rules = Some(index),
            _ => return Err(self.usage()),
        }
        Ok(())
    }

    fn length(&self, definition: &Definition, text: &str) -> std::result::Result<Length, String> {
        match (as_integer(&parse_value(text)).map(u64::try_from), find(definition, text)) {
            (Some(Ok(number)), _) => Ok(Length::Fixed(number)),
            (None, Ok(other)) if definition.parameters[other].role.is_integer() => Ok(Length::Argument(other)),
            _ => Err(self.usage()),
        }
    }

    fn usage(&self) -> String {
        format!("write {}", form(&self.name).unwrap_or_default())
    }
}

fn find(definition: &Definition, name: &str) -> std::result::Result<usize, String> {
    let names = || definition.parameters.iter().map(|parameter| &parameter.name);
    names()
        .position(|ours| ours == name)
        .ok_or_else(|| format!("the filter has no parameter {}; {}", quote(name), suggest(name, names())))
}
