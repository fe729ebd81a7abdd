// The texts that a stream filter scans: each packet's piece between its held neighbours.

// For the launch after the plans, so that the next filter's texts start at the front again.
PKS_INLINE void pks_end_plans(const pks_flows *flows)
{
    if (pks_keeps_house(flows))
        flows->globals->joined = 0;
}

// A batch's texts may not all fit at once, so they are joined and scanned in rounds.
PKS_INLINE bool pks_is_due(const pks_flows *flows, uint index, uint round)
{
    global const pks_plan *plan = &flows->tracked[index].plan;
    return plan->is_scanned && plan->text - (ulong)round * flows->settings.round_size < flows->settings.round_size;
}

PKS_INLINE global uchar *pks_joined_text(const pks_flows *flows, global const pks_plan *plan, uint round)
{
    return flows->text + flows->settings.spill_size + (plan->text - (ulong)round * flows->settings.round_size);
}

PKS_INLINE void pks_join_text(const pks_flows *flows, uint index, uint round, uint lane, uint lanes)
{
    global const pks_tracked *it = flows->tracked + index;
    uint before = it->plan.before, len = it->piece.len, after = it->plan.after;
    if (before + after == 0)
        return;
    global uchar *text = pks_joined_text(flows, &it->plan, round);
    pks_pager pager = pks_open_pages(flows, it->plan.stream);
    pks_copy(text + before, pks_piece_bytes(flows, it), len, true, lane, lanes);
    pks_read_held(&pager, it->plan.from - before, before, text, lane, lanes);
    pks_read_held(&pager, it->plan.from + len, after, text + before + len, lane, lanes);
}

// Puts the text in the payload's place.
PKS_INLINE void pks_show_text(const pks_flows *flows, packet *pkt, uint round)
{
    global const pks_tracked *it = flows->tracked + pkt->index;
    uint context = it->plan.before + it->plan.after;
    pkt->payload = context ? pks_joined_text(flows, &it->plan, round) : pks_piece_bytes(flows, it);
    pkt->payload_len = context + it->piece.len;
    pkt->pks_stream_offset = it->plan.offset;
    pkt->pks_searched = it->plan.before;
    pkt->pks_continues = it->plan.continues;
}
