// For a filter with a stage on the host, as `signatures` has. src/flow/stage.rs has the host's side.
//
// The lanes of its PKS_STAGE function share a payload, and return a bit for each block that the host is to search. They
// get the packet's `payload`, `protocol` and ports. The FILTER then gets the host's verdict in `pks_arrival.own`.

#define PKS_STAGE PKS_INLINE ulong

// An argument that only the host reads.
typedef uint pks_setting;

// src/signatures/index/sieve.rs says what these mean.
typedef struct {
    uint screen, starts, entries, shift;
} pks_signature_sieve;

typedef struct {
    pks_signature_sieve sieves[3]; // for TCP, UDP and the rest
} pks_signature_set;

typedef struct {
    ulong value[2], mask[2];
    uint key, rule, last_place;
    ushort bounds[3][2];
    uchar key_at, len, sides, unused[5];
} pks_signature_entry;

#define PKS_SIGNATURE_PART(set, type, offset) ((global const type *)((global const uchar *)(set) + (offset)))

PKS_INLINE uint pks_signature_key(uint bytes) { return bytes | (bytes & 0x40404040u) >> 1; }
PKS_INLINE uint pks_signature_hash(uint key, uint shift) { return key * 0x9e3779b1u >> shift; }

PKS_INLINE bool pks_is_between(uint value, global const ushort *bounds) { return value >= bounds[0] && value <= bounds[1]; }

PKS_INLINE bool pks_has_signature(global const pks_signature_set *set, pks_signature_sieve sieve, const packet *pkt, uint at)
{
    uint key = pks_signature_key((uint)pks_load8(pkt->payload + at));
    global const uint *starts = PKS_SIGNATURE_PART(set, uint, sieve.starts) + (pks_signature_hash(key, sieve.shift) >> 5);
    for (uint number = starts[0], end = starts[1]; number < end; number++) {
        global const pks_signature_entry *entry = PKS_SIGNATURE_PART(set, pks_signature_entry, sieve.entries) + number;
        if (entry->key != key || at < entry->key_at || at > entry->last_place || at - entry->key_at + entry->len > pkt->payload_len)
            continue;
        global const uchar *window = pkt->payload + at - entry->key_at;
        if ((pks_load8(window) & entry->mask[0]) == entry->value[0] && (pks_load8(window + 8) & entry->mask[1]) == entry->value[1] &&
            pks_is_between(pkt->src_port, entry->bounds[0]) && pks_is_between(pkt->dst_port, entry->bounds[1]) &&
            pks_is_between(min(pkt->payload_len, 0xffffu), entry->bounds[2]))
            return true;
    }
    return false;
}

// A block is the least power of two, from 8 on, of which 64 cover the payload.
PKS_INLINE ulong pks_mark_signatures(global const pks_signature_set *set, const packet *pkt, uint lane, uint lanes)
{
    const pks_signature_sieve sieve = set->sieves[pkt->protocol == PROTO_TCP ? 0 : pkt->protocol == PROTO_UDP ? 1 : 2];
    global const uint *screen = PKS_SIGNATURE_PART(set, uint, sieve.screen);
    uint len = pkt->payload_len, block_bits = 32 - clz(max((len + 63) / 64, 8u) - 1);
    ulong marks = 0;
    for (uint from = 8 * lane; from + 4 <= len; from += 8 * lanes) {
        ulong word = pks_load8(pkt->payload + from), next = pks_load8(pkt->payload + from + 8);
        uint passed = 0;
#pragma unroll
        for (uint skew = 0; skew < 8; skew++) {
            uint key = pks_signature_key((uint)(word >> 8 * skew | next << 1 << (63 - 8 * skew)));
            uint hash = pks_signature_hash(key, sieve.shift);
            passed |= (screen[hash >> 5] >> (hash & 31) & 1) << skew;
        }
        while (passed && !pks_has_signature(set, sieve, pkt, from + pks_lowest_bit(passed)))
            passed &= passed - 1;
        marks |= (ulong)(passed != 0) << (from >> block_bits);
    }
    return marks;
}
