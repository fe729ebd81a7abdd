// The flow table: which flow each packet belongs to, and what TCP's headers say about it.
//
// One end may lie, so nothing that it sends ends a flow or starts it anew until the other end has answered.

enum { PKS_SYNCED = 1, PKS_CARRIED = 2, PKS_ACKED = 4, PKS_FINISHING = 8, PKS_FINISHED = 16, PKS_RENEWING = 32, PKS_HEARD = 64 };

// One end of a flow, as a sender.
typedef struct {
    uint start; // the sequence number after its SYN
    uint acked, fin;
    ushort syn_len;
    uchar state, port;
} pks_side;

typedef struct {
    ulong id;
    pks_side sides[2];
    uint opener;
    uint last; // the latest packet of the batch that has this slot
} pks_flow;

typedef struct pks_flow_bucket {
    pks_ways ways;
    pks_flow entries[PKS_WAYS];
} pks_flow_bucket;
PKS_ASSERT_SIZE(pks_flow_bucket, PKS_FLOW_BUCKET_SIZE);

// Notes all that the later launches need of a packet, and puts it in its line.
PKS_INLINE void pks_join_flow(const pks_flows *flows, packet *pkt)
{
    global pks_tracked *it = flows->tracked + pkt->index;
    uint flags = 0;
    if (pkt->is_fragment) {
        pks_lend_ports(flows, pkt);
        flags = it->flags;
    } else {
        pks_piece piece = {(uint)(pkt->payload - flows->bytes), pkt->payload_len, 0, pkt->tcp_ack, pkt->tcp_flags};
        if (pkt->protocol == PROTO_TCP && pkt->l4_offset != NO_OFFSET && pkt->payload > pkt->data + pkt->l4_offset) {
            flags = PKS_IS_SEGMENT;
            piece.seq = pkt->tcp_seq;
        }
        it->piece = piece;
        it->fault = PKS_SOUND;
    }
    bool has_flow = pkt->ip_version && (pkt->fragment_offset == 0 || flags & PKS_KNOWS_FIRST);
    bool is_high = address_equal(pkt->src, pkt->dst) ? pkt->dst_port < pkt->src_port : address_less(pkt->dst, pkt->src);
    it->flags = flags | (has_flow ? PKS_HAS_FLOW : 0) | (is_high ? PKS_HIGH_SIDE : 0);
    ulong key = flow_hash(pkt, flows->globals->seed + pkt->ip_version) | 1;
    it->key = key;
#ifdef PKS_WIDE
    uint bucket = has_flow ? pks_bucket_of(key, flows->settings.flow_buckets) : flows->settings.flow_buckets;
    it->flow_line = pks_join(&flows->buckets[bucket].ways, flows->tracked, pkt->index) ? bucket : PKS_LINE_END;
#else
    it->flow_line = 0;
#endif
}

// Moves a line of fragments to their flows' lines.
PKS_INLINE void pks_join_fragments(const pks_flows *flows, uint first)
{
    for (uint index = first; index != PKS_LINE_END;) {
        packet pkt;
        pks_read_packet(flows, index, &pkt);
        index = flows->tracked[index].next;
        pks_join_flow(flows, &pkt);
    }
}

// A packet that an earlier filter has settled is a line of its own.
#define PKS_NO_BUCKET 0xfffffffeu
PKS_INLINE void pks_skip_flow(const pks_flows *flows, uint index) { flows->tracked[index].flow_line = PKS_NO_BUCKET; }

PKS_INLINE void pks_start_flow(const pks_flows *flows, global pks_flow *flow, uint index, uint opener)
{
    flow->id = pks_fresh_id(flows, flows->tracked[index].key, index);
    flow->opener = opener;
    flow->sides[0].state &= PKS_HEARD;
    flow->sides[1].state &= PKS_HEARD;
}

// Where the two ends are behind different ports, a packet that comes by the wrong one is forged.
PKS_INLINE bool pks_is_believed(global pks_side *own, global const pks_side *peer, uint port)
{
    if (!(own->state & PKS_HEARD) || (peer->state & PKS_HEARD && own->port == peer->port))
        own->port = port;
    own->state |= PKS_HEARD;
    return port == own->port || !(peer->state & PKS_HEARD) || port != peer->port;
}

PKS_INLINE bool pks_is_closed(global const pks_flow *flow)
{
    return flow->sides[0].state & flow->sides[1].state & PKS_FINISHED;
}

PKS_INLINE bool pks_is_within_syn(global const pks_side *side, uint seq)
{
    return side->state & PKS_SYNCED && seq - side->start <= side->syn_len;
}

PKS_INLINE void pks_follow_syn(const pks_flows *flows, global pks_flow *flow, uint index, uint side, bool is_believed)
{
    global pks_tracked *it = flows->tracked + index;
    global pks_side *own = flow->sides + side, *peer = flow->sides + !side;
    uint start = it->piece.seq + 1, len = min(it->piece.len, 0xffffu);
    bool answers = it->piece.tcp_flags & TCP_ACK;
    bool is_closed = pks_is_closed(flow), may_renew = is_believed && !answers;
    if (is_believed && answers && peer->state & PKS_RENEWING && (is_closed || !pks_is_within_syn(peer, it->piece.ack))) {
        pks_start_flow(flows, flow, index, !side);
        peer->state |= PKS_SYNCED;
        peer->start = it->piece.ack;
        peer->syn_len = 0;
    }
    if (!(own->state & (PKS_SYNCED | PKS_CARRIED)) && (answers || !(peer->state & PKS_CARRIED))) {
        own->state |= PKS_SYNCED;
        own->start = start;
        own->syn_len = len;
    } else if (own->state & PKS_SYNCED && own->start == start) {
        own->syn_len = max((uint)own->syn_len, len);
        own->state |= may_renew && is_closed ? PKS_RENEWING : 0;
    } else {
        own->state |= may_renew ? PKS_RENEWING : 0;
        // It would be unclear where the stream starts, or which connection has these bytes.
        if (answers ? own->state & PKS_SYNCED : len || pks_is_within_syn(own, start))
            it->fault = PKS_CONFLICT;
    }
}

PKS_INLINE void pks_follow_tcp(const pks_flows *flows, global pks_flow *flow, uint index, uint side)
{
    global pks_tracked *it = flows->tracked + index;
    global pks_side *own = flow->sides + side, *peer = flow->sides + !side;
    const pks_piece piece = it->piece;
    bool is_believed = pks_is_believed(own, peer, flows->port), is_syn = piece.tcp_flags & TCP_SYN;
    if (piece.tcp_flags & TCP_RST)
        return;
    if (is_syn)
        pks_follow_syn(flows, flow, index, side, is_believed);
    it->flags |= own->state & PKS_CARRIED ? PKS_HAD_DATA : 0;
    if ((piece.len || piece.tcp_flags & TCP_FIN) && !it->fault)
        own->state |= PKS_CARRIED;
    if (is_believed && piece.tcp_flags & TCP_FIN) {
        own->state |= PKS_FINISHING;
        own->fin = piece.seq + is_syn + piece.len;
    }
    if (is_believed && piece.tcp_flags & TCP_ACK) {
        peer->acked = piece.ack;
        peer->state |= PKS_ACKED | (peer->state & PKS_FINISHING && piece.ack == peer->fin + 1 ? PKS_FINISHED : 0);
    }
    // A FIN that data follows was no FIN, whatever seemed to acknowledge it.
    if (own->state & PKS_FINISHING && piece.len && (int)(piece.seq + is_syn + piece.len - own->fin) > 0)
        own->state &= ~(PKS_FINISHING | PKS_FINISHED);
    it->start = own->start;
    it->acked = own->acked;
    it->flags |= (own->state & PKS_SYNCED ? PKS_HAS_START : 0) | (own->state & PKS_ACKED ? PKS_HAS_ACK : 0);
}

// Returns the packet's slot.
PKS_INLINE uint pks_track_flow(const pks_flows *flows, uint index, global statistic *evictions)
{
    global pks_tracked *it = flows->tracked + index;
    uint flags = it->flags, side = (flags & PKS_HIGH_SIDE) != 0, outcome;
    if (!(flags & PKS_HAS_FLOW)) {
        it->id = pks_fresh_id(flows, it->key, index);
        return it->slot = flows->settings.flow_buckets * PKS_WAYS;
    }
    ulong now = flows->descriptors[index].timestamp;
    uint number = pks_bucket_of(it->key, flows->settings.flow_buckets);
    global pks_flow_bucket *bucket = flows->buckets + number;
    uint way = pks_claim_way(flows, &bucket->ways, it->key, now, &outcome);
    global pks_flow *flow = bucket->entries + way;
    if (outcome != PKS_FOUND) {
        bool answers = flags & PKS_IS_SEGMENT && (it->piece.tcp_flags & (TCP_SYN | TCP_ACK)) == (TCP_SYN | TCP_ACK);
        flow->sides[0].state = flow->sides[1].state = 0;
        pks_start_flow(flows, flow, index, side ^ answers);
    }
    if (outcome == PKS_EVICTED)
        counter_add(evictions, 1);
    if (flags & PKS_IS_SEGMENT)
        pks_follow_tcp(flows, flow, index, side);
    uint first = flow->sides[0].state, second = flow->sides[1].state;
    bool is_open = ((first | second) & PKS_CARRIED || first & second & PKS_SYNCED) && !pks_is_closed(flow);
    pks_set_deadline(&bucket->ways, way, now, is_open ? flows->settings.tcp_timeout : flows->settings.timeout, false);
    it->id = flow->id;
    it->flags |= side != flow->opener ? PKS_IS_REPLY : 0;
    return it->slot = number * PKS_WAYS + way;
}

// Tracks the packets that this work-item leads, and leaves the filters a line for each slot.
PKS_INLINE void pks_track_flows(const pks_flows *flows, uint walker, global statistic *evictions)
{
    global pks_tracked *tracked = flows->tracked;
#ifdef PKS_WIDE
    uint bucket = tracked[walker].flow_line, ways_met = 0;
    if (bucket == PKS_NO_BUCKET) {
        tracked[walker].first = walker;
        tracked[walker].next = PKS_LINE_END;
    }
    if (bucket >= PKS_NO_BUCKET)
        return;
    for (uint index = pks_take_line(&flows->buckets[bucket].ways, tracked), next; index != PKS_LINE_END; index = next) {
        next = tracked[index].next;
        uint way = pks_track_flow(flows, index, evictions) % PKS_WAYS;
        global uint *last = &flows->buckets[bucket].entries[way].last;
        bool follows = ways_met >> way & 1;
        if (follows)
            tracked[*last].next = index;
        tracked[index].first = follows ? PKS_LINE_END : index;
        tracked[index].next = PKS_LINE_END;
        *last = index;
        ways_met |= 1u << way;
    }
#else
    for (uint index = 0; index < flows->count; index++) {
        tracked[index].next = index + 1 < flows->count ? index + 1 : PKS_LINE_END;
        if (tracked[index].flow_line != PKS_NO_BUCKET)
            pks_track_flow(flows, index, evictions);
    }
    tracked[walker].first = 0;
#endif
}

// What one filter remembers of the flow in a slot. The id is odd once the verdict holds for the rest of the flow.
typedef struct {
    ulong id;
    verdict lasting;
} pks_note;
PKS_ASSERT_SIZE(pks_note, PKS_NOTE_SIZE);

PKS_INLINE bool pks_is_stuck(global const pks_note *notes, global const pks_tracked *it)
{
    return notes[it->slot].id == (it->id | 1);
}

PKS_INLINE verdict pks_lasting_verdict(global const pks_note *notes, global const pks_tracked *it)
{
    return notes[it->slot].lasting;
}

// Returns whether the filter meets this flow for the first time.
PKS_INLINE bool pks_meet(global pks_note *notes, global const pks_tracked *it)
{
    bool is_new = (notes[it->slot].id & ~1ul) != it->id;
    if (is_new)
        notes[it->slot].id = it->id;
    return is_new;
}

PKS_INLINE void pks_stick(global pks_note *notes, global const pks_tracked *it, verdict v)
{
    pks_note note = {it->id | 1, v};
    notes[it->slot] = note;
}

// Whether pks_act will take this for a match.
PKS_INLINE bool pks_is_match(verdict v, bool invert)
{
    return PKS_KIND(v) - PKS_FORWARD <= PKS_STEER - PKS_FORWARD || (v != NEXT) != invert;
}
