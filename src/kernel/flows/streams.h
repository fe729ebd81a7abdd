// TCP streams for one filter: holding each segment's bytes, and finding its neighbours for the scan.
//
// The first copy of every byte is held, and a segment is sound only if it agrees with all that is held. It is scanned
// with the held bytes on both sides, as far as a match can reach. So of the sound segments that make up a match, the
// last to arrive shows all of it, in whatever order they come.

// One direction. Positions are sequence numbers that do not wrap.
typedef struct {
    ulong flow, id;
    ulong first;
    ulong settled;    // the receiver has what lies before it, and a reach more
    ulong next, top;  // every byte from `settled` to `next` has been held, and none from `top` on
    ulong gaps_since; // the clock when bytes were first held outside that run, or 0
    uint fin;
    uint scattered; // pages outside the run
    uchar has_fin, has_early;
    ushort early;   // of the scattered pages, those before `first`; USHRT_MAX for any more
    uint refreshed; // the clock, in units of 2^20, when its end was last marked as needed
} pks_stream;
PKS_ASSERT_SIZE(pks_stream, PKS_STREAM_SIZE);

// No TCP has more in flight.
#define PKS_LARGEST_WINDOW (1ul << 30)
// Close to 2^31 from `next`, two neighbours could be taken to lie on opposite sides.
#define PKS_FURTHEST ((1u << 31) - (1u << 20))

// A filter's settings, and where its work-item has got to.
typedef struct {
    global pks_stream *streams;
    uint filter, reach;
    bool enforces;
    uint unwritten; // no packet of the line before this one has bytes to copy
} pks_planner;

PKS_INLINE ulong pks_position(const pks_stream *stream, uint seq)
{
    return stream->next + (long)(int)(seq - (uint)stream->next);
}

PKS_INLINE void pks_write_piece(const pks_flows *flows, uint index, uint lane, uint lanes)
{
    global const pks_tracked *it = flows->tracked + index;
    if (!it->plan.unwritten)
        return;
    pks_pager pager = pks_open_pages(flows, it->plan.stream);
    pks_write_held(&pager, it->plan.from, it->plan.unwritten, pks_piece_bytes(flows, it), lane, lanes);
}

// Copying is left to a launch with many lanes, unless a later packet of the batch has to be compared with the bytes.
PKS_INLINE void pks_write_until(const pks_flows *flows, pks_planner *planner, uint index)
{
    for (; planner->unwritten != index; planner->unwritten = flows->tracked[planner->unwritten].next) {
        pks_write_piece(flows, planner->unwritten, 0, 1);
        flows->tracked[planner->unwritten].plan.unwritten = 0;
    }
}

// Whether bytes that still matter were held in the page with `at`, and have gone.
PKS_INLINE bool pks_is_lost(pks_pager *pager, const pks_stream *stream, ulong at)
{
    ulong start = at - at % PKS_PAGE, end = start + PKS_PAGE;
    if (start >= stream->top || pks_use_page(pager, at / PKS_PAGE))
        return false;
    if (max(start, stream->settled) < min(end, stream->next))
        return true;
    bool is_outside = (end > stream->next && stream->top > stream->next) || (start < stream->first && stream->has_early);
    return is_outside && pks_may_have_lost(pager, stream->gaps_since);
}

PKS_INLINE ulong pks_spare_to(const pks_flows *flows, const pks_stream *stream, uint reach)
{
    return max(stream->settled, stream->next - max((ulong)flows->settings.flow_pages * PKS_PAGE, (ulong)reach));
}

// Moves `next` to `to`, and on over what is held there.
PKS_INLINE void pks_advance(pks_pager *pager, pks_stream *stream, ulong to, uint reach)
{
    ulong end = pks_held_until(pager, to, stream->top);
    stream->scattered = sub_sat(stream->scattered, (uint)(end / PKS_PAGE - to / PKS_PAGE));
    // A page that both sides of a gap share is counted in, but not out.
    if (stream->early < USHRT_MAX)
        stream->scattered = min((ulong)stream->scattered, (stream->top - end) / PKS_PAGE + 2 + stream->early);
    stream->next = end;
    pager->history_to = end - reach;
    if (end > to)
        pks_review_pages(pager, to - reach, end - reach);
    if (end == stream->top && !stream->has_early)
        stream->gaps_since = stream->scattered = 0;
}

PKS_INLINE void pks_take_ack(pks_pager *pager, pks_stream *stream, uint ack, uint reach)
{
    ulong acked = pks_position(stream, ack);
    if (acked > stream->top)
        return;
    // The receiver has bytes that never came this way.
    if (acked > stream->next) {
        stream->settled = acked;
        stream->scattered = 0;
        pks_advance(pager, stream, acked, reach);
    }
    stream->settled = max(stream->settled, acked - reach);
}

// Fills in the plan's context and holds the piece's bytes. Returns its fault.
PKS_INLINE uint pks_place(const pks_flows *flows, pks_planner *planner, pks_pager *pager, pks_stream *stream,
                          pks_plan *plan, uint index)
{
    global const pks_tracked *it = flows->tracked + index;
    uint reach = planner->reach, added = 0;
    ulong from = plan->from, to = from + it->piece.len;
    bool is_in_order = from <= stream->next && to >= stream->next, is_outside = from > stream->next || from < stream->first;
    pager->history_to = is_in_order ? min(stream->next, to - reach) : stream->next - reach;
    plan->before = (uint)(from - (from <= stream->top ? pks_held_since(pager, from, from - reach) : from));
    bool is_lost = plan->before < reach && pks_is_lost(pager, stream, from - plan->before - 1), overlaps = false;
    for (ulong at = from; at < min(to, stream->top); at = pks_page_end(at)) {
        is_lost |= pks_is_lost(pager, stream, at);
        global pks_page *page = pks_use_page(pager, at / PKS_PAGE);
        overlaps |= page && pks_page_has_any(page, at, min(to, pks_page_end(at)));
    }
    if (to < stream->top) {
        plan->after = (uint)(pks_held_until(pager, to, to + reach) - to);
        is_lost |= plan->after < reach && pks_is_lost(pager, stream, to + plan->after);
    }
    if (overlaps) {
        pks_write_until(flows, planner, index);
        if (pks_held_differs(pager, from, min(to, stream->top), pks_piece_bytes(flows, it)))
            return PKS_CONFLICT;
    }
    // No byte may join on to the front of a stream, which would hide where it starts.
    if (it->flags & PKS_HAS_START && from < stream->first && to >= stream->first && to > from)
        return PKS_CONFLICT;
    if (is_lost || abs_diff(from, stream->next) > PKS_FURTHEST ||
        (it->flags & PKS_HAS_ACK && is_in_order && to > stream->settled + reach + PKS_LARGEST_WINDOW) ||
        (is_outside && to > from && stream->scattered >= flows->settings.flow_pages))
        return PKS_PAST_CAP;
    if (to == from)
        return PKS_SOUND;

    pager->history_to = max(stream->next, is_in_order ? to : 0) - reach;
    ulong reached = pks_hold(pager, from, to, stream->top, &added);
    if (overlaps)
        pks_write_held(pager, from, (uint)(reached - from), pks_piece_bytes(flows, it), 0, 1);
    plan->unwritten = overlaps ? 0 : (uint)(reached - from);
    if (reached > from)
        stream->top = max(stream->top, reached);
    if (is_outside) {
        stream->scattered += added;
        stream->has_early |= from < stream->first;
        stream->early = min(stream->early + (from < stream->first ? added : 0), (uint)USHRT_MAX);
        stream->gaps_since = stream->gaps_since ? stream->gaps_since : pager->clock;
    }
    if (is_in_order && reached > stream->next)
        pks_advance(pager, stream, reached, reach);
    return reached < to ? PKS_PAST_CAP : PKS_SOUND;
}

// Forgets what is held, and goes on from this position.
PKS_INLINE void pks_resume(const pks_flows *flows, pks_stream *stream, ulong at, uint index)
{
    stream->id = pks_fresh_id(flows, stream->id, index);
    stream->settled = stream->next = stream->top = at;
    stream->gaps_since = stream->scattered = stream->has_early = stream->early = 0;
}

// A stream that seems to be over gives up its last bytes early. If it goes on after all, that is its own loss.
PKS_INLINE void pks_wind_down(const pks_flows *flows, global const pks_stream *stream, uint reach)
{
    pks_pager pager = pks_open_pages(flows, stream->id);
    pager.solid_from = stream->first;
    pager.history_to = stream->top == stream->next ? pks_page_end(stream->next - 1) : 0;
    pks_review_pages(&pager, stream->next - reach, pager.history_to);
}

// While its flow has any packets, a silent direction's last bytes must not go stale.
PKS_INLINE void pks_refresh(const pks_flows *flows, global pks_stream *stream, uint reach)
{
    uint now = (uint)(flows->globals->clock >> 20);
    if (stream->has_fin || now - stream->refreshed <= flows->settings.tcp_timeout / 2000 >> 20)
        return;
    stream->refreshed = now;
    pks_pager pager = pks_open_pages(flows, stream->id);
    pks_review_pages(&pager, stream->next - reach, pks_page_end(stream->next - 1));
}

// Some systems probe an idle connection with a zero in place of its last byte.
PKS_INLINE bool pks_is_keep_alive(const pks_flows *flows, global const pks_tracked *it, const pks_stream *stream)
{
    return it->piece.len == 1 && !(it->piece.tcp_flags & (TCP_SYN | TCP_FIN)) && it->flags & PKS_HAS_ACK &&
           it->acked == it->piece.seq + 1 && it->acked == (uint)stream->next && *pks_piece_bytes(flows, it) == 0;
}

PKS_INLINE void pks_plan_segment(const pks_flows *flows, pks_planner *planner, pks_plan *plan, uint index)
{
    global const pks_tracked *it = flows->tracked + index;
    const pks_piece piece = it->piece;
    uint side = (it->flags & PKS_HIGH_SIDE) != 0, seq = piece.seq + (piece.tcp_flags & TCP_SYN ? 1 : 0);
    global pks_stream *both = planner->streams + 2 * (size_t)it->slot;
    pks_stream stream = both[side];
    if (stream.flow != it->id) {
        ulong first = (1ul << 40) + (it->flags & PKS_HAS_START ? it->start : seq);
        stream = (pks_stream){.flow = it->id, .id = it->id + 2 * planner->filter + side, .first = first,
                              .refreshed = (uint)(flows->globals->clock >> 20)};
        // A filter that has missed the start would wait for it for ever.
        uint missed = (it->flags & PKS_HAS_ACK ? it->acked : seq) - (uint)first;
        pks_resume(flows, &stream, first + (it->flags & PKS_HAD_DATA && it->flags & PKS_HAS_START ? missed : 0), index);
    }
    plan->from = pks_position(&stream, seq);
    if (pks_is_keep_alive(flows, it, &stream)) {
        plan->is_scanned = false;
        return;
    }
    for (bool may_resume = !planner->enforces || !flows->settings.drops_past_cap;; may_resume = false) {
        pks_pager pager = pks_open_pages(flows, stream.id);
        ulong spare_from = pks_spare_to(flows, &stream, planner->reach), held_to = stream.next;
        pager.solid_from = stream.first;
        if (it->flags & PKS_HAS_ACK)
            pks_take_ack(&pager, &stream, it->acked, planner->reach);
        pager.spare_to = stream.settled;
        plan->stream = stream.id;
        uint fault = pks_place(flows, planner, &pager, &stream, plan, index);
        plan->fault = plan->fault ? plan->fault : fault;
        pager.spare_to = pks_spare_to(flows, &stream, planner->reach);
        pks_review_pages(&pager, spare_from, min(pager.spare_to, held_to + piece.len));
        if (fault != PKS_PAST_CAP || !may_resume || plan->unwritten ||
            (plan->from >= stream.first && plan->from + piece.len <= stream.next))
            break;
        pks_resume(flows, &stream, plan->from, index);
        plan->after = 0;
    }
    if (piece.tcp_flags & TCP_FIN && !plan->fault) {
        stream.has_fin = true;
        stream.fin = seq + piece.len;
    }
    plan->offset = (long)(plan->from - plan->before - stream.first);
    plan->continues = !stream.has_fin || stream.fin != seq + piece.len + plan->after;
    both[side] = stream;
    if (!plan->continues)
        pks_wind_down(flows, both + side, planner->reach);
}

// Decides what is scanned for a packet that the filter sees.
PKS_INLINE void pks_plan_packet(const pks_flows *flows, pks_planner *planner, uint index)
{
    global pks_tracked *it = flows->tracked + index;
    uint flags = it->flags, tcp_flags = it->piece.tcp_flags;
    bool is_segment = flags & PKS_IS_SEGMENT, is_placed = !is_segment && !(flags & PKS_IS_ADRIFT);
    pks_plan plan = {.offset = is_placed ? it->piece.seq : PKS_OFFSET_UNKNOWN, .fault = it->fault,
                     .is_scanned = it->piece.len || is_placed, .continues = is_segment || flags & PKS_CONTINUES};
    bool has_data = it->piece.len || tcp_flags & TCP_FIN;
    bool bars_midstream = planner->enforces && flows->settings.drops_midstream;
    if (is_segment && tcp_flags & TCP_RST) {
        for (uint side = 0; side < 2; side++)
            if (planner->streams[2 * (size_t)it->slot + side].flow == it->id)
                pks_wind_down(flows, planner->streams + 2 * (size_t)it->slot + side, planner->reach);
    } else if (is_segment && !plan.fault) {
        for (uint side = 0; side < 2; side++)
            if (planner->streams[2 * (size_t)it->slot + side].flow == it->id)
                pks_refresh(flows, planner->streams + 2 * (size_t)it->slot + side, planner->reach);
        bool is_midstream = !(flags & PKS_HAS_START) && (has_data || !(tcp_flags & TCP_SYN));
        if (has_data && !(is_midstream && bars_midstream)) {
            plan.is_scanned = true;
            pks_plan_segment(flows, planner, &plan, index);
        }
        plan.fault = !plan.fault && is_midstream ? PKS_MIDSTREAM : plan.fault;
    }
    // The piece's own bytes come to lie at the start of a chunk.
    uint room = (plan.before + it->piece.len + plan.after + PKS_TEXT_PADDING) & -PKS_CHUNK;
    if (plan.before + plan.after)
        plan.text = atom_add(&flows->globals->joined, room) + -plan.before % PKS_CHUNK;
    it->plan = plan;
}

PKS_INLINE void pks_plan_nothing(const pks_flows *flows, uint index) { flows->tracked[index].plan = (pks_plan){0}; }

// Counts the packet's fault, and returns whether it is dropped for it.
PKS_INLINE bool pks_is_refused(const pks_flows *flows, uint fault, bool enforces, global statistic *conflicts,
                               global statistic *past_cap, global statistic *midstream)
{
    if (fault)
        counter_add(fault == PKS_CONFLICT ? conflicts : fault == PKS_PAST_CAP ? past_cap : midstream, 1);
    return enforces && (fault == PKS_CONFLICT || (fault == PKS_PAST_CAP && flows->settings.drops_past_cap) ||
                        (fault == PKS_MIDSTREAM && flows->settings.drops_midstream));
}
