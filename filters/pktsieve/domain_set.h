// Looking a name up in a list of domains. src/table/domains builds the table.
//
// A hash table holds zones: each entry's labels to the right of its last `*`. A look-up hashes the name from its end
// and probes once at each label. A zone has the rule of the entry that is just the zone, and the wildcards under it.

typedef struct {
    uint text, rule;
    uint wildcards; // the index of the first; the most specific come first
    ushort len, wildcard_count;
} pks_zone;

typedef struct {
    uint text, rule; // the text is the labels before the zone
    uint len, rank;
} pks_wildcard;

/// A table argument: a file of domains, or a list of them.
typedef struct {
    ulong seed;
    uint slots, slot_mask; // a slot is 8 bits of hash above a zone's index, or 0
    uint zones, wildcards; // zone 0 is the root
    uint text, most_labels;
    ulong across_labels; // whether a `*` spans dots
} domain_set;

// In place of a zone's rule. A wildcard that is an exception has NO_RULE and the highest rank.
#define PKS_EXCEPTED 0xffffffffu

#define PKS_DOMAIN_PART(set, type, part) ((global const type *)((global const uchar *)(set) + (set)->part))

// Of two matches the greater has the higher rank, then comes first in the list.
PKS_INLINE ulong pks_domain_match(uint rank, uint rule) { return (ulong)rank << 32 | (NO_RULE - rule); }

// The index of the zone that is the name's text from `start` on, or 0.
PKS_INLINE uint pks_find_zone(global const domain_set *set, const domain_name *name, uint start, ulong hash)
{
    for (uint at = (uint)(hash >> 32);; at++) {
        uint slot = PKS_DOMAIN_PART(set, uint, slots)[at & set->slot_mask], index = slot & 0xffffff;
        if (slot == 0)
            return 0;
        global const pks_zone *zone = PKS_DOMAIN_PART(set, pks_zone, zones) + index;
        if (slot >> 24 != (uint)hash >> 24 || zone->len != name->len - start)
            continue;
        global const uchar *text = PKS_DOMAIN_PART(set, uchar, text) + zone->text;
        uint same = start;
        while (same < name->len && text[same - start] == name->text[same])
            same++;
        if (same == name->len)
            return index;
    }
}

// Whether the pattern matches whole labels of the name that end at `end`. It works from right to left.
PKS_INLINE bool pks_wildcard_matches(global const uchar *pattern, uint left, const domain_name *name, uint end,
                                     bool spans)
{
    uint star = ~0u, star_end = 0; // where to try again with the last `*` one byte longer
    for (;;) {
        bool label_starts = end == 0 || name->text[end - 1] == '.';
        if (left == 0 && label_starts)
            return true;
        if (left && pattern[left - 1] == '*') {
            star = --left;
            star_end = end;
        } else if (left && end && pattern[left - 1] == name->text[end - 1]) {
            star = label_starts && !spans ? ~0u : star;
            left--;
            end--;
        } else if (star != ~0u && star_end && (spans || name->text[star_end - 1] != '.')) {
            left = star;
            end = --star_end;
        } else {
            return false;
        }
    }
}

// The best of a zone's wildcards that match the labels before `end`, or 0.
PKS_INLINE ulong pks_best_wildcard(global const domain_set *set, global const pks_zone *zone, const domain_name *name,
                                   uint end)
{
    global const pks_wildcard *wildcard = PKS_DOMAIN_PART(set, pks_wildcard, wildcards) + zone->wildcards;
    for (uint left = zone->wildcard_count; left; left--, wildcard++)
        if (pks_wildcard_matches(PKS_DOMAIN_PART(set, uchar, text) + wildcard->text, wildcard->len, name, end, set->across_labels))
            return pks_domain_match(wildcard->rank, wildcard->rule);
    return 0;
}

// A pks_domain_match, or 0.
PKS_INLINE ulong pks_best_domain(global const domain_set *set, const domain_name *name)
{
    global const pks_zone *zones = PKS_DOMAIN_PART(set, pks_zone, zones);
    ulong hash = set->seed, best = name->len ? pks_best_wildcard(set, zones, name, name->len) : 0;
    for (uint start = name->len, labels = 0; start && labels < set->most_labels;) {
        hash = (hash ^ hash >> 32 ^ name->text[--start]) * 0x9e3779b97f4a7c15ul;
        if (start && name->text[start - 1] != '.')
            continue;
        labels++;
        uint index = pks_find_zone(set, name, start, hash);
        if (index && zones[index].rule == PKS_EXCEPTED)
            return pks_domain_match(UINT_MAX, NO_RULE);
        if (index && zones[index].rule != NO_RULE)
            best = max(best, pks_domain_match(labels << 16 | 0xffff, zones[index].rule));
        if (index && start)
            best = max(best, pks_best_wildcard(set, zones + index, name, start - 1));
    }
    return best;
}

// The same with the entries that have been added.
PKS_INLINE ulong pks_find_domain(global const domain_set *set, const domain_name *name)
{
    ulong best = 0;
    PKS_EACH_PART(domain_set, part, set) {
        ulong found = pks_best_domain(part, name);
        best = max(best, (uint)found ? found - first_rule : found);
    }
    return best;
}

PKS_INLINE uint pks_domain_rule(ulong match) { return NO_RULE - (uint)match; }
PKS_INLINE bool pks_is_excepted(ulong match) { return match >> 32 == UINT_MAX; }

/// The most specific entry that is the name or a domain above it, or NO_RULE if none is or an exception is.
PKS_INLINE uint domain_lookup(global const domain_set *set, const domain_name *name)
{
    return pks_domain_rule(pks_find_domain(set, name));
}
