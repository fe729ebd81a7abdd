// Keyed hashes of packet bytes. src/filter/records.rs has the size of byte_hash.

/// A seed for hashes, so that outsiders cannot predict them. As an argument it is random at each start,
/// unless the config gives a number.
typedef ulong secret;

/// A hash of bytes that a SCAN's lanes build together in a SCRATCH element.
typedef struct {
    ulong pks_sums[2];
} byte_hash;

// The hash is two NH sums. Their terms add up in any order, and a sum hides a chosen difference for about one seed in
// 2^32. Each 32-bit word's pad is the product of two secrets: one for its 64-byte block, and one for its place in that.
// The second sum has another secret for the block, and those of the places eight bytes on.
#define PKS_HASH_BLOCK 64

PKS_INLINE ulong pks_block_secrets(secret seed, uint from) { return hash_add(seed, from) | 0x100000001ul; }
PKS_INLINE ulong pks_place_secrets(secret seed, uint at) { return hash_add(seed, at + 1); }

#ifdef PKS_WIDE

PKS_INLINE ulong pks_hash_term(ulong word, ulong places, uint block)
{
    return (ulong)((uint)word + (uint)places * block) * ((uint)(word >> 32) + (uint)(places >> 32) * block);
}

// The sums for the blocks that start at `from`, and every `step` bytes after it.
PKS_INLINE ulong2 pks_hash_blocks(secret seed, global const uchar *bytes, uint len, uint from, uint step)
{
    ulong first = 0, second = 0;
    for (; from < len; from += step) {
        ulong block = pks_block_secrets(seed, from), places = pks_place_secrets(seed, 0);
        for (uint at = 0; at < PKS_HASH_BLOCK; at += 8) {
            uint count = min(sub_sat(len, from + at), 8u);
            ulong word = count ? pks_load8(bytes + from + at) & ~0ul >> 8 * (8 - count) : 0;
            first += pks_hash_term(word, places, (uint)block);
            places = pks_place_secrets(seed, at + 8);
            second += pks_hash_term(word, places, (uint)(block >> 32));
        }
    }
    return (ulong2)(first, second);
}

#else

// Passing a vector wider than the CPU's would draw a warning, though every call is inlined.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpsabi"

PKS_INLINE ulong8 pks_hash_terms(uint16 words, uint16 places, uint block)
{
    ulong8 padded = as_ulong8(words + places * block);
    return (padded & 0xffffffff) * (padded >> 32);
}

// The same sums as a GPU's, a block at a time.
PKS_INLINE ulong2 pks_hash_blocks(secret seed, global const uchar *bytes, uint len, uint from, uint step)
{
    ulong8 places = (ulong8)(pks_place_secrets(seed, 0), pks_place_secrets(seed, 8), pks_place_secrets(seed, 16),
                             pks_place_secrets(seed, 24), pks_place_secrets(seed, 32), pks_place_secrets(seed, 40),
                             pks_place_secrets(seed, 48), pks_place_secrets(seed, 56));
    ulong8 later = (ulong8)(places.s1234, places.s567, pks_place_secrets(seed, 64)), first = 0, second = 0;
    for (; from < len; from += step) {
        // The next packets follow, and the reader may have left them in another core's cache.
        PKS_PREFETCH(bytes + from + 2048);
        uint16 words = pks_load_block(bytes + from);
        if (len - from < PKS_HASH_BLOCK) {
            int16 bits = 8 * (int)(len - from) - 32 * (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            words &= as_uint16((bits >= 32) | ((bits > 0) & ~((int16)-1 << bits)));
        }
        ulong block = pks_block_secrets(seed, from);
        first += pks_hash_terms(words, as_uint16(places), (uint)block);
        second += pks_hash_terms(words, as_uint16(later), (uint)(block >> 32));
    }
    ulong8 pairs = (ulong8)(first.lo + first.hi, second.lo + second.hi);
    ulong4 halves = pairs.even + pairs.odd;
    return halves.even + halves.odd;
}

#pragma clang diagnostic pop

#endif

/// Hashes this lane's share of bytes[0..len), which must be part of a packet. Call it once for each byte_hash.
PKS_INLINE void byte_hash_scan(global byte_hash *hash, secret seed, global const uchar *bytes, uint len, uint lane,
                               uint lanes)
{
    ulong2 sums = pks_hash_blocks(seed, bytes, len, lane * PKS_HASH_BLOCK, lanes * PKS_HASH_BLOCK);
    ulong first = sums.x + (lane == 0 ? hash_add(~seed, len) : 0), second = sums.y;
    if (lanes == 1) {
        hash->pks_sums[0] = first;
        hash->pks_sums[1] = second;
    } else if (first | second) {
        counter_add(hash->pks_sums, first);
        counter_add(hash->pks_sums + 1, second);
    }
}

/// The finished hash, for the FILTER and its ORDER_KEY.
PKS_INLINE ulong byte_hash_value(global const byte_hash *hash)
{
    return hash_add(hash_add(0, hash->pks_sums[0]), hash->pks_sums[1]);
}
