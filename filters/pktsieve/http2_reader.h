// Reading the authorities of cleartext HTTP/2 requests.
//
// A client spells each authority out before it can refer to it, so HPACK's dynamic table is not kept.
// `left` counts a frame's bytes, `record_have` its padding, and `record_left` a string's.

// A reader's flags, beside PKS_OWES_NAME and PKS_IN_PORT.
enum { PKS_H2_GOES_ON = 4, PKS_H2_IS_CODED = 16, PKS_H2_HAS_PRIORITY = 32, PKS_H2_IS_WANTED = 64, PKS_H2_IN_KEY = 128 };

PKS_INLINE void pks_h2_take(pks_reader *reader, uchar byte, domain_name *name)
{
    reader->flags |= byte == ':' && name->len ? PKS_IN_PORT : 0;
    if (!(reader->flags & PKS_IN_PORT))
        pks_extend_name(name, byte);
}

// The Huffman code is canonical, and all that a name can hold has at most eight bits.
PKS_INLINE void pks_h2_decode(pks_reader *reader, uchar byte, domain_name *name)
{
    for (uint bit = 8; bit--;) {
        uint code = reader->value = reader->value << 1 | (byte >> bit & 1), len = ++reader->have;
        uint place = len == 5 && code < 10    ? code
                     : len == 6 && code < 46  ? code - 20 + 10
                     : len == 7 && code < 124 ? code - 92 + 36
                     : len == 8               ? code - 248 + 68
                                              : ~0u;
        if (place == ~0u)
            continue;
        // What follows a longer code is misread, but the ? has spoilt the name by then.
        pks_h2_take(reader, "012aceiost %-./3456789=A_bdfghlmnpru:BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz&*,;XZ??"[place], name);
        reader->value = reader->have = 0;
    }
}

PKS_INLINE bool pks_h2_key_is(const domain_name *key, constant char *text, uint len)
{
    uint same = 0;
    while (same < len && key->len == len && key->text[same] == text[same])
        same++;
    return same == len;
}

PKS_INLINE uint pks_h2_end_string(pks_reader *reader, domain_name *name)
{
    uint flags = reader->flags;
    reader->flags &= ~(PKS_H2_IN_KEY | PKS_H2_IS_WANTED | PKS_IN_PORT);
    pks_expect(reader, flags & PKS_H2_IN_KEY ? PKS_H2_LENGTH : PKS_H2_FIELD);
    if (flags & PKS_H2_IN_KEY && (pks_h2_key_is(name, ":authority", 10) || pks_h2_key_is(name, "host", 4)))
        reader->flags |= PKS_H2_IS_WANTED;
    if (!(flags & PKS_H2_IS_WANTED))
        return PKS_READ_MORE;
    reader->flags &= ~PKS_H2_GOES_ON;
    uint outcome = pks_end_name(reader, name);
    return outcome == PKS_READ_NAMELESS || name->text[0] == '[' ? PKS_READ_MORE : outcome;
}

PKS_INLINE uint pks_h2_begin_string(pks_reader *reader, uint len, domain_name *name)
{
    pks_expect(reader, PKS_H2_STRING);
    reader->record_left = min(len, 0xffffu);
    name->len = 0;
    return len ? PKS_READ_MORE : pks_h2_end_string(reader, name);
}

// Takes a byte of a block of fields.
PKS_INLINE uint pks_h2_field_byte(pks_reader *reader, uchar byte, domain_name *name)
{
    enum { AUTHORITY = 1, HOST = 38, MOST_SHIFT = 21 };
    if (reader->step == PKS_H2_STRING) {
        if (!(reader->flags & PKS_H2_IS_CODED))
            pks_h2_take(reader, byte, name);
        else if (reader->flags & (PKS_H2_IS_WANTED | PKS_H2_IN_KEY))
            pks_h2_decode(reader, byte, name);
        return --reader->record_left ? PKS_READ_MORE : pks_h2_end_string(reader, name);
    }
    bool is_first = reader->step == PKS_H2_FIELD || reader->step == PKS_H2_LENGTH;
    bool is_length = reader->step >= PKS_H2_LENGTH;
    if (is_first) {
        uint most = is_length || byte & 0x80 ? 127 : byte & 0x40 ? 63 : byte & 0x20 ? 31 : 15;
        if (is_length)
            reader->flags = (reader->flags & ~PKS_H2_IS_CODED) | (byte & 0x80 ? PKS_H2_IS_CODED : 0);
        else // whether a value follows
            reader->record_left = most == 63 || most == 15;
        reader->value = byte & most;
        reader->step++;
        if (reader->value == most)
            return PKS_READ_MORE;
    } else {
        reader->value += (byte & 127) << reader->have;
        reader->have = min(reader->have + 7, (int)MOST_SHIFT);
        if (byte & 0x80)
            return PKS_READ_MORE;
    }
    uint number = reader->value;
    if (is_length)
        return pks_h2_begin_string(reader, number, name);
    pks_expect(reader, reader->record_left ? PKS_H2_LENGTH : PKS_H2_FIELD);
    if (reader->record_left)
        reader->flags |= number == 0 ? PKS_H2_IN_KEY : number == AUTHORITY || number == HOST ? PKS_H2_IS_WANTED : 0;
    return PKS_READ_MORE;
}

// Takes a byte of a frame's header. Its type and flags gather in `record_left`.
PKS_INLINE uint pks_h2_frame_byte(pks_reader *reader, uchar byte)
{
    enum { HEADERS = 1, END_HEADERS = 4, PADDED = 8, PRIORITY = 0x20, LENGTH = 9 };
    uint at = reader->have++;
    reader->value = at < 3 ? reader->value << 8 | byte : reader->value;
    reader->record_left = at == 3 || at == 4 ? reader->record_left << 8 | byte : reader->record_left;
    if (reader->have < LENGTH)
        return PKS_READ_MORE;
    uint len = reader->value, flags = reader->record_left;
    if (flags >> 8 != HEADERS || len == 0) {
        pks_expect(reader, PKS_H2_FRAME);
        reader->skip = len;
        return PKS_READ_BODY;
    }
    pks_expect(reader, flags & (PADDED | PRIORITY) ? PKS_H2_PADDING : PKS_H2_FIELD);
    reader->flags = (reader->flags & PKS_OWES_NAME) | (flags & END_HEADERS ? 0 : PKS_H2_GOES_ON) |
                    (flags & PRIORITY ? PKS_H2_HAS_PRIORITY : 0);
    reader->have = reader->step == PKS_H2_PADDING && !(flags & PADDED);
    reader->left = len;
    reader->record_have = 0;
    return PKS_READ_MORE;
}

PKS_INLINE uint pks_h2_byte(pks_reader *reader, uchar byte, domain_name *name)
{
    enum { PREFACE_REST = 20, PRIORITY = 5 };
    if (reader->step == PKS_H2_PREFACE) {
        if (byte != "* HTTP/2.0\r\n\r\nSM\r\n\r\n"[reader->have])
            return PKS_READ_FOREIGN;
        if (++reader->have == PREFACE_REST)
            pks_expect(reader, PKS_H2_FRAME);
        return PKS_READ_MORE;
    }
    if (reader->step == PKS_H2_FRAME)
        return pks_h2_frame_byte(reader, byte);
    uint outcome = PKS_READ_MORE;
    if (reader->step == PKS_H2_PADDING) {
        reader->record_have = reader->have ? reader->record_have : byte;
        if (++reader->have > (reader->flags & PKS_H2_HAS_PRIORITY ? PRIORITY : 0))
            pks_expect(reader, PKS_H2_FIELD);
    } else {
        outcome = pks_h2_field_byte(reader, byte, name);
    }
    if (--reader->left > reader->record_have)
        return outcome;
    pks_expect(reader, PKS_H2_FRAME);
    reader->skip = reader->left;
    // Continuations are not read, so the authority must not lie in one.
    return reader->flags & PKS_H2_GOES_ON ? PKS_READ_MALFORMED : outcome;
}
