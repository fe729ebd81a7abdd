// Reading the hellos and requests of the connections that the host follows. See opening.h.

// The words of the filter's on_ arguments.
enum { PKS_ON_PASS, PKS_ON_MATCH, PKS_ON_DROP };

// In place of a segment's `amount`.
#define PKS_TO_DNS_PORT UINT_MAX

// One TCP or QUIC connection. Positions count the client's bytes. src/filter/records.rs has its size.
typedef struct {
    verdict lasting;
    long kept, read; // the bytes between these have been read, and a second copy of them must agree
    long furthest;   // the end of the bytes that have come
    pks_reader reader;
    uchar is_cleared, is_from_start;
    domain_name name;
} pks_hello;
typedef char pks_size_of_hello[sizeof(pks_hello) == 320 ? 1 : -1];

// The filter's arguments.
typedef struct {
    global const domain_set *list;
    uint on_unreadable, on_overflow, on_conflict, flow_bytes;
    global ulong *unreadable, *unfinished, *overflows, *conflicts;
} pks_hellos;

// Whether it starts with the header of a version that src/quic/version.rs knows.
PKS_INLINE bool pks_is_quic(global const uchar *data, uint len)
{
    enum { Q000 = 0x51303030, Q050 = 0x51303530, T050 = 0x54303530 };
    if (len > 13 && (data[0] & 0x8b) == 0x09)
        return load_be32(data + 9) - Q000 < Q050 - Q000;
    uint version = len > 6 && data[0] >= 0x80 ? load_be32(data + 1) : 0;
    return version == 1 || version == 0x6b3343cf || version - 0xff000015 < 14 || version >> 8 == 0xfaceb0 ||
           (version & 0x0f0f0f0f) == 0x0a0a0a0a || version - Q000 <= Q050 - Q000 || version - T050 < 2;
}

// NEXT for NO_RULE.
PKS_INLINE verdict pks_match_name(const packet *pkt, const domain_name *name, uint rule)
{
    if (rule == NO_RULE)
        return NEXT;
    PKS_ADD_FIELD(pkt, "name", name->text, name->len, PKS_TEXT_FIELD, rule);
    return MATCH(rule);
}

// What a first TLS message means to the rest of its stream, once the reader has stopped at `at`.
PKS_INLINE void pks_survey_tls(const pks_reader *reader, uint outcome, uint at, pks_opening *found)
{
    uint in_record = min(reader->left, (uint)reader->record_left);
    if (outcome == PKS_READ_NAME || outcome == PKS_READ_NAMELESS) {
        // Any byte after this record may have a record of its own.
        found->amount = at + in_record + 6 * (reader->left - in_record);
        found->hints |= PKS_IS_READ | PKS_IS_LAST;
    } else if (outcome == PKS_READ_MALFORMED || (reader->step > PKS_TLS_LENGTH && in_record == reader->left)) {
        found->amount = outcome == PKS_READ_MORE ? at + in_record : at;
        found->hints |= PKS_IS_LAST;
    } else if (reader->step == PKS_TLS_TYPE && !reader->record_have && !reader->record_left) {
        found->hints |= PKS_IS_READ;
    }
}

// Reads a segment as if a message started with it. That finds names wherever its stream's reader is, so it steps over no body.
PKS_INLINE pks_opening pks_survey_segment(global const domain_set *list, global const uchar *data, uint len,
                                          domain_name *name)
{
    pks_opening found = {.amount = len, .is_followed = true};
    pks_reader reader = {0};
    bool has_message = false, is_plain = true; // plain: so far, a reader of the stream would have done the same
    for (uint at = 0;; has_message = true, reader.skip = 0) {
        uint outcome = pks_read_common(&reader, data, len, &at, name);
        uint rule = outcome == PKS_READ_NAME ? domain_lookup(list, name) : NO_RULE;
        bool is_foreign = outcome == PKS_READ_FOREIGN, is_tls = reader.step >= PKS_TLS_TYPE;
        found.own = rule == NO_RULE ? NEXT : MATCH(rule);
        // A download's last few bytes often pass for the start of an odd method, and would have its flow read again.
        bool is_doubtful = reader.step == PKS_HTTP_METHOD && reader.value & PKS_IS_ODD;
        found.hints |= !is_foreign && !is_doubtful && (outcome != PKS_READ_MORE || reader.step != PKS_AT_START) ? PKS_OPENS : 0;
        if (is_foreign && !has_message) {
            found.amount = 0;
            found.hints = PKS_IS_READ | PKS_IS_LAST;
        } else if (is_tls && !has_message) {
            pks_survey_tls(&reader, outcome, at, &found);
        } else if (is_plain && reader.step == PKS_AT_START && at + reader.skip >= len) {
            found.amount = at + reader.skip;
            found.hints |= PKS_IS_READ;
        }
        is_plain &= outcome != PKS_READ_MALFORMED && !reader.skip && !(found.hints & PKS_IS_READ);
        if (rule != NO_RULE || is_tls || is_foreign || outcome == PKS_READ_MORE || pks_is_rare_step(reader.step))
            return found;
    }
}

PKS_INLINE verdict pks_policy_verdict(uint policy)
{
    return policy == PKS_ON_PASS ? NEXT : policy == PKS_ON_MATCH ? MATCH(NO_RULE) : DROP;
}

// Counts a fault, and returns its verdict.
PKS_INLINE verdict pks_count_fault(global ulong *count, uint policy)
{
    counter_add(count, 1);
    return pks_policy_verdict(policy);
}

PKS_INLINE void pks_give_up(const pks_hellos *hellos, global pks_hello *hello)
{
    hello->lasting = pks_count_fault(hellos->unreadable, hellos->on_unreadable);
    hello->is_cleared = true;
}

PKS_INLINE bool pks_is_reading(global const pks_hello *hello) { return !hello->is_cleared && hello->lasting == NEXT; }

// Whether it has part of a hello or a request, or bytes beyond a gap, and needs more.
PKS_INLINE bool pks_is_waiting(global const pks_hello *hello)
{
    return pks_is_reading(hello) && (hello->reader.flags & PKS_OWES_NAME || hello->furthest > hello->read);
}

PKS_INLINE void pks_start_hello(global pks_hello *hello, const packet *pkt, bool is_from_start)
{
    bool is_quic = pkt->protocol == PROTO_UDP;
    uchar flags = is_quic ? PKS_NO_RECORDS : pkt->pks_arrival.amount == PKS_TO_DNS_PORT ? PKS_MAY_BE_DNS : 0;
    const pks_reader reader = {.step = is_quic ? PKS_TLS_TYPE : PKS_AT_START, .flags = flags};
    hello->reader = reader;
    hello->read = hello->furthest = pkt->stream_position;
    hello->kept = is_from_start ? 0 : hello->read;
    hello->is_cleared = false;
    hello->is_from_start = is_from_start;
}

// Reads the packet's stream bytes, as far as they matter.
PKS_INLINE void pks_read_hello(const pks_hellos *hellos, global pks_hello *hello, const packet *pkt, domain_name *name)
{
    pks_reader reader = hello->reader;
    name->len = pks_is_within_name(reader.step) ? hello->name.len : 0;
    for (uint at = 0; at < min(name->len, (uint)sizeof name->text); at++)
        name->text[at] = hello->name.text[at];
    long start = pkt->stream_position;
    while (pks_is_reading(hello) && hello->read < start + pkt->stream_len) {
        uint at = hello->read - start, outcome = pks_read_stream(&reader, pkt->stream_bytes, pkt->stream_len, &at, name);
        uint rule = outcome == PKS_READ_NAME ? domain_lookup(hellos->list, name) : NO_RULE;
        hello->read = start + at;
        if (rule != NO_RULE) {
            hello->lasting = pks_match_name(pkt, name, rule);
        } else if (outcome == PKS_READ_BODY) {
            hello->read += reader.skip;
            hello->kept = reader.skip || !hello->is_from_start ? hello->read : hello->kept;
            reader.skip = 0;
        } else if (outcome == PKS_READ_MALFORMED || (outcome == PKS_READ_FOREIGN && reader.flags & PKS_NO_RECORDS)) {
            pks_give_up(hellos, hello);
        } else if (outcome == PKS_READ_FOREIGN || (outcome != PKS_READ_MORE && reader.step >= PKS_TLS_TYPE)) {
            hello->is_cleared = true;
            hello->kept = outcome == PKS_READ_FOREIGN ? LONG_MAX : hello->kept;
        }
    }
    hello->reader = reader;
    hello->name.len = pks_is_reading(hello) && pks_is_within_name(reader.step) ? name->len : 0;
    for (uint at = 0; at < min(hello->name.len, (uint)sizeof name->text); at++)
        hello->name.text[at] = name->text[at];
}

// Takes what the packet brings to a connection that has no verdict. Returns false if that found no room.
PKS_INLINE bool pks_take_arrival(const pks_hellos *hellos, global pks_hello *hello, const packet *pkt, bool was_waiting,
                                 domain_name *name)
{
    const pks_arrival *it = &pkt->pks_arrival;
    bool is_compared = it->to > hello->kept && (!hello->is_cleared || it->from < hello->read);
    // Servers differ on whether an urgent byte is part of the stream. In Telnet, a lone capital starts no request.
    bool is_message = hello->is_from_start || was_waiting || (it->hints & PKS_OPENS && it->to - it->from > 1);
    bool is_urgent = pkt->tcp_flags & TCP_URG && !hello->is_cleared && is_message && it->to > it->from;
    if (is_compared && (it->fault == PKS_CONFLICT || is_urgent))
        hello->lasting = pks_count_fault(hellos->conflicts, hellos->on_conflict);

    bool is_next = pkt->stream_len && hello->read == it->from && pkt->stream_position == it->from && pkt->stream_len == it->to - it->from;
    bool is_surveyed = (it->hints & (PKS_IS_READ | PKS_IS_LAST | PKS_MATCHES)) == PKS_IS_READ && !it->fault;
    if (is_next && is_surveyed && hello->reader.step == PKS_AT_START) {
        hello->read += it->amount;
        hello->kept = hello->read > it->to || !hello->is_from_start ? hello->read : hello->kept;
    } else if (pkt->stream_len) {
        pks_read_hello(hellos, hello, pkt, name);
    }
    if (!pks_is_reading(hello))
        return true;
    long window_end = hello->read + hellos->flow_bytes;
    hello->furthest = it->from < window_end ? max(hello->furthest, min(it->to, window_end)) : hello->furthest;
    // The bytes that the capture has cut off will never come.
    if (it->own == NEXT && (it->fault == PKS_UNREADABLE || (pkt->truncated && it->to > it->from && pks_is_waiting(hello))))
        pks_give_up(hellos, hello);
    // A body is of no use, but where what follows the gap must be read, there may be none in it.
    bool is_needed = it->to > hello->read || hellos->on_overflow != PKS_ON_PASS;
    return it->to <= window_end && !(it->fault == PKS_PAST_CAP && is_needed);
}

PKS_INLINE verdict pks_follow_hello(const pks_hellos *hellos, global pks_hello *hello, const packet *pkt, domain_name *name)
{
    const pks_arrival *it = &pkt->pks_arrival;
    if (it->is_new)
        hello->lasting = NEXT;
    if (hello->lasting != NEXT)
        return hello->lasting = it->own != NEXT && PKS_KIND(hello->lasting) == PKS_MATCH ? it->own : hello->lasting;

    // Bytes have been skipped, and not within a body. A hello that is left behind stays counted as unfinished.
    bool is_anew = it->is_new || it->restarts;
    if (!is_anew && pkt->stream_len && (long)pkt->stream_position > hello->read && !hello->is_cleared) {
        if (hellos->on_overflow != PKS_ON_PASS)
            return hello->lasting = pks_count_fault(hellos->overflows, hellos->on_overflow);
        hello->is_cleared = true;
        hello->kept = LONG_MAX;
    }
    bool is_opening = pkt->protocol == PROTO_TCP && it->hints & PKS_OPENS && pkt->stream_position == it->from;
    if (is_anew || (hello->is_cleared && is_opening && pkt->stream_len))
        pks_start_hello(hello, pkt, it->is_new && it->is_from_start);

    bool was_waiting = pks_is_waiting(hello), has_room = pks_take_arrival(hellos, hello, pkt, was_waiting, name);
    // The stream's name comes first, and a connection that is being dropped stays so.
    if (it->own != NEXT && (hello->lasting == NEXT || hello->lasting == MATCH(NO_RULE)))
        hello->lasting = it->own;
    if (pks_is_waiting(hello) != was_waiting)
        counter_add(hellos->unfinished, was_waiting ? ~0ul : 1);
    if (has_room || hello->lasting != NEXT)
        return hello->lasting;
    return pks_count_fault(hellos->overflows, hellos->on_overflow) | PKS_ONCE;
}
