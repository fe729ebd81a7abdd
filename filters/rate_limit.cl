#include "pktsieve.h"

HEADERS_ONLY
DEFAULT(burst, "auto")
DEFAULT(per, "src")
CHOICES(per, "src dst flow")
DEFAULT(prefix4, 32)
RANGE(prefix4, 0, 32)
DEFAULT(prefix6, 128)
RANGE(prefix6, 0, 128)
DEFAULT(keys, 4000000)
RANGE(keys, 16, 1000000000)
LENGTH(buckets, keys)
LENGTH(evictions, 1)
SCRATCH(request)
PER_FLOW_IF(per, "flow")
PER_FLOW_IF(prefix4, 32)
PER_FLOW_IF(prefix6, 128)

enum { RATE_LIMIT_PER_SRC, RATE_LIMIT_PER_DST, RATE_LIMIT_PER_FLOW };

static ulong rate_limit_key(const packet *pkt, uint per, uint prefix4, uint prefix6, secret seed)
{
    uint bits = pkt->ip_version == 4 ? 96 + prefix4 : prefix6;
    ulong key = hash_add(seed, pkt->ip_version);
    if (per != RATE_LIMIT_PER_DST)
        key = hash_address(key, address_prefix(pkt->src, bits));
    if (per != RATE_LIMIT_PER_SRC)
        key = hash_address(key, address_prefix(pkt->dst, bits));
    if (per == RATE_LIMIT_PER_FLOW)
        key = hash_add(key, (ulong)pkt->protocol << 32 | (uint)pkt->src_port << 16 | pkt->dst_port);
    return key;
}

ORDER_KEY rate_limit_order(const packet *pkt, uint per, uint prefix4, uint prefix6, secret seed,
                           global map_entry *buckets, global map_request *request)
{
    if (!pkt->ip_version)
        return pkt->index;
    return map_ask(request, buckets, rate_limit_key(pkt, per, prefix4, prefix6, seed), pkt->timestamp, pkt->wire_len);
}

MAP_STEP rate_limit_exceeds(map_turn *turn, traffic_rate rate, traffic_burst burst, global map_entry *buckets,
                            global statistic *evictions)
{
    return !turn_allows(turn, buckets, rate, burst, evictions);
}

/// Matches the IP packets that exceed a rate, for each source, destination, prefix or flow.
///
/// Each has an exact token bucket, which starts full and fills by the packets' own times.
FILTER rate_limit(const packet *pkt,
                  /// Packets or bits a second, such as "200pps" or "1.5Mbps". Bits count the whole frame.
                  traffic_rate rate,
                  /// What may pass at once: packets for a rate in pps, or bytes, such as "64KB", for one in bps.
                  /// "auto" is one second's worth, and at least 1 packet or 66,000 bytes.
                  traffic_burst burst,
                  /// What has a bucket of its own. A flow is addresses, ports and protocol, in one direction.
                  uint per,
                  /// IPv4 addresses that agree in this many bits count as one.
                  uint prefix4,
                  /// IPv6 addresses that agree in this many bits count as one.
                  uint prefix6,
                  /// Room for buckets, at 32 bytes each. Up to a quarter full, hardly any is evicted.
                  uint keys,
                  /// Seeds the hash. Set it only to repeat a run's evictions.
                  secret seed,
                  /// The token buckets.
                  global map_entry *buckets,
                  /// Buckets that were forgotten for lack of room, and so start full again.
                  global statistic *evictions,
                  global map_request *request)
{
    return request->answer ? MATCH(NO_RULE) : NEXT;
}
