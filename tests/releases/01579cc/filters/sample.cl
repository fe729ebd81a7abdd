#include "pktsieve.h"

RANGE(one_in, 1, 4294967295)
DEFAULT(seed, 0)
LENGTH(packets_in_sample, 1)
HEADERS_ONLY

// Later fragments have no ports, and in IPv6 may name another protocol, so only the addresses are common to all.
static inline ulong sample_hash(const packet *pkt, ulong seed)
{
    return pkt->is_fragment ? hash_add(hash_address(seed, pkt->src) + hash_address(seed, pkt->dst), 0)
                            : flow_hash(pkt, seed);
}

/// Thins traffic to one flow in `one_in`, both directions together, by matching the packets of all other flows.
///
/// So the default action and --filter keep the sample, and --keep keeps the rest. To copy the sample, set
/// invert = true. Packets that are not IP never match. Fragments go by their two addresses alone.
FILTER sample(const packet *pkt,
              /// One flow in this many is left unmatched.
              uint one_in,
              /// Another seed picks other flows. Equal seeds pick the same flows on every machine.
              ulong seed,
              /// The packets left unmatched: what --filter keeps, and --keep drops.
              global statistic *packets_in_sample)
{
    // Of a tunnel's fragmented datagram, only the first fragment shows the inner packet.
    packet layer = *pkt;
    for (uint depth = 0; depth < pkt->tunnel_depth; depth++) {
        packet_layer(pkt, depth, &layer);
        if (layer.is_fragment)
            break;
        layer = *pkt;
    }
    // Mixed first, or a seed would only swap the choices of neighbouring networks.
    ulong hash = sample_hash(&layer, hash_add(0, seed));
    if (layer.ip_version && mul_hi((uint)(hash >> 32), one_in))
        return MATCH(NO_RULE);
    counter_add(packets_in_sample, 1);
    return NEXT;
}
