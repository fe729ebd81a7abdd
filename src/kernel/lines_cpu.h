// ORDER_KEY on a CPU. `pks_order` holds each packet's key, spread out, and each work-item takes a range of those.

PKS_INLINE void pks_join_line(global uint *pks_order, uint index, uint key) { pks_order[index] = key * 0x9e3779b1u; }

#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpsabi"

// Lists a work-item's packets among the 64 from `from` on, with no branch to mispredict.
PKS_INLINE ulong pks_own_packets(global const uint *pks_order, uint from, uint count)
{
    ulong own = 0;
    uint items = get_global_size(0), item = get_global_id(0);
    for (uint at = 0; at < 64; at += 16) {
        uint16 owners = (pks_load_block((global const uchar *)(pks_order + from + at)) >> 16) * items >> 16;
        own |= (ulong)pks_top_bits(as_uint16(owners == item)) << at;
    }
    return count - from < 64 ? own & ~(~0ul << (count - from)) : own;
}

#pragma clang diagnostic pop

#define PKS_EACH_PACKET_IN_LINE(index)                                                                                 \
    for (uint pks_from = 0, index; pks_from < pks_count; pks_from += 64)                                               \
        for (ulong pks_own = pks_own_packets(pks_order, pks_from, pks_count);                                          \
             pks_own && (index = pks_from + pks_lowest_bit(pks_own), true);                                            \
             pks_own &= pks_own - 1, PKS_PREFETCH_HEADERS(min(index + 8, pks_count - 1)))

enum { PKS_MOST_LISTED = 1024, PKS_STEPS_AHEAD = 8 };

// Lists the work-item's next packets, so that their requests and entries can be fetched ahead. Returns how many.
PKS_INLINE uint pks_list_own(global const uint *pks_order, uint *from, uint count, uint *list)
{
    uint len = 0;
    for (; *from < count && len + 64 <= PKS_MOST_LISTED; *from += 64)
        for (ulong own = pks_own_packets(pks_order, *from, count); own; own &= own - 1)
            list[len++] = *from + pks_lowest_bit(own);
    return len;
}

// Answers a batch's requests. `step` is the call to the MAP_STEP, which uses `pks_turn` and `pks_index`.
#define PKS_TAKE_TURNS(requests, step)                                                                                 \
    map_turn pks_turn = {0};                                                                                           \
    for (uint pks_from = 0, pks_list[PKS_MOST_LISTED]; pks_from < pks_count;) {                                        \
        uint pks_len = pks_list_own(pks_order, &pks_from, pks_count, pks_list);                                        \
        for (uint pks_at = 0; pks_at < pks_len; pks_at++) {                                                            \
            uint pks_index = pks_list[pks_at], pks_answer;                                                             \
            PKS_PREFETCH(requests + pks_list[min(pks_at + 3 * PKS_STEPS_AHEAD, pks_len - 1)]);                         \
            pks_prefetch_request(requests + pks_list[min(pks_at + PKS_STEPS_AHEAD, pks_len - 1)]);                     \
            /* Its neighbours are other cores', so even writing a zero would be slow. */                               \
            if (pks_begin_turn(&pks_turn, requests[pks_index]) && (pks_answer = step))                                 \
                requests[pks_index].answer = pks_answer;                                                               \
        }                                                                                                              \
    }                                                                                                                  \
    pks_end_turns(&pks_turn)
