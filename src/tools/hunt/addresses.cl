#include "pktsieve.h"

PER_FLOW

static bool hunt_lists(global const prefix_set *list, address host, uint version)
{
    return prefix_lookup(list, host, version) != NO_RULE;
}

// Like ip_list, but also for tunnels' ends and for the packet that an ICMP error quotes. Those come as fields.
FILTER hunt_addresses(const packet *pkt, global const prefix_set *list)
{
    bool matches = hunt_lists(list, pkt->src, pkt->ip_version) || hunt_lists(list, pkt->dst, pkt->ip_version);
    bool has_layers = pkt->tunnel_depth || pkt->protocol == PROTO_ICMP || pkt->protocol == PROTO_ICMPV6;
    packet layer;
    for (uint depth = 0; has_layers && packet_layer(pkt, depth, &layer) == depth; depth++) {
        for (uint side = 0; side < 2 && depth != pkt->tunnel_depth; side++) {
            address host = side ? layer.dst : layer.src;
            if (hunt_lists(list, host, layer.ip_version)) {
                event_add_hex(pkt, "address", (const uchar *)&host, sizeof host);
                matches = true;
            }
        }
    }
    return matches ? MATCH(NO_RULE) : NEXT;
}
