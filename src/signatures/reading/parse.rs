//! Reads one rule, and works out how it is to be run.

use std::path::Path;
use std::sync::Arc;

use super::draft::{Draft, List, Subject, Syntax};
use super::header::{Kind, Sets, split};
use super::keywords;
use super::skip::{Cause, Parsed, Skip};
use super::text::{halves, options};
use crate::signatures::model::{App, Apps, BOTH_SIDES, ICMP, ICMPV6, SCTP, TCP, TO_CLIENT, TO_SERVER, UDP};
use crate::signatures::protocols::transport_of;
use crate::signatures::rule::{
    About, Action, Amount, BitUse, Condition, Header, Id, Inspection, Rule, Scope, Step, Test, Transform, Transport,
};
use crate::text::quote;

const MOST_OPTIONS: usize = 512;

pub struct Origin<'a> {
    pub file: &'a Arc<Path>,
    pub line: u32,
    pub syntax: Syntax,
    pub backtrack_limit: u32,
}

pub fn parse(text: &str, origin: &Origin, sets: &mut Sets) -> Parsed<Rule> {
    let (header, rest) = halves(text)?;
    let mut draft = begin(text, &split(header, char::is_whitespace), origin, sets)?;
    for (number, (name, value)) in options(rest).enumerate() {
        if number == MOST_OPTIONS {
            return Err(format!("the rule has more than {MOST_OPTIONS} options").into());
        }
        draft.option = number as u16;
        keywords::apply(&mut draft, name, value)
            .map_err(|skip| Skip { why: format!("{}: {}", quote(name), skip.why), ..skip })?;
    }
    finish(draft)
}

fn begin(text: &str, words: &[&str], origin: &Origin, sets: &mut Sets) -> Parsed<Draft> {
    let (action, protocol, ends) = match *words {
        [action, protocol, source, source_port, arrow, destination, port] => {
            (action, protocol, [source, source_port, arrow, destination, port])
        }
        [action, protocol] if origin.syntax == Syntax::Snort3 => (action, protocol, ["any", "any", "->", "any", "any"]),
        [_] if origin.syntax == Syntax::Snort3 => {
            return Err(Cause::Protocol.because("Snort's built-in events are not supported"));
        }
        _ => return Err("start a rule with its action, protocol, source, port, arrow, destination and port".into()),
    };
    let [source, source_port, arrow, destination, port] = ends;
    if !["->", "<>", "=>"].contains(&arrow) {
        return Err(format!("{} is no direction; write ->, <> or =>", quote(arrow)).into());
    }
    let is_silent = ["sdrop", "pass"].iter().any(|name| action.eq_ignore_ascii_case(name));
    let action: Action =
        action.parse().map_err(|_| Cause::Action.because(format!("the action {} is not supported", quote(action))))?;
    let (protocol, mut apps) = (protocol.to_ascii_lowercase(), Apps::MAX);
    let (transport, is_v6, scope) = match protocol.as_str() {
        "ip" | "pkthdr" => (Transport::Any, None, None),
        "ip4" | "ipv4" | "ip6" | "ipv6" => (Transport::Any, Some(protocol.ends_with('6')), None),
        "tcp" => (Transport::Only(TCP), None, None),
        "tcp-pkt" => (Transport::Only(TCP), None, Some(Scope::Packets)),
        "tcp-stream" => (Transport::Only(TCP), None, Some(Scope::Streams)),
        "udp" => (Transport::Only(UDP), None, None),
        "sctp" => (Transport::Only(SCTP), None, None),
        "icmp" => (Transport::Icmp, None, None),
        "icmpv4" => (Transport::Only(ICMP), None, None),
        "icmpv6" => (Transport::Only(ICMPV6), None, None),
        name => {
            let unknown = |_| Cause::Protocol.because(format!("the protocol {} is not supported", quote(name)));
            let app: App = name.parse().map_err(unknown)?;
            apps = app.bit();
            (transport_of(app), None, None)
        }
    };
    let header = Header {
        transport,
        is_v6,
        addresses: [sets.read(Kind::Addresses, source)?, sets.read(Kind::Addresses, destination)?],
        ports: [sets.read(Kind::Ports, source_port)?, sets.read(Kind::Ports, port)?],
        is_either_way: arrow == "<>",
    };
    let (message, class, category, rev, priority, target) = Default::default();
    let about = About {
        text: text.into(),
        file: Arc::clone(origin.file),
        line: origin.line,
        rev,
        message,
        class,
        category,
        priority,
        target,
    };
    let (conditions, payload, inspections, effects, host_bits, thresholds) = Default::default();
    let rule = Rule {
        header,
        sides: BOTH_SIDES,
        scope: Scope::Packets,
        conditions,
        payload,
        inspections,
        apps,
        spans_sides: arrow == "=>",
        is_lasting: true,
        is_anchored: false,
        is_urgent: false,
        is_once: apps == Apps::MAX,
        action,
        is_silent,
        effects,
        host_bits,
        thresholds,
        id: Id { sid: 0, gid: 1 },
        about: Box::new(about),
    };
    Ok(Draft::new(rule, scope, origin.syntax, origin.backtrack_limit))
}

fn finish(Draft { mut rule, mut lists, scope, minds_stream_size, .. }: Draft) -> Parsed<Rule> {
    if rule.id.sid == 0 {
        return Err("the rule has no sid; give it one above 0".into());
    }
    lists.iter_mut().for_each(|list| mark_retries(&mut list.steps));
    nest_decoded(&mut lists)?;
    for list in lists {
        add_list(&mut rule, list)?;
    }
    // Bodies are the dearest to search, and the last to come.
    rule.inspections.sort_by_key(|inspection| inspection.field.is_body());
    rule.sides &= if rule.spans_sides { 1 << TO_CLIENT } else { BOTH_SIDES };
    if rule.sides == 0 {
        return Err("its flow and its buffers are for opposite directions; to span both, write => in its header".into());
    } else if rule.apps == 0 {
        return Err(Cause::Protocol.because("its buffers are not supported for its protocol, or belong to several"));
    } else if rule.spans_sides && (rule.inspections.is_empty() || !rule.payload.is_empty()) {
        return Err(Cause::Keyword.because("a rule with => must inspect protocols' buffers, and only those"));
    } else if !rule.effects.is_empty() && rule.host_bits.iter().any(|bit| matches!(bit.usage, BitUse::Test(_))) {
        return Err(Cause::Keyword.because("a rule that tests xbits cannot change flowbits or flowint"));
    }

    let is_placed = |step: &Step| {
        !step.is_relative
            && step.content().is_some_and(|content| content.span.is_some() || content.skip != Amount::Fixed(0))
    };
    rule.scope = scope.unwrap_or(match () {
        () if rule.conditions.iter().any(|(condition, _)| condition.needs_packet()) => Scope::Packets,
        () if minds_stream_size || rule.payload.iter().any(is_placed) => Scope::PacketsAndStreams,
        () => Scope::Streams,
    });
    let mut has_moved = false;
    for step in &rule.payload {
        rule.is_anchored |= step.is_anchored(has_moved);
        has_moved |= step.moves_cursor();
    }
    rule.is_lasting &= rule.payload.iter().all(Step::is_lasting);
    rule.is_once &= rule.payload.is_empty()
        && rule.inspections.is_empty()
        && rule.conditions.iter().all(|(condition, _)| matches!(condition, Condition::App(_)))
        && rule.host_bits.iter().all(|bit| !matches!(bit.usage, BitUse::Test(_)));
    // These are the cheapest, and fail the most often.
    rule.conditions.sort_by_key(|(condition, _)| !matches!(condition, Condition::PayloadSize(_)));
    Ok(rule)
}

fn add_list(rule: &mut Rule, List { subject, side, transforms, mut steps, absent, option }: List) -> Parsed {
    match subject {
        Subject::Payload => rule.payload = steps,
        _ if steps.is_empty() && absent.is_none() => {}
        Subject::Header(get) => rule.conditions.push((Condition::PacketBytes(get, steps), option)),
        Subject::Decoded => {}
        Subject::Field(field) => {
            let sides = side.map_or(field.sides(), |side| field.sides() & 1 << side);
            let side = match sides {
                _ if !rule.spans_sides => {
                    rule.sides &= sides;
                    None
                }
                BOTH_SIDES => {
                    return Err("with =>, say whether a buffer that both sides have is to_server or to_client".into());
                }
                _ => Some(if sides == 1 << TO_SERVER { TO_SERVER } else { TO_CLIENT }),
            };
            rule.apps &= field.apps();
            for step in steps.iter_mut().filter(|_| field.is_hex() && transforms.is_empty()) {
                if let Test::Content(content) = &mut step.test {
                    content.bytes.make_ascii_lowercase();
                    content.nocase = true;
                }
            }
            rule.is_lasting &= !field.is_body()
                || (steps.iter().all(Step::is_lasting) && transforms.iter().all(Transform::is_lasting));
            let (passes_absent, passes_present) = (absent.is_some(), absent != Some(false));
            rule.inspections.push(Inspection { field, side, transforms, steps, passes_absent, passes_present, option });
        }
    }
    Ok(())
}

/// Gives each `base64_decode` the steps of the `base64_data` that follows it.
fn nest_decoded(lists: &mut [List]) -> Parsed {
    for index in (0..lists.len()).rev() {
        if matches!(lists[index].subject, Subject::Decoded) {
            let (decoded, option) = (std::mem::take(&mut lists[index].steps), lists[index].option);
            let all = lists.iter_mut().flat_map(|list| &mut list.steps);
            let decoders = all.filter(|step| step.option < option && matches!(step.test, Test::Base64 { .. }));
            match decoders.max_by_key(|step| step.option).map(|step| &mut step.test) {
                Some(Test::Base64 { steps, .. }) => drop(steps.splice(..0, decoded)),
                _ => return Err("base64_data needs a base64_decode before it".into()),
            }
        }
    }
    Ok(())
}

fn mark_retries(steps: &mut [Step]) {
    let mut is_followed = false;
    for step in steps.iter_mut().rev() {
        step.retries = is_followed && step.moves_cursor();
        is_followed = step.is_relative || (is_followed && !step.moves_cursor());
    }
}
