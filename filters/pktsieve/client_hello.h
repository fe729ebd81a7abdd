// A whole ClientHello, for a filter that declares READS_HELLO. Everything that these point to is safe to read.

typedef struct {
    global const uchar *suites; ///< suite_count cipher suites, of two bytes each
    uint suite_count;
    global const uchar *extensions; ///< for client_hello_next
    uint extensions_len;
    ushort version; ///< the hello's own field, which is 0x0303 for TLS 1.3 too
    bool is_quic;
} client_hello;

typedef struct {
    global const uchar *data;
    uint len;
    ushort type;
} client_hello_extension;

/// Reads the hello that the packet has completed. False if its parts do not fit its length. The message itself, from
/// its type on and without records, is the packet's stream_bytes.
PKS_INLINE bool client_hello_read(const packet *pkt, client_hello *hello)
{
    enum { VERSION_AT = 4, SESSION_AT = 38 };
    global const uchar *message = pkt->stream_bytes;
    uint len = pkt->stream_len, at = SESSION_AT;
    if (at >= len || (at += 1 + message[at]) + 2 > len)
        return false;
    uint suites_len = load_be16(message + at);
    *hello = (client_hello){message + at + 2, suites_len / 2, message, 0, load_be16(message + VERSION_AT),
                            pkt->protocol == PROTO_UDP};
    if ((at += 2 + suites_len) >= len || (at += 1 + message[at]) > len)
        return false;
    if (at + 2 <= len) {
        hello->extensions = message + at + 2;
        hello->extensions_len = min((uint)load_be16(message + at), len - at - 2);
    }
    return true;
}

/// Steps to the next extension, in the order sent. Start with an extension of zeroes. False after the last whole one.
PKS_INLINE bool client_hello_next(const client_hello *hello, client_hello_extension *extension)
{
    uint at = extension->data ? (uint)(extension->data - hello->extensions) + extension->len : 0;
    global const uchar *head = hello->extensions + at;
    if (at + 4 > hello->extensions_len || at + 4 + load_be16(head + 2) > hello->extensions_len)
        return false;
    *extension = (client_hello_extension){head + 4, load_be16(head + 2), load_be16(head)};
    return true;
}

/// Whether a suite, an extension's type, a group or a version is one of those that clients make up (RFC 8701).
PKS_INLINE bool client_hello_is_grease(ushort value) { return (value & 0x0f0f) == 0x0a0a && value >> 8 == (value & 0xff); }
