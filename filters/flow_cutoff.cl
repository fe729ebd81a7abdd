#include "pktsieve.h"

DEFAULT(packets, 0)
DEFAULT(bytes, 0)
FLOW_COUNTS
HEADERS_ONLY

/// Matches a flow's packets after its first few, in both directions together.
///
/// TCP packets with SYN, FIN or RST count, but never match. With neither limit, every other packet matches.
FILTER flow_cutoff(const packet *pkt,
                   /// Match once the flow has had this many packets; 0 for no such limit.
                   ulong packets,
                   /// Match once it has had this many bytes, by wire length; 0 for no such limit.
                   ulong bytes)
{
    bool is_over = (packets && pkt->flow_packets >= packets) || (bytes && pkt->flow_bytes >= bytes) || !(packets | bytes);
    return is_over && pkt->ip_version && !(pkt->tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)) ? MATCH(NO_RULE) : NEXT;
}
