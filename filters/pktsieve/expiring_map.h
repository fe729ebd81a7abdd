// State for each key in fixed memory. src/filter/records.rs has the sizes of these types.

/// A count for the summary, which shows the sum of a `global statistic *` under the parameter's name.
typedef ulong statistic;

/// A `global map_entry *` is a map. Give it four times the LENGTH of the keys that must never be evicted.
typedef struct {
    ulong pks_room[4];
} map_entry;

/// What a map has for a key.
typedef struct {
    global ulong *values; ///< two numbers of the filter's own, which start at 0
    duration idle;        ///< since the key's latest claim; 0 for a new key, and where time went back
    bool is_new;
} map_item;

/// A SCRATCH element that takes a packet's request to the MAP_STEP, and the answer to the filter.
typedef struct {
    ulong pks_key, pks_now;
    ulong pks_bucket; // its address, only to prefetch; 0 if nothing was asked
    uint pks_amount;
    uint answer; ///< what the MAP_STEP returned, or 0 without a map_ask
} map_request;

/// A request as the MAP_STEP gets it. The key's state stays in registers while its requests follow each other.
typedef struct {
    ulong key, now;  ///< from map_ask
    uint amount;     ///< from map_ask
    ulong values[2]; ///< these three are as in a map_item, once turn_claim has been called
    duration idle;
    bool is_new;
    global pks_map_bucket *pks_bucket;
    uint pks_way;
    ulong pks_held, pks_seen; // the key that is held, or 0
    bool pks_is_held;         // a constant where the caller knows that this is the turn's key
} map_turn;

PKS_INLINE uint pks_bucket_number(global const map_entry *map, ulong key)
{
    return mul_hi((uint)(hash_add(0, key) >> 32), LEN(map) / PKS_MAP_WAYS);
}

PKS_INLINE global pks_map_bucket *pks_bucket_of(global const map_entry *map, ulong key)
{
    return (global pks_map_bucket *)map + pks_bucket_number(map, key);
}

/// What the filter's ORDER_KEY must return for a packet that uses this key, which is the only key that it may use.
/// A key is a hash that starts from a secret, such as hash_address(seed, pkt->src) or flow_hash(pkt, seed).
PKS_INLINE uint map_order(global const map_entry *map, ulong key)
{
    PKS_PREFETCH(pks_bucket_of(map, key)->keys + pks_home_way(key));
    PKS_PREFETCH(pks_bucket_of(map, key)->seen + pks_home_way(key));
    PKS_PREFETCH(pks_bucket_of(map, key)->values + pks_home_way(key));
    return pks_bucket_number(map, key);
}

/// Like map_order, and has the MAP_STEP called with the key, the time and a number of the filter's own.
PKS_INLINE uint map_ask(global map_request *request, global const map_entry *map, ulong key, ulong now, uint amount)
{
    uint number = pks_bucket_number(map, key);
    *request = (map_request){key, now, (size_t)((global const pks_map_bucket *)map + number), amount, 0};
    return number;
}

PKS_INLINE void pks_prefetch_request(global const map_request *request)
{
    global const pks_map_bucket *bucket = (global const pks_map_bucket *)(size_t)request->pks_bucket;
    for (uint way = 0; way < PKS_MAP_WAYS; way += 8) {
        PKS_PREFETCH(bucket->keys + way);
        PKS_PREFETCH(bucket->seen + way);
    }
    PKS_PREFETCH(bucket->values + pks_home_way(request->pks_key));
}

// False if the packet asked nothing.
PKS_INLINE bool pks_begin_turn(map_turn *turn, map_request request)
{
    turn->key = request.pks_key;
    turn->now = request.pks_now;
    turn->amount = request.pks_amount;
    return request.pks_bucket;
}

// Puts the key that is held back into its map.
PKS_INLINE void pks_end_turns(const map_turn *turn)
{
    if (turn->pks_held) {
        turn->pks_bucket->seen[turn->pks_way] = turn->pks_seen;
        turn->pks_bucket->values[turn->pks_way][0] = turn->values[0];
        turn->pks_bucket->values[turn->pks_way][1] = turn->values[1];
    }
}

// Holds the turn's key in place of the one before. False if the map did not have it.
PKS_INLINE bool pks_hold_key(map_turn *turn, global map_entry *map, duration timeout, global statistic *evictions)
{
    pks_end_turns(turn);
    global pks_map_bucket *bucket = turn->pks_bucket = pks_bucket_of(map, turn->key);
    uint way = turn->pks_way = pks_map_search(bucket, turn->key, turn->now, timeout);
    turn->pks_held = pks_map_key(turn->key);
    turn->pks_seen = bucket->seen[way];
    if (bucket->keys[way] == turn->pks_held) {
        turn->values[0] = bucket->values[way][0];
        turn->values[1] = bucket->values[way][1];
        return true;
    }
    if (bucket->keys[way] && pks_map_idle(turn->pks_seen, turn->now, timeout) <= timeout && evictions)
        counter_add(evictions, 1);
    bucket->keys[way] = turn->pks_held;
    return false;
}

/// map_claim for a MAP_STEP, on the map that was asked. It sets the turn's values, idle and is_new.
PKS_INLINE void turn_claim(map_turn *turn, global map_entry *map, duration timeout, global statistic *evictions)
{
    bool is_known =
        turn->pks_is_held || turn->pks_held == pks_map_key(turn->key) || pks_hold_key(turn, map, timeout, evictions);
    duration idle = pks_map_idle(turn->pks_seen, turn->now, timeout);
    turn->is_new = !is_known | (idle > timeout);
    turn->idle = turn->is_new ? 0 : idle;
    turn->pks_seen = (is_known & (idle == 0)) ? turn->pks_seen : turn->now;
    turn->values[0] = turn->is_new ? 0 : turn->values[0];
    turn->values[1] = turn->is_new ? 0 : turn->values[1];
}

/// The key's two values, or 0 if it was not claimed within `timeout`. Does not keep the key alive.
PKS_INLINE global ulong *map_find(global map_entry *map, ulong key, ulong now, duration timeout)
{
    global pks_map_bucket *bucket = pks_bucket_of(map, key);
    uint way = pks_map_search(bucket, key, now, timeout);
    bool is_live = bucket->keys[way] == pks_map_key(key) && pks_map_idle(bucket->seen[way], now, timeout) <= timeout;
    return is_live ? bucket->values[way] : 0;
}

/// Finds the key, or starts it anew if it was not claimed within `timeout`. Where there is no room, the idlest
/// of 16 other keys is forgotten and counted in `evictions`, which may be 0.
PKS_INLINE map_item map_claim(global map_entry *map, ulong key, ulong now, duration timeout, global statistic *evictions)
{
    map_turn turn = {key, now};
    turn_claim(&turn, map, timeout, evictions);
    pks_end_turns(&turn);
    map_item item = {turn.pks_bucket->values[turn.pks_way], turn.idle, turn.is_new};
    return item;
}
