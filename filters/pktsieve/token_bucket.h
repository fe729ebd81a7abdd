// A token bucket for each key of a map.

/// Opaque. As an argument it takes text such as "200pps" or "1.5Mbps".
typedef ulong traffic_rate;

/// Opaque. As an argument it takes packets or bytes, to suit the filter's first traffic_rate, or "auto".
typedef ulong traffic_burst;

// Tokens are so small that a nanosecond earns a whole number of them. A rate is that number, with the top bit set
// where bytes are charged, and a burst is a number of tokens. The twins of these are in src/filter/traffic.rs.
#define PKS_TOKENS_PER_PACKET 1000000000000ul
#define PKS_TOKENS_PER_BYTE 8000000000ul

/// rate_allows for a MAP_STEP, whose request's amount is the packet's wire_len.
PKS_INLINE bool turn_allows(map_turn *turn, global map_entry *map, traffic_rate rate, traffic_burst burst,
                            global statistic *evictions)
{
    ulong per_nanosecond = rate & LONG_MAX;
    // 2^31 bytes are more than any burst, and their tokens still fit.
    ulong cost = rate >> 63 ? min(turn->amount, 1u << 31) * PKS_TOKENS_PER_BYTE : PKS_TOKENS_PER_PACKET;
    // A key expires once any bucket would be full again, which also keeps the product below within the burst.
    turn_claim(turn, map, burst / per_nanosecond, evictions);
    ulong spent = turn->values[0] - min(turn->values[0], turn->idle * per_nanosecond);
    bool allowed = cost <= burst - spent;
    turn->values[0] = allowed ? spent + cost : spent;
    return allowed;
}

/// Takes the packet out of the key's token bucket, or returns false if the bucket holds too little.
/// Claims the key as map_claim does.
PKS_INLINE bool rate_allows(global map_entry *map, ulong key, const packet *pkt, traffic_rate rate, traffic_burst burst,
                            global statistic *evictions)
{
    map_turn turn = {key, pkt->timestamp, pkt->wire_len};
    bool allowed = turn_allows(&turn, map, rate, burst, evictions);
    pks_end_turns(&turn);
    return allowed;
}
