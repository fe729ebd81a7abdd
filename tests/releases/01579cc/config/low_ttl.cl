#include "pktsieve.h"

HEADERS_ONLY
RANGE(min_ttl, 1, 255)

/// Matches IP packets whose TTL is under min_ttl.
FILTER low_ttl(const packet *pkt, uint min_ttl)
{
    return pkt->ip_version && pkt->ttl < min_ttl ? MATCH(0) : NEXT;
}
