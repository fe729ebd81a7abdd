// Finding the first 5-tuple rule that matches a packet. src/table/rules builds the table.
//
// A packet's key is 4 fields of 32 bits for IPv4 and 10 for IPv6. Each family has a few decision trees. A node
// picks one of 16 children by one field, and a leaf is a block of 8 rules that are compared at once, without
// branches. A result is a rule's number above its action, and the least result of any tree wins.

typedef struct {
    uint root, least_result;
} pks_rule_tree;

enum { PKS_RULE_TREES = 8, PKS_RULE_FIELDS_IPV4 = 4, PKS_RULE_FIELDS_IPV6 = 10 };

/// A table argument: a file or a list of ordered 5-tuple rules.
typedef struct {
    pks_rule_tree trees[2][PKS_RULE_TREES]; // IPv4, then IPv6; each by least result
    uint words;                             // the offset in bytes of the nodes and leaves
} rule_set;

// A link is a position in the words. Its low bits are a node's field, or else the kind of leaf.
enum { PKS_LINK_TAG = 15, PKS_LINK_EMPTY = 13, PKS_LINK_ONE_BLOCK, PKS_LINK_SEVERAL_BLOCKS };
enum { PKS_RULE_MATCH, PKS_RULE_FORWARD, PKS_RULE_DROP, PKS_RULE_ACTION = 3, PKS_RULE_ACTION_BITS = 2 };
#define PKS_NO_RESULT 0xffffffffu

// A node is 16 sorted bounds, each the last value of a child, then 16 links.
PKS_INLINE uint pks_rule_child(global const uint *node, uint value)
{
    // Each bound below the value sets a byte. Counting bits is a quarter quicker on a CPU than adding lanes.
    global const uint8 *bounds = (global const uint8 *)node;
    ulong low = as_ulong(convert_char8(bounds[0] < value)), high = as_ulong(convert_char8(bounds[1] < value));
    return node[16 + (popcount(low) + popcount(high)) / 8];
}

// A block's rows are the results, the source ports (the last above the first), and each other field's first
// values and widths.
PKS_INLINE uint pks_rule_block(global const uint8 *rows, const uint *key, uint fields)
{
    int8 misses = ((rows[1] & 0xffffu) > key[0]) | (rows[1] >> 16 < key[0]);
#pragma unroll
    for (uint field = 1; field < PKS_RULE_FIELDS_IPV6; field++)
        if (field < fields)
            misses |= key[field] - rows[2 * field] > rows[2 * field + 1];
    uint8 results = rows[0] | as_uint8(misses);
    uint4 least = min(results.lo, results.hi);
    return min(min(least.x, least.y), min(least.z, least.w));
}

PKS_INLINE uint pks_rule_search(global const rule_set *set, const uint *key, uint fields)
{
    global const uint *words = (global const uint *)((global const uchar *)set + set->words);
    global const pks_rule_tree *trees = set->trees[fields == PKS_RULE_FIELDS_IPV6];
    uint best = PKS_NO_RESULT;
    for (uint tree = 0; tree < PKS_RULE_TREES && trees[tree].least_result < best; tree++) {
        uint link = trees[tree].root;
        while ((link & PKS_LINK_TAG) < PKS_LINK_EMPTY)
            link = pks_rule_child(words + (link & ~PKS_LINK_TAG), key[link & PKS_LINK_TAG]);
        if ((link & PKS_LINK_TAG) == PKS_LINK_EMPTY)
            continue;
        for (global const uint *block = words + (link & ~PKS_LINK_TAG);; block += 16 * fields) {
            best = min(best, pks_rule_block((global const uint8 *)block, key, fields));
            if ((link & PKS_LINK_TAG) == PKS_LINK_ONE_BLOCK || block[7] >= best)
                break;
        }
    }
    return best;
}

PKS_INLINE uint pks_rule_result_in(global const rule_set *set, const packet *pkt)
{
    uint service = (uint)pkt->protocol << 17 | (uint)pks_has_ports(pkt) << 16 | pkt->dst_port;
    address src = pkt->src, dst = pkt->dst;
    if (pkt->ip_version == 4) {
        uint key[] = {pkt->src_port, service, address_to_ipv4(src), address_to_ipv4(dst)};
        return pks_rule_search(set, key, PKS_RULE_FIELDS_IPV4);
    }
    if (pkt->ip_version != 6)
        return PKS_NO_RESULT;
    uint key[] = {pkt->src_port, service,
                  (uint)(src.high >> 32), (uint)src.high, (uint)(src.low >> 32), (uint)src.low,
                  (uint)(dst.high >> 32), (uint)dst.high, (uint)(dst.low >> 32), (uint)dst.low};
    return pks_rule_search(set, key, PKS_RULE_FIELDS_IPV6);
}

PKS_INLINE uint pks_rule_result(global const rule_set *set, const packet *pkt)
{
    PKS_EACH_PART(rule_set, part, set) {
        uint result = pks_rule_result_in(part, pkt);
        if (result != PKS_NO_RESULT)
            return result + (first_rule << PKS_RULE_ACTION_BITS);
    }
    return PKS_NO_RESULT;
}

/// The first rule that matches the packet, counted from 0, or NO_RULE. Only IP packets match.
PKS_INLINE uint rule_lookup(global const rule_set *set, const packet *pkt)
{
    return pks_rule_result(set, pkt) >> PKS_RULE_ACTION_BITS & NO_RULE;
}

/// The first matching rule's DROP or FORWARD, or MATCH if it has no action, each with its number. NEXT for none.
PKS_INLINE verdict rule_verdict(global const rule_set *set, const packet *pkt)
{
    uint result = pks_rule_result(set, pkt), action = result & PKS_RULE_ACTION;
    verdict decided = action == PKS_RULE_DROP ? DROP : action == PKS_RULE_FORWARD ? FORWARD : MATCH(0);
    return result == PKS_NO_RESULT ? NEXT : WITH_RULE(decided, result >> PKS_RULE_ACTION_BITS);
}
