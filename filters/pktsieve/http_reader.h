// Reading the hosts of HTTP/1 requests, and finding where each request ends. A PROXY header is stepped over.

enum { PKS_LONGEST_METHOD = 32, PKS_LONGEST_BODY = 1 << 30 };
enum { PKS_HOST_HEADER = 1, PKS_LENGTH_HEADER = 2, PKS_ENCODING_HEADER = 4 };
// Beside a reader's outcomes: the next step must see the same byte.
enum { PKS_READ_AGAIN = 8 };

// The offset of the first line feed from `at` on, or `len`.
PKS_INLINE uint pks_line_end(global const uchar *data, uint len, uint at)
{
    const ulong each = 0x0101010101010101ul;
    for (; at < len; at += 8) {
        ulong differences = pks_load8(data + at) ^ '\n' * each;
        ulong zeroes = (differences - each) & ~differences & 0x80 * each;
        if (zeroes)
            return min(at + pks_lowest_bit(zeroes) / 8, len);
    }
    return len;
}

PKS_INLINE uint pks_pass_to(pks_reader *reader, uint step)
{
    pks_expect(reader, step);
    return PKS_READ_AGAIN;
}

PKS_INLINE void pks_expect_host(pks_reader *reader, uint step, domain_name *name)
{
    pks_expect(reader, step);
    reader->flags &= ~PKS_IN_PORT;
    name->len = 0;
}

// Takes a byte of "user@host:port".
PKS_INLINE uint pks_http_host_byte(pks_reader *reader, uchar byte, domain_name *name)
{
    if (byte <= ' ' || byte == '/' || byte == '?' || byte == '#') {
        pks_expect(reader, reader->step == PKS_HTTP_HOST ? PKS_HTTP_LINE_REST : PKS_HTTP_VERSION);
        uint outcome = pks_end_name(reader, name);
        return PKS_READ_AGAIN | (outcome == PKS_READ_NAMELESS || name->text[0] == '[' ? PKS_READ_MORE : outcome);
    }
    if (byte == '@')
        pks_expect_host(reader, reader->step, name);
    else if (byte == ':')
        reader->flags |= PKS_IN_PORT;
    else if (!(reader->flags & PKS_IN_PORT))
        pks_extend_name(name, byte);
    return PKS_READ_MORE;
}

// The bits of `value` in a method, and the first two also at its target.
enum { PKS_NOT_CONNECT = 1, PKS_IS_ODD = 2, PKS_NOT_PROXY = 4, PKS_NOT_PRI = 8 };

PKS_INLINE uint pks_http_method_byte(pks_reader *reader, uchar byte)
{
    uint have = reader->have++;
    uint is_not = reader->value | (have > 7 || byte != "CONNECT "[have] ? PKS_NOT_CONNECT : 0) |
                  (have > 5 || byte != "PROXY "[have] ? PKS_NOT_PROXY : 0) | (have > 3 || byte != "PRI "[have] ? PKS_NOT_PRI : 0);
    if (byte == ' ' && have) {
        is_not |= have < 3 ? PKS_IS_ODD : 0;
        pks_expect(reader, !(is_not & PKS_NOT_PROXY) ? PKS_PROXY_LINE : is_not & PKS_NOT_PRI ? PKS_HTTP_TARGET : PKS_H2_PREFACE);
        reader->value = is_not & (PKS_NOT_CONNECT | PKS_IS_ODD);
        reader->flags = is_not & PKS_IS_ODD || !(is_not & PKS_NOT_PROXY) ? 0 : PKS_OWES_NAME;
        return is_not & PKS_NOT_PRI ? PKS_READ_MORE : PKS_READ_BODY;
    }
    // A bit for each character that a token may have.
    const ulong TOKEN_LOW = 0x03ff6cfa00000000ul, TOKEN_HIGH = 0x57ffffffc7fffffeul;
    bool is_token = byte < 128 && (byte < 64 ? TOKEN_LOW : TOKEN_HIGH) >> (byte & 63) & 1;
    bool is_usual = (uint)(byte - 'A') < 26 || byte == '-' || (have && (byte == '_' || (uint)(byte - '0') < 10));
    reader->value = is_not | (is_usual ? 0 : PKS_IS_ODD);
    return have < PKS_LONGEST_METHOD && is_token ? PKS_READ_MORE : PKS_READ_FOREIGN;
}

// Version 1 is a line. Version 2 starts with two empty lines, and gives its length.
PKS_INLINE uint pks_proxy_byte(pks_reader *reader, uchar byte)
{
    enum { LONGEST_LINE = 107, SIGNATURE = 8, HEADER = 12 };
    if (reader->step == PKS_PROXY_LINE && byte != '\n')
        return reader->have++ < LONGEST_LINE ? PKS_READ_MORE : PKS_READ_FOREIGN;
    if (reader->step == PKS_PROXY_HEADER) {
        if (reader->have < SIGNATURE && byte != "\0\r\nQUIT\n"[reader->have])
            return PKS_READ_FOREIGN;
        reader->value = (reader->value << 8 | byte) & 0xffff;
        reader->step = ++reader->have == HEADER ? PKS_PROXY_REST : PKS_PROXY_HEADER;
        if (reader->step == PKS_PROXY_HEADER || reader->value)
            return PKS_READ_MORE;
    } else if (reader->step == PKS_PROXY_REST && --reader->value) {
        return PKS_READ_MORE;
    }
    pks_expect(reader, PKS_AT_START);
    return PKS_READ_BODY;
}

// Takes a byte of a request line, after its method and outside its host.
PKS_INLINE uint pks_http_target_byte(pks_reader *reader, uchar byte, domain_name *name)
{
    enum { RTSP = 0x72747370 }; // its requests look the same until their version
    if (reader->step == PKS_HTTP_TARGET) {
        if (byte == ' ')
            return PKS_READ_MORE;
        // Or any text would read as a request.
        if (reader->value & PKS_IS_ODD && byte != '/')
            return PKS_READ_FOREIGN;
        reader->flags |= PKS_OWES_NAME;
        pks_expect_host(reader, reader->value & PKS_NOT_CONNECT ? PKS_HTTP_SCHEME : PKS_HTTP_TARGET_HOST, name);
        return PKS_READ_AGAIN;
    }
    if (reader->step == PKS_HTTP_SCHEME) {
        if ((uint)(pks_lower(byte) - 'a') >= 26)
            return pks_pass_to(reader, reader->have && reader->value != RTSP ? PKS_HTTP_SLASHES : PKS_HTTP_VERSION);
        if (reader->have < 4) {
            reader->value = reader->value << 8 | pks_lower(byte);
            reader->have++;
        }
    } else if (reader->step == PKS_HTTP_SLASHES) {
        if (byte != "://"[reader->have])
            return pks_pass_to(reader, PKS_HTTP_VERSION);
        if (++reader->have == 3)
            pks_expect_host(reader, PKS_HTTP_TARGET_HOST, name);
    } else {
        reader->have = byte == " HTTP/1."[reader->have] ? reader->have + 1 : byte == ' ';
        if (reader->have == 8)
            pks_expect(reader, PKS_HTTP_LINE_REST);
    }
    return byte == '\n' ? PKS_READ_FOREIGN : PKS_READ_MORE;
}

// Takes a byte of a header's name, or of the empty line. `value` has a bit for each header that this is not.
PKS_INLINE uint pks_http_header_byte(pks_reader *reader, uchar byte)
{
    uint have = reader->have;
    if (have == 0 && byte == '\r')
        return PKS_READ_MORE;
    if (have == 0 && byte == '\n') {
        bool is_chunked = reader->flags & PKS_CHUNKED;
        pks_expect(reader, is_chunked ? PKS_HTTP_CHUNK_SIZE : PKS_AT_START);
        reader->skip = is_chunked ? 0 : reader->left;
        reader->left = reader->flags = 0;
        return PKS_READ_BODY;
    }
    byte = pks_lower(byte);
    reader->value |= (have > 4 || byte != "host:"[have] ? PKS_HOST_HEADER : 0) |
                     (have > 14 || byte != "content-length:"[have] ? PKS_LENGTH_HEADER : 0) |
                     (byte != "transfer-encoding:"[have] ? PKS_ENCODING_HEADER : 0);
    reader->have++;
    uint header = ~reader->value & (PKS_HOST_HEADER | PKS_LENGTH_HEADER | PKS_ENCODING_HEADER);
    if (header && byte != ':')
        return PKS_READ_MORE;
    reader->flags |= header == PKS_ENCODING_HEADER ? PKS_CHUNKED : 0;
    if (header == 0 || header == PKS_ENCODING_HEADER)
        return pks_pass_to(reader, PKS_HTTP_LINE_REST);
    pks_expect(reader, header == PKS_HOST_HEADER ? PKS_HTTP_HOST_SPACE : PKS_HTTP_LENGTH);
    return PKS_READ_MORE;
}

// Takes a byte of a Content-Length or of a chunk's size.
PKS_INLINE uint pks_http_size_byte(pks_reader *reader, uchar byte)
{
    uint base = reader->step == PKS_HTTP_LENGTH ? 10 : 16;
    uint digit = (uint)(byte - '0') < 10 ? byte - '0' : pks_lower(byte) >= 'a' ? pks_lower(byte) - 'a' + 10 : base;
    if (digit < base) {
        reader->value = min((ulong)reader->value * base + digit, (ulong)PKS_LONGEST_BODY);
        reader->have = 1;
        return PKS_READ_MORE;
    }
    // Spaces after the colon, or the line end after the previous chunk.
    if (!reader->have && byte <= ' ' && (base == 16 || byte != '\n'))
        return PKS_READ_MORE;
    if (!reader->have && base == 16)
        return PKS_READ_FOREIGN;
    reader->left = reader->value;
    // Trailers follow the last chunk, and read as headers.
    return pks_pass_to(reader, base == 16 && reader->left ? PKS_HTTP_CHUNK_REST : PKS_HTTP_LINE_REST);
}

// Takes any byte but those of a line that is passed over.
PKS_INLINE uint pks_http_byte(pks_reader *reader, uchar byte, domain_name *name)
{
    switch (reader->step) {
    case PKS_AT_START:
        if (byte != '\r' && byte != '\n')
            return pks_pass_to(reader, byte == 0 && reader->have == 4 ? PKS_PROXY_HEADER : PKS_HTTP_METHOD);
        reader->have++;
        return PKS_READ_MORE;
    case PKS_PROXY_LINE:
    case PKS_PROXY_HEADER:
    case PKS_PROXY_REST:
        return pks_proxy_byte(reader, byte);
    case PKS_HTTP_METHOD:
        return pks_http_method_byte(reader, byte);
    case PKS_HTTP_HEADER:
        return pks_http_header_byte(reader, byte);
    case PKS_HTTP_HOST_SPACE:
        if (byte == ' ' || byte == '\t')
            return PKS_READ_MORE;
        pks_expect_host(reader, PKS_HTTP_HOST, name);
        return PKS_READ_AGAIN;
    case PKS_HTTP_HOST:
    case PKS_HTTP_TARGET_HOST:
        return pks_http_host_byte(reader, byte, name);
    case PKS_HTTP_LENGTH:
    case PKS_HTTP_CHUNK_SIZE:
        return pks_http_size_byte(reader, byte);
    default:
        return pks_http_target_byte(reader, byte, name);
    }
}

// It can go on after any outcome but PKS_READ_FOREIGN, unless the step has become HTTP/2's.
PKS_INLINE uint pks_read_http(pks_reader *reader, global const uchar *data, uint len, uint *at, domain_name *name)
{
    while (*at < len) {
        if (reader->step != PKS_HTTP_LINE_REST && reader->step != PKS_HTTP_CHUNK_REST) {
            uint outcome = pks_http_byte(reader, data[*at], name);
            *at += !(outcome & PKS_READ_AGAIN);
            if (outcome & ~PKS_READ_AGAIN)
                return outcome & ~PKS_READ_AGAIN;
            continue;
        }
        *at = pks_line_end(data, len, *at);
        if (*at == len)
            break;
        ++*at;
        if (reader->step == PKS_HTTP_CHUNK_REST) {
            pks_expect(reader, PKS_HTTP_CHUNK_SIZE);
            reader->skip = reader->left;
            reader->left = 0;
            return PKS_READ_BODY;
        }
        pks_expect(reader, PKS_HTTP_HEADER);
    }
    return PKS_READ_MORE;
}
