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
    if ((verdicts[index] & ~(verdict)UINT_MAX) != PKS_AS_EARLIER)
        return verdicts[index] & ~PKS_ONCE;
    verdict earlier = verdicts[(uint)verdicts[index]];
    return earlier & PKS_ONCE ? NEXT : earlier;
}
