#include "pktsieve.h"

DEFAULT(nocase, false)
DEFAULT(syntax, "rust")
CHOICES(syntax, "rust pcre")
DEFAULT(offset, 0)
DEFAULT(depth, 0)
DEFAULT(scope, "packet")
CHOICES(scope, "packet stream whole_stream")
STREAM_IF(scope, "stream")
ENTRY_IF(scope, "whole_stream", "regex_whole_stream")
RULES(patterns)
SCRATCH(scan)

// The automata tell which regex matches, but not where.
static inline void regex_show_payload(const packet *pkt)
{
    event_add_text(pkt, "payload", pkt->payload, min(pkt->payload_len, 120u));
}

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
             /// whole_stream also finds matches that are longer than the context, and is slower.
             uint scope,
             global regex_scan *scan)
{
    uint rule = regex_scan_rule(scan);
    if (rule != NO_RULE)
        regex_show_payload(pkt);
    return rule == NO_RULE ? NEXT : MATCH(rule);
}

READS_STREAM
FLOW_STATE(trail)
SCRATCH(leads)
DEFAULT(on_overflow, "match")
CHOICES(on_overflow, "match count")
LENGTH(overflows, 1)

SCAN regex_whole_start(const packet *pkt, uint lane, uint lanes, global const regex_set *patterns, uint offset,
                       uint depth, global regex_scan *scan, global regex_leads *leads)
{
    text_window window = regex_follow_window(pkt, offset, depth);
    regex_window_start(patterns, window, lane, lanes, scan);
    regex_follow_scan(patterns, pkt, window, lane, leads);
}

SCAN regex_whole_finish(const packet *pkt, uint lane, uint lanes, global const regex_set *patterns, uint offset,
                        uint depth, global regex_scan *scan)
{
    regex_window_finish(patterns, regex_follow_window(pkt, offset, depth), lane, lanes, scan);
}

/// Matches flows whose streams hold a match of any length for any of a list of regular expressions.
FILTER regex_whole_stream(const packet *pkt, global const regex_set *patterns, bool nocase, uint syntax, uint offset,
                          uint depth, uint scope,
                          /// What becomes of a flow with more long matches under way than can be followed: it matches,
                          /// or it is only counted.
                          uint on_overflow,
                          /// Packets at which that was so.
                          global statistic *overflows,
                          global regex_scan *scan, global regex_leads *leads, global regex_trail *trail)
{
    bool has_overflowed;
    uint rule = min(regex_scan_rule(scan), regex_follow(patterns, pkt, leads, trail, &has_overflowed));
    if (rule != NO_RULE) {
        regex_show_payload(pkt);
        return MATCH(rule);
    }
    if (has_overflowed)
        counter_add(overflows, 1);
    return has_overflowed && on_overflow == 0 ? MATCH(NO_RULE) : NEXT;
}
