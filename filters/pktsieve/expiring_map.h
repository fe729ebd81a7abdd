// State for each key in fixed memory. src/filter/records.rs has the sizes of these types.

/// A count for the summary, which shows the sum of a `global statistic *` under the parameter's name.
typedef ulong statistic;

/// A `global map_entry *` is a map. Give it four times the LENGTH of the keys that must never be evicted.
typedef struct {
    ulong pks_key; // 0 until first used
    ulong pks_seen;
    ulong pks_values[2];
} map_entry;

/// What a map has for a key.
typedef struct {
    global ulong *values; ///< two numbers of the filter's own, which start at 0
    duration idle;        ///< since the key's latest claim; 0 for a new key, and where time went back
    bool is_new;
} map_item;

// A key lives in one bucket, and a bucket is one ORDER_KEY, so nothing here needs atomics.
enum { PKS_MAP_WAYS = 16, PKS_MAP_LEAST_STEP_BACK = 1000000000 };

/// What the filter's ORDER_KEY must return for a packet that uses this key, which is the only key that it may use.
/// A key is a hash that starts from a secret, such as hash_address(seed, pkt->src) or flow_hash(pkt, seed).
PKS_INLINE uint map_order(global const map_entry *map, ulong key)
{
    uint bucket = mul_hi((uint)(hash_add(0, key) >> 32), LEN(map) / PKS_MAP_WAYS);
    PKS_PREFETCH(map + (size_t)bucket * PKS_MAP_WAYS + (uint)key % PKS_MAP_WAYS);
    return bucket;
}

PKS_INLINE ulong pks_map_key(ulong key) { return key ? key : ULONG_MAX; }

// A little way back in time is packets out of order. A long way is another clock, under which entries would never age.
PKS_INLINE duration pks_map_idle(global const map_entry *entry, ulong now, duration timeout)
{
    ulong seen = entry->pks_seen;
    return seen <= now ? now - seen : seen - now <= max(timeout, (ulong)PKS_MAP_LEAST_STEP_BACK) ? 0 : ULONG_MAX;
}

// The key's entry, else an unused one, else the idlest. Entries never become unused again, so one ends the search.
PKS_INLINE global map_entry *pks_map_search(global map_entry *map, ulong key, ulong now, duration timeout)
{
    global map_entry *bucket = map + (size_t)map_order(map, key) * PKS_MAP_WAYS;
    uint idlest = 0;
    duration longest = 0;
    for (uint step = 0; step < PKS_MAP_WAYS; step++) {
        uint way = ((uint)key + step) % PKS_MAP_WAYS;
        if (bucket[way].pks_key == pks_map_key(key) || bucket[way].pks_key == 0)
            return bucket + way;
        duration idle = pks_map_idle(bucket + way, now, timeout);
        idlest = idle >= longest ? way : idlest;
        longest = max(idle, longest);
    }
    return bucket + idlest;
}

/// The key's two values, or 0 if it was not claimed within `timeout`. Does not keep the key alive.
PKS_INLINE global ulong *map_find(global map_entry *map, ulong key, ulong now, duration timeout)
{
    global map_entry *entry = pks_map_search(map, key, now, timeout);
    return entry->pks_key == pks_map_key(key) && pks_map_idle(entry, now, timeout) <= timeout ? entry->pks_values : 0;
}

/// Finds the key, or starts it anew if it was not claimed within `timeout`. Where there is no room, the idlest
/// of 16 other keys is forgotten and counted in `evictions`, which may be 0.
PKS_INLINE map_item map_claim(global map_entry *map, ulong key, ulong now, duration timeout, global statistic *evictions)
{
    global map_entry *entry = pks_map_search(map, key, now, timeout);
    duration idle = pks_map_idle(entry, now, timeout);
    bool is_live = entry->pks_key != 0 && idle <= timeout;
    bool is_new = !is_live || entry->pks_key != pks_map_key(key);
    if (is_new && is_live && evictions)
        counter_add(evictions, 1);
    if (is_new) {
        entry->pks_key = pks_map_key(key);
        entry->pks_values[0] = entry->pks_values[1] = 0;
    }
    if (is_new || idle)
        entry->pks_seen = now;
    map_item item = {entry->pks_values, is_new ? 0 : idle, is_new};
    return item;
}
