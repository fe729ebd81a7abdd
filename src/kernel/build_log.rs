//! Brings compilers' messages into one form: `FILE:LINE:COLUMN: severity: message`, at the user's line.

use crate::text::printable;

/// One line of the log for `source`, unless it says nothing.
pub fn tidy(line: &str, source: &str) -> Option<String> {
    let line = printable(&line.replace('\t', " "));
    if line.trim().is_empty() || line.starts_with("Device ") {
        return None;
    }
    Some(severity_after_place(&line).or_else(|| follow_line_directives(&line, source)).unwrap_or(line))
}

/// Adds a line for each mistake that comes from knowing C, and not OpenCL.
pub fn with_hints(mut log: Vec<String>) -> Vec<String> {
    let from_libc =
        ["'memcmp'", "'memcpy'", "'memset'", "'strlen'", "'strncmp'", "'ntohs'", "'ntohl'", "'htons'", "'htonl'"];
    let hints = [
        (&["address space"][..], "a pointer into a packet or a buffer needs `global`, as in `global const uchar *`"),
        (&from_libc, "OpenCL C has no libc; write a loop, and read big-endian numbers with load_be16 and load_be32"),
    ];
    let applies = |(signs, _): &(&[&str], &str)| log.iter().any(|line| signs.iter().any(|sign| line.contains(sign)));
    let hints: Vec<String> = hints.into_iter().filter(applies).map(|(_, hint)| format!("hint: {hint}")).collect();
    log.extend(hints);
    log
}

/// PoCL puts the severity first.
fn severity_after_place(line: &str) -> Option<String> {
    let (severity, rest) = line.split_once(": ").filter(|(severity, _)| ["error", "warning"].contains(severity))?;
    let (place, message) = rest.split_once(": ")?;
    Some(format!("{}: {severity}: {message}", place.split(" <Spelling=").next()?))
}

/// NVIDIA counts the lines of the whole source, and ignores `#line`.
fn follow_line_directives(line: &str, source: &str) -> Option<String> {
    let (number, rest) = line.strip_prefix("<kernel>:")?.split_once(':')?;
    let number: usize = number.parse().ok()?;
    let directives = source.lines().take(number.checked_sub(1)?).zip(1..).filter_map(|(line, at)| {
        let (first, file) = line.strip_prefix("#line ")?.split_once(' ')?;
        Some((file.trim_matches('"'), first.parse::<usize>().ok()?.checked_add(number - at - 1)?))
    });
    directives.last().map(|(file, number)| format!("{file}:{number}:{rest}"))
}

#[cfg(test)]
mod tests {
    use super::tidy;

    #[test]
    fn messages_of_pocl_and_nvidia_name_the_same_place() {
        let source = "#line 1 \"header.h\"\nint a;\n#line 7 \"mine.cl\"\nint b;\nnope\n#line 1 \"generated\"\n";
        for line in ["<kernel>:5:1: error: unknown", "error: mine.cl:8:1 <Spelling=header.h:1:1>: unknown"] {
            assert_eq!(tidy(line, source).unwrap(), "mine.cl:8:1: error: unknown");
        }
    }
}
