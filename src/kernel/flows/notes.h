// What a filter remembers of each flow, and verdicts that hold for the rest of one.
//
// Most filters see a batch's packets side by side. Their matches race for their flow's leader, where the earliest
// wins, and the next launch gives its verdict to the flow's later packets. So no packet waits for another.

// For one slot. The mark is twice the flow's generation, and one more once the verdict holds.
typedef struct {
    ulong mark;
    verdict lasting;
} pks_note;
PKS_ASSERT_SIZE(pks_note, PKS_NOTE_SIZE);

enum { PKS_OVERTAKING_FLOWS = 4 };

PKS_INLINE ulong pks_mark_of(global const pks_tracked *it) { return (ulong)it->answer.generation << 1; }

PKS_INLINE bool pks_is_stuck(global const pks_note *notes, global const pks_tracked *it)
{
    return notes[it->answer.slot].mark == (pks_mark_of(it) | 1);
}

// Returns whether the filter meets this flow for the first time.
PKS_INLINE bool pks_meet(global pks_note *notes, global const pks_tracked *it)
{
    bool is_new = (notes[it->answer.slot].mark & ~1ul) != pks_mark_of(it);
    if (is_new)
        notes[it->answer.slot].mark = pks_mark_of(it);
    return is_new;
}

PKS_INLINE void pks_stick(global pks_note *notes, global const pks_tracked *it)
{
    global pks_note *note = notes + it->answer.slot;
    // Another lane may be reading it, or have given it to a later flow meanwhile.
    if (PKS_LIVE && (uint)(note->mark >> 1) - it->answer.generation - 1 < PKS_OVERTAKING_FLOWS)
        return;
    note->lasting = it->result;
    if (PKS_LIVE)
        atom_xchg(&note->mark, pks_mark_of(it) | 1);
    else
        note->mark = pks_mark_of(it) | 1;
}

// Starts a packet's record for one filter. Returns whether the filter is to be called.
PKS_INLINE bool pks_is_open(global const pks_note *notes, global pks_tracked *it, bool is_seen, bool sticks)
{
    bool is_settled = sticks && pks_is_stuck(notes, it);
    it->is_seen = is_seen;
    it->is_settled = is_settled;
    it->result = is_settled ? notes[it->answer.slot].lasting : NEXT;
    return is_seen && !is_settled;
}

// Whether pks_act will take this for a match.
PKS_INLINE bool pks_is_match(verdict v, bool invert)
{
    return PKS_KIND(v) - PKS_FORWARD <= PKS_STEER - PKS_FORWARD || (v != NEXT) != invert;
}

// The greatest entry is the earliest packet of the latest filter, so the leader needs no clearing between filters.
enum { PKS_PACKET_BITS = 26, PKS_LAST_PACKET = (1 << PKS_PACKET_BITS) - 1 };

PKS_INLINE void pks_note_match(const pks_flows *flows, uint index, uint filter)
{
    global pks_tracked *leader = flows->tracked + flows->tracked[index].answer.leader;
    atomic_max(&leader->first_match, filter << PKS_PACKET_BITS | (PKS_LAST_PACKET - index));
}

// The packet's verdict. Returns whether an earlier packet of its flow has settled that.
PKS_INLINE bool pks_recall(const pks_flows *flows, global pks_note *notes, uint index, uint filter, verdict *result)
{
    global const pks_tracked *it = flows->tracked + index, *leader = flows->tracked + it->answer.leader;
    uint entry = leader->first_match;
    uint first = entry && entry >> PKS_PACKET_BITS == filter ? PKS_LAST_PACKET - (entry & PKS_LAST_PACKET) : UINT_MAX;
    if (first == index && !(leader->answer.flags & PKS_IS_SUPERSEDED))
        pks_stick(notes, it);
    *result = flows->tracked[min(first, index)].result;
    return it->is_settled || first < index;
}

// Counts the packet's fault, and returns whether it is dropped for it.
PKS_INLINE bool pks_is_refused(const pks_flows *flows, uint fault, bool enforces, global statistic *conflicts,
                               global statistic *past_cap, global statistic *midstream)
{
    if (fault)
        counter_add(fault == PKS_CONFLICT ? conflicts : fault == PKS_PAST_CAP ? past_cap : midstream, 1);
    return enforces && (fault == PKS_CONFLICT || (fault == PKS_PAST_CAP && flows->settings.drops_past_cap) ||
                        (fault == PKS_MIDSTREAM && flows->settings.drops_midstream));
}
