// Finding an address among addresses, prefixes and ranges. src/table/prefixes builds the table.
//
// Each family's address space is cut into sorted intervals that have one rule each. A node divides the stretch
// where intervals start into equal slots. A slot holds the answer, or a few intervals to bisect, or, where
// starts cluster, another node. Nodes nest six deep at most.

typedef struct {
    address base;
    uint shift;                 // a slot spans 1 << shift addresses
    uint first_slot, last_slot; // the last counts from the first
    uint unused;
} pks_prefix_node;

typedef struct {
    uint start, rule;
} pks_interval4;

typedef struct {
    address start;
    uint rule, unused;
} pks_interval6;

/// A table argument: a file or a list of IPv4 and IPv6 addresses, prefixes and ranges.
typedef struct {
    pks_prefix_node roots[2]; // IPv4, then IPv6
    uint intervals[2];        // offsets count bytes from the start of the table
    uint last_interval[2];
    uint nodes, slots, ranks;
    uint sizes; // of the entries, as floats. They rank an added entry against the others
} prefix_set;

// A slot's low bits say what the rest is: a rule plus one, a node, or else the first interval of a bisection
// that takes so many steps.
enum { PKS_SLOT_TAG_BITS = 5, PKS_SLOT_TAG = 31, PKS_SLOT_RULE = 0, PKS_SLOT_NODE = 31 };

#define PKS_PREFIX_PART(set, type, offset) ((global const type *)((global const uchar *)(set) + (offset)))

// Which of a node's slots an address falls in, or is nearest to.
PKS_INLINE uint pks_prefix_slot(global const pks_prefix_node *node, address a, bool is_ipv6)
{
    uint shift = node->shift;
    if (!is_ipv6) {
        uint base = (uint)node->base.low;
        return min((max((uint)a.low, base) - base) >> shift, node->last_slot);
    }
    address base = node->base;
    if (address_less(a, base))
        return 0;
    ulong high = a.high - base.high - (a.low < base.low), low = a.low - base.low;
    ulong slot = shift >= 64 ? high >> (shift - 64) : high >> shift ? ~0ul : low >> shift | high << 1 << (63 - shift);
    return (uint)min(slot, (ulong)node->last_slot);
}

PKS_INLINE uint pks_prefix_find(global const prefix_set *set, address a, bool is_ipv6)
{
    global const uint *slots = PKS_PREFIX_PART(set, uint, set->slots);
    global const pks_prefix_node *node = set->roots + is_ipv6;
    uint at, tag;
    for (;;) {
        uint slot = slots[node->first_slot + pks_prefix_slot(node, a, is_ipv6)];
        at = slot >> PKS_SLOT_TAG_BITS;
        tag = slot & PKS_SLOT_TAG;
        if (tag != PKS_SLOT_NODE)
            break;
        node = PKS_PREFIX_PART(set, pks_prefix_node, set->nodes) + at;
    }
    if (tag == PKS_SLOT_RULE)
        return (at - 1) & NO_RULE;

    global const pks_interval4 *narrow = PKS_PREFIX_PART(set, pks_interval4, set->intervals[0]);
    global const pks_interval6 *wide = PKS_PREFIX_PART(set, pks_interval6, set->intervals[1]);
    for (uint step = 1u << (tag - 1); step; step >>= 1) {
        uint probe = min(at + step, set->last_interval[is_ipv6]);
        bool is_before = is_ipv6 ? address_less(a, wide[probe].start) : (uint)a.low < narrow[probe].start;
        at = is_before ? at : probe;
    }
    return is_ipv6 ? wide[at].rule : narrow[at].rule;
}

/// Of two results of prefix_lookup, the entry with fewer addresses, then the earlier. Either may be NO_RULE.
PKS_INLINE uint prefix_narrower(global const prefix_set *set, uint rule, uint other)
{
    uint earlier = min(rule, other), later = max(rule, other), first_added = NO_RULE;
    if (later == NO_RULE)
        return earlier;
    global const prefix_set *added = pks_additions_to(set, &first_added);
    if (earlier < first_added && later >= first_added) {
        float size = PKS_PREFIX_PART(added, float, added->sizes)[later - first_added];
        return size < PKS_PREFIX_PART(set, float, set->sizes)[earlier] ? later : earlier;
    }
    global const prefix_set *part = later < first_added ? set : added;
    global const uint *ranks = PKS_PREFIX_PART(part, uint, part->ranks);
    uint first = later < first_added ? 0 : first_added;
    return ranks[earlier - first] < ranks[later - first] ? earlier : later;
}

/// The entry that holds an address, counted from 0, or NO_RULE. Of several it is the one with the fewest
/// addresses, then the earliest. `ip_version` is 4 or 6; any other finds nothing.
PKS_INLINE uint prefix_lookup(global const prefix_set *set, address a, uint ip_version)
{
    uint best = NO_RULE;
    PKS_EACH_PART(prefix_set, part, set) {
        uint rule = ip_version == 4 ? pks_prefix_find(part, a, false) : ip_version == 6 ? pks_prefix_find(part, a, true) : NO_RULE;
        best = rule == NO_RULE ? best : prefix_narrower(set, best, first_rule + rule);
    }
    return best;
}
