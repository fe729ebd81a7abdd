// What the generated kernels are built from. The records are the twins of those in src/batch/records.rs.

enum { PKS_UNDECIDED, PKS_FATE_FORWARD, PKS_FATE_DROP, PKS_FATE_STEER, PKS_FATE_ELSEWHERE };

typedef struct __attribute__((aligned(8))) {
    uint copies;
    uchar fate, port;
    ushort marks; // once settled, the hash that picks a member of a group
} pks_outcome;

typedef struct {
    uint seen, matched, dropped, would_drop;
} pks_filter_tally;

typedef struct {
    uint dropped, would_drop, rerouted, events;
} pks_totals;

enum { PKS_UNREAD_KINDS = 15, PKS_INNER = 2 * PKS_LINK };

typedef struct {
    pks_totals totals;
    uint pulse, fields;
    pks_filter_tally filters[PKS_MAX_FILTERS];
    uint cut, other_kinds, kinds[PKS_UNREAD_KINDS][2];
} pks_tally;

// See Event::effect and Event::answer. A DROP may have one of the latter in its lowest bits.
enum { PKS_WOULD_DROP = PKS_FATE_ELSEWHERE };
enum { PKS_AS_CONFIGURED, PKS_SILENTLY, PKS_REJECTING, PKS_ANSWER_BITS };

// One filter's settings. All but the first are constants, so the compiler keeps only the branches that they need.
typedef struct {
    uint filter;
    uint kind; // of the configured final action, or PKS_NEXT
    port_set to, copies;
    uint marks;
    bool reports, needs_matches, invert, dry_run;
} pks_policy;

// The first parameters of every kernel. `pks_share` is how many lanes a SCAN gives each packet.
// `pks_code` holds the expressions that are interpreted, and `pks_warned` a flag for each expression.
// `pks_first` is the index of the kernel's first filter.
#define PKS_BATCH                                                                                                      \
    global uchar *pks_bytes, global const pks_descriptor *pks_descriptors, global pks_tally *pks_report,               \
        global pks_event *pks_events, global uint *pks_order, global uint *pks_warned,                                 \
        global const uint4 *pks_code, uint pks_count, uint pks_port, uint pks_share, uint pks_first

#define PKS_OUTCOMES ((global pks_outcome *)(pks_report + 1))
#define PKS_LOAD(pkt, index) (pks_beat(pks_report, index), pks_load(pkt, pks_bytes, pks_descriptors, index, pks_port))
#define PKS_OPEN_LOG(pkt, number)                                                                                      \
    ((pkt)->pks_log = (pks_log){pks_events, &pks_report->totals.events, &pks_report->fields,                          \
                                PKS_FIELDS_PER_PACKET * pks_count + PKS_SPARE_FIELDS, number})
#define PKS_BARRED 4
#define PKS_STANDS_IN 8
#define PKS_IS_PLAIN_IP 16
// See Outcome::LASTS.
#define PKS_LASTS 0x80

// Lets the host tell a slow batch from a stuck one, where it shares our memory. All cores write here, so seldom.
PKS_INLINE void pks_beat(global pks_tally *report, uint index)
{
#ifndef PKS_WIDE
    if (PKS_LIVE && index % 16 == 0)
        *(volatile global uint *)&report->pulse = index;
#endif
}

#ifdef PKS_WIDE
#define PKS_EACH_PACKET(index) for (uint index = get_global_id(0); index < pks_count; index += get_global_size(0))
#define PKS_EACH_UNREAD_PACKET(index) PKS_EACH_PACKET(index)
#else
// A CPU's work-item takes a run of neighbours. Their headers lie too far apart for the hardware to fetch them ahead.
#define PKS_PREFETCH_HEADERS(index)                                                                                    \
    (PKS_PREFETCH(pks_bytes + pks_descriptors[index].offset + 12), PKS_PREFETCH(pks_bytes + pks_descriptors[index].offset + 53))
#define PKS_RUN_START(item) (uint)((ulong)pks_count * (item) / get_global_size(0))
#define PKS_EACH_PACKET(index)                                                                                         \
    for (uint index = PKS_RUN_START(get_global_id(0)), pks_end = PKS_RUN_START(get_global_id(0) + 1);                  \
         index < pks_end; index++, PKS_PREFETCH_HEADERS(min(index + 8, pks_end - 1)))
#define PKS_EACH_UNREAD_PACKET(index)                                                                                  \
    for (uint index = PKS_RUN_START(get_global_id(0)), pks_end = PKS_RUN_START(get_global_id(0) + 1); index < pks_end; \
         index++)
#endif

// Tells the host, once, that an expression has met tags that it is blind to.
PKS_INLINE void pks_report_tags(uint tags, uint index, global uint *warned, global pks_tally *report,
                                global pks_event *events)
{
    if (tags && !atomic_xchg(warned + index, 1)) {
        pks_event event = {.packet = index, .rule = tags, .filter = PKS_NO_FILTER};
        events[atomic_inc(&report->totals.events)] = event;
    }
}

// The same in both directions. Later fragments have no ports, so what must include them goes by the addresses alone.
PKS_INLINE ulong pks_spreading_hash(const packet *pkt, ulong seed, bool by_ports)
{
    return by_ports ? flow_hash(pkt, seed) : hash_add(hash_address(seed, pkt->src) + hash_address(seed, pkt->dst), 0);
}

// Starts a packet's way through the chain, unless it is barred, or its flow is another device's.
PKS_INLINE pks_outcome pks_begin(const packet *pkt)
{
    pks_outcome outcome = {0};
    if (PKS_LIVE && pkt->pks_flags & PKS_BARRED)
        outcome.fate = PKS_DRY_RUN ? PKS_FATE_FORWARD : PKS_FATE_DROP;
    else if (PKS_OFFLOADS)
        outcome.port = PKS_LASTS;
    if (PKS_DEVICES > 1 && (uint)pks_spreading_hash(pkt, 0xd1, !PKS_DIVIDES_HOSTS) % PKS_DEVICES != PKS_DEVICE)
        outcome.fate = PKS_FATE_ELSEWHERE;
    return outcome;
}

// The same in both directions, and for all of a datagram's fragments.
PKS_INLINE ushort pks_balance_hash(const packet *pkt)
{
    return pks_spreading_hash(pkt, 0xba, PKS_BALANCE_BY_FLOW && !pkt->is_fragment);
}

// Settles a drop. In a dry run of the whole chain, the packet is forwarded and goes no further.
PKS_INLINE void pks_drop(pks_outcome *outcome, pks_totals *totals)
{
    outcome->fate = PKS_DRY_RUN ? PKS_FATE_FORWARD : PKS_FATE_DROP;
    totals->would_drop += PKS_DRY_RUN;
}

PKS_INLINE void pks_report_event(const packet *pkt, uint filter, uint rule, uchar effect, uchar answer,
                                 global pks_tally *report, global pks_event *events)
{
    pks_event event = {pkt->src,       pkt->dst,       pkt->index,      rule,          filter, pkt->src_port,
                       pkt->dst_port,  pkt->ip_version, pkt->protocol,  effect,        answer, pkt->tcp_flags,
                       pkt->icmp_type, pkt->icmp_code, pkt->tunnel_depth,
                       min((uint)(pkt->payload - pkt->data), 0xffffu)};
    events[atomic_inc(&report->totals.events)] = event;
}

// For an undecided packet: the rest of its flow may fare otherwise.
PKS_INLINE void pks_waver_if(bool wavers, pks_outcome *outcome)
{
    if (PKS_OFFLOADS && wavers && outcome->fate == PKS_UNDECIDED)
        outcome->port = 0;
}

PKS_INLINE void pks_await_host(pks_outcome *outcome)
{
    if (PKS_OFFLOADS && outcome->port)
        outcome->port++;
}

// A plain true, or any other small number, is a match.
PKS_INLINE verdict pks_as_verdict(verdict v)
{
    return v != NEXT && PKS_KIND(v) - PKS_MATCH > PKS_STEER - PKS_MATCH ? MATCH(NO_RULE) : v;
}

// Applies a filter's verdict. `hits` is null for a filter that declares no RULES.
PKS_INLINE void pks_act(verdict v, const pks_policy policy, const packet *pkt, pks_outcome *outcome,
                        pks_filter_tally *tally, pks_totals *totals, global ulong *hits, global pks_tally *report,
                        global pks_event *events)
{
    uint packets = PKS_OFFLOADS && pkt->pks_flags & PKS_STANDS_IN ? load_be32(pkt->data + pkt->cap_len - 4) : 1;
    tally->seen += packets;
    v = pks_as_verdict(v);
    if (policy.invert && PKS_KIND(v) <= PKS_MATCH)
        v = PKS_KIND(v) == PKS_NEXT ? MATCH(NO_RULE) : NEXT;
    uint kind = PKS_KIND(v), rule = PKS_RULE(v);
    if (kind == PKS_NEXT)
        return;
    tally->matched += packets;
    if (hits && rule < LEN(hits))
        counter_add(hits + rule, packets);
    uchar answer = kind == PKS_DROP ? v & PKS_ANSWER_BITS : PKS_AS_CONFIGURED;
    pks_waver_if(policy.needs_matches || answer == PKS_REJECTING, outcome);
    outcome->copies |= policy.copies;
    outcome->marks |= policy.marks;

    port_set ports = kind == PKS_MATCH ? policy.to : (port_set)v & PKS_EGRESS_PORTS;
    kind = kind == PKS_MATCH ? policy.kind : kind;
    if (kind == PKS_FORWARD) {
        outcome->fate = PKS_FATE_FORWARD;
    } else if (kind == PKS_STEER && ports) {
        outcome->fate = PKS_FATE_STEER;
        outcome->port = pks_lowest_bit(ports);
        outcome->copies |= ports & (ports - 1);
    } else if (kind != PKS_NEXT) {
        tally->would_drop += policy.dry_run || PKS_DRY_RUN ? packets : 0;
        tally->dropped += policy.dry_run || PKS_DRY_RUN ? 0 : packets;
        if (!policy.dry_run)
            pks_drop(outcome, totals);
    }
    bool is_spared = (kind == PKS_DROP || (kind == PKS_STEER && !ports)) && (policy.dry_run || PKS_DRY_RUN);
    if (policy.reports)
        pks_report_event(pkt, policy.filter, rule, is_spared ? PKS_WOULD_DROP : outcome->fate, answer, report, events);
}

// Ends a packet's way through the chain.
PKS_INLINE void pks_settle(const packet *pkt, pks_outcome *outcome, pks_totals *totals)
{
    outcome->marks = PKS_BALANCES ? pks_balance_hash(pkt) : 0;
    if (outcome->fate == PKS_UNDECIDED && PKS_DEFAULT_DROP)
        pks_drop(outcome, totals);
    else if (outcome->fate == PKS_UNDECIDED)
        outcome->fate = PKS_FATE_FORWARD;
    totals->dropped += outcome->fate == PKS_FATE_DROP;
    totals->rerouted += outcome->fate == PKS_FATE_STEER || outcome->copies;
}

PKS_INLINE void pks_add(global uint *sum, uint amount)
{
    if (amount)
        atomic_add(sum, amount);
}

PKS_INLINE void pks_publish_filter(global pks_filter_tally *sum, pks_filter_tally tally)
{
    pks_add(&sum->seen, tally.seen);
    pks_add(&sum->matched, tally.matched);
    pks_add(&sum->dropped, tally.dropped);
    pks_add(&sum->would_drop, tally.would_drop);
}

PKS_INLINE void pks_publish_totals(global pks_totals *sum, pks_totals totals)
{
    pks_add(&sum->dropped, totals.dropped);
    pks_add(&sum->would_drop, totals.would_drop);
    pks_add(&sum->rerouted, totals.rerouted);
}

// What a work-item has found unread, and has not published: a run of packets of one kind.
typedef struct {
    uint cut, kind, count;
} pks_unread;

// 0 for a packet whose IP header is found.
PKS_APART uint pks_unread_kind(global uchar *bytes, global const pks_descriptor *descriptors, uint index)
{
    packet pkt;
    pks_load(&pkt, bytes, descriptors, index, 0);
    pks_parse_outermost(&pkt);
    if (pkt.ip_version)
        return pkt.pks_beside & PKS_MORE_PACKETS ? PKS_INNER : 0;
    return pkt.ether_type ? pkt.ether_type : PKS_LINK + pkt.link_type;
}

PKS_APART void pks_publish_kind(global pks_tally *report, uint kind, uint count)
{
    uint slot = 0;
    for (uint theirs; slot < PKS_UNREAD_KINDS; slot++) {
        theirs = atomic_cmpxchg(report->kinds[slot], 0, kind);
        if (theirs == 0 || theirs == kind)
            break;
    }
    atomic_add(slot < PKS_UNREAD_KINDS ? report->kinds[slot] + 1 : &report->other_kinds, count);
}

PKS_INLINE void pks_publish_unread(global pks_tally *report, pks_unread *unread)
{
    pks_add(&report->cut, unread->cut);
    if (unread->count)
        pks_publish_kind(report, unread->kind, unread->count);
    unread->cut = unread->count = 0;
}

// The packet has been parsed if tunnels are entered, and perhaps not otherwise.
PKS_INLINE void pks_count_unread(global uchar *bytes, global const pks_descriptor *descriptors, uint index, const packet *pkt,
                                 const pks_outcome *outcome, global pks_tally *report, pks_unread *unread)
{
    global const pks_descriptor *descriptor = descriptors + index;
    bool holds_more = PKS_TUNNELS && pkt->ip_version && (pkt->pks_beside & PKS_MORE_PACKETS || pks_is_tunnel(pkt));
    bool is_plain = descriptor->flags & PKS_IS_PLAIN_IP, is_cut = descriptor->cap_len < descriptor->wire_len;
    if (!PKS_SELDOM(holds_more || is_cut || !is_plain))
        return;
    if (outcome->fate == PKS_FATE_ELSEWHERE || descriptor->flags & (PKS_BARRED | PKS_STANDS_IN))
        return;
    unread->cut += is_cut;
    global const uchar *frame = bytes + descriptor->offset;
    is_plain = is_plain || (descriptor->link_type == 1 && descriptor->cap_len >= 34 && load_be32(frame + 12) >> 12 == 0x08004);
    uint kind = holds_more ? PKS_INNER : is_plain ? 0 : pks_unread_kind(bytes, descriptors, index);
    if (kind && kind != unread->kind) {
        pks_publish_unread(report, unread);
        unread->kind = kind;
    }
    unread->count += kind != 0;
}
