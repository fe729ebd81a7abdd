// What the flow kernels share: settings, tables of fixed size, and lines of packets. layout.rs has their twins.

typedef struct {
    duration timeout, tcp_timeout;
    uint flow_buckets, datagram_buckets, page_buckets;
    uint flow_pages; // the cap on one direction
    uint reach, own_reach; // bytes on each side of a packet: the most that any filter needs, and this one's
    uint spill_size, round_size;
    uint drops_midstream, drops_past_cap;
} pks_flow_settings;

typedef struct {
    ulong seed;
    ulong clock;       // microseconds of packet time, and different for every batch
    ulong timestamp;   // at which the clock was last moved
    ulong newest_lost; // the latest use of any page that was taken from a stream's edge
    ulong spilled, joined; // bytes of `text` given out in this batch
} pks_flow_globals;

enum { PKS_WAYS = 32 };

// The head of a bucket. One work-item has a bucket to itself, so only `line` needs atomics.
typedef struct {
    ulong keys[PKS_WAYS];      // 0 until first used
    ulong deadlines[PKS_WAYS]; // odd for an entry that should be evicted last
    ulong shaken_until;        // the deadline of the last such entry to be evicted
    uint line, unused;         // the packet that joined last, inverted so that 0 is none
} pks_ways;

// What a packet brings to a stream: bytes of the batch, or of `text` where fragments were joined.
typedef struct {
    uint source, len;
    uint seq, ack; // outside TCP, `seq` is the position in the datagram's payload
    uint tcp_flags;
} pks_piece;

enum {
    PKS_HAS_PORTS = 1 << 0,
    PKS_HIGH_SIDE = 1 << 1, // it comes from the greater of the flow's two ends
    PKS_IS_REPLY = 1 << 2,
    PKS_HAD_DATA = 1 << 3, // its direction had data before it
    PKS_IS_SEGMENT = 1 << 4, // the piece has a TCP header's fields
    PKS_IS_SPILLED = 1 << 5,
    PKS_IS_ADRIFT = 1 << 6, // the piece's position is unknown
    PKS_CONTINUES = 1 << 7, // more of the datagram may follow the piece
    PKS_HAS_START = 1 << 8,
    PKS_HAS_ACK = 1 << 9,
    PKS_KNOWS_FIRST = 1 << 10, // its first fragment has been seen
    PKS_HAS_FLOW = 1 << 11,
};

// Why a packet cannot be vouched for.
enum { PKS_SOUND, PKS_CONFLICT, PKS_PAST_CAP, PKS_MIDSTREAM };

// How the stream filter that is running treats a packet.
typedef struct {
    ulong stream, from; // the piece's place in the pages
    long offset;        // of the text in its stream
    ulong text;         // where the text is joined, counted over all rounds
    uint before, after; // held bytes on either side
    uint unwritten;     // bytes that are marked as held and still to be copied
    uchar fault, is_scanned, continues, unused;
} pks_plan;

// What is known about one packet of the batch.
typedef struct {
    ulong key;
    ulong id; // of its datagram, and then of its flow; even and never 0
    verdict result;
    uint slot, next;
    uint datagram_line, flow_line; // the bucket whose line this packet's work-item walks, or PKS_LINE_END
    uint first;                    // of the line that it walks for the filters, or PKS_LINE_END
    uint start, acked; // its direction's first sequence number, and the receiver's latest acknowledgement
    uint flags;
    ushort src_port, dst_port;
    uchar protocol, fault, unused[6];
    pks_piece piece;
    pks_plan plan;
} pks_tracked;

typedef struct {
    pks_flow_settings settings;
    global pks_flow_globals *globals;
    global struct pks_datagram_bucket *datagrams;
    global struct pks_flow_bucket *buckets; // with one to spare, for packets that have no flow
    global struct pks_page_bucket *pages;
    global pks_tracked *tracked;
    global uchar *text; // the spill, then one round of joined texts
    global uchar *bytes;
    global const pks_descriptor *descriptors;
    uint count, port;
} pks_flows;

#define PKS_FLOW_PARAMETERS                                                                                            \
    uint pks_round, pks_flow_settings pks_limits, global uchar *pks_globals, global uchar *pks_datagrams,              \
        global uchar *pks_buckets, global uchar *pks_pages, global uchar *pks_packets, global uchar *pks_text

#define PKS_OPEN_FLOWS(name)                                                                                           \
    const pks_flows name = {pks_limits,                                                                                \
                            (global void *)(pks_globals + PKS_PREAMBLE),                                               \
                            (global void *)(pks_datagrams + PKS_PREAMBLE),                                             \
                            (global void *)(pks_buckets + PKS_PREAMBLE),                                               \
                            (global void *)(pks_pages + PKS_PREAMBLE),                                                 \
                            (global void *)(pks_packets + PKS_PREAMBLE),                                               \
                            pks_text + PKS_PREAMBLE,                                                                   \
                            pks_bytes,                                                                                 \
                            pks_descriptors,                                                                           \
                            pks_count,                                                                                 \
                            pks_port}

#define PKS_ASSERT_SIZE(type, size) typedef char pks_size_of_##type[sizeof(type) == (size) ? 1 : -1]
PKS_ASSERT_SIZE(pks_flow_globals, PKS_GLOBALS_SIZE);
PKS_ASSERT_SIZE(pks_tracked, PKS_TRACKED_SIZE);

// A launch with no packets only warms up, perhaps beside a chain that is using the tables.
PKS_INLINE bool pks_keeps_house(const pks_flows *flows) { return get_global_id(0) == 0 && flows->count; }

// For a launch that reads none of these fields.
PKS_INLINE void pks_begin_batch(const pks_flows *flows)
{
    if (!pks_keeps_house(flows))
        return;
    global pks_flow_globals *globals = flows->globals;
    ulong now = flows->descriptors[0].timestamp;
    globals->clock += clamp(sub_sat(now, globals->timestamp) / 1000, 1ul, 3600000000ul);
    globals->timestamp = now;
    globals->spilled = 0;
}

// A name that nothing else has had, for what this packet starts.
PKS_INLINE ulong pks_fresh_id(const pks_flows *flows, ulong key, uint index)
{
    return (hash_add(hash_add(key, flows->globals->clock), index) & ~1ul) | 2;
}

PKS_INLINE uint pks_bucket_of(ulong key, uint buckets) { return mul_hi((uint)(key >> 32), buckets); }

enum { PKS_FOUND, PKS_VACANT, PKS_EVICTED };

// The key's way, else a vacant one, else that of the entry which would time out first. The caller sets the deadline.
PKS_INLINE uint pks_claim_way(const pks_flows *flows, global pks_ways *ways, ulong key, ulong now, uint *outcome)
{
    // A deadline further off than this was set by another capture's clock.
    duration longest = add_sat(max(flows->settings.timeout, flows->settings.tcp_timeout), 60000000000ul);
    uint chosen = 0;
    ulong least = ULONG_MAX;
    for (uint step = 0; step < PKS_WAYS; step++) {
        uint way = ((uint)key / 2 + step) % PKS_WAYS;
        ulong theirs = ways->keys[way], deadline = ways->deadlines[way];
        bool is_live = theirs && deadline >= now && deadline - now <= longest;
        if (theirs == key) {
            *outcome = is_live ? PKS_FOUND : PKS_VACANT;
            return way;
        }
        ulong worth = is_live ? deadline << 63 | deadline >> 1 | 1 : 0;
        chosen = worth < least ? way : chosen;
        least = min(worth, least);
        // Ways never become unused again, so the key is no further on.
        if (!theirs)
            break;
    }
    if (least >> 63)
        ways->shaken_until = ways->deadlines[chosen];
    *outcome = least ? PKS_EVICTED : PKS_VACANT;
    ways->keys[chosen] = key;
    return chosen;
}

PKS_INLINE void pks_set_deadline(global pks_ways *ways, uint way, ulong now, duration timeout, bool is_precious)
{
    ways->deadlines[way] = (add_sat(now, timeout + 1) & ~1ul) | is_precious;
}

// A line holds the batch's packets for one bucket. They join in any order, and the first to join leads.
#define PKS_LINE_END 0xffffffffu

// Returns whether the packet leads.
PKS_INLINE bool pks_join(global pks_ways *ways, global pks_tracked *tracked, uint index)
{
    uint last = ~atomic_xchg(&ways->line, ~index);
    tracked[index].next = last;
    return last == PKS_LINE_END;
}

// Merge-sorts a line into packet order, and returns its first packet.
PKS_INLINE uint pks_sort_line(global pks_tracked *tracked, uint first)
{
    for (uint width = 1, merges = 2; merges > 1; width *= 2) {
        uint right = first, tail = PKS_LINE_END;
        for (merges = 0; right != PKS_LINE_END; merges++) {
            uint left = right, lefts = 0, rights = width;
            for (; lefts < width && right != PKS_LINE_END; lefts++)
                right = tracked[right].next;
            while (lefts || (rights && right != PKS_LINE_END)) {
                bool takes_left = lefts && (!rights || left < right);
                uint taken = takes_left ? left : right, following = tracked[taken].next;
                left = takes_left ? following : left;
                right = takes_left ? right : following;
                lefts -= takes_left;
                rights -= !takes_left;
                if (tail == PKS_LINE_END)
                    first = taken;
                else
                    tracked[tail].next = taken;
                tail = taken;
            }
        }
        if (tail != PKS_LINE_END)
            tracked[tail].next = PKS_LINE_END;
    }
    return first;
}

// Empties a bucket's line for the next batch, and returns it sorted.
PKS_INLINE uint pks_take_line(global pks_ways *ways, global pks_tracked *tracked)
{
    uint last = ~ways->line;
    ways->line = 0;
    return pks_sort_line(tracked, last);
}

#ifdef PKS_WIDE
// Walking is a chain of scattered loads, so only one work-item in PKS_SPREAD does it: that uses more of the device.
#define PKS_EACH_WALKER(walker)                                                                                        \
    for (uint walker = get_global_id(0) / PKS_SPREAD; get_global_id(0) % PKS_SPREAD == 0 && walker < pks_count;        \
         walker = PKS_LINE_END)
#define PKS_EACH_LANE(index) for (uint index = get_global_id(0) / pks_share; index < pks_count; index = PKS_LINE_END)
#else
// On a CPU the whole batch is one line.
#define PKS_EACH_WALKER(walker) for (uint walker = 0; walker < min(pks_count, 1u); walker++)
#endif

#define PKS_EACH_IN_LINE(flows, index, first)                                                                          \
    for (uint index = (first); index != PKS_LINE_END; index = (flows)->tracked[index].next)

PKS_INLINE global const uchar *pks_piece_bytes(const pks_flows *flows, global const pks_tracked *it)
{
    return (it->flags & PKS_IS_SPILLED ? flows->text : flows->bytes) + it->piece.source;
}
