// Taking the host's answers: filing them by packet, joining streams' bytes, and showing both to a filter.

#ifdef PKS_WIDE
#define PKS_EACH_ANSWER(place) for (uint place = get_global_id(0); place < pks_answered; place = UINT_MAX)
#define PKS_EACH_LANE(place) for (uint place = get_global_id(0) / pks_share; place < pks_answered; place = UINT_MAX)
#else
#define PKS_EACH_ANSWER(place)                                                                                         \
    for (uint place = (uint)((ulong)pks_answered * get_global_id(0) / get_global_size(0)),                             \
              pks_end = (uint)((ulong)pks_answered * (get_global_id(0) + 1) / get_global_size(0));                     \
         place < pks_end; place++)
#define PKS_EACH_LANE(place) PKS_EACH_ANSWER(place)
#endif

// One work-item takes all the answers that have one slot, in order.
#define PKS_EACH_IN_TURN(flows, place)                                                                                 \
    PKS_EACH_ANSWER(pks_head)                                                                                          \
        for (uint place = pks_head, pks_step = pks_answer_at(flows, place)->flags & PKS_HEADS_LINE; pks_step;          \
             pks_step = pks_answer_at(flows, place)->step, place += pks_step)

// Copies a lane's share. It writes nothing outside `to[0..len)`, where other work-items are writing.
PKS_INLINE void pks_copy(global uchar *to, global const uchar *from, uint len, uint lane, uint lanes)
{
#if defined(PKS_WIDE) || defined(PKS_SIMULATED)
    uint head = min(len, -(uint)(size_t)to & 7), tail = len - (len - head) % 8;
    for (uint at = head + 8 * lane; at < tail; at += 8 * lanes)
        *(global ulong *)(to + at) = pks_load8(from + at);
    for (uint loose = lane; loose < head + len - tail; loose += lanes) {
        uint at = loose < head ? loose : tail + loose - head;
        to[at] = from[at];
    }
#else
    typedef struct __attribute__((packed, may_alias)) {
        uint8 value;
    } chunk;
    for (uint at = 0; at + 32 < len; at += 32)
        ((global chunk *)(to + at))->value = ((global const chunk *)(from + at))->value;
    if (len >= 32)
        ((global chunk *)(to + len - 32))->value = ((global const chunk *)(from + len - 32))->value;
    else
        for (uint at = 0; at < len; at++)
            to[at] = from[at];
#endif
}

// `later` is an answer that is soon to be taken. A count is 0 where the filter has none, and so are its notes.
PKS_INLINE void pks_take(const pks_flows *flows, uint place, uint later, bool has_extras, global const pks_note *notes,
                         global statistic *flow_evictions, global statistic *datagram_evictions, uint lane, uint lanes)
{
    const pks_answer answer = *pks_answer_at(flows, place);
    if (notes)
        PKS_PREFETCH(notes + pks_answer_at(flows, later)->slot);
    if (lane == 0) {
        global pks_tracked *it = flows->tracked + answer.packet;
        it->answer = answer;
        it->first_match = 0;
        if (has_extras && flows->settings.has_volumes)
            it->volume = pks_volumes(flows)[place];
        if (flow_evictions && answer.flags & PKS_EVICTED_FLOW)
            counter_add(flow_evictions, 1);
        if (datagram_evictions && answer.flags & PKS_EVICTED_DATAGRAM)
            counter_add(datagram_evictions, 1);
    }
    if (!notes || !(answer.flags & PKS_IS_JOINED) || notes[answer.slot].mark == ((ulong)answer.generation << 1 | 1))
        return;
    const pks_text text = pks_texts(flows)[place];
    if (answer.flags & PKS_OPENS_RUN)
        pks_copy(flows->joined + text.at, pks_held_bytes(flows) + text.lead, text.before, lane, lanes);
    pks_copy(flows->joined + text.at + text.before, flows->bytes + text.source, text.len - text.before, lane, lanes);
}

// Gives a later fragment its datagram's protocol and ports.
PKS_INLINE void pks_lend_ports(const pks_flows *flows, packet *pkt)
{
    global const pks_answer *answer = &flows->tracked[pkt->index].answer;
    if (pkt->fragment_offset == 0 || !(answer->flags & PKS_KNOWS_FIRST))
        return;
    pkt->protocol = answer->protocol;
    pkt->src_port = answer->src_port;
    pkt->dst_port = answer->dst_port;
    pkt->pks_has_lent_ports = (answer->flags & PKS_HAS_PORTS) != 0;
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

PKS_INLINE void pks_show_flow(const pks_flows *flows, packet *pkt, bool has_volume)
{
    global const pks_tracked *it = flows->tracked + pkt->index;
    pkt->is_reply = (it->answer.flags & PKS_IS_REPLY) != 0;
    pkt->flow_packets = has_volume ? it->volume.packets : 0;
    pkt->flow_bytes = has_volume ? it->volume.bytes : 0;
}

PKS_INLINE global const uchar *pks_text_bytes(const pks_flows *flows, uint place)
{
    uint flags = pks_answer_at(flows, place)->flags;
    global const uchar *from = flags & PKS_IS_JOINED ? flows->joined : flags & PKS_IS_HELD ? pks_held_bytes(flows) : flows->bytes;
    return from + pks_texts(flows)[place].at;
}

// Puts the text in the payload's place, for a SCAN.
PKS_INLINE void pks_show_text(const pks_flows *flows, packet *pkt, uint place)
{
    global const pks_text *text = pks_texts(flows) + place;
    pkt->payload = pks_text_bytes(flows, place);
    pkt->payload_len = text->len;
    pkt->pks_stream_offset = text->offset;
    pkt->pks_searched = text->before;
    pkt->pks_continues = (pks_answer_at(flows, place)->flags & PKS_CONTINUES) != 0;
}

// For the FILTER of one that declares READS_STREAM.
PKS_INLINE void pks_show_unread(const pks_flows *flows, packet *pkt, uint place)
{
    global const pks_text *text = pks_texts(flows) + place;
    uint flags = pks_answer_at(flows, place)->flags, read = text->len - text->unread;
    pkt->stream_bytes = pks_text_bytes(flows, place) + read;
    pkt->stream_len = text->unread;
    pkt->stream_position = text->unread ? text->offset + read : 0;
    pkt->stream_has_gap = (flags & PKS_FOLLOWS_GAP) != 0;
}
