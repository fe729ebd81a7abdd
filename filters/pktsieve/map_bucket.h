// Where a key lies in an expiring map. A key lives in one bucket, and a bucket is one ORDER_KEY, so nothing needs atomics.

enum { PKS_MAP_WAYS = 16, PKS_MAP_LEAST_STEP_BACK = 1000000000 };

// The room of 16 map_entry, laid out so that a search compares all at once.
typedef struct {
    ulong keys[PKS_MAP_WAYS]; // 0 until first used
    ulong seen[PKS_MAP_WAYS];
    ulong values[PKS_MAP_WAYS][2];
} pks_map_bucket;

PKS_INLINE ulong pks_map_key(ulong key) { return key ? key : ULONG_MAX; }

// Where a key's search starts.
PKS_INLINE uint pks_home_way(ulong key) { return (uint)key % PKS_MAP_WAYS; }

// A little way back in time is packets out of order. A long way is another clock, under which entries would never age.
PKS_INLINE duration pks_map_idle(ulong seen, ulong now, duration timeout)
{
    duration since = now - seen, if_back = -(ulong)(seen - now > max(timeout, (ulong)PKS_MAP_LEAST_STEP_BACK));
    return seen <= now ? since : if_back;
}

#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpsabi"

// A bit for each way that a comparison holds for, counted from the home way.
PKS_INLINE uint pks_ways_from(uint home, long16 holds)
{
#ifdef PKS_WIDE
    int16 bits = convert_int16(holds) & (int16)(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768);
    int4 quarter = bits.lo.lo | bits.lo.hi | bits.hi.lo | bits.hi.hi;
    uint ways = quarter.x | quarter.y | quarter.z | quarter.w;
#else
    uint ways = pks_top_bits((uint16)(as_uint16(holds.lo).even, as_uint16(holds.hi).even));
#endif
    return (ways | ways << PKS_MAP_WAYS) >> home & 0xffff;
}

// The key's way, else the first unused one, else the last of the idlest. Ways never become unused again.
PKS_INLINE uint pks_map_search(global const pks_map_bucket *bucket, ulong key, ulong now, duration timeout)
{
    uint home = pks_home_way(key);
    if (bucket->keys[home] == pks_map_key(key) || bucket->keys[home] == 0)
        return home;
    ulong16 keys = *(global const ulong16 *)bucket->keys, seen = *(global const ulong16 *)bucket->seen;
    uint found = pks_ways_from(home, (keys == pks_map_key(key)) | (keys == 0));
    if (found)
        return (home + pks_lowest_bit(found)) % PKS_MAP_WAYS;
    ulong16 idle = seen <= now ? now - seen : as_ulong16(seen - now > max(timeout, (ulong)PKS_MAP_LEAST_STEP_BACK));
    ulong8 half_way = idle.lo > idle.hi ? idle.lo : idle.hi;
    ulong4 four = max(half_way.lo, half_way.hi);
    ulong longest = max(max(four.x, four.y), max(four.z, four.w));
    return (home + 31 - clz(pks_ways_from(home, idle == longest))) % PKS_MAP_WAYS;
}

#pragma clang diagnostic pop
