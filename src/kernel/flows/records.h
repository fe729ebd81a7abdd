// The device's questions about a batch, and the host's answers. ../records.rs has their twins, and says what they mean.

enum { PKS_FRAGMENT = 0x20, PKS_NOWHERE = 0x40, PKS_SEEN = 0x80 };

typedef struct {
    ulong key, timestamp;
    uint source, len, seq, ack, amount;
    ushort hints;
    uchar tcp_flags, side;
} pks_sighting;

// The other hints are in opening.h.
enum { PKS_IS_IP = 1 << 0, PKS_IS_SEGMENT = 1 << 1, PKS_IS_FRAGMENT = 1 << 2, PKS_IS_TRUNCATED = 1 << 3 };

typedef struct {
    ulong key;
    uint offset, start, transport, payload, payload_len;
    ushort src_port, dst_port;
    uchar protocol, has_ports, has_more, is_truncated;
    uint unused;
} pks_fragment;

enum {
    PKS_IS_REPLY = 1 << 0,
    PKS_KNOWS_FIRST = 1 << 1,
    PKS_HAS_PORTS = 1 << 2,
    PKS_EVICTED_FLOW = 1 << 3,
    PKS_EVICTED_DATAGRAM = 1 << 4,
    PKS_HEADS_LINE = 1 << 5,
    PKS_IS_SUPERSEDED = 1 << 6,
    PKS_IS_SCANNED = 1 << 7,
    PKS_IS_HELD = 1 << 8,
    PKS_IS_JOINED = 1 << 9,
    PKS_OPENS_RUN = 1 << 10,
    PKS_CONTINUES = 1 << 11,
    PKS_FOLLOWS_GAP = 1 << 12,
    PKS_IS_NEW = 1 << 13,
    PKS_RESTARTS = 1 << 14,
    PKS_IS_FROM_START = 1 << 15,
};

typedef struct __attribute__((aligned(16))) {
    uint packet, slot, generation, leader, step;
    ushort src_port, dst_port, flags;
    uchar fault, protocol;
    uint unused;
} pks_answer;

typedef struct {
    ulong packets, bytes;
} pks_volume;

typedef struct {
    long offset;
    uint at, len, before, source, lead, unread;
} pks_text;

// What the device keeps about one packet of the batch.
typedef struct {
    pks_answer answer;
    pks_volume volume;
    verdict result;
    uint first_match; // on a leader: see pks_note_match
    uchar is_seen, is_settled, unused[2];
} pks_tracked;

typedef struct {
    ulong seed;
    uint buckets, buckets_per_shard;
    uint has_volumes, unused; // in the answers to this filter
    uint drops_midstream, drops_past_cap;
} pks_flow_settings;

typedef struct {
    pks_flow_settings settings;
    global uchar *questions;
    global const uchar *answers;
    global pks_tracked *tracked;
    global uchar *joined;
    global uchar *bytes;
    uint count;
} pks_flows;

#define PKS_FLOW_PARAMETERS                                                                                            \
    uint pks_answered, global uchar *pks_questions, global uchar *pks_answers, pks_flow_settings pks_limits,           \
        global uchar *pks_packets, global uchar *pks_joined

#define PKS_OPEN_FLOWS(name)                                                                                           \
    const pks_flows name = {pks_limits,                pks_questions, pks_answers, (global void *)(pks_packets + PKS_PREAMBLE), \
                            pks_joined + PKS_PREAMBLE, pks_bytes,     pks_count}

#define PKS_ASSERT_SIZE(type, size) typedef char pks_size_of_##type[sizeof(type) == (size) ? 1 : -1]
PKS_ASSERT_SIZE(pks_sighting, PKS_SIGHTING_SIZE);
PKS_ASSERT_SIZE(pks_fragment, PKS_FRAGMENT_SIZE);
PKS_ASSERT_SIZE(pks_answer, PKS_ANSWER_SIZE);
PKS_ASSERT_SIZE(pks_text, PKS_TEXT_SIZE);
PKS_ASSERT_SIZE(pks_tracked, PKS_TRACKED_SIZE);

PKS_INLINE global pks_sighting *pks_sightings(const pks_flows *flows)
{
    return (global pks_sighting *)(flows->questions + ((flows->count + 63) & ~63u));
}

PKS_INLINE global pks_fragment *pks_fragments(const pks_flows *flows)
{
    return (global pks_fragment *)(pks_sightings(flows) + flows->count);
}

PKS_INLINE global const pks_answer *pks_answer_at(const pks_flows *flows, uint place)
{
    return (global const pks_answer *)flows->answers + place;
}

PKS_INLINE global const pks_volume *pks_volumes(const pks_flows *flows)
{
    return (global const pks_volume *)pks_answer_at(flows, flows->count);
}

PKS_INLINE global const pks_text *pks_texts(const pks_flows *flows)
{
    return (global const pks_text *)(pks_volumes(flows) + (flows->settings.has_volumes ? flows->count : 0));
}

PKS_INLINE global const uchar *pks_held_bytes(const pks_flows *flows)
{
    return (global const uchar *)(pks_texts(flows) + flows->count);
}
