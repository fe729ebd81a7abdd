#include "pktsieve.h"

DEFAULT(window, "1ms")
DEFAULT(routed, false)
DEFAULT(keys, 250000)
RANGE(keys, 16, 1000000000)
LENGTH(recent, keys)
LENGTH(evictions, 1)
SCRATCH(hash)
SCRATCH(request)
PER_FLOW

SCAN dedup_hash(const packet *pkt, uint lane, uint lanes, bool routed, secret seed, global byte_hash *hash)
{
    uint start = 0, end = pkt->cap_len;
    if (routed && pkt->ip_version) {
        // From the source address on. The key adds the earlier fields that a router leaves alone.
        start = pkt->l3_offset + (pkt->ip_version == 4 ? 12 : 8);
        end = (uint)(pkt->payload - pkt->data) + pkt->payload_len;
    }
    byte_hash_scan(hash, seed, pkt->data + start, end - min(start, end), lane, lanes);
}

static ulong dedup_key(const packet *pkt, bool routed, global const byte_hash *hash)
{
    ulong key = byte_hash_value(hash);
    if (!routed || !pkt->ip_version)
        return key;
    // The last of IPv6's first eight bytes is the hop limit.
    ulong first_fields = load_be64(pkt->data + pkt->l3_offset) >> (pkt->ip_version == 4 ? 0 : 8);
    return hash_add(hash_add(key, first_fields), pkt->protocol);
}

ORDER_KEY dedup_order(const packet *pkt, bool routed, global map_entry *recent, global byte_hash *hash,
                      global map_request *request)
{
    return map_ask(request, recent, dedup_key(pkt, routed, hash), pkt->timestamp, 0);
}

MAP_STEP dedup_repeats(map_turn *turn, duration window, global map_entry *recent, global statistic *evictions)
{
    turn_claim(turn, recent, window, evictions);
    // Copies that come by different ports or threads can arrive with the later one first.
    duration gap = max(turn->values[0], turn->now) - min(turn->values[0], turn->now);
    turn->values[0] = turn->now;
    return !turn->is_new && gap <= window;
}

/// Matches packets that repeat a recent one, as a mirror port's second copies do.
FILTER dedup(const packet *pkt,
             /// The longest time between a packet and its previous copy.
             duration window,
             /// The copies may lie either side of a router: compare only the IP packet, less its TTL and
             /// header checksum. MAC addresses, VLAN tags and padding are ignored.
             bool routed,
             /// Room for packets, at 32 bytes each. Give four times as many as arrive in one window.
             uint keys,
             /// Seeds the hash. Set it only to repeat a run's evictions.
             secret seed,
             /// The hashes of recent packets.
             global map_entry *recent,
             /// Packets that were forgotten within the window for lack of room. A copy of one passes.
             global statistic *evictions,
             global byte_hash *hash,
             global map_request *request)
{
    return request->answer ? MATCH(NO_RULE) : NEXT;
}
