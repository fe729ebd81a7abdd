// Copies of streams' bytes, in pages of a store that all streams share.
//
// A page is found by hashing its stream and number to two buckets, so streams own nothing that has to be freed. A new
// page takes the place of the least needed one there, but never of one that this batch has used: the batch's later
// launches rely on those. Work-items race for the headers alone. Whoever has stamped one has its page.

enum { PKS_PAGE = 512, PKS_PAGE_WAYS = 16 };

typedef struct {
    ulong tag;
    ulong held[PKS_PAGE / 64]; // a bit for each byte
    ulong words[PKS_PAGE / 8];
} pks_page;

// A header is 16 bits of the tag, the page's need (2 bits), and the clock at its last use.
typedef struct pks_page_bucket {
    ulong headers[PKS_PAGE_WAYS];
    pks_page pages[PKS_PAGE_WAYS];
} pks_page_bucket;
PKS_ASSERT_SIZE(pks_page_bucket, PKS_PAGE_BUCKET_SIZE);

enum {
    PKS_UNUSED,
    PKS_SPARE,   // acknowledged, or over its flow's cap
    PKS_HISTORY, // needed only if its bytes are sent again
    PKS_EDGE,    // next to bytes that are still to come
};
enum { PKS_NEED_SHIFT = 46, PKS_PRINT_SHIFT = 48 };
#define PKS_CLOCK_MASK ((1ul << PKS_NEED_SHIFT) - 1)

// A way to one stream's pages, which remembers the last.
typedef struct {
    global pks_page_bucket *store;
    global pks_flow_globals *globals;
    uint buckets;
    ulong stream, clock, stale_after;
    // Pages that end after `solid_from` and by one of the other two are spare or history. The rest are edges.
    ulong solid_from, spare_to, history_to;
    ulong number, header;
    global ulong *header_at;
    global pks_page *page;
} pks_pager;

// Pages go stale after two time-outs, as a live stream's end is marked only every half, and at its flow's next packet.
PKS_INLINE pks_pager pks_open_pages(const pks_flows *flows, ulong stream)
{
    pks_pager pager = {.store = flows->pages, .globals = flows->globals, .buckets = flows->settings.page_buckets,
                       .stream = stream, .clock = flows->globals->clock,
                       .stale_after = flows->settings.tcp_timeout / 500, .number = ULONG_MAX};
    return pager;
}

// Reads what another work-item may be changing.
PKS_INLINE ulong pks_peek(global ulong *at)
{
#ifdef PKS_SIMULATED
    return atom_add(at, 0);
#else
    return *(volatile global ulong *)at;
#endif
}

PKS_INLINE ulong pks_page_tag(const pks_pager *pager, ulong number) { return hash_add(pager->stream, number); }

PKS_INLINE global pks_page_bucket *pks_page_choice(const pks_pager *pager, ulong tag, uint choice)
{
    return pager->store + pks_bucket_of(choice ? tag << 16 : tag << 40, pager->buckets);
}

PKS_INLINE ulong pks_page_header(const pks_pager *pager, ulong tag, ulong number)
{
    ulong end = (number + 1) * PKS_PAGE;
    ulong need = end <= pager->solid_from  ? PKS_EDGE
                 : end <= pager->spare_to   ? PKS_SPARE
                 : end <= pager->history_to ? PKS_HISTORY
                                            : PKS_EDGE;
    return tag >> PKS_PRINT_SHIFT << PKS_PRINT_SHIFT | need << PKS_NEED_SHIFT | (pager->clock & PKS_CLOCK_MASK);
}

// The page, or 0. Outside the launch that plans, it must be one that the batch has used.
PKS_INLINE global pks_page *pks_find_page(pks_pager *pager, ulong number)
{
    if (number == pager->number)
        return pager->page;
    ulong tag = pks_page_tag(pager, number);
    pager->number = number;
    pager->page = 0;
    uint alike = 0;
#pragma unroll
    for (uint way = 0; way < 2 * PKS_PAGE_WAYS; way++) {
        ulong header = pks_peek(pks_page_choice(pager, tag, way / PKS_PAGE_WAYS)->headers + way % PKS_PAGE_WAYS);
        alike |= (uint)((header ^ tag) >> PKS_PRINT_SHIFT == 0) << way;
    }
    for (; alike && !pager->page; alike &= alike - 1) {
        uint way = pks_lowest_bit(alike);
        global pks_page_bucket *bucket = pks_page_choice(pager, tag, way / PKS_PAGE_WAYS);
        pager->header_at = bucket->headers + way % PKS_PAGE_WAYS;
        pager->header = pks_peek(pager->header_at);
        global pks_page *page = bucket->pages + way % PKS_PAGE_WAYS;
        if (pks_peek(&page->tag) == tag && (pager->header ^ tag) >> PKS_PRINT_SHIFT == 0)
            pager->page = page;
    }
    return pager->page;
}

// The page, kept for the rest of the batch and marked with its present need; or 0.
static inline global pks_page *pks_use_page(pks_pager *pager, ulong number)
{
    if (!pks_find_page(pager, number))
        return 0;
    ulong header = pks_page_header(pager, pks_page_tag(pager, number), number);
    if (header != pager->header && atom_cmpxchg(pager->header_at, pager->header, header) != pager->header)
        pager->page = 0;
    pager->header = header;
    return pager->page;
}

// A page that could be given up.
typedef struct {
    ulong header, rank; // the highest rank goes first, and 0 never
    uint way, load;     // the load is the whole bucket's
} pks_victim;

PKS_INLINE pks_victim pks_pick_victim(const pks_pager *pager, global pks_page_bucket *bucket)
{
    pks_victim best = {0, 0, 0, 0};
#pragma unroll
    for (uint way = 0; way < PKS_PAGE_WAYS; way++) {
        ulong header = pks_peek(bucket->headers + way), age = (pager->clock - header) & PKS_CLOCK_MASK;
        uint need = min((uint)(header >> PKS_NEED_SHIFT) & 3, age > pager->stale_after ? (uint)PKS_SPARE : 3u);
        ulong rank = age ? (ulong)(PKS_EDGE - need) << PKS_NEED_SHIFT | age : 0;
        best.load += need * need * need;
        best.header = rank > best.rank ? header : best.header;
        best.way = rank > best.rank ? way : best.way;
        best.rank = max(rank, best.rank);
    }
    return best;
}

// Starts a page that the stream does not have. Returns 0 if the batch has used all that it could replace.
static inline global pks_page *pks_add_page(pks_pager *pager, ulong number)
{
    ulong tag = pks_page_tag(pager, number);
    pager->number = number;
    pager->header = pks_page_header(pager, tag, number);
    pager->page = 0;
    while (!pager->page) {
        pks_victim first = pks_pick_victim(pager, pks_page_choice(pager, tag, 0));
        pks_victim second = pks_pick_victim(pager, pks_page_choice(pager, tag, 1));
        // Of two that are equally needed, the emptier bucket's goes, so that edges spread evenly.
        bool is_tie = first.rank && second.rank && (first.rank ^ second.rank) >> PKS_NEED_SHIFT == 0;
        bool takes_second = is_tie ? second.load < first.load : second.rank > first.rank;
        pks_victim victim = takes_second ? second : first;
        if (!victim.rank)
            return 0;
        if ((victim.header >> PKS_NEED_SHIFT & 3) == PKS_EDGE) {
            atom_max(&pager->globals->newest_lost, pager->clock - (victim.rank & PKS_CLOCK_MASK));
            mem_fence(CLK_GLOBAL_MEM_FENCE);
        }
        global pks_page_bucket *bucket = pks_page_choice(pager, tag, takes_second);
        pager->header_at = bucket->headers + victim.way;
        if (atom_cmpxchg(pager->header_at, victim.header, pager->header) == victim.header)
            pager->page = bucket->pages + victim.way;
    }
    atom_xchg(&pager->page->tag, tag);
    for (uint word = 0; word < PKS_PAGE / 64; word++)
        pager->page->held[word] = 0;
    return pager->page;
}

// Whether an edge that was used at this time or later may have been taken.
PKS_INLINE bool pks_may_have_lost(const pks_pager *pager, ulong since)
{
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    return pks_peek(&pager->globals->newest_lost) >= since;
}

// Marks the pages of [from, to) with their present need.
PKS_INLINE void pks_review_pages(pks_pager *pager, ulong from, ulong to)
{
    for (ulong number = from / PKS_PAGE; number < to / PKS_PAGE; number++)
        pks_use_page(pager, number);
}
