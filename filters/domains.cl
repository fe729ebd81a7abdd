#include "pktsieve.h"

RULES(list)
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
LENGTH(held, total_bytes)
LENGTH(marks, 16384)
LENGTH(unreadable, 1)
LENGTH(unfinished, 1)
LENGTH(overflows, 1)
LENGTH(conflicts, 1)
LENGTH(evictions, 1)
SCRATCH(note)
PER_FLOW

static inline bool domains_is_dns(uint port) { return port == 53 || port == 5353 || port == 5355; }

// Some clients write a query's length by itself, so that the next segment starts with the header.
static inline bool domains_is_bare_query(global const uchar *data, uint len)
{
    // A standard query with one question and no answers. After a length, the same bytes would say "no questions".
    return len > 12 && (data[2] & 0xf8) == 0 && load_be32(data + 4) == 0x10000 && load_be16(data + 8) == 0;
}

// The rule of the first listed question in a datagram's message, or in a segment's several.
static inline uint domains_in_dns(global const domain_set *list, global const uchar *data, uint len, bool has_lengths,
                                  domain_name *name)
{
    enum { QUESTION_COUNT_AT = 4, HEADER = 12, TYPE_AND_CLASS = 4 };
    for (uint prefix = has_lengths ? 2 : 0; len > prefix + HEADER;) {
        global const uchar *message = data + prefix;
        uint message_len = has_lengths ? min((uint)load_be16(data), len - prefix) : len;
        uint questions = load_be16(message + QUESTION_COUNT_AT);
        for (uint at = HEADER; questions; questions--, at += TYPE_AND_CLASS) {
            at = dns_read_name(message, message_len, at, name);
            if (at == 0)
                break;
            uint rule = domain_lookup(list, name);
            if (rule != NO_RULE)
                return rule;
        }
        data = message + message_len;
        len -= prefix + message_len;
    }
    return NO_RULE;
}

PREPASS domains_survey(const packet *pkt, global const domain_set *list, duration timeout, uint flow_bytes, secret seed,
                       global ulong16 *table, global uint *marks, global ulong8 *note)
{
    bool is_tcp = pkt->protocol == PROTO_TCP;
    // A later fragment has no transport header, and one that is cut or wrong is left in the payload.
    if (!(is_tcp || pkt->protocol == PROTO_UDP) || (uint)(pkt->payload - pkt->data) <= pkt->l4_offset)
        return;
    global pks_hello_note *found = (global pks_hello_note *)note;
    bool is_dns = domains_is_dns(pkt->src_port) || domains_is_dns(pkt->dst_port);
    if (is_dns) {
        domain_name name;
        bool has_lengths = is_tcp && !domains_is_bare_query(pkt->payload, pkt->payload_len);
        uint rule = domains_in_dns(list, pkt->payload, pkt->payload_len, has_lengths, &name);
        // A client can send its hello from one of these ports.
        bool may_be_hello = is_tcp || pks_quic_version(pkt->payload, pkt->payload_len, 0) != PKS_NOT_QUIC;
        if (rule != NO_RULE) {
            found->policy = PKS_ON_MATCH;
            found->rule = rule;
        }
        if (rule != NO_RULE || !may_be_hello)
            return;
    }
    const pks_hellos hellos = {.table = table, .now = pkt->timestamp, .timeout = timeout, .flow_bytes = flow_bytes,
                               .list = list};
    pks_survey(&hellos, pkt, seed, marks, found);
}

ORDER_KEY domains_order(const packet *pkt, global ulong16 *table, global uchar *held, global uint *marks,
                        global ulong8 *note)
{
    pks_check_marks(table, marks, (global pks_hello_note *)note);
    return pks_hello_order(table, held, pkt, (global pks_hello_note *)note);
}

/// Matches packets that name a listed domain in a DNS question, a TLS or QUIC hello or an HTTP request.
///
/// An entry covers its subdomains, in any letter case, and the hit goes to the most specific entry.
/// A hello or a request may span packets. The one that completes its name matches, and so does the rest of its flow.
FILTER domains(const packet *pkt,
               /// A file of names, a hosts file, Adblock ||name^ lines, or a list. A * is any text in one label.
               global const domain_set *list,
               /// What a flow gets whose hello is malformed, cut by the capture or in IP fragments.
               uint on_unreadable,
               /// What a packet gets for which there is no room. With "pass", older flows make room.
               uint on_overflow,
               /// What a flow gets that sends two different copies of its hello. With "pass", the first is read.
               uint on_conflict,
               /// How long a silent flow is remembered.
               duration timeout,
               /// Room for flows, at 128 bytes each.
               uint flows,
               /// How far past a gap a flow's bytes are held.
               uint flow_bytes,
               /// The memory for all flows' held bytes.
               uint total_bytes,
               /// Seeds the hash. Set it only to repeat a run's evictions.
               secret seed,
               /// The flows.
               global ulong16 *table,
               /// Copies of their bytes.
               global uchar *held,
               /// The flows that the current batch changes.
               global uint *marks,
               /// Hellos and requests that were malformed, cut by the capture or in IP fragments.
               global statistic *unreadable,
               /// Hellos and requests whose rest has not come. It falls when the rest does.
               global statistic *unfinished,
               /// Packets for which there was no room.
               global statistic *overflows,
               /// Segments and frames that contradicted an earlier copy.
               global statistic *conflicts,
               /// Flows and held bytes that were forgotten early for lack of room.
               global statistic *evictions,
               global ulong8 *note)
{
    const pks_hellos hellos = {table,         pkt->timestamp, timeout,     flow_bytes, held,       list,
                               on_unreadable, on_overflow,    on_conflict, unreadable, unfinished, overflows,
                               conflicts,     evictions};
    return pks_follow(&hellos, pkt, marks, (global pks_hello_note *)note);
}
