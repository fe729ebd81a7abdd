//! Regexes in the shapes that intrusion detection rules have, each with a text that it matches.
//!
//! Each needs a doubled letter, or a byte that is no small letter or space, so none matches plain generated text.

use fastrand::Rng;

use super::payloads::Plant;

/// One rule in this many has no fixed text to look for.
const WITHOUT_TEXT: usize = 20;
/// One rule in this many starts with a word that the traffic really holds, and so must be tried in full.
const WITH_REAL_WORD: u8 = 10;

pub struct Signature {
    pub regex: String,
    pub plant: Plant,
}

pub fn make_up(count: usize, words: &[String], rng: &mut Rng) -> Vec<Signature> {
    let signature = |number| {
        let (regex, text) = if number % WITHOUT_TEXT == 0 { without_text(rng) } else { with_text(words, rng) };
        Signature { plant: Plant { text, starts_payload: regex.starts_with('^') }, regex }
    };
    (1..=count).map(signature).collect()
}

fn with_text(words: &[String], rng: &mut Rng) -> (String, String) {
    let [a, b, c] = [rng.u8(..WITH_REAL_WORD) == 0, false, false].map(|is_real| {
        let mut word = words[rng.usize(..words.len())].clone();
        if !is_real {
            let at = rng.usize(..word.len());
            word.insert(at, char::from(word.as_bytes()[at]));
        }
        word
    });
    let len = rng.usize(20..300);
    let filler = "Z".repeat(len);
    match rng.u8(..12) {
        0 => (format!(r"(?i)/{a}\.(php|cgi|aspx?)\?{b}=[0-9]+"), format!("/{a}.CGI?{b}=404")),
        1 => (format!("{a}.*{b}"), format!("{a}, {b}")),
        2 => (format!(r"(?i){a}:\s[^\r\n]{{{len}}}"), format!("{a}: {filler}")),
        3 => (format!("{a}.{{0,80}}{b}"), format!("{a}{}{b}", &filler[..len.min(80)])),
        4 => (format!(r"^(GET|PUT|POST) /{a}/[0-9a-f]{{8,32}}\b"), format!("PUT /{a}/deadbeef01?")),
        5 => (format!(r"(?im)^user-agent:[^\r\n]*{a}/[0-9]\.[0-9]"), format!("\nUser-Agent: ({a}/2.1)")),
        6 => (format!(r"\b({a}|{b}|{c})\s*\("), format!(";{c} (")),
        7 => (format!(r"(?m)^Host: [a-z0-9.-]+\.{a}\.test\r?$"), format!("\nHost: cdn-1.{a}.test\r\n")),
        8 => (format!(r"(?is)<{a}[^>]+{b}\s*=\s*[\x22\x27]?{c}"), format!("<{a} {b}=\"{c}")),
        9 => (format!(r"(?i){a}(\s|%20|/\*\*/)+{b}"), format!("{a}/**/%20{b}")),
        10 => (format!(r"{a}=[A-Za-z0-9+/]{{{len},}}=="), format!("{a}={filler}==")),
        _ => {
            let [x, y] = [rng.u8(1..32), rng.u8(..128)];
            let text = format!("{}\0{}\x7fsize\x01", char::from(x), char::from(y));
            (format!(r"(?s)\x{x:02x}\x00\x{y:02x}\x7f.{{4}}[\x01-\x08]"), text)
        }
    }
}

fn without_text(rng: &mut Rng) -> (String, String) {
    let (few, many, byte) = (rng.usize(3..9), rng.usize(24..64), rng.u8(0x0e..0x20));
    let (digits, odd) = ("5".repeat(few), char::from(byte));
    match rng.u8(..6) {
        0 => (format!(r"\b[0-9]{{{few}}}[ -][0-9]{{2}}[ -][0-9]{{4}}\b"), format!("({digits}-00-1234)")),
        1 => (format!(r"^\x{byte:02x}.{{{few}}}[\x01-\x08]\x00"), format!("{odd}{digits}\x04\0")),
        2 => (format!(r"\b[0-9a-f]{{{many}}}\b"), format!("({})", "0".repeat(many))),
        3 => (format!("(%[0-9a-f]{{2}}){{{few}}}[;`]"), format!("{}`", "%5c".repeat(few))),
        4 => (format!(r"\x{byte:02x}[A-Z]{{{few}}}[0-9]+\x00"), format!("{odd}{}1\0", "K".repeat(few))),
        _ => (format!(r"\x{byte:02x}[^\n]{{{many}}}\x00\x02"), format!("{odd}{}\0\x02", "k".repeat(many))),
    }
}
