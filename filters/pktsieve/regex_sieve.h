// Finding which of a regex_set's automata may match a text, and where.

// Those of a word's `members` whose sets allow the `count` bytes that are read from `at` in steps of `step`. The
// places before `place` have been looked at.
PKS_INLINE uint pks_regex_fitting(global const uint *rows, uint words, uint members, global const uchar *at, int step,
                                  uint count, int place)
{
    for (; members && place < (int)min(count, (uint)PKS_REGEX_ROWS); place++)
        members &= rows[(place * 256 + at[place * step]) * words];
    return members;
}

// How many words of automata the window's ends can start.
PKS_INLINE uint pks_regex_end_words(global const regex_set *set, text_window window)
{
    return window.cut_before && window.cut_after ? 0 : set->ends.words;
}

PKS_INLINE uint pks_regex_fitting_ends(global const regex_set *set, text_window window, uint word)
{
    global const uint *first = PKS_REGEX_PART(uint, set->ends.first) + word;
    global const uint *last = PKS_REGEX_PART(uint, set->ends.last) + word;
    uint words = set->ends.words, len = window.len;
    if (!len)
        return PKS_REGEX_PART(uint, set->ends.empty)[word];
    // Most words are empty after these, with no branch to guess.
    uint members = first[window.text[0] * words] & last[window.text[len - 1] * words];
    if (len > 1)
        members &= first[(256 + window.text[1]) * words] & last[(256 + window.text[len - 2]) * words];
    members = pks_regex_fitting(first, words, members, window.text, 1, len, 2);
    return pks_regex_fitting(last, words, members, window.text + len - 1, -1, len, 2);
}

PKS_INLINE uint pks_regex_member(uint automaton) { return 1u << (automaton / PKS_REGEX_GROUPS % 32); }

PKS_INLINE void pks_regex_share(global regex_scan *shared, uint automaton)
{
    uint group = automaton % PKS_REGEX_GROUPS;
    atomic_or(shared->pks_groups + group / 32, 1u << group % 32);
    atomic_or(shared->pks_members + group, pks_regex_member(automaton));
}

// A shared search cuts a text into up to 32 pieces of 1 << this many bytes.
PKS_INLINE uint pks_regex_piece_shift(text_window window) { return 32 - clz(window.len / 32); }

// Notes the automata that a spelling starts, if it stands at `at` and perhaps again up to `last`: in `own`, whose
// groups are cleared on first use, or else in `shared`.
PKS_INLINE void pks_regex_note(global const regex_set *set, global const pks_regex_factors *factors,
                               global const pks_regex_spelling *spelling, text_window window, uint at, uint last,
                               pks_regex_candidates *own, global regex_scan *shared)
{
    for (uint index = spelling->first_start, end = spelling->end_start; index < end; index++) {
        pks_regex_start start = PKS_REGEX_PART(pks_regex_start, factors->starts)[index];
        if (add_sat(last, start.tail) < window.pks_searched)
            continue;
        uint group = start.automaton % PKS_REGEX_GROUPS, from = sub_sat(at, start.lead);
        if (shared) {
            uint shift = pks_regex_piece_shift(window);
            pks_regex_share(shared, start.automaton);
            atomic_or(shared->pks_pieces + group, 1u << (from >> shift) | 1u << (last >> shift));
            continue;
        }
        if (!(own->groups >> group & 1))
            own->members[group] = own->to[group] = 0, own->from[group] = from;
        own->groups |= 1ul << group;
        own->members[group] |= pks_regex_member(start.automaton);
        own->from[group] = min(own->from[group], from);
        own->to[group] = max(own->to[group], last + 1);
    }
}

// Of three bytes, whatever their case.
PKS_INLINE uint pks_regex_hash(uint bytes) { return (bytes << 8 | 0x20202000) * 0x9e3779b1u; }

// Notes the spellings whose key is at `key_at`.
PKS_INLINE void pks_regex_try_key(global const regex_set *set, global const pks_regex_factors *factors,
                                  text_window window, uint key_at, pks_regex_candidates *own, global regex_scan *shared)
{
    uint hash = pks_regex_hash((uint)pks_load8(window.text + key_at));
    global const uint *slot = PKS_REGEX_PART(uint, factors->slots) + (hash >> factors->shift);
    for (uint index = slot[0], end = slot[1]; index < end; index++) {
        uint2 key = PKS_REGEX_PART(uint2, factors->keys)[index];
        if (key.x != hash)
            continue;
        global const pks_regex_spelling *it = PKS_REGEX_PART(pks_regex_spelling, factors->spellings) + key.y;
        uint at = key_at - it->key_at;
        if (key_at >= it->key_at && at + it->len <= window.len &&
            (pks_load8(window.text + at) & it->mask[0]) == it->value[0] &&
            (pks_load8(window.text + at + 8) & it->mask[1]) == it->value[1])
            pks_regex_note(set, factors, it, window, at, at, own, shared);
    }
}

// Spellings without a key can stand at every byte of a run. After a few hits, each is taken to fill the rest.
typedef struct {
    uint8 wanted; // by bucket, those that are still looked for
    uint hits, last;
} pks_regex_keyless;

enum { PKS_REGEX_EXACT_HITS = 16 };

// Notes the spellings without a key that start at `at`.
PKS_INLINE void pks_regex_try_keyless(global const regex_set *set, global const pks_regex_factors *factors,
                                      text_window window, uint at, pks_regex_keyless *keyless,
                                      pks_regex_candidates *own, global regex_scan *shared)
{
    global const uint8 *rows = PKS_REGEX_PART(uint8, factors->rows);
    uint8 members = keyless->wanted;
    // Four loads at a time, which need not wait for each other. Bytes past the text only let through what is too long.
    for (uint place = 0; place < PKS_REGEX_ROWS; place += 4) {
        uint bytes = (uint)pks_load8(window.text + at + place);
#pragma unroll
        for (uint skew = 0; skew < 4; skew++)
            members &= rows[(place + skew) * 256 + (uchar)(bytes >> 8 * skew)];
        if (!PKS_REGEX_ANY(members))
            return;
    }
    bool is_exact = keyless->hits++ < PKS_REGEX_EXACT_HITS;
    if (!is_exact)
        keyless->wanted &= ~members;
    for (uint bucket = 0; bucket < PKS_REGEX_BUCKETS; bucket++, members = members.s12345670)
        for (uint rest = members.s0; rest; rest &= rest - 1) {
            uint number = PKS_REGEX_PART(uint, factors->keyless)[pks_lowest_bit(rest) * PKS_REGEX_BUCKETS + bucket];
            global const pks_regex_spelling *it = PKS_REGEX_PART(pks_regex_spelling, factors->spellings) + number;
            if (at + it->len <= window.len)
                pks_regex_note(set, factors, it, window, at, is_exact ? at : keyless->last, own, shared);
        }
}

// For each of eight places, a byte of the buckets that these bytes rule out there: in the same word of the text (x),
// and in the word before (y).
PKS_INLINE ulong2 pks_regex_refusals(global const ulong *refusals, ulong bytes)
{
    ulong same = 0, before = 0;
#pragma unroll
    for (uint skew = 0; skew < 8; skew++) {
        ulong refused = refusals[(uchar)(bytes >> 8 * skew)];
        same |= refused >> 8 * (7 - skew);
        before |= refused << 8 << 8 * skew;
    }
    return (ulong2)(same, before);
}

// Notes every spelling that starts, or has its key, in the lane's share of the text.
PKS_INLINE void pks_regex_find_factors(global const regex_set *set, global const pks_regex_factors *factors,
                                       text_window window, uint lane, uint lanes, pks_regex_candidates *own,
                                       global regex_scan *shared)
{
    uint start = sub_sat(window.pks_searched, factors->longest_tail);
    uint share = ((window.len - start + lanes - 1) / lanes + 7) & ~7u;
    uint from = start + lane * share, to = min(from + share, window.len);
    if (!factors->marks || from >= to)
        return;
    global const uint *marks = PKS_REGEX_PART(uint, factors->marks);
    global const ulong *refusals = PKS_REGEX_PART(ulong, factors->refusals);
    const uint shift = factors->shift;
    const bool has_keyless = factors->refusals;
    ulong high = pks_load8(window.text + from), refused = has_keyless ? pks_regex_refusals(refusals, high).x : 0;
    pks_regex_keyless keyless = {(uint8)UINT_MAX, 0, to - 1};
    for (; from < to; from += 8) {
        ulong low = high;
        high = pks_load8(window.text + from + 8);
        uint keys = 0;
#pragma unroll
        for (uint skew = 0; skew < 8; skew++) {
            uint bytes = (uint)(low >> 8 * skew | high << 1 << (63 - 8 * skew));
            keys |= (marks[pks_regex_hash(bytes) >> shift] >> (bytes >> 24) & 1) << skew;
        }
        for (; keys; keys &= keys - 1)
            if (from + pks_lowest_bit(keys) < to)
                pks_regex_try_key(set, factors, window, from + pks_lowest_bit(keys), own, shared);
        if (!has_keyless)
            continue;
        ulong2 coming = pks_regex_refusals(refusals, high);
        for (ulong passed = ~(refused | coming.y); passed;) {
            uint skew = pks_lowest_bit(passed) / 8;
            passed &= ~(0xfful << 8 * skew);
            if (from + skew < to)
                pks_regex_try_keyless(set, factors, window, from + skew, &keyless, own, shared);
        }
        refused = coming.x;
    }
}
