// Searching a text for a pattern_set, step by step.
//
// pks_pattern_step searches for keys at text[from..end), which is at most PKS_PATTERN_STEP long. A GPU has it from
// pattern_wide.h, and a CPU from pattern_sieve.h.

// The first match among those that end after text[0..searched).
PKS_INLINE pattern_match pks_pattern_search_in(global const pattern_set *set, global const uchar *text, uint len,
                                               uint searched, uint lane, uint lanes)
{
    // The next packet usually follows the text. After an early match, nothing else would lead the cache there.
    for (uint line = 0; line < 3; line++)
        PKS_PREFETCH(text + len + 16 + 64 * line);
    pattern_match best = NO_PATTERN;
    for (uint index = 0; index < set->class_count; index++) {
        global const pks_pattern_class *class = set->classes + index;
        uint from = sub_sat(searched + 1, class->key_len + class->most_after) + lane * PKS_PATTERN_STEP;
        uint end = sub_sat(len + 1, class->key_len);
        for (; from < (end = pks_pattern_end(class, end, best)); from += lanes * PKS_PATTERN_STEP)
            best = pks_pattern_step(set, class, text, len, from, min(end, from + PKS_PATTERN_STEP), best);
    }
    return best;
}

PKS_INLINE pattern_match pks_pattern_search(global const pattern_set *set, global const uchar *text, uint len,
                                            uint searched, uint lane, uint lanes)
{
    pattern_match best = NO_PATTERN;
    PKS_EACH_PART(pattern_set, part, set) {
        pattern_match found = pks_pattern_search_in(part, text, len, searched, lane, lanes);
        best = found >> 22 > best >> 22 ? found + first_rule : best;
    }
    return best;
}

/// The first pattern that lies within text[0..len), which must be part of a packet; the longest where several
/// start together. In a SCAN each lane searches its share; elsewhere pass lane 0 of 1.
PKS_INLINE pattern_match pattern_search(global const pattern_set *set, global const uchar *text, uint len, uint lane,
                                        uint lanes)
{
    return pks_pattern_search(set, text, len, 0, lane, lanes);
}

/// The same for a window. In a stream it skips the bytes that earlier packets brought, so the filter must match
/// whenever it finds a pattern.
PKS_INLINE pattern_match pattern_search_window(global const pattern_set *set, text_window window, uint lane, uint lanes)
{
    return pks_pattern_search(set, window.text, window.len, window.pks_searched, lane, lanes);
}

/// Keeps the better of a lane's match and the one in a SCRATCH element.
PKS_INLINE void pattern_keep_best(global pattern_match *best, pattern_match match, uint lanes)
{
    if (match && lanes == 1)
        *best = max(*best, match);
    else if (match)
        atom_max(best, match);
}
