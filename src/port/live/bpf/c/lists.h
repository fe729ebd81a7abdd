// The chain's leading address lists. Their tables are those of filters/pktsieve/prefix_set.h, which explains them.
//
// ../../handover/lists.rs lays the map out: four words for each list, a number that no earlier map had, and then the
// tables and their hit counts.

enum { LIST_PORTS_AND_SIDES, LIST_TABLE, LIST_HITS, LIST_WORDS = 4, VERSION = MOST_LISTS * LIST_WORDS };
enum { NO_RULE = 0x1fffffff, TAG_BITS = 5, TAG_RULE = 0, TAG_NODE = 31, DEEPEST_NODE = 7 };

struct words {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
    __uint(max_entries, 1);
    __uint(key_size, 4);
    __uint(value_size, 8);
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, 1);
    __type(key, __u32);
    __array(values, struct words);
} lists SEC(".maps");

struct table {
    void *map;
    // In words.
    __u32 start;
};

// These two take a table's own offsets, which count bytes.
INLINE __u64 word_at(const struct table *table, __u32 offset)
{
    __u64 *word = element(table->map, table->start + offset / 8);
    return word ? *word : 0;
}

INLINE __u32 number_at(const struct table *table, __u32 offset) { return word_at(table, offset) >> (offset & 4) * 8; }

// Where a `prefix_set` has its fields, and the sizes of what they point to.
enum { INTERVALS = 64, LAST_INTERVAL = 72, NODES = 80, SLOTS = 84, RANKS = 88, NODE_SIZE = 32 };

struct search {
    struct table table;
    __u64 high, low;
    __u32 is_ipv6;
    // The next node's offset, and the latest slot.
    __u32 node, slot;
    __u32 intervals, last, at, step;
};

static long descend(__u32 round, struct search *search)
{
    const struct table *table = &search->table;
    __u64 base_high = search->is_ipv6 ? word_at(table, search->node) : 0, base_low = word_at(table, search->node + 8);
    __u64 shift_and_first = word_at(table, search->node + 16), last = number_at(table, search->node + 24);
    __u32 shift = shift_and_first;
    base_low = search->is_ipv6 ? base_low : (__u32)base_low;
    __u64 high = search->high - base_high - (search->low < base_low), low = search->low - base_low;
    __u64 place = shift >= 64 ? high >> (shift - 64) : high >> shift ? ~0ull : low >> shift | high << 1 << (63 - shift);
    if (search->high < base_high || (search->high == base_high && search->low < base_low))
        place = 0;
    place = (shift_and_first >> 32) + (place < last ? place : last);
    search->slot = number_at(table, number_at(table, SLOTS) + 4 * place);
    if (search->slot % (1 << TAG_BITS) != TAG_NODE)
        return 1;
    search->node = number_at(table, NODES) + NODE_SIZE * (search->slot >> TAG_BITS);
    return 0;
}

static long bisect(__u32 round, struct search *search)
{
    __u32 probe = search->at + search->step < search->last ? search->at + search->step : search->last;
    __u32 offset = search->intervals + probe * (search->is_ipv6 ? 24 : 8);
    __u64 first = word_at(&search->table, offset);
    __u64 high = search->is_ipv6 ? first : 0, low = search->is_ipv6 ? word_at(&search->table, offset + 8) : (__u32)first;
    if (search->high > high || (search->high == high && search->low >= low))
        search->at = probe;
    search->step >>= 1;
    return 0;
}

INLINE __u32 find_rule(const struct table *table, const __u64 address[2], __u32 is_ipv6)
{
    struct search search = {*table, bpf_be64_to_cpu(address[0]), bpf_be64_to_cpu(address[1]), is_ipv6, is_ipv6 ? NODE_SIZE : 0};
    bpf_loop(DEEPEST_NODE, descend, &search, 0);
    __u32 tag = search.slot % (1 << TAG_BITS);
    search.at = search.slot >> TAG_BITS;
    if (tag == TAG_RULE)
        return (search.at - 1) & NO_RULE;
    search.intervals = number_at(&search.table, INTERVALS + (is_ipv6 ? 4 : 0));
    search.last = number_at(&search.table, LAST_INTERVAL + (is_ipv6 ? 4 : 0));
    search.step = 1u << (tag - 1);
    bpf_loop(tag, bisect, &search, 0);
    return number_at(&search.table, search.intervals + (is_ipv6 ? 24 * search.at + 16 : 8 * search.at + 4));
}

// Where the list with this number counts the hit, or 0 if it has none.
INLINE __u32 find_hit(const struct table *all, __u32 list, __u32 port, const struct headers *headers)
{
    __u64 applies = word_at(all, 8 * (LIST_WORDS * list + LIST_PORTS_AND_SIDES));
    if (!(applies >> (port & 31) & 1))
        return 0;
    const struct table table = {all->map, word_at(all, 8 * (LIST_WORDS * list + LIST_TABLE))};
    __u32 rules[2] = {NO_RULE, NO_RULE};
#pragma unroll
    for (int end = 0; end < 2; end++)
        if (applies >> (32 + end) & 1)
            rules[end] = find_rule(&table, headers->addresses[end], headers->is_ipv6);
    __u32 rule = rules[0] < rules[1] ? rules[0] : rules[1];
    if (rule == NO_RULE)
        return 0;
    if (rules[0] != NO_RULE && rules[1] != NO_RULE) {
        __u32 ranks = number_at(&table, RANKS);
        rule = number_at(&table, ranks + 4 * rules[0]) < number_at(&table, ranks + 4 * rules[1]) ? rules[0] : rules[1];
    }
    return word_at(all, 8 * (LIST_WORDS * list + LIST_HITS)) + rule;
}

// A search takes dozens of calls, so each CPU remembers some.
struct finding {
    __u64 addresses[2][2];
    // The lists' version, the port and the family.
    __u64 occasion;
    __u32 list, hit;
};

enum { FINDINGS = 256 };

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, FINDINGS);
    __type(key, __u32);
    __type(value, struct finding);
} findings SEC(".maps");

struct inquiry {
    struct table all;
    const struct headers *headers;
    struct finding *finding;
    __u32 port;
};

static long ask_list(__u32 list, struct inquiry *inquiry)
{
    inquiry->finding->list = list;
    inquiry->finding->hit = find_hit(&inquiry->all, list, inquiry->port, inquiry->headers);
    return inquiry->finding->hit != 0;
}

// The first list that has one of its addresses, or MOST_LISTS. A global function is verified once, whatever calls it.
__noinline __u32 count_hit(__u32 port, const struct headers *headers)
{
    const struct table all = {element(&lists, 0), 0};
    if (!all.map || !headers)
        return MOST_LISTS;
    const __u64 *from = headers->addresses[0], *to = headers->addresses[1];
    __u64 occasion = word_at(&all, 8 * VERSION) << 16 | (__u64)(port & 0xff) << 8 | headers->is_ipv6;
    struct finding *finding = element(&findings, (mix(mix(from[0] ^ to[0], from[1]), to[1]) >> 32) % FINDINGS);
    if (!finding)
        return MOST_LISTS;
    const __u64 *known_from = finding->addresses[0], *known_to = finding->addresses[1];
    if ((finding->occasion ^ occasion) | (known_from[0] ^ from[0]) | (known_from[1] ^ from[1]) | (known_to[0] ^ to[0]) |
        (known_to[1] ^ to[1])) {
        struct inquiry inquiry = {all, headers, finding, port};
        bpf_loop(MOST_LISTS, ask_list, &inquiry, 0);
        __builtin_memcpy(finding->addresses, headers->addresses, sizeof finding->addresses);
        finding->occasion = occasion;
    }
    __u64 *hits = finding->hit ? element(all.map, finding->hit) : 0;
    if (!hits)
        return MOST_LISTS;
    __sync_fetch_and_add(hits, 1);
    return finding->list;
}
