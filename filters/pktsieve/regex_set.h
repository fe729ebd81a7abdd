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
            best = pks_regex_run(set, index, window, from, to, best, 0);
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
    pks_regex_candidates own;
    own.groups = 0;
    pks_regex_find_factors(set, &set->factors, window, 0, 1, &own, 0);
    for (ulong groups = own.groups; groups; groups &= groups - 1) {
        uint group = pks_lowest_bit(groups);
        best = pks_regex_run_members(set, window, own.members[group], group, PKS_REGEX_GROUPS, set->by_factors_end,
                                     own.from[group], own.to[group], best);
    }
    for (uint index = set->dfas_end; index < set->always_end; index++)
        best = pks_regex_run(set, index, window, 0, len + 1, best, 0);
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
    for (uint word = lane, words = pks_regex_end_words(set, window); word < words; word += lanes)
        for (uint members = pks_regex_fitting_ends(set, window, word); members; members &= members - 1)
            pks_regex_share(scan, set->by_factors_end + word + pks_lowest_bit(members) * words);
    pks_regex_find_factors(set, &set->factors, window, lane, lanes, 0, scan);
#else
    scan->pks_not_rule = ~pks_regex_search(set, window);
#endif
}

// Some automata, every 32 * PKS_REGEX_GROUPS from `index` up to `end`, and where their matches start.
typedef struct {
    uint index, end, from, to;
} pks_regex_task;

// How far a lane has gone through a scan's candidates.
typedef struct {
    ulong groups; // those that are left
    uint passed;  // the members of the others
} pks_regex_cursor;

// Each candidate is a task, so that lanes have equally many. The automata that always run follow, with the text cut
// into as many pieces as give every lane one. Past the last task, `end` is 0.
PKS_INLINE pks_regex_task pks_regex_take_task(global const regex_set *set, text_window window, uint lanes,
                                              global const regex_scan *scan, pks_regex_cursor *cursor, uint number)
{
    for (; cursor->groups; cursor->groups &= cursor->groups - 1) {
        uint group = pks_lowest_bit(cursor->groups), members = scan->pks_members[group];
        if (number - cursor->passed < popcount(members)) {
            for (uint skipped = cursor->passed; skipped < number; skipped++)
                members &= members - 1;
            uint pieces = scan->pks_pieces[group], shift = pks_regex_piece_shift(window);
            return (pks_regex_task){pks_lowest_bit(members) * PKS_REGEX_GROUPS + group, set->by_ends_end,
                                    pieces ? pks_lowest_bit(pieces) << shift : 0, (32 - clz(pieces)) << shift};
        }
        cursor->passed += popcount(members);
    }
    uint always = set->always_end - set->by_ends_end;
    if (!always)
        return (pks_regex_task){0, 0, 0, 0};
    uint piece_len = (window.len / max(lanes / always, 1u) + 8) & ~7u, pieces = window.len / piece_len + 1;
    uint index = set->by_ends_end + (number - cursor->passed) / pieces;
    uint from = (number - cursor->passed) % pieces * piece_len;
    return (pks_regex_task){index, index < set->always_end ? index + 1 : 0, from, from + piece_len};
}

/// The second half of a shared search.
PKS_INLINE void regex_window_finish(global const regex_set *set, text_window window, uint lane, uint lanes,
                                    global regex_scan *scan)
{
#ifdef PKS_WIDE
    const pks_team team = pks_form_team();
    pks_regex_cursor cursor = {upsample(scan->pks_groups[1], scan->pks_groups[0]), 0};
    pks_regex_task task = {0, 0, 0, 0};
    uint best = NO_RULE;
    for (uint number = lane;; task.index += 32 * PKS_REGEX_GROUPS) {
        if (task.index >= task.end)
            task = pks_regex_take_task(set, window, lanes, scan, &cursor, number), number += lanes;
        bool has_task = task.index < task.end;
        if (!pks_team_any(team, has_task))
            break;
        // A lane with no task goes along with an empty range.
        bool is_by_ends = task.index >= set->by_factors_end && task.index < set->by_ends_end;
        uint from = is_by_ends ? 0 : task.from, to = !has_task ? 0 : is_by_ends ? window.len + 1 : task.to;
        best = pks_regex_run(set, has_task ? task.index : 0, window, from, to, best, team);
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
