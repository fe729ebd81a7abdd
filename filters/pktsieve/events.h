// Fields that a filter adds to its events.
//
// They travel among the events, cut into records of the same size. src/batch/fields.rs reads them.

// The twin of Event in src/batch/records.rs. A field's record has its bytes in place of the addresses.
typedef struct {
    address src, dst;
    uint packet, rule;
    ushort filter, src_port, dst_port;
    uchar ip_version, protocol;
    uchar effect, answer, tcp_flags, icmp_type, icmp_code, tunnel_depth;
    ushort payload_at;
} pks_event;

enum { PKS_FIELD_BYTES = 32, PKS_LONGEST_KEY = 32, PKS_LONGEST_VALUE = 256, PKS_IS_FIELD = 0x4000 };
enum { PKS_TEXT_FIELD, PKS_HEX_FIELD, PKS_NUMBER_FIELD };

typedef struct {
    global pks_event *records;
    uint at, len; // the length is that of the value, or 0 if there is no room
} pks_field;

PKS_INLINE void pks_put_byte(pks_field *field, uchar byte)
{
    ((global uchar *)(field->records + field->at / PKS_FIELD_BYTES))[field->at % PKS_FIELD_BYTES] = byte;
    field->at++;
}

// One with a rule counts only if the event has that rule.
PKS_INLINE pks_field pks_open_field(const packet *pkt, constant char *key, uint len, uint form, uint rule)
{
    pks_field field = {0, 0, 0};
    if (!pkt->pks_log.events)
        return field;
    uint key_len = 0;
    while (key_len < PKS_LONGEST_KEY && key[key_len])
        key_len++;
    len = min(len, (uint)PKS_LONGEST_VALUE);
    uint count = (key_len + len + PKS_FIELD_BYTES - 1) / PKS_FIELD_BYTES;
    if (!len || atomic_add(pkt->pks_log.field_count, count) + count > pkt->pks_log.field_room)
        return field;
    field.records = (global pks_event *)pkt->pks_log.events + atomic_add(pkt->pks_log.event_count, count);
    field.len = len;
    const pks_event head = {.packet = pkt->index, .rule = rule, .filter = pkt->pks_log.filter | PKS_IS_FIELD,
                            .src_port = key_len, .dst_port = len, .effect = form};
    for (uint record = 0; record < count; record++)
        field.records[record] = head;
    for (uint at = 0; at < key_len; at++)
        pks_put_byte(&field, key[at]);
    return field;
}

#define PKS_ADD_FIELD(pkt, key, bytes, count, form, rule)                                                              \
    do {                                                                                                               \
        pks_field pks_new = pks_open_field(pkt, key, count, form, rule);                                               \
        for (uint pks_at = 0; pks_at < pks_new.len; pks_at++)                                                          \
            pks_put_byte(&pks_new, (bytes)[pks_at]);                                                               \
    } while (0)

/// Adds a field to the event that this packet raises in this filter, if it raises one. `key` is a string literal of up
/// to 32 bytes. `bytes` may be in any address space; the first 256 are taken, and shown escaped or in hex.
#define event_add_text(pkt, key, bytes, len) PKS_ADD_FIELD(pkt, key, bytes, len, PKS_TEXT_FIELD, NO_RULE)
#define event_add_hex(pkt, key, bytes, len) PKS_ADD_FIELD(pkt, key, bytes, len, PKS_HEX_FIELD, NO_RULE)

/// The same for a number.
PKS_INLINE void event_add_number(const packet *pkt, constant char *key, ulong number)
{
    PKS_ADD_FIELD(pkt, key, (const uchar *)&number, sizeof number, PKS_NUMBER_FIELD, NO_RULE);
}
