// Running a regex_set's automata: DFAs, and bit-parallel NFAs where a DFA would be too large or gain too little.

// The side where a text is cut. An assertion holds there only if it would for any byte, and for none.
enum { PKS_REGEX_UNKNOWN = 5 };

// What assertions can tell about the byte before `at`: `Side` in context.rs.
PKS_INLINE uint pks_regex_side_before(text_window window, uint at)
{
    if (at == 0)
        return window.cut_before ? PKS_REGEX_UNKNOWN : 0;
    uint byte = window.text[at - 1];
    return byte == '\n' ? 1 : byte == '\r' ? 2 : (byte | 0x20) - 'a' < 26 || byte - '0' < 10 || byte == '_' ? 3 : 4;
}

// The contexts in all of which a jump must hold.
PKS_INLINE uint pks_regex_contexts(uint before, uint after) { return (after == PKS_REGEX_UNKNOWN ? 31u : 1u << after) << before * 5; }

// An NFA's entry for the byte at `at`, or for the end.
PKS_INLINE uint pks_regex_byte(global const ushort *bytes, text_window window, uint at)
{
    return at < window.len ? bytes[window.text[at]] : window.cut_after ? PKS_REGEX_UNKNOWN << 9 : 0;
}

// Moves `at` to the first place before `to` where a match can start, if there is one.
PKS_INLINE bool pks_regex_skip(global const ushort *bytes, global const uchar *text, uint len, uint *at, uint to)
{
    for (uint end = min(to, len); *at < end;) {
        ulong eight = pks_load8(text + *at);
        uint starters = PKS_REGEX_STARTER << 8;
#pragma unroll
        for (uint skew = 0; skew < 8; skew++)
            starters |= (bytes[(uchar)(eight >> 8 * skew)] & PKS_REGEX_STARTER) << skew;
        *at = min(*at + pks_lowest_bit(starters / PKS_REGEX_STARTER), end);
        if (starters != PKS_REGEX_STARTER << 8)
            break;
    }
    return *at < to;
}

// An NFA whose state fits one register.
PKS_INLINE bool pks_regex_run_narrow(global const regex_set *set, global const pks_regex_nfa *nfa,
                                     text_window window, uint at, uint to)
{
    global const ushort *bytes = PKS_REGEX_PART(ushort, nfa->bytes);
    global const ulong *takers = PKS_REGEX_PART(ulong, nfa->takers);
    global const pks_regex_jump *jumps = PKS_REGEX_PART(pks_regex_jump, nfa->jumps);
    const pks_regex_word word = *PKS_REGEX_PART(pks_regex_word, nfa->words);
    const ulong accept = nfa->accept;
    while (pks_regex_skip(bytes, window.text, window.len, &at, to)) {
        uint before = pks_regex_side_before(window, at), byte = pks_regex_byte(bytes, window, at);
        ulong state = 0;
        do {
            // Loaded a step early, since a GPU would otherwise wait for each load in turn.
            uint coming = pks_regex_byte(bytes, window, at + 1);
            ulong taking = takers[byte & 255];
            state |= at < to;
            ulong next = (state & word.advancing) << 1 | (state & word.staying);
            if (state & word.jumping) {
                uint context = pks_regex_contexts(before, byte >> 9);
                for (uint index = 0; index < word.end_jump; index++) {
                    pks_regex_jump jump = jumps[index];
                    next |= state & jump.sources && !(context & ~jump.contexts) ? jump.targets : 0;
                }
            }
            if (next & accept)
                return true;
            if (at++ == window.len)
                return false;
            state = next & taking;
            before = byte >> 9;
            byte = coming;
        } while (state);
    }
    return false;
}

// Vectors would take so many of a GPU's registers that few work-items could run at a time.
#ifdef PKS_WIDE
#define pks_regex_is_medium(kind) false
#else
#define pks_regex_is_medium(kind) ((kind) == PKS_REGEX_MEDIUM)
#endif

// Macros, since passing a vector wider than the CPU's to a function draws a warning.
#define PKS_REGEX_ANY2(pair) ((pair).x | (pair).y)
#define PKS_REGEX_ANY(vector) PKS_REGEX_ANY2(((vector).lo | (vector).hi).lo | ((vector).lo | (vector).hi).hi)

// An NFA whose state fits one vector, at the same cost however many positions are active.
PKS_INLINE bool pks_regex_run_medium(global const regex_set *set, global const pks_regex_nfa *nfa,
                                     text_window window, uint at, uint to)
{
    global const ushort *bytes = PKS_REGEX_PART(ushort, nfa->bytes);
    global const ulong8 *takers = PKS_REGEX_PART(ulong8, nfa->vector_takers);
    global const ulong8 *vectors = PKS_REGEX_PART(ulong8, nfa->vectors);
    global const uint *contexts = PKS_REGEX_PART(uint, nfa->leap_contexts);
    const uint leap_count = nfa->leap_count;
    while (pks_regex_skip(bytes, window.text, window.len, &at, to)) {
        uint before = pks_regex_side_before(window, at), byte = pks_regex_byte(bytes, window, at);
        ulong8 state = 0;
        do {
            uint coming = pks_regex_byte(bytes, window, at + 1), context = pks_regex_contexts(before, byte >> 9);
            state.s0 |= at < to;
            ulong8 advancing = state & vectors[0], carry = advancing >> 63;
            ulong8 next = advancing << 1 | (ulong8)(0ul, carry.s0, carry.s12, carry.s3456) | (state & vectors[1]);
            for (uint leap = 0; leap < leap_count; leap++) {
                ulong8 leaping = state & vectors[3 + 2 * leap];
                if (PKS_REGEX_ANY(leaping) && !(context & ~contexts[leap]))
                    next |= vectors[4 + 2 * leap];
            }
            ulong8 accepting = next & vectors[2];
            if (PKS_REGEX_ANY(accepting))
                return true;
            if (at++ == window.len)
                return false;
            state = next & takers[byte & 255];
            before = byte >> 9;
            byte = coming;
        } while (PKS_REGEX_ANY(state));
    }
    return false;
}

// A set of an NFA's words has a bit for each, but the last bit stands for all from there on.
PKS_INLINE ulong pks_regex_word_bit(uint index) { return 1ul << min(index, 63u); }

// Takes the first word from a set that is not empty. `after` is the one that was taken last.
PKS_INLINE uint pks_regex_take_word(ulong *words, uint after, uint width)
{
    uint index = pks_lowest_bit(*words);
    if (index == 63) {
        index = max(index, after + 1);
        *words = index + 1 < width ? *words : 0;
    } else {
        *words &= *words - 1;
    }
    return index;
}

// The first half of a step of any NFA: from the `live` words of the state, which alone have bits, to the positions
// that may take the next byte. Returns the words that it has reached.
PKS_INLINE ulong pks_regex_spread(global const regex_set *set, global const pks_regex_nfa *nfa, const ulong *state,
                                  ulong *next, ulong live, uint context)
{
    global const pks_regex_jump *jumps = PKS_REGEX_PART(pks_regex_jump, nfa->jumps);
    global const pks_regex_word *words = PKS_REGEX_PART(pks_regex_word, nfa->words);
    ulong reached = live;
    for (uint index = 0; live;) {
        index = pks_regex_take_word(&live, index, nfa->width);
        pks_regex_word word = words[index];
        ulong active = state[index];
        next[index] |= (active & word.advancing) << 1 | (active & word.staying);
        if ((active & word.advancing) >> 63) {
            next[index + 1] |= 1;
            reached |= pks_regex_word_bit(index + 1);
        }
        for (uint each = word.first_jump; active & word.jumping && each < word.end_jump; each++) {
            pks_regex_jump jump = jumps[each];
            if (active & jump.sources && !(context & ~jump.contexts)) {
                next[jump.word] |= jump.targets;
                reached |= pks_regex_word_bit(jump.word);
            }
        }
    }
    return reached;
}

// The second half, which leaves `next` all zero. Returns the words that are live.
PKS_INLINE ulong pks_regex_take_byte(global const regex_set *set, global const pks_regex_nfa *nfa, ulong *state,
                                     ulong *next, ulong reached, uint byte)
{
    global const ulong *takers = PKS_REGEX_PART(ulong, nfa->takers) + (byte & 255) * nfa->width;
    ulong live = 0;
    for (uint index = 0; reached;) {
        index = pks_regex_take_word(&reached, index, nfa->width);
        state[index] = next[index] & takers[index];
        next[index] = 0;
        live |= state[index] ? pks_regex_word_bit(index) : 0;
    }
    return live;
}

PKS_INLINE bool pks_regex_run_wide(global const regex_set *set, global const pks_regex_nfa *nfa,
                                   text_window window, uint at, uint to)
{
    global const ushort *bytes = PKS_REGEX_PART(ushort, nfa->bytes);
    ulong state[PKS_REGEX_MAX_WORDS], next[PKS_REGEX_MAX_WORDS];
    for (uint index = 0; index < nfa->width; index++)
        state[index] = next[index] = 0;
    while (pks_regex_skip(bytes, window.text, window.len, &at, to)) {
        uint before = pks_regex_side_before(window, at), byte = pks_regex_byte(bytes, window, at);
        ulong live = 0;
        do {
            uint coming = pks_regex_byte(bytes, window, at + 1), context = pks_regex_contexts(before, byte >> 9);
            state[0] |= at < to;
            ulong reached = pks_regex_spread(set, nfa, state, next, live | (at < to), context);
            if (next[nfa->width - 1] & nfa->accept)
                return true;
            if (at++ == window.len)
                return false;
            live = pks_regex_take_byte(set, nfa, state, next, reached, byte);
            before = byte >> 9;
            byte = coming;
        } while (live);
    }
    return false;
}

PKS_INLINE uint pks_regex_row(uint cell) { return cell & ((1u << PKS_REGEX_ROW_BITS) - 1); }
PKS_INLINE uint pks_regex_cell_rule(uint cell)
{
    return ~cell >> PKS_REGEX_ROW_BITS ? cell >> PKS_REGEX_ROW_BITS : NO_RULE;
}

// Walks a DFA from `at`, until it is past `to` with no match under way, or has found its `first_rule`.
PKS_INLINE uint pks_regex_walk(global const regex_set *set, global const pks_regex_dfa *dfa, uint first_rule,
                               text_window window, uint at, uint to)
{
    global const uchar *classes = PKS_REGEX_PART(uchar, dfa->classes);
    global const uint *cells = PKS_REGEX_PART(uint, dfa->cells);
    const uint last_idle_row = dfa->last_idle_row;
    uint cell = dfa->starts[pks_regex_side_before(window, at)], least = UINT_MAX;
    for (ulong coming = pks_load8(window.text + at); at + 8 <= window.len;) {
        ulong bytes = coming;
        coming = pks_load8(window.text + at + 8);
#pragma unroll
        for (uint skew = 0; skew < 8; skew++) {
            cell = (cells + classes[(uchar)(bytes >> 8 * skew)])[pks_regex_row(cell)];
            least = min(least, cell);
        }
        at += 8;
        if (least >> PKS_REGEX_ROW_BITS == first_rule || (at >= to && pks_regex_row(cell) <= last_idle_row))
            return pks_regex_cell_rule(least);
    }
    for (; at < window.len; at++) {
        cell = (cells + classes[window.text[at]])[pks_regex_row(cell)];
        least = min(least, cell);
    }
    return pks_regex_cell_rule(min(least, cells[pks_regex_row(cell) + dfa->end_column + window.cut_after]));
}

// Walks two automata's DFAs to the end of the text, together so that their loads overlap.
PKS_INLINE uint pks_regex_walk_pair(global const regex_set *set, uint first, uint second, text_window window)
{
    global const pks_regex_automaton *automata = PKS_REGEX_PART(pks_regex_automaton, set->automata);
    global const pks_regex_dfa *a = PKS_REGEX_PART(pks_regex_dfa, automata[first].machine);
    global const pks_regex_dfa *b = PKS_REGEX_PART(pks_regex_dfa, automata[second].machine);
    global const uchar *a_classes = PKS_REGEX_PART(uchar, a->classes), *b_classes = PKS_REGEX_PART(uchar, b->classes);
    global const uint *a_cells = PKS_REGEX_PART(uint, a->cells), *b_cells = PKS_REGEX_PART(uint, b->cells);
    uint at = sub_sat(window.pks_searched, max(automata[first].longest, automata[second].longest));
    uint before = pks_regex_side_before(window, at);
    uint a_cell = a->starts[before], b_cell = b->starts[before], least = UINT_MAX;
    for (; at < window.len; at++) {
        a_cell = (a_cells + a_classes[window.text[at]])[pks_regex_row(a_cell)];
        b_cell = (b_cells + b_classes[window.text[at]])[pks_regex_row(b_cell)];
        least = min(least, min(a_cell, b_cell));
    }
    a_cell = a_cells[pks_regex_row(a_cell) + a->end_column + window.cut_after];
    b_cell = b_cells[pks_regex_row(b_cell) + b->end_column + window.cut_after];
    return pks_regex_cell_rule(min(least, min(a_cell, b_cell)));
}

// The first place within [least, most] before which a match's last bytes stand, or else one that is past `most`.
PKS_INLINE uint pks_regex_first_end(global const uchar *closing, global const uchar *text, uint least, uint most)
{
    // Eight bytes at a time, whose loads need not wait for each other.
    for (uint at = sub_sat(least, 8u), refused = 0; least <= most && at < most; at += 8) {
        ulong eight = pks_load8(text + at);
#pragma unroll
        for (uint skew = 0; skew < 8; skew++)
            refused = refused << 1 | closing[(uchar)(eight >> 8 * skew)];
        uint ends = ~refused >> 7 & 0xff >> sub_sat(least, at + 1);
        if (ends)
            return at + 1 + clz(ends << 24);
    }
    return most + 1;
}

// Where the run of the alphabet's bytes that ends at `end` starts, or `from` if that is later.
PKS_INLINE uint pks_regex_run_start(global const uint *alphabet, global const uchar *text, uint from, uint end)
{
    while (end > from) {
        uint at = sub_sat(end, 8u), foreign = 0;
        ulong eight = pks_load8(text + at);
#pragma unroll
        for (uint skew = 0; skew < 8; skew++) {
            uint byte = (uchar)(eight >> 8 * skew);
            foreign |= (~alphabet[byte / 32] >> byte % 32 & 1) << skew;
        }
        foreign &= (1u << (end - at)) - 1;
        if (foreign)
            return max(at + 32 - clz(foreign), from);
        end = at;
    }
    return from;
}

// Narrows the range within which the automaton's matches start. An empty match can start at `len`.
PKS_INLINE uint2 pks_regex_narrow(global const regex_set *set, global const pks_regex_automaton *it,
                                  text_window window, uint from, uint to, pks_team team)
{
    uint least_end = it->at_end ? window.len : window.pks_searched;
    from = max(from, sub_sat(least_end, it->longest));
    to = min(min(to, it->at_start ? 1 : UINT_MAX), sub_sat(window.len + 1, it->shortest));
    if ((it->at_start && window.cut_before) || (it->at_end && window.cut_after))
        to = 0;
    // Looking for a match's last bytes is far cheaper than going over old bytes again, or than a large NFA's steps.
    bool is_dear = from < window.pks_searched || (it->kind > PKS_REGEX_NARROW && it->longest != UINT_MAX);
    if (from < to && it->closing && is_dear) {
        uint most_end = min(add_sat(to - 1, it->longest), window.len);
        least_end = pks_regex_first_end(PKS_REGEX_PART(uchar, it->closing), window.text,
                                        max(least_end, from + it->shortest), most_end);
        from = least_end > most_end ? to : max(from, sub_sat(least_end, it->longest));
    }
    pks_team_wait(team);
    if (from < to && it->looks_back && from < least_end)
        from = pks_regex_run_start(it->alphabet, window.text, from, least_end);
    return (uint2)(from, to);
}

// The better of `best` and the automaton's first rule that has a match that starts within [from, to); it may find
// matches that start later too.
static inline uint pks_regex_run(global const regex_set *set, uint index, text_window window, uint from, uint to,
                                 uint best, pks_team team)
{
    global const pks_regex_automaton *it = PKS_REGEX_PART(pks_regex_automaton, set->automata) + index;
    uint2 range = pks_regex_narrow(set, it, window, from, it->rule < best ? to : 0, team);
    from = range.x, to = range.y;
    pks_team_wait(team);
    if (from >= to)
        return best;
    if (it->kind == PKS_REGEX_DFA)
        return min(best, pks_regex_walk(set, PKS_REGEX_PART(pks_regex_dfa, it->machine), it->rule, window, from, to));
    // Where a union matches and its earlier half does not, the later half does.
    for (bool is_half = false;; is_half = true) {
        global const pks_regex_nfa *nfa = PKS_REGEX_PART(pks_regex_nfa, it->machine);
        bool found = it->kind == PKS_REGEX_NARROW    ? pks_regex_run_narrow(set, nfa, window, from, to)
                     : pks_regex_is_medium(it->kind) ? pks_regex_run_medium(set, nfa, window, from, to)
                                                     : pks_regex_run_wide(set, nfa, window, from, to);
        if (!found && !is_half)
            return best;
        it += !found;
        if (!it->halves || it->rule >= best)
            return min(best, it->rule);
        it = PKS_REGEX_PART(pks_regex_automaton, it->halves);
    }
}
