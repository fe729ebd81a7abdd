// Following regexes' matches of any length through a stream.
//
// The usual search finds each match that starts up to two strides before a packet. A text that passes a multiple of
// the stride is also searched for matches that have been under way for a whole stride, in parallel like the rest. Only
// their automata go into the flow's state, and take the next bytes in order until they have no match under way.

// Adds `len` words, or none.
PKS_INLINE void pks_regex_keep(pks_regex_states *states, uint automaton, uint value, uint bits, uint len)
{
    if (states->len + len > PKS_REGEX_STATE_WORDS) {
        states->overflows = true;
        return;
    }
    states->words[states->len] = automaton << PKS_REGEX_ROW_BITS | value;
    if (len > 1)
        states->words[states->len + 1] = bits;
    states->len += len;
}

PKS_INLINE global const pks_regex_automaton *pks_regex_followed(global const regex_set *set, uint automaton)
{
    return PKS_REGEX_PART(pks_regex_automaton, set->following.automata) + automaton;
}

// The words of the entry that starts with this one.
PKS_INLINE uint pks_regex_entry_len(global const regex_set *set, uint word)
{
    return pks_regex_followed(set, word >> PKS_REGEX_ROW_BITS)->kind == PKS_REGEX_DFA ? 1 : 2;
}

// Where an automaton takes up a text.
typedef struct {
    uint automaton, at, before;
    uint idle_from;           // from here on it stops once it has no match under way
    global const uint *words; // its state
    uint len;
    uint read;                // where the new bytes start
    global uint *rows_there;  // if set, gets the row that a DFA had there, in the place of its kept state
} pks_regex_resumption;

PKS_INLINE uint pks_regex_resume_dfa(global const regex_set *set, global const pks_regex_dfa *dfa, text_window window,
                                     pks_regex_resumption it, pks_regex_states *kept)
{
    global const uchar *classes = PKS_REGEX_PART(uchar, dfa->classes);
    global const uint *cells = PKS_REGEX_PART(uint, dfa->cells);
    const uint last_idle_row = dfa->last_idle_row;
    uint row = it.len ? pks_regex_row(it.words[0]) : dfa->starts[it.before], least = UINT_MAX;
    uint row_there = UINT_MAX;
    for (uint at = it.at; at < it.idle_from || row > last_idle_row; at++) {
        row_there = at == it.read ? row : row_there;
        if (at == window.len) {
            least = min(least, cells[row + dfa->end_column + window.cut_after]);
            if (it.rows_there && kept->len < PKS_REGEX_STATE_WORDS)
                it.rows_there[kept->len] = row_there;
            if (window.cut_after)
                pks_regex_keep(kept, it.automaton, row, 0, 1);
            break;
        }
        uint cell = cells[row + classes[window.text[at]]];
        least = min(least, cell), row = pks_regex_row(cell);
    }
    return pks_regex_cell_rule(least);
}

PKS_INLINE bool pks_regex_resume_nfa(global const regex_set *set, global const pks_regex_nfa *nfa, text_window window,
                                     pks_regex_resumption it, pks_regex_states *kept)
{
    ulong state[PKS_REGEX_MAX_WORDS], next[PKS_REGEX_MAX_WORDS], live = 0;
    for (uint index = 0; index < nfa->width; index++)
        state[index] = next[index] = 0;
    for (uint pair = 0; pair < it.len; pair += 2) {
        uint part = pks_regex_row(it.words[pair]);
        state[part / 2] |= (ulong)it.words[pair + 1] << part % 2 * 32;
        live |= pks_regex_word_bit(part / 2);
    }
    for (uint at = it.at, before = it.before; at < it.idle_from || live; at++) {
        for (uint part = 0; at == window.len && window.cut_after && part < 2 * nfa->width; part++) {
            uint bits = state[part / 2] >> part % 2 * 32;
            if (bits)
                pks_regex_keep(kept, it.automaton, part, bits, 2);
        }
        uint byte = pks_regex_byte(PKS_REGEX_PART(ushort, nfa->bytes), window, at);
        state[0] |= 1;
        ulong reached = pks_regex_spread(set, nfa, state, next, live | 1, pks_regex_contexts(before, byte >> 9));
        if (next[nfa->width - 1] & nfa->accept)
            return true;
        if (at == window.len)
            break;
        live = pks_regex_take_byte(set, nfa, state, next, reached, byte);
        before = byte >> 9;
    }
    return false;
}

// Returns the first rule that matches. The state is kept if a match is still under way where the text is cut.
static inline uint pks_regex_resume(global const regex_set *set, text_window window, pks_regex_resumption it,
                                    pks_regex_states *kept)
{
    global const pks_regex_automaton *record = pks_regex_followed(set, it.automaton);
    if (record->kind == PKS_REGEX_DFA)
        return pks_regex_resume_dfa(set, PKS_REGEX_PART(pks_regex_dfa, record->machine), window, it, kept);
    global const pks_regex_nfa *nfa = PKS_REGEX_PART(pks_regex_nfa, record->machine);
    return pks_regex_resume_nfa(set, nfa, window, it, kept) ? record->rule : NO_RULE;
}

// Keeps the automaton if a match that starts from `from` on is under way in all of the last stride, whose bytes are
// `seen`.
PKS_INLINE void pks_regex_try_following(global const regex_set *set, uint automaton, text_window window, uint from,
                                        const uint *seen, pks_regex_resumption it, pks_regex_states *kept)
{
    global const pks_regex_automaton *record = pks_regex_followed(set, automaton);
    uint last_start = window.len - PKS_REGEX_STRIDE, foreign = 0;
    for (uint word = 0; word < 8; word++)
        foreign |= seen[word] & ~record->alphabet[word];
    if (foreign || from > last_start || (record->at_start && window.cut_before))
        return;
    if (record->looks_back)
        from = pks_regex_run_start(record->alphabet, window.text, from, last_start);
    it.automaton = automaton, it.at = from, it.before = pks_regex_side_before(window, from);
    it.idle_from = record->at_start ? 1 : last_start + 1;
    pks_regex_resume(set, window, it, kept);
}

// The automata that have had a match under way in all of the text's last stride.
PKS_INLINE void pks_regex_find_long(global const regex_set *set, text_window window, global regex_leads *leads)
{
    const pks_regex_resumption fresh = {.read = window.len - leads->pks_unread, .rows_there = leads->pks_rows_before};
    pks_regex_states found = {0};
    global const pks_regex_following *following = &set->following;
    uint seen[8] = {0};
    for (uint at = window.len - PKS_REGEX_STRIDE; at < window.len; at++)
        seen[window.text[at] / 32] |= 1u << window.text[at] % 32;
    pks_regex_candidates own;
    own.groups = window.pks_searched = 0;
    pks_regex_find_factors(set, &following->factors, window, 0, 1, &own, 0);
    for (ulong groups = own.groups; groups; groups &= groups - 1) {
        uint group = pks_lowest_bit(groups);
        for (uint members = own.members[group]; members; members &= members - 1)
            for (uint index = group + pks_lowest_bit(members) * PKS_REGEX_GROUPS; index < following->by_factors_end;
                 index += 32 * PKS_REGEX_GROUPS)
                pks_regex_try_following(set, index, window, own.from[group], seen, fresh, &found);
    }
    uint end = window.cut_before ? following->loose_end : following->anchored_end;
    for (uint index = following->by_factors_end; index < end; index++)
        pks_regex_try_following(set, index, window, 0, seen, fresh, &found);
    leads->pks_states = found;
}

// Whether the scan had this DFA in this row before the new bytes. Then it has found all that would follow from it.
PKS_INLINE bool pks_regex_is_foreseen(global const regex_set *set, global const regex_leads *leads, uint word)
{
    global const pks_regex_states *found = &leads->pks_states;
    for (uint at = 0; at < found->len; at += pks_regex_entry_len(set, found->words[at]))
        if (!((found->words[at] ^ word) >> PKS_REGEX_ROW_BITS))
            return pks_regex_entry_len(set, word) == 1 && leads->pks_rows_before[at] == pks_regex_row(word);
    return false;
}

/// payload_window for a filter that follows matches. Its search takes in all the bytes that now come in order.
PKS_INLINE text_window regex_follow_window(const packet *pkt, uint offset, uint depth)
{
    text_window window = payload_window(pkt, offset, depth);
    uint read = sub_sat(pkt->payload_len - pkt->stream_len, (uint)(window.text - pkt->payload));
    window.pks_searched = min(window.pks_searched, read);
    return window;
}

/// In a SCAN of a filter that declares READS_STREAM, finds the long matches that are under way at the window's end.
PKS_INLINE void regex_follow_scan(global const regex_set *set, const packet *pkt, text_window window, uint lane,
                                  global regex_leads *leads)
{
    if (lane)
        return;
    uint end = (uint)(window.text - pkt->payload) + window.len;
    leads->pks_unread = sub_sat(end, pkt->payload_len - pkt->stream_len);
    leads->pks_end = (uint)pkt->pks_stream_offset + end;
    leads->pks_is_last = !window.cut_after;
    bool is_due = pkt->stream_has_gap || pkt->stream_position % PKS_REGEX_STRIDE + pkt->stream_len >= PKS_REGEX_STRIDE;
    if (is_due && window.cut_after && window.len >= PKS_REGEX_STRIDE && set->following.anchored_end)
        pks_regex_find_long(set, window, leads);
}

/// In the filter, the first rule whose long match the packet completes, or NO_RULE. `overflows` says whether more
/// matches are under way than the trail has room for.
PKS_INLINE uint regex_follow(global const regex_set *set, const packet *pkt, global const regex_leads *leads,
                             global regex_trail *trail, bool *overflows)
{
    global pks_regex_direction *ours = trail->pks_directions + pkt->is_reply;
    // A FIN may come ahead of its turn.
    bool is_last = leads->pks_is_last && (pkt->stream_len || leads->pks_end == ours->position);
    *overflows = false;
    if (!pkt->stream_len && !is_last)
        return NO_RULE;
    text_window window = {pkt->stream_bytes, leads->pks_unread, true, !is_last};
    pks_regex_states kept = {0};
    uint best = NO_RULE, len = pkt->stream_has_gap || ours->table != set->following.fingerprint ? 0 : ours->states.len;
    for (uint at = 0, own; at < len; at += own) {
        global const uint *words = ours->states.words + at;
        for (own = 0; at + own < len && !((words[own] ^ words[0]) >> PKS_REGEX_ROW_BITS);)
            own += pks_regex_entry_len(set, words[0]);
        pks_regex_resumption it = {words[0] >> PKS_REGEX_ROW_BITS, 0, ours->states.before, 0, words, own, 0, 0};
        if (!pks_regex_is_foreseen(set, leads, words[0]))
            best = min(best, pks_regex_resume(set, window, it, &kept));
    }
    // An automaton that has gone on knows of earlier starts than the scan could see.
    const uint resumed = kept.len;
    for (uint at = 0, step; at < leads->pks_states.len; at += step) {
        global const uint *words = leads->pks_states.words + at;
        uint automaton = words[0] >> PKS_REGEX_ROW_BITS, known = 0;
        while (known < resumed && kept.words[known] >> PKS_REGEX_ROW_BITS != automaton)
            known += pks_regex_entry_len(set, kept.words[known]);
        step = pks_regex_entry_len(set, words[0]);
        if (known >= resumed)
            pks_regex_keep(&kept, automaton, pks_regex_row(words[0]), words[step - 1], step);
    }
    *overflows = kept.overflows || leads->pks_states.overflows;
    kept.before = pks_regex_side_before(window, window.len);
    ours->table = set->following.fingerprint, ours->position = leads->pks_end;
    if (kept.len || ours->states.len)
        ours->states = kept;
    return best;
}
