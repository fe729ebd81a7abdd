#include "pktsieve.h"

typedef struct {
    ulong packets, bytes;
} flow_volume;

DEFAULT(packets, 0)
DEFAULT(bytes, 0)
FLOW_STATE(volume)
HEADERS_ONLY

/// Matches a flow's packets after its first few, in both directions together.
///
/// TCP packets with SYN, FIN or RST count, but never match. With neither limit, every other packet matches.
FILTER flow_cutoff(const packet *pkt,
                   /// Match once the flow has had this many packets; 0 for no such limit.
                   ulong packets,
                   /// Match once it has had this many bytes, by wire length; 0 for no such limit.
                   ulong bytes,
                   global flow_volume *volume)
{
    bool is_over = (packets && volume->packets >= packets) || (bytes && volume->bytes >= bytes) || !(packets | bytes);
    volume->packets++;
    volume->bytes += pkt->wire_len;
    return is_over && pkt->ip_version && !(pkt->tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)) ? MATCH(NO_RULE) : NEXT;
}
