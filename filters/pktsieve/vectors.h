// What a CPU can do quickly, and OpenCL C has no words for.

#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(PKS_SIMULATED) && !defined(PKS_WIDE)
#define PKS_PREFETCH(pointer) __builtin_prefetch((const void *)(size_t)(pointer))
#else
#define PKS_PREFETCH(pointer) (void)(pointer)
#endif

#ifndef PKS_WIDE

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

// Each word's top bit, the first lowest.
PKS_INLINE uint pks_top_bits(uint16 words)
{
#if defined(__AVX__) && !defined(PKS_SIMULATED)
    return __builtin_ia32_movmskps256(as_float8(words.lo)) | __builtin_ia32_movmskps256(as_float8(words.hi)) << 8;
#else
    // The product collects each byte's low bit in its top byte.
    ulong2 halves = as_ulong2(convert_uchar16(words >> 31));
    return halves.x * 0x0102040810204080ul >> 56 | halves.y * 0x0102040810204080ul >> 56 << 8;
#endif
}

// A bit for each of 16 bytes: whether it is in a set of 256 bits.
PKS_INLINE uint pks_bytes_among(global const uint *set, global const uchar *at)
{
    uint16 bytes = convert_uint16(as_uchar16((ulong2)(pks_load8(at), pks_load8(at + 8))));
#if defined(__AVX2__) && !defined(PKS_SIMULATED)
    int8 all = (int8)(set[0], set[1], set[2], set[3], set[4], set[5], set[6], set[7]);
    uint16 words = as_uint16((int16)(__builtin_ia32_permvarsi256(all, as_int8(bytes.lo >> 5)),
                                     __builtin_ia32_permvarsi256(all, as_int8(bytes.hi >> 5))));
#else
    uint16 words = pks_words_at(set, bytes >> 5);
#endif
    return pks_top_bits(words << ~bytes);
}

#pragma clang diagnostic pop

#endif
