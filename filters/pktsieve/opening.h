// For a filter that reads only how connections open, as `domains` does. src/flow/openings has the host's side.
//
// Its PKS_OPENING function sees each packet alone. From that the host learns which connections to follow, and how far.
// The FILTER is then called, in each connection's order, only where a packet alone does not tell the verdict. It gets the
// `stream_` fields, `pks_arrival`, `protocol`, `tcp_flags` and `truncated`, and the ports of a joined datagram.
//
// The arguments `flows`, `timeout`, `flow_bytes`, `total_bytes`, `on_overflow` and `seed` set up its flow table.

// src/kernel/records.rs says what these mean.
enum { PKS_OPENS = 1 << 4, PKS_MATCHES = 1 << 5, PKS_IS_READ = 1 << 6, PKS_IS_LAST = 1 << 7 };
enum { PKS_SOUND, PKS_CONFLICT, PKS_PAST_CAP, PKS_MIDSTREAM, PKS_UNREADABLE };

typedef struct {
    verdict own; // unless its connection has another
    uint amount, hints;
    bool is_followed;
} pks_opening;

#define PKS_OPENING PKS_INLINE pks_opening

// Added to a verdict of the FILTER that is for this packet only. Any other holds until the next call for its connection.
#define PKS_ONCE ((verdict)1)
#define PKS_NO_SLOT UINT_MAX

typedef struct {
    verdict own;
    uint amount, hints;
    long from, to; // the packet's own bytes, in the stream
    uint slot;     // below `flows`, or below 8 if that is less
    uchar fault;
    bool is_new, restarts, is_from_start, has_evicted;
} pks_arrival;
