// Describing packets to the host.

// Spares most packets the parser, where only fragments are asked about.
PKS_INLINE bool pks_may_be_fragment(global const uchar *bytes, global const pks_descriptor *descriptor)
{
    if (PKS_TUNNELS || descriptor->link_type != 1 || descriptor->cap_len < 22)
        return true;
    global const uchar *frame = bytes + descriptor->offset;
    uint type = load_be16(frame + 12);
    return type == ETHER_IPV4 ? (load_be16(frame + 20) & 0x3fff) != 0
                              : type != ETHER_IPV6 || (frame[20] != PROTO_TCP && frame[20] != PROTO_UDP);
}

PKS_INLINE pks_fragment pks_fragment_of(const pks_flows *flows, const packet *pkt)
{
    ulong ends = hash_address(hash_address(flows->settings.seed, pkt->src), pkt->dst);
    uint frame = (uint)(pkt->data - flows->bytes);
    pks_fragment fragment = {
        .key = hash_add(ends, (ulong)pkt->fragment_id << 16 | (pkt->ip_version == 4 ? pkt->protocol : 256)) | 1,
        .offset = pkt->fragment_offset,
        .start = add_sat(frame, pkt->pks_fragment_at),
        .transport = add_sat(frame, pkt->l4_offset),
        .payload = (uint)(pkt->payload - flows->bytes),
        .payload_len = pkt->payload_len,
        .src_port = pkt->src_port,
        .dst_port = pkt->dst_port,
        .protocol = pkt->protocol,
        .has_ports = pks_has_ports(pkt),
        .has_more = pkt->more_fragments,
        .is_truncated = pkt->truncated};
    return fragment;
}

// `flow_key` in src/flow/table.rs finishes a fragment's key in the same way.
PKS_INLINE pks_sighting pks_sight(const pks_flows *flows, const packet *pkt, uint amount, uint hints)
{
    ulong seed = flows->settings.seed + pkt->ip_version;
    bool is_long = pkt->ip_version == 6;
    ulong source = hash_add(is_long ? hash_add(seed, pkt->src.high) : seed, pkt->src.low);
    ulong destination = hash_add(is_long ? hash_add(seed, pkt->dst.high) : seed, pkt->dst.low);
    ulong from = hash_add(source, pkt->src_port), to = hash_add(destination, pkt->dst_port);
    ulong key = hash_add(from + to, pkt->protocol) | 1;
    bool is_segment = pkt->protocol == PROTO_TCP && pkt->l4_offset != NO_OFFSET && pkt->payload > pkt->data + pkt->l4_offset;
    pks_sighting sighting = {.key = pkt->is_fragment ? source : key,
                             .timestamp = pkt->timestamp,
                             .source = (uint)(pkt->payload - flows->bytes),
                             .len = pkt->payload_len,
                             .seq = pkt->is_fragment ? (uint)destination : is_segment ? pkt->tcp_seq : 0,
                             .ack = pkt->is_fragment ? (uint)(destination >> 32) : pkt->tcp_ack,
                             .amount = amount,
                             .hints = hints | (pkt->ip_version ? PKS_IS_IP : 0) | (is_segment ? PKS_IS_SEGMENT : 0) |
                                      (pkt->is_fragment ? PKS_IS_FRAGMENT : 0) | (pkt->truncated ? PKS_IS_TRUNCATED : 0),
                             .tcp_flags = pkt->tcp_flags,
                             .side = from > to};
    return sighting;
}

PKS_INLINE uint pks_shard_of(const pks_flows *flows, ulong key)
{
    return mul_hi((uint)(key >> 32), flows->settings.buckets) / flows->settings.buckets_per_shard;
}

// Returns the packet's route, as does the next.
PKS_INLINE uint pks_ask_datagram(const pks_flows *flows, const packet *pkt)
{
    if (!pkt->is_fragment)
        return PKS_NOWHERE;
    pks_fragments(flows)[pkt->index] = pks_fragment_of(flows, pkt);
    return PKS_FRAGMENT;
}

PKS_INLINE uint pks_ask_flow(const pks_flows *flows, const packet *pkt, uint amount, uint hints)
{
    const pks_sighting sighting = pks_sight(flows, pkt, amount, hints);
    pks_sightings(flows)[pkt->index] = sighting;
    return pkt->is_fragment ? PKS_FRAGMENT : pkt->ip_version ? pks_shard_of(flows, sighting.key) : 0;
}
