// The parsed packet.

/// An IPv6 address as two host-order halves. An IPv4 address a.b.c.d is ::ffff:a.b.c.d.
typedef struct {
    ulong high, low;
} address;

/// A layer offset where the packet has no such layer.
#define NO_OFFSET 0xffffffffu
/// The ingress port of a packet that is replayed without --as-port.
#define NO_PORT 0xff

enum { PROTO_ICMP = 1, PROTO_TCP = 6, PROTO_UDP = 17, PROTO_GRE = 47, PROTO_ICMPV6 = 58, PROTO_SCTP = 132 };
enum { ETHER_IPV4 = 0x0800, ETHER_ARP = 0x0806, ETHER_IPV6 = 0x86dd };
enum { TCP_FIN = 1, TCP_SYN = 2, TCP_RST = 4, TCP_PSH = 8, TCP_ACK = 16, TCP_URG = 32, TCP_ECE = 64, TCP_CWR = 128 };

// Where the filter that is being called puts its events' fields. `events` is 0 if its matches are not reported.
typedef struct {
    global void *events;
    global uint *event_count, *field_count;
    uint field_room, filter;
} pks_log;

/// Fields of a layer that is absent or unreadable are 0. Numbers are in host order.
typedef struct {
    global const uchar *data;    ///< the frame: cap_len bytes
    global const uchar *payload; ///< what follows the last header parsed, up to where IP ends
    uint payload_len;            ///< captured bytes only, so always safe to read
    uint cap_len, wire_len;
    ulong timestamp;  ///< nanoseconds since 1970
    uint index;       ///< position in the batch
    ushort link_type; ///< a LINKTYPE_ number
    uchar port;       ///< the ingress port's position in the config, or NO_PORT

    uchar tunnel_depth; ///< how many tunnels the parser entered; the fields below are the inner packet's

    uint l2_offset; ///< of the Ethernet header
    uint l3_offset; ///< of the IP or ARP header
    uint l4_offset; ///< of what follows IP's headers; NO_OFFSET in later fragments

    ushort ether_type; ///< after VLAN tags, MPLS labels and PPPoE
    ushort vlan_count;
    ushort outer_vlan, inner_vlan; ///< ids of the first and the last tag
    ushort mpls_count;
    uint mpls_label; ///< the top one
    ushort pppoe_session;
    ushort arp_operation;

    uchar ip_version; ///< 0, 4 or 6
    uchar protocol;   ///< after IPv6 extension headers
    uchar ttl;
    uchar tos;        ///< DSCP and ECN
    address src, dst; ///< for ARP, the sender and the target

    bool is_fragment, more_fragments, dont_fragment;
    uint fragment_offset; ///< in bytes
    uint fragment_id;

    ushort src_port, dst_port; ///< TCP, UDP and SCTP; for later fragments, see FRAGMENT_PORTS
    uint tcp_seq, tcp_ack;
    uchar tcp_flags;
    uchar icmp_type, icmp_code; ///< ICMP and ICMPv6

    bool truncated;        ///< the capture ends before a header or the IP packet does
    bool malformed;        ///< a header contradicts itself or the wire length
    bool checksum_pending; ///< the TCP or UDP checksum holds only the pseudo-header's sum
    bool is_reply;         ///< it goes to the end that opened its flow; set only for a filter that follows flows

    ulong flow_packets, flow_bytes; ///< with FLOW_COUNTS: what the filter saw of the flow before, by wire length

    global const uchar *stream_bytes; ///< with READS_STREAM: the next stream_len bytes of this direction
    uint stream_len;
    ulong stream_position; ///< of the first of them
    bool stream_has_gap;   ///< bytes before them will never come

    uchar pks_flags;
    uchar pks_beside; // see links.h
    bool pks_has_lent_ports;
    uint pks_frame_at; // of the outermost Ethernet or 802.11 header
    uint pks_fragment_at; // where a fragment's share of its datagram starts; NO_OFFSET if that is unclear
    long pks_stream_offset;
    uint pks_searched;
    bool pks_continues;
    pks_arrival pks_arrival;
    pks_log pks_log;
} packet;
