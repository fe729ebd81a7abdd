#include "pktsieve.h"

DEFAULT(port, 23)
LENGTH(matches, 1)

/// Matches TCP packets to one port.
FILTER scaffold(const packet *pkt,
                /// The destination port.
                ushort port,
                /// How many packets have matched.
                global ulong *matches)
{
    if (pkt->protocol != PROTO_TCP || pkt->dst_port != port)
        return NEXT;
    // Many packets run at the same time, so a plain ++ would lose counts.
    counter_add(matches, 1);
    return MATCH(0);
}
