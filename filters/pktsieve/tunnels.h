// Finding the packet inside a tunnel, for `tunnels = true`.

#ifndef PKS_TUNNELS
#define PKS_TUNNELS 0
#endif

enum { PKS_MOST_TUNNELS = 4, PKS_PORT_VXLAN = 4789, PKS_PORT_LINUX_VXLAN = 8472, PKS_PORT_GENEVE = 6081, PKS_PORT_GTP_U = 2152 };
enum { PKS_PORT_TEREDO = 3544 };
enum { PKS_ETHER_ERSPAN_2 = 0x88be, PKS_ETHER_ERSPAN_3 = 0x22eb, PKS_ETHER_METADATA = 0x8909 };

// Steps over `length` bytes and returns `type`, or returns 0 if they are not there.
PKS_INLINE uint pks_skip(pks_cursor *cursor, uint length, uint type)
{
    if (length > cursor->end - cursor->at)
        return 0;
    cursor->at += length;
    return type;
}

PKS_INLINE uint pks_enter_gre(const packet *pkt, pks_cursor *cursor)
{
    enum { CHECKSUM = 0x8000, ROUTING = 0x4000, KEY = 0x2000, SEQUENCE = 0x1000, ACKNOWLEDGEMENT = 0x80, VERSION = 7 };
    uint flags = packet_u16(pkt, cursor->at), type = packet_u16(pkt, cursor->at + 2);
    if (flags & ROUTING || (flags & VERSION) > 1)
        return 0;
    // Version 1 is PPTP's, which may add an acknowledgement.
    uint options = flags & (CHECKSUM | KEY | SEQUENCE | (flags & VERSION ? ACKNOWLEDGEMENT : 0));
    type = pks_skip(cursor, 4 + 4 * popcount(options), type);
    if (type == PKS_ETHER_METADATA) // Here the EtherType comes first.
        return pks_skip(cursor, 8, packet_u16(pkt, cursor->at));
    if (type == PKS_ETHER_ERSPAN_2) // Without a sequence number it is type I, which has no header.
        return pks_skip(cursor, flags & SEQUENCE ? 8 : 0, PKS_ETHER_BRIDGED);
    if (type == PKS_ETHER_ERSPAN_3) {
        uint last = packet_u16(pkt, cursor->at + 10), frame_type = last >> 10 & 31;
        if (!pks_skip(cursor, last & 1 ? 20 : 12, 1))
            return 0;
        return frame_type == 0 ? PKS_ETHER_BRIDGED : frame_type == 2 ? pks_type_by_version(pkt, cursor) : 0;
    }
    return type;
}

PKS_INLINE uint pks_enter_gtp(const packet *pkt, pks_cursor *cursor)
{
    enum { EXTENSIONS = 4, ANY_OPTION = 7, USER_DATA = 255 };
    uint flags = packet_u8(pkt, cursor->at);
    if (flags >> 4 != 3 || packet_u8(pkt, cursor->at + 1) != USER_DATA || !pks_skip(cursor, flags & ANY_OPTION ? 12 : 8, 1))
        return 0;
    // The last byte of each header says whether another follows.
    while (flags & EXTENSIONS && pkt->data[cursor->at - 1]) {
        uint length = 4 * packet_u8(pkt, cursor->at);
        if (length == 0 || !pks_skip(cursor, length, 1))
            return 0;
    }
    return pks_type_by_version(pkt, cursor);
}

PKS_INLINE pks_wrapping pks_tzsp(pks_bytes_left left)
{
    enum { PADDING, END, ETHERNET = 1, WIFI = 18, PRISM = 119, RADIOTAP = 126, AVS = 127 };
    uint link = pks_big16(left, 2), at = 4;
    while (at < left.len && left.data[at] != END)
        at += left.data[at] == PADDING ? 1 : 2 + pks_byte(left, at + 1);
    uint type = link == ETHERNET               ? PKS_ETHER_BRIDGED
                : link == WIFI                 ? PKS_LINK_WIFI
                : link == PRISM || link == AVS ? PKS_LINK + 119
                : link == RADIOTAP             ? PKS_LINK + 127
                                               : 0;
    return pks_wrapping_before(at + 1, pks_big16(left, 0) >> 1 == 0x80 ? type : 0);
}

PKS_INLINE pks_wrapping pks_capwap(pks_bytes_left left)
{
    enum { IS_NATIVE = 0x100, IS_FRAGMENT = 0x80, IS_KEEP_ALIVE = 0x08 };
    uint flags = pks_big16(left, 2);
    bool has_frame = pks_byte(left, 0) == 0 && !(flags & IS_KEEP_ALIVE) && !(flags & IS_FRAGMENT && pks_big16(left, 6) >> 3);
    return pks_sized(4 * (pks_byte(left, 1) >> 3), 8, !has_frame ? 0 : flags & IS_NATIVE ? PKS_LINK_SWAPPED_WIFI : PKS_ETHER_BRIDGED);
}

PKS_INLINE pks_wrapping pks_l2tp(pks_bytes_left left)
{
    enum { IS_CONTROL = 0x8000, HAS_LENGTH = 0x4000, HAS_SEQUENCE = 0x800, HAS_OFFSET = 0x200, VERSION = 15 };
    uint flags = pks_big16(left, 0), length = 6 + (flags & HAS_LENGTH ? 2 : 0) + (flags & HAS_SEQUENCE ? 4 : 0);
    length += flags & HAS_OFFSET ? 2 + pks_big16(left, length) : 0;
    return pks_wrapping_before(length, (flags & (IS_CONTROL | VERSION)) == 2 ? PKS_ETHER_PPP : 0);
}

PKS_INLINE pks_wrapping pks_vxlan_gpe(pks_bytes_left left)
{
    enum { HAS_NEXT = 4, ETHERNET = 3, NSH = 4, MPLS = 5 };
    uint next = pks_byte(left, 0) & HAS_NEXT ? pks_byte(left, 3) : ETHERNET;
    uint type = next == ETHERNET ? PKS_ETHER_BRIDGED : next == NSH ? 0x894f : next == MPLS ? PKS_ETHER_MPLS : PKS_LINK_RAW;
    return pks_wrapping_before(8, type);
}

// The tunnels that Suricata does not enter, but for GTP-U.
PKS_APART pks_wrapping pks_rare_tunnel(uint protocol, uint from, uint to, global const uchar *data, uint len)
{
    enum { ETHER_IP = 97, MPLS_IN_IP = 137, ETHERNET_IN_IP = 143 };
    enum { L2TP = 1701, VXLAN_GPE = 4790, CAPWAP = 5247, MPLS_IN_UDP = 6635, TZSP = 37008 };
    const pks_bytes_left left = {data, len};
    if (protocol == ETHER_IP || protocol == ETHERNET_IN_IP)
        return pks_wrapping_before(protocol == ETHER_IP ? 2 : 0, PKS_ETHER_BRIDGED);
    if (protocol == MPLS_IN_IP || to == MPLS_IN_UDP)
        return pks_wrapping_before(0, PKS_ETHER_MPLS);
    return to == TZSP                       ? pks_tzsp(left)
           : to == VXLAN_GPE                ? pks_vxlan_gpe(left)
           : to == CAPWAP || from == CAPWAP ? pks_capwap(left)
           : to == L2TP || from == L2TP     ? pks_l2tp(left)
           : from == TZSP                   ? pks_tzsp(left)
                                            : pks_wrapping_before(0, 0);
}

PKS_INLINE uint pks_enter_rare_tunnel(const packet *pkt, pks_cursor *cursor)
{
    // Without the setting only `signatures` gets here, and it enters the tunnels that Suricata does.
    if (!PKS_TUNNELS || pkt->protocol == PROTO_TCP || pkt->protocol == PROTO_SCTP)
        return 0;
    pks_wrapping found = pks_rare_tunnel(pkt->protocol, pkt->src_port, pkt->dst_port, pkt->data + cursor->at, cursor->end - cursor->at);
    return found.type ? pks_skip(cursor, found.length, found.type) : 0;
}

// Moves the cursor from the payload's start to the packet that it carries, and returns that packet's EtherType or 0.
PKS_INLINE uint pks_enter_tunnel(const packet *pkt, pks_cursor *cursor)
{
    if (pkt->l4_offset == NO_OFFSET)
        return 0;
    if (pkt->protocol == 4 || pkt->protocol == 41)
        return pkt->protocol == 4 ? ETHER_IPV4 : ETHER_IPV6;
    if (pkt->protocol == PROTO_GRE)
        return pks_enter_gre(pkt, cursor);
    if (pkt->protocol != PROTO_UDP)
        return pks_enter_rare_tunnel(pkt, cursor);
    if (cursor->at == pkt->l4_offset)
        return 0;
    uint first = packet_u8(pkt, cursor->at);
    if (pkt->dst_port == PKS_PORT_VXLAN || pkt->dst_port == PKS_PORT_LINUX_VXLAN)
        return first & 8 ? pks_skip(cursor, 8, PKS_ETHER_BRIDGED) : 0;
    if (pkt->dst_port == PKS_PORT_GENEVE)
        return first >> 6 == 0 ? pks_skip(cursor, 8 + 4 * (first & 63), packet_u16(pkt, cursor->at + 2)) : 0;
    if (pkt->src_port == PKS_PORT_TEREDO || pkt->dst_port == PKS_PORT_TEREDO) {
        // An origin indication may come first.
        pks_skip(cursor, packet_u16(pkt, cursor->at) == 0 ? 8 : 0, 1);
        return pks_type_by_version(pkt, cursor) == ETHER_IPV6 ? ETHER_IPV6 : 0;
    }
    return PKS_TUNNELS && pkt->dst_port == PKS_PORT_GTP_U ? pks_enter_gtp(pkt, cursor) : pks_enter_rare_tunnel(pkt, cursor);
}

// Whether its payload may be a packet. Wider than what the parser enters, since these are the packets to warn of.
PKS_INLINE bool pks_is_tunnel(const packet *layer)
{
    enum { IPV4_IN_IP = 4, IPV6_IN_IP = 41, ETHER_IP = 97, L2TP = 115, MPLS_IN_IP = 137, ETHERNET_IN_IP = 143 };
    enum { L2TP_PORT = 1701, GTP_U = 2152, TEREDO = 3544, GRE_IN_UDP = 4754, VXLAN = 4789, VXLAN_GPE = 4790 };
    enum { GENEVE = 6081, MPLS_IN_UDP = 6635, LINUX_VXLAN = 8472, TZSP = 37008, CAPWAP_CONTROL = 5246, CAPWAP = 5247 };
    uint protocol = layer->protocol, from = layer->src_port, to = layer->dst_port;
    if (layer->l4_offset == NO_OFFSET || !layer->payload_len)
        return false;
    if (protocol != PROTO_UDP)
        return protocol == IPV4_IN_IP || protocol == IPV6_IN_IP || protocol == PROTO_GRE || protocol == ETHER_IP ||
               protocol == L2TP || protocol == MPLS_IN_IP || protocol == ETHERNET_IN_IP;
    return from == L2TP_PORT || to == L2TP_PORT || from == TEREDO || to == TEREDO || to == GTP_U || to == GRE_IN_UDP ||
           to == VXLAN || to == VXLAN_GPE || to == GENEVE || to == MPLS_IN_UDP || to == LINUX_VXLAN ||
           from == TZSP || to == TZSP || from == CAPWAP || to == CAPWAP || from == CAPWAP_CONTROL || to == CAPWAP_CONTROL;
}

// Fills in a packet that has only what its source knows.
PKS_INLINE void pks_parse_outermost(packet *pkt)
{
    pks_cursor cursor = {0, pkt->cap_len, max(pkt->cap_len, pkt->wire_len)};
    pks_parse_layers(pkt, &cursor, pks_link_of(pkt));
}

// The same, but the innermost IP or ARP packet replaces it.
PKS_INLINE void pks_parse_tunnels(packet *pkt)
{
    pks_cursor cursor = {0, pkt->cap_len, max(pkt->cap_len, pkt->wire_len)};
    const packet blank = *pkt;
    packet layer = blank;
    uint type = pks_link_of(&layer);
    for (uint depth = 0;; depth++) {
        pks_parse_layers(&layer, &cursor, type);
        if (depth > 0 && layer.l3_offset == NO_OFFSET)
            return;
        *pkt = layer;
        type = depth < PKS_MOST_TUNNELS ? pks_enter_tunnel(pkt, &cursor) : 0;
        if (type == 0)
            return;
        layer = blank;
        layer.tunnel_depth = depth + 1;
        // The inner packet of a first fragment goes on in the next one.
        cursor.wire_end = pkt->more_fragments ? UINT_MAX : cursor.wire_end;
    }
}

PKS_INLINE void pks_parse(packet *pkt)
{
#if PKS_TUNNELS
    pks_parse_tunnels(pkt);
#else
    pks_parse_outermost(pkt);
#endif
}
