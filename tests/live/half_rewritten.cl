#include "pktsieve.h"

WRITES_PACKET
LENGTH(turns, 1)

/// Spoils a payload that starts with "h", and then never returns.
FILTER half_rewritten(const packet *pkt, global uint *turns)
{
    if (!pkt->payload_len || pkt->payload[0] != 'h')
        return NEXT;
    volatile global uchar *payload = writable_data(pkt) + (pkt->payload - pkt->data);
    payload[1] = '?';
    while (payload[0] == 'h')
        atomic_inc(turns);
    return NEXT;
}
