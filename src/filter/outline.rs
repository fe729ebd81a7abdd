//! Reads what stands outside all braces in a filter's file: marked functions, declarations and names.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::declarations::{self, Declaration};
use super::definition::Function;
use super::directives::Directives;
use super::lexer::{Kind, Token, split_list};
use super::parameter::Parameter;
use super::raw::RawKernel;
use super::source::Source;
use super::types::{Aliases, Role};
use crate::error::Result;
use crate::text::quote;

const MAX_PARAMETERS: usize = 64;
const MARKERS: [&str; 7] = ["FILTER", "PREPASS", "SCAN", "ORDER_KEY", "MAP_STEP", "PKS_OPENING", "PKS_STAGE"];

/// A marked function as it stands in the file.
pub struct Signature<'t, 'a> {
    pub marker: Token<'a>,
    pub name: &'a str,
    pub doc: String,
    pub parameters: Vec<&'t [Token<'a>]>,
    /// Of its body.
    pub end: usize,
    pub raw: Option<RawKernel>,
}

/// What stands outside all braces.
#[derive(Default)]
pub struct Outline<'t, 'a> {
    pub signatures: Vec<Signature<'t, 'a>>,
    pub declarations: Vec<Declaration>,
    /// Every raw kernel, and every prototype of one.
    pub kernels: Vec<Range<usize>>,
    pub aliases: Aliases<'a>,
    pub names: HashSet<String>,
    /// Macros and enumerators that are a single word.
    pub constants: HashMap<&'a str, &'a str>,
}

impl<'t, 'a> Outline<'t, 'a> {
    pub fn of(tokens: &'t [Token<'a>], directives: &Directives<'a>, source: &Source) -> Result<Self> {
        let mut outline = Self { constants: directives.constants.clone(), ..Self::default() };
        let (mut depth, mut in_enum, mut index) = (0usize, false, 0);
        let mut docs = Vec::new();
        // Where the attributes of what comes next start.
        let mut attributes = None;
        while let Some(token) = tokens.get(index) {
            let rest = &tokens[index + 1..];
            let next = rest.first().map_or("", |next| next.text);
            let is_declaration = declarations::form(token.text).is_some();
            index += 1;
            match token.text {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => (depth, in_enum) = (depth.saturating_sub(1), in_enum && depth > 1),
                name if depth == 1 && in_enum && token.is_word() && ["=", ",", "}"].contains(&next) => {
                    outline.add_name(name);
                    if let [equals, value, end, ..] = rest
                        && equals.text == "="
                        && [",", "}"].contains(&end.text)
                        && !directives.is_conditional(token.offset)
                    {
                        outline.constants.insert(name, value.text);
                    }
                }
                _ if depth > 0 => {}
                ";" => in_enum = false,
                "enum" => in_enum = true,
                // Only the compiler knows which branch counts, so such a type is measured like a structure.
                "typedef" if directives.is_conditional(token.offset) => {}
                "typedef" => outline.add_alias(rest),
                name if is_declaration && directives.is_conditional(token.offset) => {
                    return Err(source.refuse(token.offset, format!("#if has no effect on {name}; move it outside")));
                }
                "__attribute__" => attributes = attributes.or(Some(token.offset)),
                "kernel" | "__kernel" => {
                    if let Some((raw, name, parameters)) = RawKernel::read(attributes.unwrap_or(token.offset), rest) {
                        let (marker, doc, end) = (*token, doc_text(&docs), raw.whole.end);
                        outline.kernels.push(raw.whole.clone());
                        if raw.body.is_some() {
                            outline.signatures.push(Signature { marker, name, doc, parameters, end, raw: Some(raw) });
                        }
                    }
                }
                marker if MARKERS.contains(&marker) => {
                    outline.signatures.extend(Signature::read(*token, rest, doc_text(&docs), source)?);
                }
                _ if is_declaration => {
                    let (declaration, used) = Declaration::read(token, rest, source)?;
                    outline.declarations.push(declaration);
                    index += used;
                }
                name if token.is_word() && ["(", "[", "{", "=", ";"].contains(&next) => outline.add_name(name),
                _ => {}
            }
            if depth == 0 && [";", "}"].contains(&token.text) {
                attributes = None;
                if let Some(open) = outline.signatures.last_mut().filter(|last| last.end == usize::MAX) {
                    open.end = token.end();
                }
            }
            match token.kind {
                Kind::Doc if depth == 0 => docs.push(*token),
                _ if is_declaration => {}
                _ => docs.clear(),
            }
        }
        Ok(outline)
    }

    fn add_name(&mut self, name: &str) {
        if !["struct", "union"].contains(&name) && !name.starts_with(|c: char| c.is_ascii_digit()) {
            self.names.insert(name.to_owned());
        }
    }

    fn add_alias(&mut self, rest: &[Token<'a>]) {
        let plain = rest.iter().take(MAX_PARAMETERS).take_while(|token| token.is_word() || token.text == "*");
        let mut words: Vec<&str> = plain.map(|token| token.text).collect();
        if let (Some(";"), Some(name)) = (rest.get(words.len()).map(|token| token.text), words.pop()) {
            self.aliases.insert(name, words);
        }
    }
}

pub fn check_passes(passes: &[&Signature], source: &Source) -> Result<()> {
    let (mut has_scan, mut has_key, mut has_step) = (false, false, false);
    for Signature { marker, parameters, .. } in passes {
        let has_lanes =
            parameters.len() >= 3 && parameters[1..3].iter().all(|lane| lane.iter().all(|token| token.text != "*"));
        let complaint = match marker.text {
            "PREPASS" if has_scan => "every PREPASS runs before any SCAN; move it above them",
            "SCAN" if !has_lanes => "write `SCAN name(const packet *pkt, uint lane, uint lanes, ...)`",
            "ORDER_KEY" if has_key => "a second ORDER_KEY; keep one",
            "MAP_STEP" if has_step => "a second MAP_STEP; keep one",
            _ => "",
        };
        if !complaint.is_empty() {
            return Err(source.refuse(marker.offset, complaint));
        }
        has_scan |= marker.text == "SCAN";
        has_key |= marker.text == "ORDER_KEY";
        has_step |= marker.text == "MAP_STEP";
    }
    Ok(())
}

fn doc_text(tokens: &[Token]) -> String {
    let lines = tokens.iter().filter(|token| token.kind == Kind::Doc).map(|token| token.text[3..].trim());
    lines.collect::<Vec<_>>().join("\n")
}

impl<'t, 'a> Signature<'t, 'a> {
    /// `None` for a prototype.
    fn read(marker: Token<'a>, rest: &'t [Token<'a>], doc: String, source: &Source) -> Result<Option<Self>> {
        let (words, form): (&[&str], _) = match marker.text {
            "MAP_STEP" => (&["map_turn"], "(map_turn *turn, ...)`, with"),
            _ => (&["const", "packet"], "(const packet *pkt, ...)`, with `const` and"),
        };
        if let [name, open, list @ ..] = rest
            && name.is_word()
            && open.text == "("
            && let Some((parameters, used)) = split_list(list)
            && words
                .iter()
                .all(|word| parameters[0].iter().take_while(|token| token.text != "*").any(|token| token.text == *word))
        {
            let is_prototype = list.get(used).is_some_and(|token| token.text == ";");
            let signature = Self { marker, name: name.text, doc, parameters, end: usize::MAX, raw: None };
            return Ok((!is_prototype).then_some(signature));
        }
        let expected = format!("expected `{} name{form} both parentheses", marker.text);
        Err(source.refuse(marker.offset, expected))
    }

    pub fn is_entry(&self) -> bool {
        self.marker.text == "FILTER" || self.raw.is_some()
    }

    pub fn reads_packet(&self, tokens: &[Token]) -> bool {
        let packet = self.parameters[0].iter().rfind(|token| token.is_word()).map_or("", |name| name.text);
        let is_expression =
            |call: &[Token]| call[0].text == "expression_matches" && call[4].text == packet && call[5].text == ")";
        let harmless = 1 + tokens.windows(6).filter(|call| is_expression(call)).count();
        tokens.iter().filter(|token| token.text == packet).count() != harmless
    }

    /// The parameters after the first `fixed`.
    pub fn parameters(&self, fixed: usize, aliases: &Aliases<'a>, source: &Source) -> Result<Vec<Parameter>> {
        if self.parameters.len() > MAX_PARAMETERS {
            let complaint = format!("more than {MAX_PARAMETERS} parameters; gather some in a buffer");
            return Err(source.refuse(self.marker.offset, complaint));
        }
        let read = |tokens: &&[Token<'a>]| {
            let code: Vec<&Token> = tokens.iter().filter(|token| token.kind != Kind::Doc).collect();
            let place = || source.place(code.first().map_or(self.marker.offset, |token| token.offset));
            let words: Vec<&str> = code.iter().map(|token| token.text).collect();
            let plain = code.iter().all(|token| token.is_word() || token.text == "*");
            let Some((name, words)) = words.split_last().filter(|(name, _)| plain && **name != "*") else {
                return Err(place().invalid("write each parameter as `TYPE name` or `global TYPE *name`"));
            };
            let role = Role::of(words, aliases)
                .map_err(|complaint| place().invalid(format!("parameter {}: {complaint}", quote(name))))?;
            let (name, doc, spelling) = ((*name).to_owned(), doc_text(tokens), words.join(" "));
            Ok(Parameter::new(name, doc, spelling, role))
        };
        self.parameters.iter().skip(fixed).map(read).collect()
    }

    /// As a function that takes some of the filter's parameters, by name.
    pub fn pass(&self, fixed: usize, known: &[Parameter], aliases: &Aliases<'a>, source: &Source) -> Result<Function> {
        let find = |ours: Parameter| {
            let same = |theirs: &Parameter| theirs.name == ours.name && theirs.spelling == ours.spelling;
            known.iter().position(same).ok_or_else(|| {
                let parameter = quote(format!("{} {}", ours.spelling, ours.name));
                source.refuse(self.marker.offset, format!("the FILTER has no parameter {parameter}; add it there"))
            })
        };
        let parameters = self.parameters(fixed, aliases, source)?.into_iter().map(find).collect::<Result<_>>()?;
        Ok(Function { name: self.name.to_owned(), parameters })
    }
}
