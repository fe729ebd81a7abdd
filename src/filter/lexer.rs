//! Just enough of C's tokens to find a filter's functions and declarations.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A name, a keyword or a number.
    Word,
    /// A string or character literal.
    Quoted,
    /// A whole preprocessor line.
    Directive,
    /// A `///` comment.
    Doc,
    Symbol,
}

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub offset: usize,
}

impl<'a> Token<'a> {
    pub fn end(&self) -> usize {
        self.offset + self.text.len()
    }

    pub fn is_word(&self) -> bool {
        self.kind == Kind::Word
    }

    /// A directive's name, and the rest of its line.
    pub fn directive(&self) -> Option<(&'a str, &'a str)> {
        let line = self.text.strip_prefix('#')?.trim_start();
        let (name, rest) = line.split_at(line.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(line.len()));
        Some((name, rest.trim()))
    }
}

/// The tokens of `text`, without plain comments and without what `#if 0` hides.
pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut hidden_depth = 0;
    let mut offset = 0;
    while offset < text.len() {
        let (kind, len) = next_token(&text[offset..]);
        let token = kind.map(|kind| Token { kind, text: &text[offset..offset + len], offset });
        offset += len;
        let Some(token) = token else { continue };
        match (hidden_depth, token.directive()) {
            (0, Some(("if", "0"))) | (1.., Some(("if" | "ifdef" | "ifndef", _))) => hidden_depth += 1,
            (1, Some(("else" | "elif", _))) | (1.., Some(("endif", _))) => hidden_depth -= 1,
            (0, _) => tokens.push(token),
            _ => {}
        }
    }
    tokens
}

/// The kind and length of what `rest` starts with. Spaces and plain comments have no kind.
fn next_token(rest: &str) -> (Option<Kind>, usize) {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let first = rest.chars().next().unwrap_or(' ');
    if rest.starts_with("//") {
        let is_doc = rest.starts_with("///") && !rest.starts_with("////");
        (is_doc.then_some(Kind::Doc), rest.find('\n').unwrap_or(rest.len()))
    } else if let Some(comment) = rest.strip_prefix("/*") {
        (None, comment.find("*/").map_or(rest.len(), |end| end + 4))
    } else if first == '#' {
        (Some(Kind::Directive), directive_len(rest))
    } else if first == '"' || first == '\'' {
        (Some(Kind::Quoted), quoted_len(rest))
    } else if is_word(first) {
        (Some(Kind::Word), rest.find(|c| !is_word(c)).unwrap_or(rest.len()))
    } else {
        ((!first.is_whitespace()).then_some(Kind::Symbol), first.len_utf8())
    }
}

/// Up to the line's end, with continued lines, and without a comment that ends it.
fn directive_len(rest: &str) -> usize {
    let (mut at, mut end) = (1, 1);
    while at < rest.len() && !rest[at..].starts_with('\n') {
        let (kind, len) = match &rest[at..] {
            continued if continued.starts_with("\\\n") => (None, 2),
            pasting if pasting.starts_with('#') => (Some(Kind::Symbol), 1),
            other => next_token(other),
        };
        at += len;
        if kind.is_some_and(|kind| kind != Kind::Doc) {
            end = at;
        }
    }
    end
}

fn quoted_len(rest: &str) -> usize {
    let bytes = rest.as_bytes();
    let mut at = 1;
    while at < bytes.len() && bytes[at] != b'\n' {
        if bytes[at] == bytes[0] {
            return at + 1;
        }
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    at.min(bytes.len())
}

/// Splits what follows an opening parenthesis at its top-level commas. Also returns how many tokens that
/// took, with the closing parenthesis.
pub fn split_list<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(Vec<&'t [Token<'a>]>, usize)> {
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (index, token) in tokens.iter().enumerate() {
        match (token.text, depth) {
            ("," | ")", 0) => {
                items.push(&tokens[start..index]);
                start = index + 1;
                if token.text == ")" {
                    return Some((items, start));
                }
            }
            ("(" | "[" | "{", _) => depth += 1,
            (")" | "]" | "}", _) => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}
