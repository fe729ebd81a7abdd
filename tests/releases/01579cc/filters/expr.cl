#include "pktsieve.h"

HEADERS_ONLY

/// Matches the packets that a tcpdump expression selects.
///
/// As in tcpdump, it looks behind VLAN, MPLS and PPPoE tags only where it names them: X or (vlan and X).
FILTER expr(const packet *pkt,
            /// An expression in tcpdump's syntax. An empty one matches every packet.
            expression expr)
{
    return expression_matches(expr, pkt) ? MATCH(0) : NEXT;
}
