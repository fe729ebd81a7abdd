// The parser. Every read follows a pks_has for its bytes.

typedef struct {
    uint at;       // the first byte not yet parsed; never past `end`
    uint end;      // of the captured bytes that belong to the current layer
    uint wire_end; // where that layer ends on the wire; never before `end`
} pks_cursor;

enum {
    PKS_ETHER_MPLS_MULTICAST = 0x8848,
    PKS_ETHER_MAX_LENGTH = 1500, // up to here the field is an 802.3 length
};

// Whether the next `count` bytes can be read. If not, flags why.
PKS_INLINE bool pks_has(packet *pkt, const pks_cursor *cursor, uint count)
{
    if (count <= cursor->end - cursor->at)
        return true;
    if (count <= cursor->wire_end - cursor->at)
        pkt->truncated = true;
    else
        pkt->malformed = true;
    return false;
}

PKS_INLINE uint pks_type_by_version(const packet *pkt, const pks_cursor *cursor)
{
    uint version = cursor->at < cursor->end ? pkt->data[cursor->at] >> 4 : 0;
    return version == 4 ? ETHER_IPV4 : version == 6 ? ETHER_IPV6 : 0;
}

// Steps over a header of `length` bytes that has an EtherType at `type_at`.
PKS_INLINE uint pks_typed_header(packet *pkt, pks_cursor *cursor, uint length, uint type_at)
{
    if (!pks_has(pkt, cursor, length))
        return 0;
    uint type = load_be16(pkt->data + cursor->at + type_at);
    cursor->at += length;
    return type;
}

// What stands for the EtherType of a frame's first header.
PKS_INLINE uint pks_link_of(const packet *pkt) { return pkt->link_type == 1 ? PKS_ETHER_BRIDGED : PKS_LINK + pkt->link_type; }

PKS_INLINE uint pks_parse_ppp(packet *pkt, pks_cursor *cursor)
{
    if (pks_has(pkt, cursor, 2) && load_be16(pkt->data + cursor->at) == 0xff03)
        cursor->at += 2;
    if (!pks_has(pkt, cursor, 2))
        return 0;
    // An odd first byte is a protocol number compressed to one byte.
    global const uchar *header = pkt->data + cursor->at;
    uint protocol = header[0] & 1 ? header[0] : load_be16(header);
    cursor->at += header[0] & 1 ? 1 : 2;
    return protocol == 0x21 ? ETHER_IPV4 : protocol == 0x57 ? ETHER_IPV6 : (protocol | 2) == 0x283 ? PKS_ETHER_MPLS : 0;
}

PKS_INLINE uint pks_parse_mpls(packet *pkt, pks_cursor *cursor)
{
    while (pks_has(pkt, cursor, 4)) {
        uint entry = load_be32(pkt->data + cursor->at);
        cursor->at += 4;
        if (pkt->mpls_count++ == 0)
            pkt->mpls_label = entry >> 12;
        if (entry & 0x100)
            return pks_type_by_version(pkt, cursor);
    }
    return 0;
}

// Narrows the cursor to a packet of `length` bytes that starts at it.
PKS_INLINE void pks_limit(packet *pkt, pks_cursor *cursor, uint length)
{
    if (length > cursor->wire_end - cursor->at)
        pkt->malformed = true;
    else if (length != 0) // segmentation offload leaves 0 for "all of the frame"
        cursor->wire_end = cursor->at + length;
    pkt->truncated |= cursor->end < cursor->wire_end;
    cursor->end = min(cursor->end, cursor->wire_end);
}

// Steps over everything between the link and the network layer. Each round consumes bytes or ends.
PKS_INLINE void pks_parse_shims(packet *pkt, pks_cursor *cursor, uint type)
{
    if (type == PKS_ETHER_BRIDGED) {
        pkt->pks_frame_at = pkt->l2_offset = pks_has(pkt, cursor, 14) ? cursor->at : NO_OFFSET;
        type = pks_typed_header(pkt, cursor, 14, 12);
    }
    while (PKS_SELDOM(type != ETHER_IPV4 && type != ETHER_IPV6 && type != ETHER_ARP && type != 0)) {
        global const uchar *header = pkt->data + cursor->at;
        uint inner = 0;
        if (type == 0x8100 || type == 0x88a8 || type == 0x9100) {
            if (pks_has(pkt, cursor, 4)) {
                pkt->inner_vlan = load_be16(header) & 0xfff;
                if (pkt->vlan_count++ == 0)
                    pkt->outer_vlan = pkt->inner_vlan;
                inner = pks_typed_header(pkt, cursor, 4, 2);
            }
        } else if (type == PKS_ETHER_MPLS || type == PKS_ETHER_MPLS_MULTICAST) {
            inner = pks_parse_mpls(pkt, cursor);
        } else if (type == PKS_ETHER_PPPOE) {
            if (pks_has(pkt, cursor, 6)) {
                pkt->pppoe_session = load_be16(header + 2);
                cursor->at += 6;
                // A receiver discards what lies past this length, whatever IP's own says.
                if (load_be16(header + 4) <= cursor->wire_end - cursor->at)
                    pks_limit(pkt, cursor, load_be16(header + 4));
                inner = pks_parse_ppp(pkt, cursor);
            }
        } else if (type == PKS_ETHER_PPP) {
            inner = pks_parse_ppp(pkt, cursor);
        } else if (type == PKS_LINK_RAW) {
            inner = pks_has(pkt, cursor, 1) ? pks_type_by_version(pkt, cursor) : 0;
        } else if (type <= PKS_ETHER_MAX_LENGTH) {
            // LLC and SNAP, with the organisation code that means an EtherType follows.
            if (cursor->end - cursor->at >= 8 && load_be64(header) >> 16 == 0xaaaa03000000ul)
                inner = pks_typed_header(pkt, cursor, 8, 6);
        } else {
            const pks_wrapping found = pks_wrapping_of(type, header, cursor->end - cursor->at);
            if (pks_has(pkt, cursor, found.length)) {
                bool is_frame = type == PKS_ETHER_BRIDGED || type == PKS_LINK_WIFI || type == PKS_LINK_SWAPPED_WIFI;
                pkt->l2_offset = type == PKS_ETHER_BRIDGED ? min(pkt->l2_offset, cursor->at) : pkt->l2_offset;
                pkt->pks_frame_at = is_frame ? min(pkt->pks_frame_at, cursor->at) : pkt->pks_frame_at;
                pkt->pks_beside |= found.beside;
                cursor->at += found.length;
                inner = found.type;
            }
        }
        if (inner == 0)
            break;
        type = inner;
    }
    pkt->ether_type = type > PKS_ETHER_MAX_LENGTH && type < PKS_LINK ? type : 0;
}

PKS_INLINE void pks_parse_arp(packet *pkt, pks_cursor *cursor)
{
    global const uchar *header = pkt->data + cursor->at;
    if (!pks_has(pkt, cursor, 8))
        return;
    uint hardware_len = header[4], protocol_len = header[5];
    uint length = 8 + 2 * (hardware_len + protocol_len);
    pkt->l3_offset = cursor->at;
    pkt->arp_operation = load_be16(header + 6);
    if (!pks_has(pkt, cursor, length))
        return;
    if (load_be16(header + 2) == ETHER_IPV4 && protocol_len == 4) {
        pkt->src = address_from_ipv4(load_be32(header + 8 + hardware_len));
        pkt->dst = address_from_ipv4(load_be32(header + length - 4));
    }
    cursor->at += length;
}

// These two return whether a transport header comes next.
PKS_INLINE bool pks_parse_ipv4(packet *pkt, pks_cursor *cursor)
{
    global const uchar *header = pkt->data + cursor->at;
    if (!pks_has(pkt, cursor, 20))
        return false;
    if (header[0] >> 4 != 4) {
        pkt->malformed = true;
        return false;
    }
    uint header_len = (header[0] & 15) * 4, total_len = load_be16(header + 2), fragment = load_be16(header + 6);
    pkt->l3_offset = cursor->at;
    pkt->ip_version = 4;
    pkt->tos = header[1];
    pkt->fragment_id = load_be16(header + 4);
    pkt->dont_fragment = (fragment & 0x4000) != 0;
    pkt->more_fragments = (fragment & 0x2000) != 0;
    pkt->fragment_offset = (fragment & 0x1fff) * 8;
    pkt->is_fragment = (fragment & 0x3fff) != 0;
    pkt->ttl = header[8];
    pkt->protocol = header[9];
    pkt->src = address_from_ipv4(load_be32(header + 12));
    pkt->dst = address_from_ipv4(load_be32(header + 16));
    pkt->pks_fragment_at = NO_OFFSET;
    if (header_len < 20 || (total_len != 0 && total_len < header_len)) {
        pkt->malformed = true;
        return false;
    }
    pks_limit(pkt, cursor, total_len);
    if (!pks_has(pkt, cursor, header_len))
        return false;
    cursor->at += header_len;
    pkt->pks_fragment_at = cursor->at;
    return pkt->fragment_offset == 0;
}

PKS_INLINE bool pks_parse_ipv6(packet *pkt, pks_cursor *cursor)
{
    enum { HOP_BY_HOP = 0, ROUTING = 43, FRAGMENT = 44, AUTHENTICATION = 51, DESTINATION = 60 };
    global const uchar *header = pkt->data + cursor->at;
    if (!pks_has(pkt, cursor, 40))
        return false;
    if (header[0] >> 4 != 6) {
        pkt->malformed = true;
        return false;
    }
    uint payload_len = load_be16(header + 4);
    pkt->l3_offset = cursor->at;
    pkt->ip_version = 6;
    pkt->tos = (uchar)(load_be16(header) >> 4);
    pkt->protocol = header[6];
    pkt->ttl = header[7];
    pkt->src.high = load_be64(header + 8);
    pkt->src.low = load_be64(header + 16);
    pkt->dst.high = load_be64(header + 24);
    pkt->dst.low = load_be64(header + 32);
    pks_limit(pkt, cursor, payload_len ? 40 + payload_len : 0);
    cursor->at += 40;
    while (pkt->fragment_offset == 0) {
        uint kind = pkt->protocol;
        if (kind != HOP_BY_HOP && kind != ROUTING && kind != FRAGMENT && kind != AUTHENTICATION && kind != DESTINATION)
            return true;
        if (!pks_has(pkt, cursor, 8))
            return false;
        header = pkt->data + cursor->at;
        uint length = kind == FRAGMENT ? 8 : kind == AUTHENTICATION ? (header[1] + 2) * 4 : (header[1] + 1) * 8;
        if (!pks_has(pkt, cursor, length))
            return false;
        if (kind == FRAGMENT) {
            pkt->pks_fragment_at = pkt->is_fragment ? NO_OFFSET : cursor->at + length;
            pkt->fragment_offset = load_be16(header + 2) & 0xfff8;
            pkt->more_fragments |= header[3] & 1;
            pkt->is_fragment = pkt->more_fragments || pkt->fragment_offset != 0;
            pkt->fragment_id = load_be32(header + 4);
        }
        pkt->protocol = header[0];
        cursor->at += length;
    }
    return false;
}

// A transport header that is cut or wrong stays in the payload, so nothing can hide in it.
PKS_INLINE void pks_parse_transport(packet *pkt, pks_cursor *cursor)
{
    global const uchar *header = pkt->data + cursor->at;
    uint protocol = pkt->protocol, length = protocol == PROTO_SCTP ? 12 : 8;
    pkt->l4_offset = cursor->at;
    if (protocol == PROTO_TCP || protocol == PROTO_UDP || protocol == PROTO_SCTP) {
        if (!pks_has(pkt, cursor, 4))
            return;
        pkt->src_port = load_be16(header);
        pkt->dst_port = load_be16(header + 2);
    } else if (protocol == PROTO_ICMP || protocol == PROTO_ICMPV6) {
        if (!pks_has(pkt, cursor, 2))
            return;
        pkt->icmp_type = header[0];
        pkt->icmp_code = header[1];
    } else {
        return;
    }
    if (protocol == PROTO_TCP) {
        if (!pks_has(pkt, cursor, 14))
            return;
        pkt->tcp_seq = load_be32(header + 4);
        pkt->tcp_ack = load_be32(header + 8);
        pkt->tcp_flags = header[13];
        length = (header[12] >> 4) * 4;
        if (length < 20) {
            pkt->malformed = true;
            return;
        }
    }
    if (pks_has(pkt, cursor, length))
        cursor->at += length;
}

// Parses from a header of this EtherType to the payload.
PKS_INLINE void pks_parse_layers(packet *pkt, pks_cursor *cursor, uint type)
{
    pkt->pks_frame_at = pkt->l2_offset = pkt->l3_offset = pkt->l4_offset = NO_OFFSET;
    pks_parse_shims(pkt, cursor, type);
    bool transport_follows = false;
    if (pkt->ether_type == ETHER_IPV4)
        transport_follows = pks_parse_ipv4(pkt, cursor);
    else if (pkt->ether_type == ETHER_IPV6)
        transport_follows = pks_parse_ipv6(pkt, cursor);
    else if (pkt->ether_type == ETHER_ARP)
        pks_parse_arp(pkt, cursor);
    if (transport_follows)
        pks_parse_transport(pkt, cursor);
    pkt->payload = pkt->data + cursor->at;
    pkt->payload_len = cursor->end - cursor->at;
}
