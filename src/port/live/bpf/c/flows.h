// The flows that need no more judging. ../../handover/table.rs is the twin, and the only one to add or remove any.
//
// A packet must not overtake one that is still with the daemon. So each side notes the print of the last packet that it has
// passed: we on the way up, and the daemon on the way out. We take the flow over when the two agree.

enum { BUCKETS = 8192, WAYS = 8, KEY_WORDS = 5 };

// From so many packets on, a direction is too busy for the daemon ever to be seen idle.
enum { BUSY_MISSES = 32 };
#define LONGEST_WAIT_NS 500000
#define WAIT_INTERVAL_NS 50000000
#define LONGEST_SHEDDING_NS 20000000

struct direction {
    __u64 up, done;
    // The epoch, and a byte each for the port and the fate.
    __u64 order;
    struct count count;
    // Of the latest packet: where its data ends, and what it acknowledges.
    __u32 seq, ack;
    __u64 misses, up_at;
};

struct flow {
    __u64 key[KEY_WORDS];
    __u64 daemons[3];
    struct direction directions[2];
};

struct bucket {
    __u64 tags[WAYS];
    struct flow flows[WAYS];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, BUCKETS);
    __type(key, __u32);
    __type(value, struct bucket);
} flows SEC(".maps");

INLINE __u64 mix(__u64 hash, __u64 word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ull;
    return hash ^ hash >> 32;
}

// Never below 4, which leaves numbers for what is no print or no tag.
INLINE __u64 digest(__u64 seed, const __u64 words[KEY_WORDS])
{
#pragma unroll
    for (int at = 0; at < KEY_WORDS; at++)
        seed = mix(seed, words[at]);
    return seed | 4;
}

INLINE struct flow *find_flow(const struct headers *headers, __u64 seed, bool *is_swapped)
{
    const __u64 *from = headers->addresses[0], *to = headers->addresses[1];
    __u64 ports[2] = {headers->transport.ports[0], headers->transport.ports[1]};
    __u64 kind = (__u64)headers->protocol << 32 | (__u64)headers->is_ipv6 << 40;
    __u64 key[KEY_WORDS] = {from[0], from[1], to[0], to[1], ports[0] | ports[1] << 16 | kind};
    *is_swapped = from[0] != to[0] ? from[0] > to[0] : from[1] != to[1] ? from[1] > to[1] : ports[0] > ports[1];
    if (*is_swapped)
        key[0] = to[0], key[1] = to[1], key[2] = from[0], key[3] = from[1], key[4] = ports[1] | ports[0] << 16 | kind;
    __u64 tag = digest(seed, key);
    struct bucket *bucket = element(&flows, (tag >> 32) % BUCKETS);
    if (!bucket)
        return 0;
#pragma unroll
    for (int way = 0; way < WAYS; way++) {
        struct flow *flow = bucket->flows + way;
        if (READ(bucket->tags[way]) != tag)
            continue;
        __u64 differs = 0;
#pragma unroll
        for (int at = 0; at < KEY_WORDS; at++)
            differs |= flow->key[at] ^ key[at];
        return differs ? 0 : flow;
    }
    return 0;
}

INLINE bool has_caught_up(struct direction *direction)
{
    __u64 done = READ(direction->done);
    return done && done == READ(direction->up);
}

struct wait {
    struct direction *direction;
    __u64 end;
};

static long keep_waiting(__u32 round, struct wait *wait) { return has_caught_up(wait->direction) || bpf_ktime_get_ns() > wait->end; }

// Holds this CPU's packets up for a moment, seldom, so that the daemon can catch up on another.
INLINE bool await_daemon(struct direction *direction)
{
    struct cpu *cpu = element(&cpus, 0);
    __u64 now = bpf_ktime_get_ns();
    if (!cpu || now < cpu->next_wait)
        return false;
    cpu->next_wait = now + WAIT_INTERVAL_NS;
    struct wait wait = {direction, now + LONGEST_WAIT_NS};
    bpf_loop(1 << 16, keep_waiting, &wait, 0);
    return has_caught_up(direction);
}

INLINE void count_drop(const struct frame *frame, __u32 port, __u32 cause)
{
    struct count *count = element(&drops, port * (MOST_LISTS + 1) + cause);
    if (count) {
        count->packets += frame->count.packets;
        count->bytes += frame->count.bytes;
    }
}

INLINE enum fate follow_flow(const struct frame *frame, const struct headers *headers, const struct settings *shared,
                             const struct port *port)
{
    bool is_swapped;
    struct flow *flow = find_flow(headers, shared->seed, &is_swapped);
    if (!flow)
        return UP;
    struct direction *own = flow->directions, *other = own + 1;
    if (is_swapped)
        own = other, other = flow->directions;
    __u64 order = READ(own->order), epoch = READ(shared->epoch);
    enum fate fate = order & 0xff;
    if (headers->flags & (FIN | SYN | RST)) {
        // The daemon must see how a connection ends, and judge the next.
        own->done = other->done = 0;
        other->up = 1;
    } else if (epoch && order >> 8 == (epoch << 8 | (port->number - 1)) && READ(own->done) && (fate == DROP || port->to)) {
        // Acknowledgements that went ahead would keep the daemon's queue of data full.
        bool may_lead = headers->payload_len || headers->protocol != IPPROTO_TCP || has_caught_up(other);
        bool is_busy = may_lead && own->misses >= BUSY_MISSES;
        if (fate == DROP || (has_caught_up(own) && (may_lead || !own->misses)) || (is_busy && await_daemon(own))) {
            __sync_fetch_and_add(&own->count.packets, frame->count.packets);
            __sync_fetch_and_add(&own->count.bytes, frame->count.bytes);
            own->seq = bpf_ntohl(headers->transport.numbers[1]) + headers->payload_len;
            own->ack = bpf_ntohl(headers->transport.numbers[2]);
            own->misses = 0;
            return fate == DROP ? DROP : FORWARD;
        }
        // Packets are being lost anyway, and these are the ones whose loss will end that.
        if (is_busy && shared->is_overloaded && bpf_ktime_get_ns() - own->up_at < LONGEST_SHEDDING_NS) {
            count_drop(frame, port->number - 1, MOST_LISTS);
            return DROP;
        }
        own->up_at = bpf_ktime_get_ns();
    }
    const __u64 *words = headers->transport.words, printed[KEY_WORDS] = {words[0], words[1], words[2], words[3], headers->id_and_len};
    own->up = digest(shared->seed, printed);
    own->misses++;
    return UP;
}
