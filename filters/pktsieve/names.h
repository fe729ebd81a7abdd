// Host names, and reading them from DNS. Each reader, here and in the next headers, takes bytes of a packet,
// and reads none past `len`.

/// A name in lower case, with dots between its labels and none at the end. The text has no terminator.
typedef struct {
    uint len;
    uchar text[253];
} domain_name;

enum { PKS_MOST_DNS_POINTERS = 127 };

PKS_INLINE uchar pks_lower(uchar byte) { return (uint)(byte - 'A') < 26 ? byte | 0x20 : byte; }

/// Reads the name at offset `at` of a DNS message, and returns the offset after it, or 0 if it is cut or wrong.
/// The root has length 0. A dot inside a label reads as '?', so that it cannot pass for two labels.
PKS_INLINE uint dns_read_name(global const uchar *message, uint len, uint at, domain_name *name)
{
    uint after = 0, pointers = 0, used = 0;
    while (at < len) {
        uint count = message[at++];
        if (count == 0) {
            name->len = used;
            return after ? after : at;
        }
        if (count >= 0xc0 && at < len && pointers++ < PKS_MOST_DNS_POINTERS) {
            after = after ? after : at + 1;
            at = (count & 0x3f) << 8 | message[at];
            continue;
        }
        if (count > 63 || count > len - at || used + (used != 0) + count > sizeof name->text)
            break;
        if (used)
            name->text[used++] = '.';
        for (uint end = at + count; at < end; at++)
            name->text[used++] = message[at] == '.' ? '?' : pks_lower(message[at]);
    }
    return 0;
}
