#include "pktsieve.h"

LENGTH(turns, 1)

/// Crashes on a payload that starts with "c", never returns for one with "h", and matches one with "e".
FILTER poisoned(const packet *pkt, global uint *turns)
{
    uchar first = pkt->payload_len ? pkt->payload[0] : 0;
    if (first == 'c')
        *(volatile global uchar *)pkt->payload = '?';
    if (first == 'c')
        turns[1ul << 44] = 1;
    while (first == 'h')
        atomic_inc(turns);
    return first == 'e';
}
