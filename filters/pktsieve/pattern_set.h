// Searching bytes for many literal patterns at once. src/table/patterns builds the table.
//
// Patterns fall into classes by length. Each has a key: the 1, 2, 4 or 8 of its bytes that look rarest.
// Positions of the text are hashed into a Bloom filter of the keys. Where that passes, the patterns with
// that key at one place form a sorted group, so n patterns cost log n comparisons however alike they are.
//
// A key lies near the end from which its pattern is compared. For packets that is the start, so that a search stops
// soon after a match. For streams it is the end, so that a search starts just before the new bytes.

typedef struct {
    uint key_len;
    uint most_before, most_after; // how far a pattern reaches beyond its key
    uint bloom, bloom_shift;    // offset of 32-bit words
    uint buckets, bucket_shift; // offset of indices into the entries; a bucket ends where the next starts
    uint sieve;                 // offset of a CPU's first filter
} pks_pattern_class;

typedef struct {
    ulong key;
    uint key_at;    // where in the stored pattern the key starts
    uint group_end; // the first entry with another key or key_at
    uint bytes;     // offset of the whole pattern
    uint len;
    uint prefix; // the longest entry of the group that this one starts with, or PKS_NO_ENTRY
    uint rule;
} pks_pattern;

/// A table argument: a pattern file, or a list of patterns. It ignores ASCII case where the filter
/// has an argument `nocase` that is true.
typedef struct {
    uint longest;
    uint nocase, class_count;
    uint entries;                 // offsets count bytes from the start of the table
    uint backwards;               // whether patterns are stored last byte first
    pks_pattern_class classes[4]; // shortest keys first
} pattern_set;

/// A pattern found, or NO_PATTERN. Of two results the greater is the one that starts first, then the longer.
typedef ulong pattern_match;
#define NO_PATTERN ((pattern_match)0)

// A match is its inverted start (21 bits), its length (21 bits) and its rule (22 bits).
PKS_INLINE pattern_match pks_pattern_match(uint start, global const pks_pattern *pattern)
{
    return (ulong)~start << 43 | (ulong)pattern->len << 22 | pattern->rule;
}

/// The pattern's position in its list, from 0; or NO_RULE.
PKS_INLINE uint pattern_rule(pattern_match match) { return match ? (uint)match & 0x3fffff : NO_RULE; }
/// Where in the text it starts.
PKS_INLINE uint pattern_offset(pattern_match match) { return (uint)(~match >> 43); }

PKS_INLINE uint pks_pattern_length(pattern_match match) { return (uint)(match >> 22) & 0x1fffff; }

#define PKS_NO_ENTRY 0xffffffffu
#define PKS_PATTERN_PART(set, type, offset) ((global const type *)((global const uchar *)(set) + (offset)))

PKS_INLINE ulong pks_text8(global const uchar *at, bool nocase)
{
    return nocase ? pks_lower8(pks_load8(at)) : pks_load8(at);
}

PKS_INLINE ulong pks_pattern_hash(ulong key) { return key * 0x9e3779b97f4a7c15ul; }
PKS_INLINE ulong pks_key_mask(uint key_len) { return ~0ul >> (64 - 8 * key_len); }

PKS_INLINE ulong pks_pattern_key(global const pattern_set *set, global const pks_pattern_class *class,
                                 global const uchar *at)
{
    return pks_text8(at, set->nocase) & pks_key_mask(class->key_len);
}

PKS_INLINE global const uint *pks_pattern_bucket(global const pattern_set *set, global const pks_pattern_class *class,
                                                 ulong key)
{
    return PKS_PATTERN_PART(set, uint, class->buckets) + (pks_pattern_hash(key) >> class->bucket_shift);
}

// Eight bytes of text[0..len), from the one that is compared with a stored pattern's byte `at`.
PKS_INLINE ulong pks_pattern_text8(global const pattern_set *set, global const uchar *text, uint len, uint at)
{
    if (!set->backwards)
        return pks_text8(text + at, set->nocase);
    uint count = min(len - at, 8u);
    return as_ulong(as_uchar8(pks_text8(text + len - at - count, set->nocase)).s76543210) >> (64 - 8 * count);
}

// How many bytes the pattern shares with the text, and whether it sorts at or before the text. Here and below, a
// backwards set reads the text from its end.
PKS_INLINE uint pks_pattern_compare(global const pattern_set *set, global const pks_pattern *pattern,
                                    global const uchar *text, uint len, bool *not_after)
{
    global const uchar *bytes = PKS_PATTERN_PART(set, uchar, pattern->bytes);
    uint limit = min(pattern->len, len), at = 0;
    ulong ours = pks_load8(bytes), theirs = pks_pattern_text8(set, text, len, 0);
    while (ours == theirs && at + 8 < limit) {
        at += 8;
        ours = pks_load8(bytes + at);
        theirs = pks_pattern_text8(set, text, len, at);
    }
    uint shift = ours == theirs ? 64 : pks_lowest_bit(ours ^ theirs) & ~7u;
    uint shared = min(at + shift / 8, limit);
    *not_after = shared == limit ? pattern->len <= len : (uchar)(ours >> shift) < (uchar)(theirs >> shift);
    return shared;
}

// The longest of the sorted entries[low..high) that the text starts with.
PKS_INLINE uint pks_pattern_bisect(global const pattern_set *set, global const pks_pattern *entries, uint low,
                                   uint high, global const uchar *text, uint len)
{
    uint nearest = PKS_NO_ENTRY, nearest_shared = 0;
    while (low < high) {
        uint middle = (low + high) / 2;
        bool not_after;
        uint shared = pks_pattern_compare(set, entries + middle, text, len, &not_after);
        if (not_after) {
            nearest = middle;
            nearest_shared = shared;
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    // Whatever the text starts with is also a prefix of the last pattern that sorts before the text.
    while (nearest != PKS_NO_ENTRY && entries[nearest].len > nearest_shared)
        nearest = entries[nearest].prefix;
    return nearest;
}

// Rules out a long pattern by its end. Padding and sleds would otherwise be compared at every position.
PKS_INLINE bool pks_pattern_ends_otherwise(global const pattern_set *set, global const pks_pattern *pattern,
                                           global const uchar *text, uint len)
{
    uint last = pattern->len - 8;
    return pattern->len > len || (pattern->len > 32 && pks_load8(PKS_PATTERN_PART(set, uchar, pattern->bytes) + last) !=
                                                           pks_pattern_text8(set, text, len, last));
}

// The better of `best` and the class's patterns whose key lies at text[at].
PKS_INLINE pattern_match pks_pattern_confirm(global const pattern_set *set, global const pks_pattern_class *class,
                                             global const uchar *text, uint len, uint at, pattern_match best)
{
    ulong key = pks_pattern_key(set, class, text + at);
    global const uint *bucket = pks_pattern_bucket(set, class, key);
    global const pks_pattern *entries = PKS_PATTERN_PART(set, pks_pattern, set->entries);
    for (uint group = bucket[0], end = bucket[1]; group < end; group = entries[group].group_end) {
        if (entries[group].key != key)
            continue;
        // The group's patterns all start here, or all end here. One that would lie outside the text wraps past `len`.
        uint edge = set->backwards ? at + class->key_len + entries[group].key_at : at - entries[group].key_at;
        if (edge > len || (!set->backwards && edge > pattern_offset(best)))
            continue;
        global const uchar *side = set->backwards ? text : text + edge;
        uint side_len = set->backwards ? edge : len - edge;
        bool is_alone = entries[group].group_end == group + 1;
        if (is_alone && pks_pattern_ends_otherwise(set, entries + group, side, side_len))
            continue;
        // Short patterns are often all key, and then need no comparing.
        uint found = class->key_len <= 2 && is_alone && entries[group].len == class->key_len
                         ? group
                         : pks_pattern_bisect(set, entries, group, entries[group].group_end, side, side_len);
        if (found != PKS_NO_ENTRY)
            best = max(best, pks_pattern_match(set->backwards ? edge - entries[found].len : edge, entries + found));
    }
    return best;
}

// Keys at `end` or later are out of reach, or belong to patterns that start after `best`.
PKS_INLINE uint pks_pattern_end(global const pks_pattern_class *class, uint end, pattern_match best)
{
    return min(end, pattern_offset(best) + class->most_before + 1);
}

// Whether a word of the Bloom filter has both of a key's bits.
PKS_INLINE uint pks_pattern_may_have(uint bits, ulong hash)
{
    return bits >> (uint)(hash >> 32) & bits >> (uint)(hash >> 37) & 1;
}
