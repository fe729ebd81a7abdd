// Searching bytes for many regexes at once. src/table/regexes builds the table.
//
// An automaton runs only where a sieve cannot rule it out, and then once. Most regexes have a factor: a few short
// spellings of which every match holds one. Their automata run from just before the first that is found until no
// match is under way after the last. An anchored regex may instead be ruled out by the text's first and last bytes.
// The few that have neither run on every text.

// Runs the automata first + n * step, for each bit n of `members`. Where there are more than 32, several share a bit.
PKS_INLINE uint pks_regex_run_members(global const regex_set *set, text_window window, uint members, uint first,
                                      uint step, uint end, uint from, uint to, uint best)
{
    for (; members; members &= members - 1)
        for (uint index = first + pks_lowest_bit(members) * step; index < end; index += 32 * step)
            best = pks_regex_run(set, index, window, from, to, best);
    return best;
}

PKS_INLINE uint pks_regex_search(global const regex_set *set, text_window window)
{
    uint best = NO_RULE, len = window.len, words = pks_regex_end_words(set, window);
    for (uint index = set->by_ends_end; index < set->dfas_end; index += 2)
        best = min(best, pks_regex_walk_pair(set, index, min(index + 1, set->dfas_end - 1), window));
    for (uint word = 0; word < words; word++)
        best = pks_regex_run_members(set, window, pks_regex_fitting_ends(set, window, word), set->by_factors_end + word,
                                     words, set->by_ends_end, 0, len + 1, best);
    regex_scan own;
    own.pks_groups = 0;
    pks_regex_find_factors(set, window, 0, 1, &own, 0);
    for (uint groups = own.pks_groups; groups; groups &= groups - 1) {
        uint group = pks_lowest_bit(groups);
        best = pks_regex_run_members(set, window, own.pks_members[group], group, PKS_REGEX_GROUPS, set->by_factors_end,
                                     ~own.pks_not_from[group], own.pks_to[group], best);
    }
    for (uint index = set->dfas_end; index < set->always_end; index++)
        best = pks_regex_run(set, index, window, 0, len + 1, best);
    return best;
}

/// The first rule, by its position in the list from 0, that matches anywhere in text[0..len); or NO_RULE.
/// The text must be part of a packet. ^ and $ match at its ends.
PKS_INLINE uint regex_search(global const regex_set *set, global const uchar *text, uint len)
{
    return pks_regex_search(set, (text_window){text, len, false, false});
}

/// regex_search shared among lanes, for long texts on a GPU. Call this in one SCAN and regex_window_finish
/// in the next, with the same arguments; the filter then reads regex_scan_rule.
PKS_INLINE void regex_window_start(global const regex_set *set, text_window window, uint lane, uint lanes,
                                   global regex_scan *scan)
{
#ifdef PKS_WIDE
    pks_regex_find_factors(set, window, lane, lanes, 0, scan);
#else
    scan->pks_not_rule = ~pks_regex_search(set, window);
#endif
}

/// The second half of a shared search.
PKS_INLINE void regex_window_finish(global const regex_set *set, text_window window, uint lane, uint lanes,
                                    global regex_scan *scan)
{
#ifdef PKS_WIDE
    uint best = NO_RULE, groups = scan->pks_groups, words = pks_regex_end_words(set, window);
    // For the automata that always run, the text is cut into as many pieces as give every lane one, or else into one.
    uint always = set->always_end - set->by_ends_end, gated = words + popcount(groups);
    uint piece_len = (window.len / max(lanes / max(always, 1u), 1u) + 8) & ~7u, pieces = window.len / piece_len + 1;
    // Tasks are the words of the ends, the groups that have members, and the pieces. One call keeps lanes in step.
    for (uint task = lane; task < gated + always * pieces; task += lanes) {
        uint members = 1, first, step = 1, end, from = 0, to = window.len + 1;
        if (task < words) {
            first = set->by_factors_end + task, step = words, end = set->by_ends_end;
            members = pks_regex_fitting_ends(set, window, task);
        } else if (task < gated) {
            uint later = groups;
            for (uint skipped = words; skipped < task; skipped++)
                later &= later - 1;
            first = pks_lowest_bit(later), step = PKS_REGEX_GROUPS, end = set->by_factors_end;
            members = scan->pks_members[first], from = ~scan->pks_not_from[first], to = scan->pks_to[first];
        } else {
            first = set->by_ends_end + (task - gated) / pieces, end = first + 1;
            from = (task - gated) % pieces * piece_len, to = from + piece_len;
        }
        best = pks_regex_run_members(set, window, members, first, step, end, from, to, best);
    }
    if (best != NO_RULE)
        atomic_max(&scan->pks_not_rule, ~best);
#endif
}

/// The same two for a text that is whole.
PKS_INLINE void regex_scan_start(global const regex_set *set, global const uchar *text, uint len, uint lane, uint lanes,
                                 global regex_scan *scan)
{
    regex_window_start(set, (text_window){text, len, false, false}, lane, lanes, scan);
}

PKS_INLINE void regex_scan_finish(global const regex_set *set, global const uchar *text, uint len, uint lane,
                                  uint lanes, global regex_scan *scan)
{
    regex_window_finish(set, (text_window){text, len, false, false}, lane, lanes, scan);
}

/// What a shared search found: a rule, or NO_RULE.
PKS_INLINE uint regex_scan_rule(global const regex_scan *scan) { return min(~scan->pks_not_rule, NO_RULE); }
