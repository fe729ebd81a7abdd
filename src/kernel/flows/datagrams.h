// Fragmented datagrams: their ports and, where the chain has a stream filter, their bytes.

typedef struct {
    ulong id, born;
    uint total; // 0 until the last fragment is seen
    uint top;
    uint transport_at; // after IPv6's extension headers
    ushort src_port, dst_port;
    uchar protocol, header_len, has_first, has_ports, is_whole, is_doubtful;
    ushort answered; // other fragments' bytes that its pieces have taken in, in units of 64
} pks_datagram;

typedef struct pks_datagram_bucket {
    pks_ways ways;
    pks_datagram entries[PKS_WAYS];
} pks_datagram_bucket;
PKS_ASSERT_SIZE(pks_datagram_bucket, PKS_DATAGRAM_BUCKET_SIZE);

// Spares most packets the parser.
PKS_INLINE bool pks_may_be_fragment(const pks_flows *flows, uint index)
{
#ifdef PKS_WIDE
    flows->tracked[index].datagram_line = PKS_LINE_END;
#endif
    global const pks_descriptor *descriptor = flows->descriptors + index;
    if (PKS_TUNNELS || descriptor->link_type != 1 || descriptor->cap_len < 22)
        return true;
    global const uchar *frame = flows->bytes + descriptor->offset;
    uint type = load_be16(frame + 12);
    return type == ETHER_IPV4 ? (load_be16(frame + 20) & 0x3fff) != 0
                              : type != ETHER_IPV6 || (frame[20] != PROTO_TCP && frame[20] != PROTO_UDP);
}

PKS_INLINE void pks_join_datagram(const pks_flows *flows, const packet *pkt)
{
    ulong ends = hash_address(hash_address(flows->globals->seed, pkt->src), pkt->dst);
    ulong key = hash_add(ends, (ulong)pkt->fragment_id << 16 | (pkt->ip_version == 4 ? pkt->protocol : 256)) | 1;
    flows->tracked[pkt->index].key = key;
#ifdef PKS_WIDE
    uint bucket = pks_bucket_of(key, flows->settings.datagram_buckets);
#else
    uint bucket = 0;
#endif
    if (pks_join(&flows->datagrams[bucket].ways, flows->tracked, pkt->index))
        flows->tracked[pkt->index].datagram_line = bucket;
}

#if PKS_STREAMS
// Whether the fragment can be read in only one way beside those before it, as far as their headers tell.
PKS_INLINE bool pks_fragment_fits(global const pks_datagram *datagram, const packet *pkt, uint to)
{
    if (pkt->pks_fragment_at == NO_OFFSET || (pkt->fragment_offset == 0 && pkt->l4_offset == NO_OFFSET))
        return false;
    // Without its ports, the rest of the datagram would join the wrong flow.
    if (pkt->fragment_offset == 0 && !pkt->truncated && to < pkt->l4_offset - pkt->pks_fragment_at + 8)
        return false;
    if (pkt->fragment_offset == 0 && datagram->has_first &&
        (pkt->protocol != datagram->protocol || pkt->l4_offset - pkt->pks_fragment_at != datagram->transport_at))
        return false;
    bool is_last = !pkt->more_fragments && !pkt->truncated;
    return datagram->total ? to <= datagram->total && (!is_last || to == datagram->total) : !is_last || to >= datagram->top;
}

// Makes the datagram's held bytes [from, to) the packet's piece. The fragment itself has [own_from, own_to).
PKS_INLINE uint pks_take_piece(const pks_flows *flows, pks_pager *pager, const packet *pkt, uint from, uint to,
                               uint own_to)
{
    global pks_tracked *it = flows->tracked + pkt->index;
    uint len = to - from;
    if (len == 0 || (from >= pkt->fragment_offset && to <= own_to)) {
        it->piece.source = (uint)(pkt->data - flows->bytes) + (len ? pkt->pks_fragment_at + from - pkt->fragment_offset : 0);
    } else {
        ulong at = atom_add(&flows->globals->spilled, len + 2 * PKS_CHUNK);
        if (at + len + 2 * PKS_CHUNK > flows->settings.spill_size)
            return PKS_PAST_CAP;
        pks_read_held(pager, from, len, flows->text + at, 0, 1);
        it->piece.source = (uint)at;
        it->flags |= PKS_IS_SPILLED;
    }
    it->piece.len = len;
    return PKS_SOUND;
}

// A fragment that is joined to its datagram's header answers for every byte from its own to the end of the run. Those
// after it came while their place was unknown, and cannot be delivered without it.
PKS_INLINE uint pks_cut_piece(const pks_flows *flows, pks_pager *pager, global const pks_datagram *datagram,
                              const packet *pkt, uint own_to, uint run_from, uint run_to)
{
    global pks_tracked *it = flows->tracked + pkt->index;
    uint own_from = pkt->fragment_offset, reach = flows->settings.reach, header = datagram->transport_at;
    bool is_tcp = datagram->protocol == PROTO_TCP;
    uint header_len = !is_tcp ? datagram->header_len : run_from == 0 && run_to >= header + 20
                                                           ? pks_held_number(pager, header + 12, 1) / 16 * 4 : 20;
    uint payload = header + header_len, from = max(run_from, sub_sat(own_from, reach)), to = run_to;
    if (run_from > 0 || !datagram->has_first || (is_tcp && header_len < 20)) {
        to = min(run_to, own_to + reach);
        it->flags |= PKS_IS_ADRIFT | PKS_CONTINUES;
    } else if (run_to < payload) {
        from = to;
        it->flags |= PKS_IS_ADRIFT | PKS_CONTINUES;
    } else {
        from = max(payload, is_tcp ? own_from : from);
        it->flags = (it->flags & ~(PKS_IS_ADRIFT | PKS_CONTINUES)) | (is_tcp ? PKS_IS_SEGMENT : 0) |
                    (datagram->is_whole ? 0 : PKS_CONTINUES);
        it->piece.seq = from - payload;
    }
    uint fault = pks_take_piece(flows, pager, pkt, from, to, own_to);
    if (fault)
        it->flags = (it->flags & ~PKS_IS_SEGMENT) | PKS_IS_ADRIFT | PKS_CONTINUES;
    if (it->flags & PKS_IS_SEGMENT) {
        uint tcp_flags = pks_held_number(pager, header + 13, 1), skipped = from - payload;
        it->piece.seq = pks_held_number(pager, header + 4, 4) + skipped + (skipped && tcp_flags & TCP_SYN);
        it->piece.ack = pks_held_number(pager, header + 8, 4);
        it->piece.tcp_flags = tcp_flags & ~(skipped ? TCP_SYN : 0) & ~(datagram->is_whole ? 0 : TCP_FIN);
    }
    return fault;
}

// Copies the fragment's bytes, and returns its fault.
PKS_INLINE uint pks_hold_fragment(const pks_flows *flows, global pks_datagram *datagram, const packet *pkt, uint to)
{
    global const uchar *bytes = pkt->data + pkt->pks_fragment_at;
    uint from = pkt->fragment_offset, added = 0;
    pks_pager pager = pks_open_pages(flows, datagram->id);
    pager.history_to = datagram->is_whole ? ULONG_MAX : 0;
    if (datagram->is_doubtful || (datagram->is_whole && pks_held_until(&pager, 0, datagram->total) < datagram->total))
        return PKS_PAST_CAP;
    if (pks_held_differs(&pager, from, min(to, datagram->top), bytes))
        return PKS_CONFLICT;
    uint reached = (uint)pks_hold(&pager, from, to, datagram->top, &added);
    pks_write_held(&pager, from, reached - from, bytes, 0, 1);
    datagram->top = max(datagram->top, reached);
    if (reached < to)
        return PKS_PAST_CAP;
    datagram->total = pkt->more_fragments || pkt->truncated ? datagram->total : to;
    uint run_from = (uint)pks_held_since(&pager, from, 0), run_to = (uint)pks_held_until(&pager, to, datagram->top);
    if (!datagram->is_whole && pks_may_have_lost(&pager, datagram->born))
        return PKS_PAST_CAP;
    if (!datagram->is_whole && datagram->total && run_from == 0 && run_to == datagram->total) {
        datagram->is_whole = true;
        pager.history_to = ULONG_MAX;
        pks_review_pages(&pager, 0, pks_page_end(run_to - 1));
    }
    // Repeating a tiny fragment must not use up the spill, which all datagrams share.
    uint answered = datagram->answered + (run_from == 0 ? (run_to - to) / 64 : 0);
    if (answered > 4096)
        return PKS_PAST_CAP;
    datagram->answered = answered;
    return pks_cut_piece(flows, &pager, datagram, pkt, to, run_from, run_to);
}
#endif

PKS_INLINE void pks_note_first_fragment(global pks_datagram *datagram, const packet *pkt)
{
    datagram->has_first = true;
    datagram->has_ports = pks_has_ports(pkt);
    datagram->protocol = pkt->protocol;
    datagram->src_port = pkt->src_port;
    datagram->dst_port = pkt->dst_port;
    datagram->transport_at = pkt->l4_offset - pkt->pks_fragment_at;
    datagram->header_len = (uchar)((uint)(pkt->payload - pkt->data) - pkt->l4_offset);
}

PKS_INLINE void pks_adopt_ports(global pks_tracked *it, global const pks_datagram *datagram)
{
    if (it->flags & PKS_KNOWS_FIRST || !datagram->has_first || datagram->id != it->id)
        return;
    it->flags |= PKS_KNOWS_FIRST | (datagram->has_ports ? PKS_HAS_PORTS : 0);
    it->protocol = datagram->protocol;
    it->src_port = datagram->src_port;
    it->dst_port = datagram->dst_port;
}

PKS_INLINE void pks_track_fragment(const pks_flows *flows, const packet *pkt, global statistic *evictions)
{
    global pks_tracked *it = flows->tracked + pkt->index;
    uint number = pks_bucket_of(it->key, flows->settings.datagram_buckets), outcome;
    global pks_datagram_bucket *bucket = flows->datagrams + number;
    // The datagram that was evicted before it was whole may be this one.
    ulong shaken_for = bucket->ways.shaken_until - pkt->timestamp;
    uint way = pks_claim_way(flows, &bucket->ways, it->key, pkt->timestamp, &outcome);
    global pks_datagram *datagram = bucket->entries + way;
    if (outcome != PKS_FOUND) {
        pks_datagram fresh = {.id = pks_fresh_id(flows, it->key, pkt->index), .born = flows->globals->clock,
                              .is_doubtful = shaken_for <= flows->settings.timeout + 1};
        *datagram = fresh;
    }
    if (outcome == PKS_EVICTED)
        counter_add(evictions, 1);
    it->id = datagram->id;
    it->slot = number * PKS_WAYS + way;
    it->flags = PKS_IS_ADRIFT | PKS_CONTINUES;
    pks_piece alone = {(uint)(pkt->payload - flows->bytes), pkt->payload_len, 0, 0, 0};
    it->piece = alone;
    uint fault = PKS_SOUND;
#if PKS_STREAMS
    uint to = pkt->fragment_offset + (uint)(pkt->payload - pkt->data) + pkt->payload_len - pkt->pks_fragment_at;
    fault = pks_fragment_fits(datagram, pkt, to) ? PKS_SOUND : PKS_CONFLICT;
#endif
    const pks_datagram earlier = *datagram;
    if (pkt->fragment_offset == 0 && pkt->l4_offset != NO_OFFSET && !fault)
        pks_note_first_fragment(datagram, pkt);
#if PKS_STREAMS
    fault = fault ? fault : pks_hold_fragment(flows, datagram, pkt, to);
#endif
    // A false first fragment must not leave its ports behind.
    if (fault == PKS_CONFLICT)
        *datagram = earlier;
    it->fault = fault;
    pks_adopt_ports(it, datagram);
    // Refused fragments must not keep alive what refuses them.
    if (!fault || outcome != PKS_FOUND)
        pks_set_deadline(&bucket->ways, way, pkt->timestamp, flows->settings.timeout, !datagram->is_whole && !fault);
}

// Gives a later fragment its datagram's protocol and ports.
PKS_INLINE void pks_lend_ports(const pks_flows *flows, packet *pkt)
{
    global const pks_tracked *it = flows->tracked + pkt->index;
    if (pkt->fragment_offset == 0 || !(it->flags & PKS_KNOWS_FIRST))
        return;
    pkt->protocol = it->protocol;
    pkt->src_port = it->src_port;
    pkt->dst_port = it->dst_port;
    pkt->pks_has_lent_ports = (it->flags & PKS_HAS_PORTS) != 0;
}

// Takes them back, for the next filter of the launch.
PKS_INLINE void pks_return_ports(packet *pkt, uchar protocol)
{
    if (pkt->fragment_offset == 0)
        return;
    pkt->protocol = protocol;
    pkt->src_port = pkt->dst_port = 0;
    pkt->pks_has_lent_ports = false;
}

PKS_INLINE void pks_read_packet(const pks_flows *flows, uint index, packet *pkt)
{
    pks_load(pkt, flows->bytes, flows->descriptors, index, flows->port);
    pks_parse(pkt);
}

// Tracks the fragments that this work-item leads, and returns the first of their line.
PKS_INLINE uint pks_track_datagrams(const pks_flows *flows, uint walker, global statistic *evictions)
{
#ifdef PKS_WIDE
    uint bucket = flows->tracked[walker].datagram_line;
    if (bucket == PKS_LINE_END)
        return PKS_LINE_END;
#else
    uint bucket = 0;
#endif
    uint first = pks_take_line(&flows->datagrams[bucket].ways, flows->tracked);
    PKS_EACH_IN_LINE(flows, index, first) {
        packet pkt;
        pks_read_packet(flows, index, &pkt);
        pks_track_fragment(flows, &pkt, evictions);
    }
    // These came ahead of their first fragment.
    PKS_EACH_IN_LINE(flows, index, first) {
        global pks_tracked *it = flows->tracked + index;
        pks_adopt_ports(it, flows->datagrams[it->slot / PKS_WAYS].entries + it->slot % PKS_WAYS);
    }
    return first;
}
