#include "pktsieve.h"

RULES(list)
DEFAULT(cnames, true)
DEFAULT(across_labels, false)
CHOICES(on_unreadable, "pass match drop")
DEFAULT(on_unreadable, "pass")
CHOICES(on_overflow, "pass match drop")
DEFAULT(on_overflow, "pass")
CHOICES(on_conflict, "pass match drop")
DEFAULT(on_conflict, "match")
DEFAULT(timeout, "300s")
DEFAULT(flows, 131072)
RANGE(flows, 8, 100000000)
DEFAULT(flow_bytes, 16384)
RANGE(flow_bytes, 256, 49152)
DEFAULT(total_bytes, 33554432)
RANGE(total_bytes, 75000, 4000000000)
LENGTH(table, flows)
LENGTH(unreadable, 1)
LENGTH(unfinished, 1)
LENGTH(overflows, 1)
LENGTH(conflicts, 1)
LENGTH(evictions, 1)
LENGTH(cut_dns, 1)
LENGTH(unknown_quic, 1)
PER_FLOW

static inline bool domains_is_dns(uint port) { return port == 53 || port == 5353 || port == 5355; }

// Some hosts write a message's length by itself, so that the next segment starts with the header.
static inline bool domains_is_bare_message(global const uchar *data, uint len)
{
    // One question, and answers only in a response. After a length, the same bytes would be flags that no message has.
    return len > 12 && (data[2] & 0x78) == 0 && load_be16(data + 4) == 1 && (data[2] & 0x80 || load_be32(data + 6) == 0);
}

// The length of a whole PROXY header at the start, or 0.
static inline uint domains_proxy_length(global const uchar *data, uint len)
{
    const ulong VERSION_1 = 0x50524f585920ul, VERSION_2 = 0x0d0a0d0a000d0a51ul;
    ulong start = len >= 16 ? load_be64(data) : 0;
    uint length = start == VERSION_2 ? 16 + load_be16(data + 14) : start >> 16 == VERSION_1 ? pks_line_end(data, len, 0) + 1 : 0;
    return length <= len ? length : 0;
}

// Steps over an answer. Returns where its target is if it is an alias, 0 for another kind, or `len` if it is cut.
static inline uint domains_next_alias(global const uchar *message, uint len, uint *at)
{
    enum { CNAME = 5, DNAME = 39, FIXED = 10 };
    while (*at < len && message[*at] - 1u < 63)
        *at += 1 + message[*at];
    uint target = *at + (*at < len && message[*at] ? 2 : 1) + FIXED;
    if (target > len)
        return len;
    uint type = load_be16(message + target - FIXED);
    *at = target + load_be16(message + target - 2);
    return type == CNAME || type == DNAME ? target : 0;
}

// The rule of the first listed question or alias in a datagram's message, or in a segment's several.
static inline uint domains_in_dns(global const domain_set *list, global const uchar *data, uint len, bool has_lengths,
                                  bool cnames, domain_name *name, bool *is_cut)
{
    enum { IS_RESPONSE = 0x80, QUESTION_COUNT_AT = 4, ANSWER_COUNT_AT = 6, HEADER = 12, TYPE_AND_CLASS = 4 };
    uint prefix = has_lengths ? 2 : 0;
    while (len > prefix + HEADER) {
        global const uchar *message = data + prefix;
        uint message_len = has_lengths ? min((uint)load_be16(data), len - prefix) : len;
        uint questions = load_be16(message + QUESTION_COUNT_AT);
        uint items = questions + (cnames && message[2] & IS_RESPONSE ? load_be16(message + ANSWER_COUNT_AT) : 0);
        for (uint item = 0, at = HEADER; item < items; item++) {
            uint start = item < questions ? at : domains_next_alias(message, message_len, &at);
            if (start == 0)
                continue;
            uint after = dns_read_name(message, message_len, start, name);
            *is_cut |= after == 0;
            if (after == 0)
                break;
            at = item < questions ? after + TYPE_AND_CLASS : at;
            ulong match = pks_find_domain(list, name);
            if (pks_domain_rule(match) != NO_RULE)
                return pks_domain_rule(match);
            // A name that is let through would not resolve without its aliases.
            items = pks_is_excepted(match) ? questions : items;
        }
        data = message + message_len;
        len -= prefix + message_len;
    }
    *is_cut |= len != 0;
    return NO_RULE;
}

// A client's first datagram is padded to this length, whatever the version.
static inline bool domains_is_unknown_quic(const packet *pkt)
{
    global const uchar *data = pkt->payload;
    return pkt->dst_port == 443 && pkt->payload_len >= 1200 && data[0] >= 0xc0 && load_be32(data + 1) && data[5] <= 20;
}

PKS_OPENING domains_survey(const packet *pkt, global const domain_set *list, bool cnames, global statistic *cut_dns,
                           global statistic *unknown_quic)
{
    bool is_tcp = pkt->protocol == PROTO_TCP, is_udp = pkt->protocol == PROTO_UDP;
    pks_opening found = {0};
    // A later fragment has no transport header, and one that is cut or wrong is left in the payload.
    if (!(is_tcp || is_udp) || (uint)(pkt->payload - pkt->data) <= pkt->l4_offset) {
        // In IPv6, only the first fragment's protocol counts.
        found.is_followed = pkt->is_fragment && (is_tcp || is_udp || pkt->ip_version == 6);
        found.hints = is_tcp && pkt->more_fragments && !pkt->fragment_offset ? PKS_OPENS : 0;
        return found;
    }
    domain_name name;
    if (domains_is_dns(pkt->src_port) || domains_is_dns(pkt->dst_port)) {
        uint start = domains_proxy_length(pkt->payload, pkt->payload_len), len = pkt->payload_len - start;
        bool has_lengths = is_tcp && !domains_is_bare_message(pkt->payload + start, len), is_cut = !len;
        uint rule = domains_in_dns(list, pkt->payload + start, len, has_lengths, cnames, &name, &is_cut);
        // Only a client's stream is put together.
        if (rule == NO_RULE && is_cut && (pkt->truncated || (is_tcp && len > 2 && domains_is_dns(pkt->src_port))))
            counter_add(cut_dns, 1);
        found.own = pks_match_name(pkt, &name, rule);
        // A client can send its hello from one of these ports.
        if (rule != NO_RULE || !(is_tcp || pkt->is_fragment || pks_is_quic(pkt->payload, pkt->payload_len)))
            return found;
    }
    found.is_followed = true;
    if (is_udp) {
        found.hints = pks_is_quic(pkt->payload, pkt->payload_len) ? PKS_OPENS : 0;
        if (!found.hints && domains_is_unknown_quic(pkt))
            counter_add(unknown_quic, 1);
    } else if (pkt->payload_len) {
        found = pks_survey_segment(list, pkt->payload, pkt->payload_len, &name);
        if (found.own != NEXT)
            pks_match_name(pkt, &name, PKS_RULE(found.own));
        // Only the stream's reader knows what these mean.
        if (pkt->tcp_flags & TCP_URG || pkt->is_fragment)
            found.hints &= PKS_OPENS;
        if (domains_is_dns(pkt->dst_port)) {
            bool is_query = pks_starts_dns(pkt->payload[0]) && (pkt->payload_len < 5 || pkt->payload[4] < 8);
            found.hints = is_query ? PKS_OPENS : found.hints & PKS_OPENS;
            found.amount = PKS_TO_DNS_PORT;
        }
    } else if (pkt->more_fragments) {
        found.hints = PKS_OPENS;
    }
    return found;
}

/// Matches packets that name a listed domain in a DNS question or alias, a TLS or QUIC hello or an HTTP request.
///
/// An entry covers its subdomains, in any letter case, and the hit goes to the most specific entry.
/// A hello or a request may span packets. The one that completes its name matches, and so does the rest of its flow.
FILTER domains(const packet *pkt,
               /// A file of names, a hosts, Adblock, dnsmasq, unbound or RPZ file, or a list. A * is any text in one label.
               global const domain_set *list,
               /// What a flow gets whose hello is malformed or cut by the capture, and a fragment that cannot be joined.
               uint on_unreadable,
               /// What a packet gets for which there is no room. With "pass", older flows make room.
               uint on_overflow,
               /// What a flow gets that sends two different copies of its hello. With "pass", the first is read.
               uint on_conflict,
               /// How long a silent flow is remembered.
               duration timeout,
               /// Room for flows, at 610 bytes each.
               uint flows,
               /// How far past a gap a flow's bytes may lie.
               uint flow_bytes,
               /// The memory for all flows' held bytes.
               uint total_bytes,
               /// Seeds the hash. Set it only to repeat a run's evictions.
               secret seed,
               /// How far each flow has been read.
               global pks_hello *table,
               /// Hellos and requests that were malformed or cut by the capture, and fragments that could not be joined.
               global statistic *unreadable,
               /// Hellos and requests whose rest has not come. It falls when the rest does.
               global statistic *unfinished,
               /// Packets for which there was no room.
               global statistic *overflows,
               /// Segments and frames that contradicted an earlier copy.
               global statistic *conflicts,
               /// Flows and held bytes that were forgotten early for lack of room.
               global statistic *evictions,
               /// Also match a DNS response whose CNAME or DNAME leads to a listed name.
               bool cnames,
               /// A * also spans dots, as in *word* and name.*.
               bool across_labels,
               /// DNS messages that the capture has cut before their last name, and the segments of responses that span several.
               global statistic *cut_dns,
               /// Datagrams to port 443 that open QUIC in a version that is not known.
               global statistic *unknown_quic)
{
    const pks_hellos hellos = {list,       on_unreadable, on_overflow, on_conflict, flow_bytes,
                               unreadable, unfinished,    overflows,   conflicts};
    const pks_arrival *arrival = &pkt->pks_arrival;
    domain_name name;
    if (arrival->has_evicted)
        counter_add(evictions, 1);
    if (arrival->slot != PKS_NO_SLOT)
        return pks_follow_hello(&hellos, table + arrival->slot, pkt, &name);
    verdict refusal = arrival->fault == PKS_UNREADABLE ? pks_count_fault(unreadable, on_unreadable)
                      : arrival->fault                 ? pks_count_fault(overflows, on_overflow)
                                                       : NEXT;
    // A datagram that came in fragments.
    bool is_dns = pkt->stream_len && (domains_is_dns(pkt->src_port) || domains_is_dns(pkt->dst_port));
    bool is_cut = false;
    uint rule = is_dns ? domains_in_dns(list, pkt->stream_bytes, pkt->stream_len, false, cnames, &name, &is_cut) : NO_RULE;
    return rule != NO_RULE ? pks_match_name(pkt, &name, rule) : arrival->own != NEXT ? arrival->own : refusal;
}
