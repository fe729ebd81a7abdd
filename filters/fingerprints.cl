#include "pktsieve.h"

READS_HELLO
RULES(list)
LENGTH(malformed, 1)

enum { FINGERPRINTS_SERVER_NAME = 0, FINGERPRINTS_GROUPS = 10, FINGERPRINTS_POINT_FORMATS = 11 };
enum { FINGERPRINTS_ALGORITHMS = 13, FINGERPRINTS_PROTOCOLS = 16, FINGERPRINTS_VERSIONS = 43 };

// Numbers of one or two bytes each.
typedef struct {
    global const uchar *data;
    uint count, width;
} fingerprints_numbers;

// The list in the first extension of a type, behind a length of so many bytes.
static inline fingerprints_numbers fingerprints_list(const client_hello *hello, uint type, uint prefix, uint width)
{
    for (client_hello_extension it = {0}; client_hello_next(hello, &it);) {
        if (it.type == type && it.len >= prefix) {
            uint len = min(it.len - prefix, prefix == 1 ? (uint)it.data[0] : (uint)load_be16(it.data));
            return (fingerprints_numbers){it.data + prefix, len / width, width};
        }
    }
    return (fingerprints_numbers){hello->suites, 0, width};
}

// Adds one of a list, unless it is made up. `count` says how many the list has so far.
static void fingerprints_add(digester *d, uint number, bool is_ja4, uint *count)
{
    if (client_hello_is_grease(number))
        return;
    if ((*count)++)
        digester_add(d, is_ja4 ? ',' : '-');
    digester_add_number(d, number, is_ja4 ? 16 : 10, is_ja4 ? 4 : 1);
}

static void fingerprints_add_all(digester *d, fingerprints_numbers all, bool is_ja4)
{
    for (uint at = 0, count = 0; at < all.count; at++)
        fingerprints_add(d, all.width == 1 ? all.data[at] : load_be16(all.data + 2 * at), is_ja4, &count);
}

static inline void fingerprints_ja3(const client_hello *hello, uchar *text)
{
    digester d = digester_md5();
    digester_add_number(&d, hello->version, 10, 1);
    digester_add(&d, ',');
    fingerprints_add_all(&d, (fingerprints_numbers){hello->suites, hello->suite_count, 2}, false);
    digester_add(&d, ',');
    uint count = 0;
    for (client_hello_extension it = {0}; client_hello_next(hello, &it);)
        fingerprints_add(&d, it.type, false, &count);
    digester_add(&d, ',');
    fingerprints_add_all(&d, fingerprints_list(hello, FINGERPRINTS_GROUPS, 2, 2), false);
    digester_add(&d, ',');
    fingerprints_add_all(&d, fingerprints_list(hello, FINGERPRINTS_POINT_FORMATS, 1, 1), false);
    digester_finish_hex(&d, text, 32);
}

// Adds the suites or the extensions' types in rising order, and returns how many. It walks them once for each high byte
// that they have, so that thousands of them take no quadratic time.
static uint fingerprints_add_sorted(digester *d, const client_hello *hello, bool are_suites)
{
    uint added = 0;
    for (uint high = 0, next; high < 256; high = next) {
        ushort counts[256] = {0};
        client_hello_extension it = {0};
        next = 256;
        for (uint at = 0; are_suites ? at < hello->suite_count : client_hello_next(hello, &it); at++) {
            uint number = are_suites ? load_be16(hello->suites + 2 * at) : it.type;
            bool is_left_out = !are_suites && (number == FINGERPRINTS_SERVER_NAME || number == FINGERPRINTS_PROTOCOLS);
            counts[number & 255] += number >> 8 == high && !is_left_out;
            next = number >> 8 > high && !client_hello_is_grease(number) ? min(next, number >> 8) : next;
        }
        for (uint low = 0; low < 256; low++)
            for (uint left = counts[low]; left; left--)
                fingerprints_add(d, high << 8 | low, true, &added);
    }
    return added;
}

static inline bool fingerprints_is_plain(uchar byte) { return (uint)(byte - '0') < 10 || (uint)((byte | 32) - 'a') < 26; }

// The ten characters that JA4 starts with.
static inline void fingerprints_summary(const client_hello *hello, uint suites, uchar *text)
{
    fingerprints_numbers versions = fingerprints_list(hello, FINGERPRINTS_VERSIONS, 1, 2);
    uint version = 0, extensions = 0;
    for (uint at = 0; at < versions.count; at++)
        version = max(version, client_hello_is_grease(load_be16(versions.data + 2 * at)) ? 0 : (uint)load_be16(versions.data + 2 * at));
    version = version ? version : hello->version;
    text[0] = hello->is_quic ? 'q' : 't';
    text[1] = version - 0x301 < 4 ? '1' : version == 0x300 ? 's' : '0';
    text[2] = version - 0x301 < 4 ? '0' + version - 0x301 : version == 0x300 ? '3' : '0';
    text[3] = 'i';
    for (client_hello_extension it = {0}; client_hello_next(hello, &it); extensions += !client_hello_is_grease(it.type))
        text[3] = it.type == FINGERPRINTS_SERVER_NAME ? 'd' : text[3];
    text[4] = '0' + min(suites, 99u) / 10, text[5] = '0' + min(suites, 99u) % 10;
    text[6] = '0' + min(extensions, 99u) / 10, text[7] = '0' + min(extensions, 99u) % 10;

    fingerprints_numbers names = fingerprints_list(hello, FINGERPRINTS_PROTOCOLS, 2, 1);
    uint len = names.count ? min((uint)names.data[0], names.count - 1) : 0;
    uchar first = len ? names.data[1] : '0', last = len ? names.data[len] : '0';
    bool is_plain = fingerprints_is_plain(first) && fingerprints_is_plain(last);
    text[8] = is_plain ? first : "0123456789abcdef"[first >> 4];
    text[9] = is_plain ? last : "0123456789abcdef"[last & 15];
}

static inline void fingerprints_ja4(const client_hello *hello, uchar *text)
{
    for (uint part = 0; part < 2; part++) {
        digester d = digester_sha256();
        uint count = fingerprints_add_sorted(&d, hello, part == 0);
        fingerprints_numbers algorithms = fingerprints_list(hello, FINGERPRINTS_ALGORITHMS, 2, 2);
        if (part == 0) {
            fingerprints_summary(hello, count, text);
        } else if (algorithms.count) {
            digester_add(&d, '_');
            fingerprints_add_all(&d, algorithms, true);
        }
        uchar *digits = text + 11 + 13 * part;
        digits[-1] = '_';
        digester_finish_hex(&d, digits, 12);
        for (uint at = 0; at < 12 && count == 0; at++)
            digits[at] = '0';
    }
}

/// Matches TLS and QUIC connections whose client has a listed JA3 or JA4 fingerprint.
///
/// The packet that completes the hello matches, and so does the rest of its connection.
FILTER fingerprints(const packet *pkt,
                    /// A file with a JA3 or JA4 fingerprint at the start of each line, or a list. A * is any text.
                    global const hash_set *list,
                    /// Hellos whose parts do not fit their length.
                    global statistic *malformed)
{
    client_hello hello;
    if (!client_hello_read(pkt, &hello)) {
        counter_add(malformed, 1);
        return NEXT;
    }
    uchar ja3[32], ja4[36];
    fingerprints_ja3(&hello, ja3);
    fingerprints_ja4(&hello, ja4);
    uint rule = min(hash_set_lookup(list, ja3, sizeof ja3), hash_set_lookup(list, ja4, sizeof ja4));
    if (rule == NO_RULE)
        return NEXT;
    event_add_text(pkt, "ja3", ja3, sizeof ja3);
    event_add_text(pkt, "ja4", ja4, sizeof ja4);
    fingerprints_numbers names = fingerprints_list(&hello, FINGERPRINTS_SERVER_NAME, 2, 1);
    if (names.count > 3)
        event_add_text(pkt, "name", names.data + 3, min((uint)load_be16(names.data + 1), names.count - 3));
    return MATCH(rule);
}
