// Reading the name of the server that a client asks for.

PKS_INLINE bool pks_is_rare_step(uint step) { return step >= PKS_H2_PREFACE && step < PKS_TLS_TYPE; }

// No request or hello starts like a DNS message's length.
PKS_INLINE bool pks_starts_dns(uchar byte) { return byte < PKS_CHANGE_CIPHER_SPEC; }

// HTTP/2 and DNS.
PKS_INLINE uint pks_read_rare(pks_reader *reader, global const uchar *data, uint len, uint *at, domain_name *name)
{
    uint outcome = PKS_READ_MORE;
    while (*at < len && outcome == PKS_READ_MORE) {
        if (reader->skip)
            return PKS_READ_BODY;
        uchar byte = data[(*at)++];
        outcome = reader->step >= PKS_DNS_LENGTH ? pks_dns_byte(reader, byte, name) : pks_h2_byte(reader, byte, name);
    }
    return outcome;
}

// Reads on in a stream of TLS or HTTP/1, from `*at` to the next outcome. `name` must last from call to call.
PKS_INLINE uint pks_read_common(pks_reader *reader, global const uchar *data, uint len, uint *at, domain_name *name)
{
    if (reader->step == PKS_AT_START && *at < len && pks_is_early_record(data[*at]))
        pks_expect(reader, PKS_TLS_TYPE);
    return reader->step >= PKS_TLS_TYPE ? pks_read_tls(reader, data, len, at, name)
                                        : pks_read_http(reader, data, len, at, name);
}

// The same in any stream.
PKS_INLINE uint pks_read_stream(pks_reader *reader, global const uchar *data, uint len, uint *at, domain_name *name)
{
    if (reader->step == PKS_AT_START && reader->flags & PKS_MAY_BE_DNS && *at < len && pks_starts_dns(data[*at]))
        pks_expect(reader, PKS_DNS_LENGTH);
    return pks_is_rare_step(reader->step) ? pks_read_rare(reader, data, len, at, name) : pks_read_common(reader, data, len, at, name);
}

/// Reads the server name of the ClientHello that `data` starts with. The hello may be cut off after the name.
PKS_INLINE bool tls_server_name(global const uchar *data, uint len, domain_name *name)
{
    pks_reader reader = {.step = PKS_TLS_TYPE};
    uint at = 0;
    return pks_read_tls(&reader, data, len, &at, name) == PKS_READ_NAME;
}

/// Reads the next host that the HTTP/1 requests in `data` name, in a Host header or a CONNECT or absolute target,
/// without its port. Pass 0 for `at`, then what the last call returned. Returns 0 when there are no more.
PKS_INLINE uint http_next_host(global const uchar *data, uint len, uint at, domain_name *name)
{
    pks_reader reader = {.step = at ? PKS_HTTP_LINE_REST : PKS_AT_START};
    for (;;) {
        uint outcome = pks_read_http(&reader, data, len, &at, name);
        if (outcome == PKS_READ_NAME)
            return at;
        if (outcome == PKS_READ_MORE || outcome == PKS_READ_FOREIGN || pks_is_rare_step(reader.step))
            return 0;
    }
}
