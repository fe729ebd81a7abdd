// Runs of a stream's held bytes: measuring, comparing, adding and copying them.

// Where the held bytes that start at `at` end, or `limit`.
PKS_INLINE ulong pks_held_until(pks_pager *pager, ulong at, ulong limit)
{
    while (at < limit) {
        global pks_page *page = pks_use_page(pager, at / PKS_PAGE);
        ulong gaps = page ? ~page->held[at % PKS_PAGE / 64] >> at % 64 : 1;
        if (gaps)
            return min(at + pks_lowest_bit(gaps), limit);
        at += 64 - at % 64;
    }
    return limit;
}

// Where the held bytes that end at `at` start, or `limit`.
PKS_INLINE ulong pks_held_since(pks_pager *pager, ulong at, ulong limit)
{
    while (at > limit) {
        ulong last = at - 1;
        global pks_page *page = pks_use_page(pager, last / PKS_PAGE);
        ulong gaps = page ? ~page->held[last % PKS_PAGE / 64] << (63 - last % 64) : ~0ul;
        if (gaps)
            return max(at - clz(gaps), limit);
        at = last - last % 64;
    }
    return limit;
}

// The bits of [at, to) in the word that has `at`.
PKS_INLINE ulong pks_held_bits(ulong at, ulong to) { return ~0ul >> (64 - min(to - at, 64ul)) << at % 64; }

PKS_INLINE ulong pks_page_end(ulong at) { return (at / PKS_PAGE + 1) * PKS_PAGE; }

// Whether any byte of [from, to), which lies in this page, is held.
PKS_INLINE bool pks_page_has_any(global const pks_page *page, ulong from, ulong to)
{
    ulong found = 0;
    for (ulong at = from; at < to; at += 64 - at % 64)
        found |= page->held[at % PKS_PAGE / 64] & pks_held_bits(at, to);
    return found != 0;
}

// Whether any byte that is held of [from, to) is not the one in `bytes`.
static inline bool pks_held_differs(pks_pager *pager, ulong from, ulong to, global const uchar *bytes)
{
    for (ulong at = from; at < to; at += 8 - at % 8) {
        global pks_page *page = pks_use_page(pager, at / PKS_PAGE);
        if (!page)
            continue;
        uchar bits = (uchar)((page->held[at % PKS_PAGE / 64] & pks_held_bits(at, to)) >> (at % 64 & ~7));
        ulong mask = as_ulong(((uchar8)bits & (uchar8)(1, 2, 4, 8, 16, 32, 64, 128)) != (uchar8)0);
        if ((page->words[at % PKS_PAGE / 8] ^ pks_load8(bytes + (at - from)) << 8 * (at % 8)) & mask)
            return true;
    }
    return false;
}

// Marks [from, to) as held, and returns how far there was room. The stream has no page past the one with `top - 1`.
PKS_INLINE ulong pks_hold(pks_pager *pager, ulong from, ulong to, ulong top, uint *added)
{
    for (ulong at = from; at < to;) {
        global pks_page *page = at - at % PKS_PAGE < top ? pks_use_page(pager, at / PKS_PAGE) : 0;
        bool is_new = !page;
        page = is_new ? pks_add_page(pager, at / PKS_PAGE) : page;
        if (!page)
            return at;
        *added += is_new;
        for (ulong end = min(to, pks_page_end(at)); at < end; at += 64 - at % 64) {
            global ulong *held = page->held + at % PKS_PAGE / 64;
            // Only the ends can have other bits, and a GPU would wait for each load.
            ulong bits = pks_held_bits(at, to);
            *held = is_new || bits == ~0ul ? bits : *held | bits;
        }
    }
    return to;
}

enum { PKS_CHUNK = 16 };

// A piece allows for loads that pass its end, and a page does not.
PKS_INLINE void pks_copy_chunk(global uchar *to, global const uchar *from, uint len, bool is_from_piece)
{
#ifdef PKS_WIDE
    // A GPU would move the vector byte by byte.
    if (is_from_piece && len == PKS_CHUNK && (size_t)to % 8 == 0) {
        ulong low = pks_load8(from), high = pks_load8(from + 8);
        ((global ulong *)to)[0] = low;
        ((global ulong *)to)[1] = high;
        return;
    }
#endif
    if (len == PKS_CHUNK)
        vstore16(vload16(0, from), 0, to);
    else
        for (uint at = 0; at < len; at++)
            to[at] = from[at];
}

PKS_INLINE void pks_copy(global uchar *to, global const uchar *from, uint len, bool is_from_piece, uint lane, uint lanes)
{
    for (uint at = lane * PKS_CHUNK; at < len; at += lanes * PKS_CHUNK)
        pks_copy_chunk(to + at, from + at, min(len - at, (uint)PKS_CHUNK), is_from_piece);
}

// Copies a lane's share of `len` held bytes into their pages, or out of them.
static inline void pks_transfer(pks_pager *pager, ulong from, uint len, global uchar *bytes, bool is_write, uint lane,
                                uint lanes)
{
    // A lone lane takes a page at a time.
    ulong step = lanes == 1 ? PKS_PAGE : PKS_CHUNK, to = from + len;
    for (ulong chunk = (from & -step) + lane * step; len && chunk < to; chunk += lanes * step) {
        ulong at = max(chunk, from);
        global pks_page *page = pks_find_page(pager, at / PKS_PAGE);
        if (!page)
            continue;
        global uchar *held = (global uchar *)page->words + at % PKS_PAGE, *loose = bytes + (at - from);
        pks_copy(is_write ? held : loose, is_write ? loose : held, (uint)(min(chunk + step, to) - at), is_write, 0, 1);
    }
}

PKS_INLINE void pks_write_held(pks_pager *pager, ulong from, uint len, global const uchar *bytes, uint lane, uint lanes)
{
    pks_transfer(pager, from, len, (global uchar *)bytes, true, lane, lanes);
}

PKS_INLINE void pks_read_held(pks_pager *pager, ulong from, uint len, global uchar *bytes, uint lane, uint lanes)
{
    pks_transfer(pager, from, len, bytes, false, lane, lanes);
}

// A big-endian number of `len` held bytes.
static inline uint pks_held_number(pks_pager *pager, ulong from, uint len)
{
    uint number = 0;
    for (ulong at = from; at < from + len; at++) {
        global pks_page *page = pks_find_page(pager, at / PKS_PAGE);
        number = number << 8 | (page ? ((global const uchar *)page->words)[at % PKS_PAGE] : 0);
    }
    return number;
}
