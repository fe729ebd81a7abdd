// Reading the questions of DNS messages over TCP. `left` counts a message's bytes, and `record_left` its questions.

PKS_INLINE uint pks_dns_byte(pks_reader *reader, uchar byte, domain_name *name)
{
    enum { QUESTION_COUNT_END = 6, HEADER = 12, LONGEST_LABEL = 63, TYPE_AND_CLASS = 4 };
    uint outcome = PKS_READ_MORE, have = ++reader->have;
    switch (reader->step) {
    case PKS_DNS_LENGTH:
        reader->left = reader->value = reader->value << 8 | byte;
        if (have == 2)
            pks_expect(reader, reader->left ? PKS_DNS_HEADER : PKS_DNS_LENGTH);
        return outcome;
    case PKS_DNS_HEADER:
        reader->record_left = have <= QUESTION_COUNT_END ? reader->record_left << 8 | byte : reader->record_left;
        name->len = 0;
        if (have == HEADER)
            pks_expect(reader, reader->record_left ? PKS_DNS_LABEL_LENGTH : PKS_DNS_REST);
        break;
    case PKS_DNS_LABEL_LENGTH:
        pks_expect(reader, byte == 0 ? PKS_DNS_QUESTION_REST : byte <= LONGEST_LABEL ? PKS_DNS_LABEL : PKS_DNS_REST);
        reader->value = byte;
        if (name->len && byte)
            pks_extend_name(name, '.');
        else if (name->len)
            outcome = pks_end_name(reader, name);
        break;
    case PKS_DNS_LABEL:
        pks_extend_name(name, byte == '.' ? '?' : byte);
        if (have == reader->value)
            pks_expect(reader, PKS_DNS_LABEL_LENGTH);
        break;
    case PKS_DNS_QUESTION_REST:
        name->len = 0;
        if (have == TYPE_AND_CLASS)
            pks_expect(reader, --reader->record_left ? PKS_DNS_LABEL_LENGTH : PKS_DNS_REST);
    }
    if (--reader->left == 0)
        pks_expect(reader, PKS_DNS_LENGTH);
    return outcome;
}
