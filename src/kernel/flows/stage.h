// Describing packets to a filter's stage on the host. pktsieve/signature_set.h has the filter's side.

typedef struct {
    pks_sighting sighting;
    ulong marks;
    uint network, transport;
    ushort src_port, dst_port;
    uchar protocol, ip_version, unused[2];
} pks_header;

typedef union {
    pks_header outer;
    pks_fragment fragment;
} pks_extra;

PKS_ASSERT_SIZE(pks_extra, PKS_HEADER_SIZE);

PKS_INLINE global pks_header *pks_headers(const pks_flows *flows) { return (global pks_header *)pks_sightings(flows); }

PKS_INLINE pks_header pks_header_of(const pks_flows *flows, const packet *pkt)
{
    uint frame = (uint)(pkt->data - flows->bytes);
    return (pks_header){.sighting = pks_sight(flows, pkt, pkt->wire_len, 0),
                        .network = frame + pkt->l3_offset,
                        .transport = add_sat(frame, pkt->l4_offset),
                        .src_port = pkt->src_port,
                        .dst_port = pkt->dst_port,
                        .protocol = pkt->protocol,
                        .ip_version = pkt->ip_version};
}

// Takes a packet that is only loaded, and returns its route. Rules are for the innermost and the outermost layer.
PKS_INLINE uint pks_ask_stage(const pks_flows *flows, packet *pkt)
{
    packet outer = *pkt;
    pks_parse_tunnels(pkt);
    if (!pkt->ip_version)
        return PKS_NOWHERE;
    global pks_extra *extra = (global pks_extra *)(pks_headers(flows) + flows->count) + pkt->index;
    const pks_header header = pks_header_of(flows, pkt);
    bool is_fragment = pkt->is_fragment;
    pks_headers(flows)[pkt->index] = header;
    if (pkt->tunnel_depth && !is_fragment) {
        pks_parse_outermost(&outer);
        if (!outer.is_fragment) {
            extra->outer = pks_header_of(flows, &outer);
            return pks_shard_of(flows, header.sighting.key) | PKS_SEEN;
        }
        // Part of an inner packet is of no use.
        *pkt = outer;
        pks_headers(flows)[pkt->index] = pks_header_of(flows, pkt);
    }
    if (!pkt->is_fragment)
        return pks_shard_of(flows, header.sighting.key);
    extra->fragment = pks_fragment_of(flows, pkt);
    return PKS_FRAGMENT;
}

// Whether there is anything to search.
PKS_INLINE bool pks_show_payload(const pks_flows *flows, packet *pkt, uint index)
{
    if (index >= flows->count || flows->questions[index] & (PKS_NOWHERE | PKS_FRAGMENT))
        return false;
    global const pks_header *header = pks_headers(flows) + index;
    *pkt = (packet){.payload = flows->bytes + header->sighting.source,
                    .payload_len = header->sighting.len,
                    .protocol = header->protocol,
                    .src_port = header->src_port,
                    .dst_port = header->dst_port};
    return pkt->payload_len > 0;
}

PKS_INLINE void pks_add_marks(const pks_flows *flows, uint index, ulong marks)
{
#ifdef PKS_WIDE
    if (marks)
        atom_or(&pks_headers(flows)[index].marks, marks);
#else
    pks_headers(flows)[index].marks = marks;
#endif
}

#ifdef PKS_WIDE
#define PKS_EACH_PAYLOAD(index) for (uint index = get_global_id(0) / pks_share; index < pks_count; index = UINT_MAX)
#else
#define PKS_EACH_PAYLOAD(index) PKS_EACH_UNREAD_PACKET(index)
#endif
