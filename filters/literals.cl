#include "pktsieve.h"

DEFAULT(nocase, false)
DEFAULT(offset, 0)
DEFAULT(depth, 0)
DEFAULT(scope, "packet")
CHOICES(scope, "packet stream")
STREAM_IF(scope, "stream")
RULES(patterns)
SCRATCH(found)

SCAN literals_search(const packet *pkt, uint lane, uint lanes, global const pattern_set *patterns, uint offset,
                     uint depth, global pattern_match *found)
{
    text_window window = payload_window(pkt, offset, depth);
    pattern_match match = pattern_search_window(patterns, window, lane, lanes);
    // Only here is a stream's text at hand.
    if (match && pkt->pks_log.events && match > atom_max(found, match))
        PKS_ADD_FIELD(pkt, "bytes", window.text + pattern_offset(match), pks_pattern_length(match), PKS_TEXT_FIELD,
                      pattern_rule(match));
    pattern_keep_best(found, match, lanes);
}

/// Matches packets whose payload holds any of a list of byte strings.
///
/// The hit goes to the pattern that starts first, and to the longest of those that start together.
FILTER literals(const packet *pkt,
                /// A file with one pattern a line, or a list. \xNN is any byte and \\ a backslash.
                global const pattern_set *patterns,
                /// Ignore ASCII letter case.
                bool nocase,
                /// Payload bytes to skip.
                uint offset,
                /// A pattern must end within this many bytes after the offset; 0 for no limit.
                uint depth,
                /// What is searched: each packet by itself, or TCP streams and whole datagrams.
                uint scope,
                global pattern_match *found)
{
    return *found ? MATCH(pattern_rule(*found)) : NEXT;
}
