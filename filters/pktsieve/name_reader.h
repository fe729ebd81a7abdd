// What the readers of streams share. Each can stop after any byte and go on later, and none looks back.

// Why a reader stopped.
enum {
    PKS_READ_MORE,      // it has used all the bytes
    PKS_READ_NAME,      // the name is complete
    PKS_READ_NAMELESS,  // the hello has no name
    PKS_READ_BODY,      // `skip` bytes of body come next, which the caller may step over; then any reader may go on
    PKS_READ_FOREIGN,   // this is another protocol
    PKS_READ_MALFORMED, // it is a hello or a request, but its name cannot be read
};

// What a reader expects next.
enum {
    PKS_AT_START,
    PKS_HTTP_METHOD,
    PKS_HTTP_TARGET,
    PKS_HTTP_SCHEME,
    PKS_HTTP_SLASHES,
    PKS_HTTP_TARGET_HOST,
    PKS_HTTP_VERSION,
    PKS_HTTP_LINE_REST,
    PKS_HTTP_HEADER,
    PKS_HTTP_HOST_SPACE,
    PKS_HTTP_HOST,
    PKS_HTTP_LENGTH,
    PKS_HTTP_CHUNK_SIZE,
    PKS_HTTP_CHUNK_REST,
    PKS_PROXY_LINE,
    PKS_PROXY_HEADER,
    PKS_PROXY_REST,
    PKS_H2_PREFACE,
    PKS_H2_FRAME,
    PKS_H2_PADDING,
    PKS_H2_FIELD,
    PKS_H2_INDEX,
    PKS_H2_LENGTH,
    PKS_H2_LONG_LENGTH,
    PKS_H2_STRING,
    PKS_DNS_LENGTH,
    PKS_DNS_HEADER,
    PKS_DNS_LABEL_LENGTH,
    PKS_DNS_LABEL,
    PKS_DNS_QUESTION_REST,
    PKS_DNS_REST,
    PKS_TLS_TYPE,
    PKS_TLS_LENGTH,
    PKS_TLS_VERSION,
    PKS_TLS_SESSION,
    PKS_TLS_SUITES,
    PKS_TLS_COMPRESSION,
    PKS_TLS_EXTENSIONS,
    PKS_TLS_EXTENSION,
    PKS_TLS_NAME_LIST,
    PKS_TLS_NAME_LENGTH,
    PKS_TLS_NAME,
};

enum {
    PKS_OWES_NAME = 1,    // the bytes so far are a hello or a request whose name is still to come
    PKS_NO_RECORDS = 2,   // QUIC carries a hello without TLS records
    PKS_OTHER_RECORD = 4, // this record is no part of the hello
    PKS_IN_PORT = 8,
    PKS_CHUNKED = 16,
    PKS_MAY_BE_DNS = 32,
};

// All zeroes is the start of a TCP stream.
typedef struct {
    uint value; // of the field being read
    uint skip;  // bytes to pass before the next field
    uint left;  // of the hello; or the length of a request's body
    ushort record_left;
    uchar record_have; // bytes read of a record's header
    uchar have;        // bytes read of the field
    uchar step, flags;
} pks_reader;

PKS_INLINE void pks_expect(pks_reader *reader, uint step)
{
    reader->step = step;
    reader->value = reader->have = 0;
}

PKS_INLINE bool pks_is_within_name(uint step)
{
    return step == PKS_HTTP_TARGET_HOST || step == PKS_HTTP_HOST || step == PKS_TLS_NAME || step == PKS_H2_STRING ||
           step == PKS_DNS_LABEL_LENGTH || step == PKS_DNS_LABEL;
}

// The length goes one past the text for a final dot, and two past it for a name that is too long.
PKS_INLINE void pks_extend_name(domain_name *name, uchar byte)
{
    const uint room = sizeof name->text;
    if (name->len < room)
        name->text[name->len++] = pks_lower(byte);
    else
        name->len = name->len == room && byte == '.' ? room + 1 : room + 2;
}

PKS_INLINE uint pks_end_name(pks_reader *reader, domain_name *name)
{
    const uint room = sizeof name->text;
    name->len -= name->len > room ? 1 : name->len && name->text[name->len - 1] == '.';
    reader->flags &= ~PKS_OWES_NAME;
    return name->len > room ? PKS_READ_MALFORMED : name->len ? PKS_READ_NAME : PKS_READ_NAMELESS;
}
