#include "pktsieve.h"

FRAGMENT_PORTS
PER_FLOW
OUTPUT(mark)

// Tells the host each packet's conversation. marks.rs has the twins of the hash and of the bits.
FILTER hunt_marks(const packet *pkt, global ulong *mark)
{
    enum { IS_SWAPPED = 1, IS_TCP = 2, IS_CUT = 4, HAS_NO_IP = 8 };
    bool is_swapped = address_equal(pkt->src, pkt->dst) ? pkt->dst_port < pkt->src_port : address_less(pkt->dst, pkt->src);
    ulong key = flow_hash(pkt, 0) << 4 | (is_swapped ? IS_SWAPPED : 0) | (pkt->protocol == PROTO_TCP ? IS_TCP : 0);
    *mark = (pkt->ip_version ? key : HAS_NO_IP) | (pkt->truncated ? IS_CUT : 0);
    return NEXT;
}
