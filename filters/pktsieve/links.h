// The link headers and tags that are not Ethernet's, VLANs', MPLS's or PPP's. pks_wrapping_of is their table.
// Each reader takes the bytes from its header on. Where they end too soon, the length that it gives lies past them.

enum {
    PKS_ETHER_SNAP = 1,         // any 802.3 length would do
    PKS_ETHER_BRIDGED = 0x6558, // an Ethernet frame follows
    PKS_ETHER_MPLS = 0x8847,
    PKS_ETHER_PPPOE = 0x8864,
    PKS_ETHER_PPP = 0x880b,
    PKS_LINK = 0x10000, // plus a LINKTYPE_ number, it stands in for an EtherType
    PKS_LINK_HDLC = PKS_LINK + 104,
    PKS_LINK_RAW = PKS_LINK + 101,
    PKS_LINK_WIFI = PKS_LINK + 105,
    PKS_LINK_SWAPPED_WIFI = 2 * PKS_LINK, // its first two bytes may be swapped
};

// What a frame holds beside the packet that is parsed.
enum { PKS_MORE_PACKETS = 1, PKS_MORE_ADDRESSES = 2 };

typedef struct {
    uint length;
    uint type; // of what follows, or 0 if that cannot be read
    uint beside;
} pks_wrapping;

typedef struct {
    global const uchar *data;
    uint len;
} pks_bytes_left;

// Bytes past the end read as 0.
PKS_INLINE uint pks_byte(pks_bytes_left left, uint at) { return at < left.len ? left.data[at] : 0; }
PKS_INLINE uint pks_big16(pks_bytes_left left, uint at) { return pks_byte(left, at) << 8 | pks_byte(left, at + 1); }
PKS_INLINE uint pks_little16(pks_bytes_left left, uint at) { return pks_byte(left, at) | pks_byte(left, at + 1) << 8; }

// A 32-bit number below 65,536, in either byte order.
PKS_INLINE uint pks_small32(pks_bytes_left left, uint at) { return pks_little16(left, at) | pks_big16(left, at + 2); }

PKS_INLINE pks_wrapping pks_wrapping_before(uint length, uint type) { return (pks_wrapping){length, type, 0}; }

// One that ends in an EtherType.
PKS_INLINE pks_wrapping pks_tag(pks_bytes_left left, uint length)
{
    return pks_wrapping_before(length, pks_big16(left, length - 2));
}

// One that gives its own length.
PKS_INLINE pks_wrapping pks_sized(uint length, uint least, uint type)
{
    return pks_wrapping_before(max(length, least), length >= least ? type : 0);
}

// Drivers pad the header, leave a decrypted frame's IV in, and flag neither. So the SNAP header is looked for, which also
// finds it behind a mesh header and in an aggregate's first frame.
PKS_INLINE pks_wrapping pks_wifi(pks_bytes_left left, bool may_be_swapped)
{
    enum { DATA = 0x08, QOS = 0x80, BOTH_WAYS = 3, AGGREGATE = 0x80, LEAST = 24, MOST = 80, TRAILERS = 24 };
    uint swap = may_be_swapped && (pks_byte(left, 0) & 0x4f) != DATA;
    uint kind = pks_byte(left, swap), qos_at = (pks_byte(left, !swap) & BOTH_WAYS) == BOTH_WAYS ? LEAST + 6 : LEAST;
    if ((kind & 0x4f) != DATA || pks_byte(left, 22) & 15)
        return pks_wrapping_before(0, 0);
    for (uint at = qos_at; at <= MOST && at + 8 <= left.len; at += 2) {
        if (load_be32(left.data + at) != 0xaaaa0300 || (load_be16(left.data + at + 4) | 0xf8) != 0xf8)
            continue;
        bool is_aggregate = kind & QOS && pks_byte(left, qos_at) & AGGREGATE;
        bool has_more = is_aggregate && at + load_be16(left.data + at - 2) + TRAILERS < left.len;
        return (pks_wrapping){at + 8, load_be16(left.data + at + 6), has_more ? PKS_MORE_PACKETS : 0};
    }
    return pks_wrapping_before(0, 0);
}

PKS_INLINE pks_wrapping pks_nflog(pks_bytes_left left)
{
    enum { PACKET_HEADER = 1, PAYLOAD = 9, CONNECTION = 18, ARP_FAMILY = 3, MOST_ATTRIBUTES = 64 };
    pks_wrapping found = {0, 0, 0};
    uint type = pks_byte(left, 0) == ARP_FAMILY ? ETHER_ARP : PKS_LINK_RAW, at = 4;
    bool is_little = pks_byte(left, at + 3) == 0;
    for (uint count = 0; count < MOST_ATTRIBUTES && at + 4 <= left.len; count++) {
        uint len = is_little ? pks_little16(left, at) : pks_big16(left, at), kind = pks_byte(left, at + 3 - is_little);
        type = kind == PACKET_HEADER && pks_big16(left, at + 4) ? pks_big16(left, at + 4) : type;
        found.length = kind == PAYLOAD ? at + 4 : found.length;
        found.beside |= kind == CONNECTION ? PKS_MORE_ADDRESSES : 0;
        at += max((len + 3) & ~3u, 4u);
    }
    found.type = found.length ? type : 0;
    return found;
}

PKS_INLINE pks_wrapping pks_erf(pks_bytes_left left)
{
    enum { HAS_EXTENSION = 0x80, IPV4 = 22, IPV6 = 23 };
    uint kind = pks_byte(left, 8) & ~HAS_EXTENSION, length = 16;
    for (uint flags = pks_byte(left, 8); flags & HAS_EXTENSION; length += 8)
        flags = pks_byte(left, length);
    if (kind == 2 || kind == 11 || kind == 16 || kind == 20)
        return pks_wrapping_before(length + 2, PKS_ETHER_BRIDGED);
    bool is_hdlc = kind == 1 || kind == 10 || kind == 15 || kind == 19;
    return pks_wrapping_before(length, is_hdlc ? PKS_LINK_HDLC : kind == IPV4 || kind == IPV6 ? PKS_LINK_RAW : 0);
}

// Both are captured under either's link type.
PKS_INLINE pks_wrapping pks_hdlc_or_ppp(pks_bytes_left left)
{
    return (pks_byte(left, 0) & 0x7f) == 0x0f && !pks_byte(left, 1) ? pks_tag(left, 4) : pks_wrapping_before(0, PKS_ETHER_PPP);
}

PKS_INLINE pks_wrapping pks_frame_relay(pks_bytes_left left)
{
    enum { IPV4 = 0x03cc, IPV6 = 0x038e, SNAP = 0x0300 };
    uint next = pks_big16(left, 2);
    return next == SNAP ? pks_tag(left, 10) : pks_wrapping_before(4, next == IPV4 || next == IPV6 ? PKS_LINK_RAW : next);
}

PKS_INLINE pks_wrapping pks_nsh(pks_bytes_left left)
{
    enum { ETHERNET = 3 };
    uint next = pks_byte(left, 3);
    return pks_sized(4 * (pks_byte(left, 1) & 63), 8, next == ETHERNET ? PKS_ETHER_BRIDGED : next < ETHERNET ? PKS_LINK_RAW : 0);
}

// The header that an EtherType, or PKS_LINK and a link type, announces.
PKS_APART pks_wrapping pks_wrapping_of(uint type, global const uchar *data, uint len)
{
    const pks_bytes_left left = {data, len};
    switch (type) {
    case PKS_ETHER_BRIDGED:
        return pks_tag(left, 14);
    case 0x22f3: // TRILL
        return pks_wrapping_before(6 + 4 * (pks_big16(left, 0) >> 6 & 31), PKS_ETHER_BRIDGED);
    case 0x88e5: // MACsec, unless it encrypts
        return pks_byte(left, 0) & 0x08 ? pks_wrapping_before(0, 0) : pks_tag(left, pks_byte(left, 0) & 0x20 ? 16 : 8);
    case 0x88e7: // PBB
        return pks_wrapping_before(4, PKS_ETHER_BRIDGED);
    case 0x8903: // FabricPath
        return pks_wrapping_before(2, PKS_ETHER_BRIDGED);
    case 0x8909: // Cisco MetaData
        return pks_tag(left, 4 + 4 * max(pks_byte(left, 1), 1u));
    case 0x8926: // VN-Tag
    case 0x892f: // HSR
    case 0xf1c1: // 802.1CB
        return pks_tag(left, 6);
    case 0x893f: // 802.1BR
        return pks_tag(left, 8);
    case 0x894f:
        return pks_nsh(left);
    case 0x9200: // outer VLAN tags from before 802.1ad
    case 0x9300:
        return pks_tag(left, 4);
    case PKS_LINK + 1:
        return pks_wrapping_before(0, PKS_ETHER_BRIDGED);
    case PKS_LINK + 0:   // BSD loopback. Systems differ in its byte order and numbering, and IP's version says as much.
    case PKS_LINK + 108: // OpenBSD loopback
        return pks_wrapping_before(4, PKS_LINK_RAW);
    case PKS_LINK + 9:
    case PKS_LINK + 50:
    case PKS_LINK_HDLC:
    case PKS_LINK + 112:
        return pks_hdlc_or_ppp(left);
    case PKS_LINK + 10: // FDDI
        return pks_wrapping_before(13, PKS_ETHER_SNAP);
    case PKS_LINK + 12: // raw IP, as a header may call it
    case PKS_LINK + 14:
    case PKS_LINK + 228:
    case PKS_LINK + 229:
        return pks_wrapping_before(0, PKS_LINK_RAW);
    case PKS_LINK + 51:
        return pks_wrapping_before(0, PKS_ETHER_PPPOE);
    case PKS_LINK + 100: // ATM
        return pks_wrapping_before(0, PKS_ETHER_SNAP);
    case PKS_LINK_WIFI:
    case PKS_LINK_SWAPPED_WIFI:
        return pks_wifi(left, type == PKS_LINK_SWAPPED_WIFI);
    case PKS_LINK + 107:
        return pks_frame_relay(left);
    case PKS_LINK + 109: // OpenBSD's enc
        return pks_wrapping_before(12, PKS_LINK_RAW);
    case PKS_LINK + 113: // Linux cooked
        return pks_tag(left, 16);
    case PKS_LINK + 117: // pflog. OpenBSD's longer header has the addresses after NAT.
        return (pks_wrapping){max((pks_byte(left, 0) + 3) & ~3u, 4u), PKS_LINK_RAW, pks_byte(left, 0) >= 96 ? PKS_MORE_ADDRESSES : 0};
    case PKS_LINK + 119: // Prism
    case PKS_LINK + 163: // AVS
        return pks_sized(pks_small32(left, 4), 8, PKS_LINK_WIFI);
    case PKS_LINK + 127: // radiotap
        return pks_sized(pks_little16(left, 2), 8, PKS_LINK_WIFI);
    case PKS_LINK + 149: // pktap, under both of its numbers
    case PKS_LINK + 258:
        return pks_sized(pks_small32(left, 0), 12, pks_small32(left, 4) == 1 ? PKS_LINK + pks_small32(left, 8) : 0);
    case PKS_LINK + 192: // PPI
        return pks_sized(pks_little16(left, 2), 8, PKS_LINK + pks_little16(left, 4));
    case PKS_LINK + 197:
        return pks_erf(left);
    case PKS_LINK + 204: // PPP with a direction
        return pks_wrapping_before(1, PKS_ETHER_PPP);
    case PKS_LINK + 239:
        return pks_nflog(left);
    case PKS_LINK + 276: // Linux cooked, version 2
        return pks_wrapping_before(20, pks_big16(left, 0));
    default:
        return pks_wrapping_before(0, 0);
    }
}
