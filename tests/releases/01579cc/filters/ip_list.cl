#include "pktsieve.h"

DEFAULT(side, "either")
CHOICES(side, "src dst either")
RULES(list)
HEADERS_ONLY

/// Matches IP packets from or to a list of IPv4 and IPv6 addresses, prefixes and ranges.
///
/// The hit goes to the most specific entry, and to the earliest of those that are as specific.
FILTER ip_list(const packet *pkt,
               /// A file with one address, prefix or range a line, or a list.
               global const prefix_set *list,
               /// Which of the packet's addresses is looked up.
               uint side)
{
    enum { IP_LIST_SRC, IP_LIST_DST };
    uint from = side == IP_LIST_DST ? NO_RULE : prefix_lookup(list, pkt->src, pkt->ip_version);
    uint to = side == IP_LIST_SRC ? NO_RULE : prefix_lookup(list, pkt->dst, pkt->ip_version);
    uint rule = prefix_narrower(list, from, to);
    return rule == NO_RULE ? NEXT : MATCH(rule);
}
