// A CPU's step of the search in pattern_search.h.
//
// It takes a long step in passes, each with few branches, so that their cache misses overlap: a vector sieve rules
// out most of the text four bytes at a time, the Bloom filter most of the rest, and what is left is confirmed.
#ifndef PKS_WIDE

// A multiple of 256. Longer steps overlap more misses, but do more in vain where a match comes early.
#define PKS_PATTERN_STEP 768
// Positions are confirmed once there are this many. In padding all pass, and often the first one matches.
#define PKS_PATTERN_ROUND 16

// Passing a vector wider than the CPU's would draw a warning, though every call is inlined.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpsabi"

// Tests the grams that start at each of a block's 16 words. The answers are the words' top bits.
PKS_INLINE uint16 pks_pattern_grams(global const uint *sieve, uint shift, global const uchar *at, uint fold,
                                    uint key_len)
{
    uint16 gram = pks_load_block(at) | fold;
    // A factor's low zeros push the byte after a short gram out of the product.
    uint16 part = gram * (key_len == 8 ? 0x9e3779b1 : 0x3779b100);
    uint16 hash = key_len == 8 ? part + (pks_load_block(at + 1) | fold) * 0x85ebca6b : part;
    uint16 bits = pks_words_at(sieve, hash >> shift);
    return bits << gram & bits << (part >> 27) & bits << (hash >> (shift - 5));
}

// Sets a bit in `marks` for each word of text[0..len) in which a key may start. Keys that start within half a key
// of each other all cover the same few bytes, a gram, so one look-up among the keys' grams rules them all out.
PKS_INLINE void pks_pattern_sieve(global const pattern_set *set, global const pks_pattern_class *class, uint key_len,
                                  global const uchar *text, uint len, ulong *marks)
{
    global const uint *sieve = PKS_PATTERN_PART(set, uint, class->sieve);
    uint shift = class->bloom_shift - 32, fold = set->nocase ? 0x20202020 : 0;
    for (size_t block = 0; block * 64 < len; block++) {
        uint16 passed = pks_pattern_grams(sieve, shift, text + block * 64 + 3, fold, key_len);
        if (key_len == 4)
            passed |= pks_pattern_grams(sieve, shift, text + block * 64 + 1, fold, key_len);
        marks[block / 4] |= (ulong)pks_top_bits(passed) << block % 4 * 16;
    }
    // The last block may reach past the end.
    marks[(len - 1) / 256] &= ~0ul >> (63 - (len - 1) / 4 % 64);
}

#pragma clang diagnostic pop

// Takes words from `marks`, and lists the positions in them whose keys pass the Bloom filter, until it has a round.
PKS_INLINE uint pks_pattern_gather(global const pattern_set *set, global const pks_pattern_class *class,
                                   global const uchar *text, uint len, bool nocase, ulong *marks, ushort *found)
{
    // Otherwise the compiler uses narrow vector gathers, which take several times as long.
    global const volatile uint *bloom = PKS_PATTERN_PART(set, uint, class->bloom);
    ulong mask = pks_key_mask(class->key_len);
    uint shift = class->bloom_shift;
    size_t count = 0;
    for (size_t from = 0; from < len; from += 256) {
        ulong left = marks[from / 256];
        for (; left && count < PKS_PATTERN_ROUND; left &= left - 1) {
            size_t at = from + 4 * pks_lowest_bit(left);
#pragma unroll
            for (uint skew = 0; skew < 4; skew++) {
                ulong hash = pks_pattern_hash(pks_text8(text + at + skew, nocase) & mask);
                found[count] = at + skew;
                count += pks_pattern_may_have(bloom[hash >> shift], hash);
            }
        }
        marks[from / 256] = left;
    }
    return count;
}

// The first entry that confirming a position reads. The table's padding stands in for one past the last.
PKS_INLINE global const pks_pattern *pks_pattern_first(global const pattern_set *set,
                                                       global const pks_pattern_class *class, global const uchar *at)
{
    ulong key = pks_pattern_key(set, class, at);
    return PKS_PATTERN_PART(set, pks_pattern, set->entries) + *pks_pattern_bucket(set, class, key);
}

PKS_INLINE pattern_match pks_pattern_long_step(global const pattern_set *set, global const pks_pattern_class *class,
                                               global const uchar *text, uint len, uint from, uint end,
                                               pattern_match best)
{
    ulong marks[PKS_PATTERN_STEP / 256] = {0};
    ushort found[PKS_PATTERN_ROUND + 4];
    global const uchar *step = text + from;
    // A few keys are sooner tested one by one.
    if (end - from <= 16)
        marks[0] = (1u << (end - from + 3) / 4) - 1;
    else if (class->key_len == 4)
        pks_pattern_sieve(set, class, 4, step, end - from, marks);
    else
        pks_pattern_sieve(set, class, 8, step, end - from, marks);
    uint count;
    do {
        // A constant keeps the test out of the loop, as it does above.
        count = set->nocase ? pks_pattern_gather(set, class, step, end - from, true, marks, found)
                            : pks_pattern_gather(set, class, step, end - from, false, marks, found);
        for (uint index = 0; index < count; index++)
            PKS_PREFETCH(pks_pattern_first(set, class, step + found[index]));
        for (uint index = 0; index < count; index++)
            PKS_PREFETCH(PKS_PATTERN_PART(set, uchar, pks_pattern_first(set, class, step + found[index])->bytes));
        for (uint index = 0; index < count; index++) {
            if (from + found[index] >= pks_pattern_end(class, end, best))
                return best;
            best = pks_pattern_confirm(set, class, text, len, from + found[index], best);
        }
    } while (count >= PKS_PATTERN_ROUND);
    return best;
}

// Where the next key of one or two bytes lies, if that is before `end`. Their sieve has a bit for each value.
PKS_INLINE uint pks_pattern_next_short(global const pattern_set *set, global const pks_pattern_class *class,
                                       global const uchar *text, size_t at, uint end)
{
    global const uint *sieve = PKS_PATTERN_PART(set, uint, class->sieve);
    if (class->key_len == 1) {
        for (; at < end; at += 16) {
            uint passed = pks_bytes_among(sieve, text + at);
            if (passed)
                return at + pks_lowest_bit(passed);
        }
    }
    for (; at < end; at++) {
        uint key = (ushort)pks_load8(text + at);
        if (sieve[key / 32] >> key & 1)
            break;
    }
    return at;
}

PKS_INLINE pattern_match pks_pattern_step(global const pattern_set *set, global const pks_pattern_class *class,
                                          global const uchar *text, uint len, uint from, uint end, pattern_match best)
{
    if (class->key_len > 2)
        return pks_pattern_long_step(set, class, text, len, from, end, best);
    // Short keys tend to occur early, so nothing is done ahead.
    for (; (from = pks_pattern_next_short(set, class, text, from, end)) < end; from++) {
        best = pks_pattern_confirm(set, class, text, len, from, best);
        end = pks_pattern_end(class, end, best);
    }
    return best;
}

#endif
