// Searching a text for a pattern_set, step by step.
//
// pks_pattern_step searches for keys at text[from..end), which is at most PKS_PATTERN_STEP long. A GPU has it from
// pattern_wide.h, and a CPU from pattern_sieve.h.

/// The first pattern that lies within text[0..len), which must be part of a packet; the longest where several
/// start together. In a SCAN each lane searches its share; elsewhere pass lane 0 of 1.
PKS_INLINE pattern_match pattern_search(global const pattern_set *set, global const uchar *text, uint len, uint lane,
                                        uint lanes)
{
    pattern_match best = NO_PATTERN;
    uint from = lane * PKS_PATTERN_STEP;
    for (; from < len && from <= pattern_offset(best) + set->last_key_at; from += lanes * PKS_PATTERN_STEP) {
        for (uint index = 0; index < set->class_count; index++) {
            global const pks_pattern_class *class = set->classes + index;
            if (len - from >= class->key_len)
                best = pks_pattern_step(set, class, text, len, from, min(len - class->key_len + 1, from + PKS_PATTERN_STEP), best);
        }
    }
    return best;
}

/// Keeps the better of a lane's match and the one in a SCRATCH element.
PKS_INLINE void pattern_keep_best(global pattern_match *best, pattern_match match, uint lanes)
{
    if (match && lanes == 1)
        *best = max(*best, match);
    else if (match)
        atom_max(best, match);
}
