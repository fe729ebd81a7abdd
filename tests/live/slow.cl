#include "pktsieve.h"

LENGTH(turns, 1)

/// Takes a millisecond or so for every packet, and matches a payload that starts with "e".
FILTER slow(const packet *pkt, global uint *turns)
{
    for (uint turn = 0; turn < 200000; turn++)
        atomic_inc(turns);
    return pkt->payload_len && pkt->payload[0] == 'e';
}
