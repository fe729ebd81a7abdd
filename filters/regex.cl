#include "pktsieve.h"

DEFAULT(nocase, false)
DEFAULT(syntax, "rust")
CHOICES(syntax, "rust pcre")
DEFAULT(offset, 0)
DEFAULT(depth, 0)
DEFAULT(scope, "packet")
CHOICES(scope, "packet stream")
STREAM_IF(scope, "stream")
RULES(patterns)
SCRATCH(scan)

SCAN regex_start(const packet *pkt, uint lane, uint lanes, global const regex_set *patterns, uint offset, uint depth,
                 global regex_scan *scan)
{
    regex_window_start(patterns, payload_window(pkt, offset, depth), lane, lanes, scan);
}

SCAN regex_finish(const packet *pkt, uint lane, uint lanes, global const regex_set *patterns, uint offset, uint depth,
                  global regex_scan *scan)
{
    regex_window_finish(patterns, payload_window(pkt, offset, depth), lane, lanes, scan);
}

/// Matches packets whose payload holds a match for any of a list of regular expressions.
///
/// The hit goes to the first line of the list that matches.
FILTER regex(const packet *pkt,
             /// A file with one regex a line, or a list.
             global const regex_set *patterns,
             /// Ignore ASCII letter case, as if each regex began with (?i).
             bool nocase,
             /// How the list is read: as Rust's regex crate does with Unicode off, or as PCRE does, /.../flags included.
             uint syntax,
             /// Payload bytes to skip. ^ matches after them.
             uint offset,
             /// How many bytes after the offset are searched; 0 for no limit. $ matches after them.
             uint depth,
             /// What is searched: each packet by itself, or TCP streams and whole datagrams.
             uint scope,
             global regex_scan *scan)
{
    uint rule = regex_scan_rule(scan);
    return rule == NO_RULE ? NEXT : MATCH(rule);
}
