// Calling a filter that reads openings. pktsieve/opening.h has its side.

// For a packet whose verdict is that of an earlier one, which has the index in the low bits.
#define PKS_AS_EARLIER PKS_VERDICT(7, 0)

PKS_INLINE global verdict *pks_opening_verdicts(global uchar *questions, uint count)
{
    const pks_flows flows = {.questions = questions, .count = count};
    return (global verdict *)(pks_fragments(&flows) + count);
}

// Returns the packet's route.
PKS_INLINE uint pks_ask_opening(const pks_flows *flows, const packet *pkt, pks_opening opening)
{
    pks_opening_verdicts(flows->questions, flows->count)[pkt->index] = opening.own;
    if (!opening.is_followed)
        return PKS_NOWHERE;
    pks_ask_datagram(flows, pkt);
    return pks_ask_flow(flows, pkt, opening.amount, opening.hints | (opening.own != NEXT ? PKS_MATCHES : 0));
}

PKS_INLINE void pks_follow_leader(const pks_flows *flows, global const pks_answer *answer)
{
    if (!(answer->flags & PKS_IS_SCANNED))
        pks_opening_verdicts(flows->questions, flows->count)[answer->packet] = PKS_AS_EARLIER | answer->leader;
}

// The packet is not parsed again, as a line's packets wait for each other.
PKS_INLINE void pks_show_arrival(const pks_flows *flows, packet *pkt, uint place)
{
    const pks_answer answer = *pks_answer_at(flows, place);
    const pks_text text = pks_texts(flows)[place];
    const pks_sighting sighting = pks_sightings(flows)[answer.packet];
    const pks_arrival arrival = {.own = pks_opening_verdicts(flows->questions, flows->count)[answer.packet],
                                 .amount = sighting.amount,
                                 .hints = sighting.hints,
                                 .from = text.offset + (int)text.before,
                                 .to = text.offset + (int)text.source,
                                 .slot = answer.slot,
                                 .fault = answer.fault,
                                 .is_new = answer.flags & PKS_IS_NEW,
                                 .restarts = answer.flags & PKS_RESTARTS,
                                 .is_from_start = answer.flags & PKS_IS_FROM_START,
                                 .has_evicted = answer.flags & PKS_EVICTED_FLOW};
    *pkt = (packet){.index = answer.packet,
                    .protocol = answer.protocol,
                    .src_port = answer.src_port,
                    .dst_port = answer.dst_port,
                    .tcp_flags = sighting.tcp_flags,
                    .truncated = sighting.hints & PKS_IS_TRUNCATED,
                    .stream_bytes = pks_text_bytes(flows, place),
                    .stream_len = text.len,
                    .stream_position = text.offset,
                    .pks_arrival = arrival};
}

PKS_INLINE verdict pks_opening_verdict(global uchar *questions, uint count, uint index)
{
    global const verdict *verdicts = pks_opening_verdicts(questions, count);
    bool is_own = (verdicts[index] & ~(verdict)UINT_MAX) != PKS_AS_EARLIER;
    verdict v = verdicts[is_own ? index : (uint)verdicts[index]];
    // A steering verdict has a port in that bit.
    return PKS_KIND(v) == PKS_STEER || !(v & PKS_ONCE) ? v : is_own ? v & ~PKS_ONCE : NEXT;
}

// The rest is for a filter that declares READS_HELLO. The host gathers its hellos.

PKS_OPENING pks_survey_hello(const packet *pkt)
{
    bool is_tcp = pkt->protocol == PROTO_TCP, is_udp = pkt->protocol == PROTO_UDP;
    global const uchar *data = pkt->payload;
    uint len = pkt->payload_len;
    pks_opening found = {.is_followed = is_tcp || is_udp || (pkt->is_fragment && pkt->ip_version == 6)};
    if ((uint)(data - pkt->data) <= pkt->l4_offset) {
        found.is_followed &= pkt->is_fragment;
    } else if (is_udp) {
        found.hints = pks_is_quic(data, len) ? PKS_OPENS : 0;
    } else if (is_tcp && len) {
        // A second hello follows a change of cipher spec.
        uint at = data[0] == PKS_CHANGE_CIPHER_SPEC ? 6 : 0;
        bool opens = (len < 2 || data[1] == 3) && (len <= at || data[at] == PKS_HANDSHAKE) && (len <= at + 5 || data[at + 5] == 1);
        found.hints = opens ? PKS_OPENS : pkt->is_fragment ? 0 : PKS_IS_READ | PKS_IS_LAST;
    }
    return found;
}

// Where the packet's connection has its verdict, or 0 if it has none.
PKS_INLINE global verdict *pks_hello_verdict(const packet *pkt, global verdict *all, global statistic *unread)
{
    const pks_arrival *it = &pkt->pks_arrival;
    if (it->fault == PKS_UNREADABLE || it->fault == PKS_PAST_CAP)
        counter_add(unread, 1);
    if (it->slot == PKS_NO_SLOT)
        return 0;
    if (it->is_new)
        all[it->slot] = NEXT;
    return all + it->slot;
}

// Parses the packet that has completed a hello.
PKS_INLINE void pks_show_hello(packet *pkt, global uchar *bytes, global const pks_descriptor *descriptors, uint port)
{
    global const uchar *hello = pkt->stream_bytes;
    uint len = pkt->stream_len, protocol = pkt->protocol;
    pks_load(pkt, bytes, descriptors, pkt->index, port);
    pks_parse(pkt);
    pkt->stream_bytes = hello;
    pkt->stream_len = len;
    pkt->protocol = protocol;
}
