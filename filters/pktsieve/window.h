// The part of a payload, or of a stream, that a filter searches.

/// In a stream, bytes that are not at hand may lie before or after a window.
typedef struct {
    global const uchar *text;
    uint len;
    bool cut_before, cut_after;
    uint pks_searched; // earlier packets brought this many of its first bytes, and no match lies wholly in them
} text_window;

// Far enough before any stream's start that no offset reaches it.
#define PKS_OFFSET_UNKNOWN (-(1l << 40))

/// What the packet has of the `depth` bytes (0 for all) that follow the first `offset`. They count from the start of
/// the payload or, in the SCAN of a stream filter, from the start of the stream.
PKS_INLINE text_window payload_window(const packet *pkt, uint offset, uint depth)
{
    long len = pkt->payload_len, start = offset - pkt->pks_stream_offset, end = depth ? start + depth : LONG_MAX;
    // With no limits, bytes count even where their place is unknown.
    if (!offset && !depth && start > 0)
        start = -1;
    long from = clamp(start, 0l, len), to = clamp(end, from, len);
    text_window window = {pkt->payload + from, (uint)(to - from), start < 0 || (start > len && pkt->pks_continues),
                          end < 0 || (end > len && pkt->pks_continues),
                          (uint)(clamp((long)pkt->pks_searched, from, to) - from)};
    return window;
}
