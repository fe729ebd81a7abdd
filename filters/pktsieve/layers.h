// Reaching the packets that are nested in a frame: those in tunnels, and those that ICMP quotes.

enum { PKS_DEEPEST_LAYER = PKS_MOST_TUNNELS + 2 };

// Moves the cursor from the payload's start to the packet that an ICMP message quotes, and returns its EtherType or 0.
PKS_INLINE uint pks_enter_quote(const packet *pkt, pks_cursor *cursor)
{
    enum { REDIRECT = 137, REDIRECTED_HEADER = 4 };
    uint type = pkt->icmp_type;
    if (cursor->at <= pkt->l4_offset)
        return 0;
    if (pkt->protocol == PROTO_ICMP)
        return (type >= 3 && type <= 5) || type == 11 || type == 12 ? ETHER_IPV4 : 0;
    if (type != REDIRECT)
        return type >= 1 && type <= 4 ? ETHER_IPV6 : 0;
    for (uint at = cursor->at + 32; at + 8 <= cursor->end && pkt->data[at + 1]; at += 8 * pkt->data[at + 1]) {
        if (pkt->data[at] == REDIRECTED_HEADER) {
            cursor->at = at + 8;
            cursor->end = min(cursor->end, at + 8 * pkt->data[at + 1]);
            return ETHER_IPV6;
        }
    }
    return 0;
}

// packet_layer, which also says where the layer ends on the wire.
PKS_INLINE uint pks_parse_to_depth(const packet *pkt, uint depth, packet *layer, uint *wire_end)
{
    const packet blank = {.data = pkt->data, .cap_len = pkt->cap_len, .wire_len = pkt->wire_len,
                          .timestamp = pkt->timestamp, .index = pkt->index, .link_type = pkt->link_type,
                          .port = pkt->port, .checksum_pending = pkt->checksum_pending, .pks_flags = pkt->pks_flags};
    pks_cursor cursor = {0, pkt->cap_len, max(pkt->cap_len, pkt->wire_len)};
    *layer = blank;
    uint type = pks_link_of(layer);
    for (uint reached = 0;; reached++) {
        pks_parse_layers(layer, &cursor, type);
        *wire_end = cursor.wire_end;
        bool is_icmp = layer->protocol == PROTO_ICMP || layer->protocol == PROTO_ICMPV6;
        type = is_icmp ? pks_enter_quote(layer, &cursor) : 0;
#if PKS_TUNNELS
        type = is_icmp ? type : pks_enter_tunnel(layer, &cursor);
#endif
        if (type == 0 || reached == min(depth, (uint)PKS_DEEPEST_LAYER))
            return reached;
        cursor.wire_end = is_icmp || layer->more_fragments ? UINT_MAX : cursor.wire_end;
        *layer = blank;
        layer->tunnel_depth = reached + 1;
    }
}

/// Parses one of the packets nested in the frame: 0 is the outermost, and each tunnel (with `tunnels = true`) or
/// quote in an ICMP error adds 1. Returns `depth`, or the innermost's where there is none so deep.
PKS_INLINE uint packet_layer(const packet *pkt, uint depth, packet *layer)
{
    uint wire_end;
    return pks_parse_to_depth(pkt, depth, layer, &wire_end);
}
