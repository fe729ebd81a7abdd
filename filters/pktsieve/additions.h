// The entries that `ctl list add` has given a table since it was compiled. src/filter/additions.rs writes them.
//
// They form a small table of the same kind behind the large one, whose rules follow that one's.

typedef struct __attribute__((aligned(64))) {
    uint is_used, first_rule;
} pks_additions;

// Their table, or 0 if there are none. Only the daemon's tables have room for any.
PKS_INLINE global const void *pks_additions_to(global const void *table, uint *first_rule)
{
#if defined(PKS_LIVE) && PKS_LIVE
    ulong offset = ((global const ulong *)table)[-2];
    global const pks_additions *additions = (global const pks_additions *)((global const uchar *)table + offset);
    if (offset && additions->is_used) {
        *first_rule = additions->first_rule;
        return additions + 1;
    }
#endif
    return 0;
}

// A loop, so that the search is compiled once. It declares `first_rule`, which a part's rules count from.
#define PKS_EACH_PART(type, part, table)                                                                               \
    uint first_rule = 0;                                                                                               \
    for (global const type *part = table; part; part = part == table ? pks_additions_to(table, &first_rule) : 0)
