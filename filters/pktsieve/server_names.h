// Reading the name of the server that a TLS or HTTP client asks for.

// Reads on in a stream of TLS or HTTP, from `*at` to the next outcome. `name` must last from call to call.
PKS_INLINE uint pks_read_stream(pks_reader *reader, global const uchar *data, uint len, uint *at, domain_name *name)
{
    if (reader->step == PKS_AT_START && *at < len && pks_is_early_record(data[*at]))
        reader->step = PKS_TLS_TYPE;
    return reader->step >= PKS_TLS_TYPE ? pks_read_tls(reader, data, len, at, name)
                                        : pks_read_http(reader, data, len, at, name);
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
        if (outcome == PKS_READ_MORE || outcome == PKS_READ_FOREIGN)
            return 0;
    }
}
