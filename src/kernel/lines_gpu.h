// ORDER_KEY on a GPU. Keys are spread over PKS_LINES lines, and a work-group takes each line that has packets.
// Its lanes share all that needs no order. src/kernel/lines.rs has the sizes of these types.

// Packets are first linked within their tile, where the search for the next of a line is short.
typedef struct {
    uint first[PKS_LINES]; // inverted, so that 0 is none
    uint line[PKS_TILE], next[PKS_TILE];
    uint listed[PKS_TILE]; // this tile's share of the room for the lines' lists
} pks_tile;

// What `pks_order` starts with. The tiles follow.
typedef struct {
    uint busy_count, listed_count;
    uint is_busy[PKS_LINES], busy[PKS_LINES];
} pks_lines;

#define PKS_ALL_LINES ((global pks_lines *)pks_order)
#define PKS_TILES ((global pks_tile *)(PKS_ALL_LINES + 1))
#define PKS_IN_TILE(field, at) PKS_TILES[(at) / PKS_TILE].field[(at) % PKS_TILE]

PKS_INLINE void pks_join_line(global uint *pks_order, uint index, uint key)
{
    uint line = (uint)hash_add(0, key) % PKS_LINES;
    PKS_IN_TILE(line, index) = line;
    atomic_max(PKS_TILES[index / PKS_TILE].first + line, ~index);
    if (index == 0)
        PKS_ALL_LINES->busy_count = PKS_ALL_LINES->listed_count = 0;
}

PKS_INLINE void pks_link_line(global uint *pks_order, uint index, uint count)
{
    global pks_tile *tile = PKS_TILES + index / PKS_TILE;
    uint start = index - index % PKS_TILE, end = min(count - start, PKS_TILE), at = index - start, line = tile->line[at];
    if (tile->first[line] == ~index && !atomic_xchg(PKS_ALL_LINES->is_busy + line, 1))
        PKS_ALL_LINES->busy[atomic_inc(&PKS_ALL_LINES->busy_count)] = line;
    // Several at a time, so that the loads overlap. Any past the end are stale, and still within the tile.
    uint next = at + 1, equal = 0;
    for (; next < end && !equal; next += 16)
        for (uint step = 0; step < 16; step++)
            equal |= (uint)(tile->line[min(next + step, PKS_TILE - 1)] == line) << step;
    next += pks_lowest_bit(equal) - 16;
    tile->next[at] = equal && next < end ? start + next : ~0u;
}

// A line's packets, in order, are PKS_IN_TILE(listed, start + 0..len).
typedef struct {
    uint start, len;
} pks_line;

// Lists the group's line, and clears it for the next batch. Each lane takes a run of tiles.
PKS_INLINE pks_line pks_list_line(global uint *pks_order, uint count, local uint *shared)
{
    uint lane = get_local_id(0), lanes = get_local_size(0), own = 0;
    bool is_busy = count && get_group_id(0) < PKS_ALL_LINES->busy_count;
    uint line = is_busy ? PKS_ALL_LINES->busy[get_group_id(0)] : 0, tiles = is_busy ? (count - 1) / PKS_TILE + 1 : 0;
    uint from = tiles * lane / lanes, to = tiles * (lane + 1) / lanes;
    for (uint tile = from; tile < to; tile++)
        for (uint index = ~PKS_TILES[tile].first[line]; index != ~0u; index = PKS_TILES[tile].next[index % PKS_TILE])
            own++;
    shared[lane] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint at = 0, len = 0;
    for (uint other = 0; other < lanes; other++) {
        at = other == lane ? len : at;
        len += shared[other];
    }
    if (lane == 0)
        shared[PKS_LINE_LANES] = is_busy ? atomic_add(&PKS_ALL_LINES->listed_count, len) : 0;
    if (lane == 0 && is_busy)
        PKS_ALL_LINES->is_busy[line] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    pks_line listed = {shared[PKS_LINE_LANES], len};
    at += listed.start;
    for (uint tile = from; tile < to && own; tile++) {
        uint index = ~PKS_TILES[tile].first[line];
        PKS_TILES[tile].first[line] = 0;
        for (; index != ~0u; index = PKS_TILES[tile].next[index % PKS_TILE], at++)
            PKS_IN_TILE(listed, at) = index;
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    return listed;
}

#define PKS_OPEN_LINE                                                                                                  \
    local uint pks_shared[PKS_LINE_LANES + 1];                                                                         \
    const pks_line pks_own = pks_list_line(pks_order, pks_count, pks_shared);                                          \
    const uint pks_lane = get_local_id(0), pks_lanes = get_local_size(0)
#define PKS_IN_LINE(at) PKS_IN_TILE(listed, pks_own.start + (at))

// One lane does everything.
#define PKS_EACH_PACKET_IN_LINE(index)                                                                                 \
    PKS_OPEN_LINE;                                                                                                     \
    for (uint pks_at = 0, index; pks_lane == 0 && pks_at < pks_own.len && (index = PKS_IN_LINE(pks_at), true); pks_at++)

// Each lane takes up a packet, and does what is under PKS_IN_TURN after the lanes before it.
// Lanes that are left over take up the line's last packet too, and get no turn.
#define PKS_EACH_PACKET_BY_TURNS(index)                                                                                \
    PKS_OPEN_LINE;                                                                                                     \
    for (uint pks_from = 0, index;                                                                                     \
         pks_from < pks_own.len && (index = PKS_IN_LINE(min(pks_from + pks_lane, pks_own.len - 1)), true);             \
         pks_from += pks_lanes)
#define PKS_IN_TURN                                                                                                    \
    barrier(CLK_GLOBAL_MEM_FENCE);                                                                                     \
    for (uint pks_whose = 0; pks_whose < min(pks_own.len - pks_from, pks_lanes);                                       \
         barrier(CLK_GLOBAL_MEM_FENCE), pks_whose++)                                                                   \
        if (pks_whose == pks_lane)

enum { PKS_MOST_GATHERED = 128, PKS_STEPS_AT_ONCE = 4 };

// Whether the next few requests are all for the key that is held.
PKS_INLINE bool pks_key_goes_on(const map_turn *turn, local const map_request *next)
{
    ulong differs = 0;
    for (uint at = 0; at < PKS_STEPS_AT_ONCE; at++)
        differs |= next[at].pks_key ^ turn->pks_held;
    return (differs == 0) & (turn->pks_held != 0);
}

// Answers a batch's requests. `step` is the call to the MAP_STEP, which uses `pks_turn` and `pks_index`.
// The lanes gather them, each with its index for an answer, so the one that steps waits for no memory while the key
// stays the same. It then takes several steps with no branch between them, which lets their work overlap.
#define PKS_TAKE_TURNS(requests, step)                                                                                 \
    PKS_OPEN_LINE;                                                                                                     \
    local map_request pks_gathered[PKS_MOST_GATHERED];                                                                 \
    map_turn pks_turn = {0};                                                                                           \
    for (uint pks_from = 0; pks_from < pks_own.len; pks_from += PKS_MOST_GATHERED) {                                   \
        uint pks_len = min(pks_own.len - pks_from, (uint)PKS_MOST_GATHERED);                                           \
        for (uint pks_at = pks_lane; pks_at < pks_len; pks_at += pks_lanes) {                                          \
            uint pks_index = PKS_IN_LINE(pks_from + pks_at);                                                           \
            pks_gathered[pks_at] = requests[pks_index];                                                                \
            pks_gathered[pks_at].answer = pks_index;                                                                   \
        }                                                                                                              \
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);                                                           \
        for (uint pks_at = 0; pks_lane == 0 && pks_at < pks_len; pks_at++) {                                           \
            pks_turn.pks_is_held = true;                                                                               \
            while (pks_at + PKS_STEPS_AT_ONCE <= pks_len && pks_key_goes_on(&pks_turn, pks_gathered + pks_at))         \
                _Pragma("unroll") for (uint pks_step = 0; pks_step < PKS_STEPS_AT_ONCE; pks_step++, pks_at++) {        \
                    uint pks_index = pks_gathered[pks_at].answer;                                                      \
                    pks_begin_turn(&pks_turn, pks_gathered[pks_at]);                                                   \
                    requests[pks_index].answer = step;                                                                 \
                }                                                                                                      \
            pks_turn.pks_is_held = false;                                                                              \
            if (pks_at < pks_len && pks_begin_turn(&pks_turn, pks_gathered[pks_at])) {                                 \
                uint pks_index = pks_gathered[pks_at].answer;                                                          \
                requests[pks_index].answer = step;                                                                     \
            }                                                                                                          \
        }                                                                                                              \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                                  \
    }                                                                                                                  \
    pks_end_turns(&pks_turn)
