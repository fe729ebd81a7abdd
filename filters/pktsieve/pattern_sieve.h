// A CPU's step of the search in pattern_search.h.
//
// It takes a long step in passes, each with few branches, so that their cache misses overlap: a vector sieve rules
// out most of the text four bytes at a time, the Bloom filter most of the rest, and what is left is confirmed.
#ifndef PKS_WIDE

// A multiple of 256. Longer steps overlap more misses, but do more in vain where a match comes early.
#define PKS_PATTERN_STEP 768

#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(PKS_SIMULATED)
#define PKS_PREFETCH(pointer) __builtin_prefetch((const void *)(size_t)(pointer))
#else
#define PKS_PREFETCH(pointer) (void)(pointer)
#endif

// Passing a vector wider than the CPU's would draw a warning, though every call is inlined.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpsabi"

// The 16 words at any alignment that make up a block. The sanitizer lets only pks_load8 read past a packet.
PKS_INLINE uint16 pks_load_block(global const uchar *at)
{
#ifdef PKS_SIMULATED
    return as_uint16((ulong8)(pks_load8(at), pks_load8(at + 8), pks_load8(at + 16), pks_load8(at + 24),
                              pks_load8(at + 32), pks_load8(at + 40), pks_load8(at + 48), pks_load8(at + 56)));
#else
    struct __attribute__((packed, may_alias)) unaligned {
        uint16 value;
    };
    return ((global const struct unaligned *)at)->value;
#endif
}

PKS_INLINE uint16 pks_words_at(global const uint *words, uint16 at)
{
#if defined(__AVX512F__) && !defined(PKS_SIMULATED)
    return as_uint16(__builtin_ia32_gathersiv16si((int16)0, (const void *)(size_t)words, as_int16(at), 0xffff, 4));
#else
    return (uint16)(words[at.s0], words[at.s1], words[at.s2], words[at.s3], words[at.s4], words[at.s5], words[at.s6],
                    words[at.s7], words[at.s8], words[at.s9], words[at.sa], words[at.sb], words[at.sc], words[at.sd],
                    words[at.se], words[at.sf]);
#endif
}

// Sets a bit in `marks` for each word of text[0..len) in which a key may start. Keys that start within half a key
// of each other all cover the same few bytes, a gram, so one look-up among the keys' grams rules them all out.
PKS_INLINE void pks_pattern_sieve(global const pattern_set *set, global const pks_pattern_class *class,
                                  global const uchar *text, uint len, ulong *marks)
{
    global const uint *sieve = PKS_PATTERN_PART(set, uint, class->sieve);
    uint stride = (class->key_len + 1) / 2, shift = class->bloom_shift - 32, fold = set->nocase ? 0x20202020 : 0;
    uint first_factor = class->gram_factors[0], second_factor = class->gram_factors[1];
    for (uint block = 0; block * 64 < len; block++) {
        uint16 passed = 0;
#pragma nounroll
        for (uint skew = stride - 1; skew < 4; skew += stride) {
            global const uchar *at = text + block * 64 + skew;
            uint16 gram = pks_load_block(at) | fold, part = gram * first_factor;
            uint16 hash = part + (pks_load_block(at + 1) | fold) * second_factor;
            uint16 bits = pks_words_at(sieve, hash >> shift);
            passed |= bits >> gram & bits >> (part >> 27) & bits >> (hash >> (shift - 5));
        }
        // The product collects each byte's low bit in its top byte.
        ulong2 halves = as_ulong2(convert_uchar16(passed & 1));
        ulong mark = halves.x * 0x0102040810204080ul >> 56 | halves.y * 0x0102040810204080ul >> 56 << 8;
        marks[block / 4] |= mark << block % 4 * 16;
    }
}

#pragma clang diagnostic pop

// Lists the positions in the marked words whose keys pass the Bloom filter.
PKS_INLINE uint pks_pattern_gather(global const pattern_set *set, global const pks_pattern_class *class,
                                   global const uchar *text, uint len, bool nocase, const ulong *marks, ushort *found)
{
    // Otherwise the compiler uses narrow vector gathers, which take several times as long.
    global const volatile uint *bloom = PKS_PATTERN_PART(set, uint, class->bloom);
    ulong mask = pks_key_mask(class->key_len);
    uint shift = class->bloom_shift;
    size_t count = 0;
    for (size_t from = 0; from < len; from += 256) {
        for (ulong left = marks[from / 256]; left; left &= left - 1) {
            size_t at = from + 4 * pks_lowest_bit(left);
#pragma unroll
            for (uint skew = 0; skew < 4; skew++) {
                ulong hash = pks_pattern_hash(pks_text8(text + at + skew, nocase) & mask);
                found[count] = at + skew;
                count += pks_pattern_may_have(bloom[hash >> shift], hash);
            }
        }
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

PKS_INLINE pattern_match pks_pattern_step(global const pattern_set *set, global const pks_pattern_class *class,
                                          global const uchar *text, uint len, uint from, uint end, pattern_match best)
{
    ulong marks[PKS_PATTERN_STEP / 256] = {0};
    ushort found[PKS_PATTERN_STEP];
    global const uchar *step = text + from;
    pks_pattern_sieve(set, class, step, end - from, marks);
    // A constant keeps the test out of the loop.
    uint count = set->nocase ? pks_pattern_gather(set, class, step, end - from, true, marks, found)
                             : pks_pattern_gather(set, class, step, end - from, false, marks, found);
    // The last block may reach past the end.
    while (count && from + found[count - 1] >= end)
        count--;
    for (uint index = 0; index < count; index++)
        PKS_PREFETCH(pks_pattern_first(set, class, step + found[index]));
    for (uint index = 0; index < count; index++)
        PKS_PREFETCH(PKS_PATTERN_PART(set, uchar, pks_pattern_first(set, class, step + found[index])->bytes));
    for (uint index = 0; index < count && from + found[index] <= pattern_offset(best) + class->most_before; index++)
        best = pks_pattern_confirm(set, class, text, len, from + found[index], best);
    return best;
}

#endif
