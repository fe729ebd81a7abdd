// A GPU's step of the search in pattern_search.h. Its lanes take small steps side by side.
#ifdef PKS_WIDE

#define PKS_PATTERN_STEP 16

PKS_INLINE pattern_match pks_pattern_step(global const pattern_set *set, global const pks_pattern_class *class,
                                          global const uchar *text, uint len, uint from, uint end, pattern_match best)
{
    global const uint *bloom = PKS_PATTERN_PART(set, uint, class->bloom);
    ulong mask = pks_key_mask(class->key_len), next = pks_text8(text + from, set->nocase);
    uint shift = class->bloom_shift, found = 0;
    for (uint at = 0; from + at < end; at += 8) {
        ulong word = next;
        next = pks_text8(text + from + at + 8, set->nocase);
#pragma unroll
        for (uint skew = 0; skew < 8; skew++) {
            ulong hash = pks_pattern_hash((word >> 8 * skew | next << 1 << (63 - 8 * skew)) & mask);
            found |= pks_pattern_may_have(bloom[hash >> shift], hash) << (at + skew);
        }
    }
    for (; found && from + pks_lowest_bit(found) < pks_pattern_end(class, end, best); found &= found - 1)
        best = pks_pattern_confirm(set, class, text, len, from + pks_lowest_bit(found), best);
    return best;
}

#endif
