#include "pktsieve.h"

HEADERS_ONLY
DEFAULT(by, "bytes")
CHOICES(by, "bytes packets")
DEFAULT(side, "src")
CHOICES(side, "src dst")
DEFAULT(prefix4, 32)
RANGE(prefix4, 0, 32)
DEFAULT(prefix6, 128)
RANGE(prefix6, 0, 128)
DEFAULT(counters, 262144)
RANGE(counters, 4, 1000000000)
LENGTH(sketch, counters)
LENGTH(talkers, 16384)
LENGTH(ballots, 16384)
SCRATCH(standing)

// Each batch takes three passes, in none of which a packet waits for another. First the sketch counts. Then each
// address stands for two seats in `talkers`, if it outweighs their holders. Last, one packet takes each seat.

enum { TOP_TALKERS_BY_BYTES, TOP_TALKERS_BY_PACKETS };
enum { TOP_TALKERS_SRC, TOP_TALKERS_DST };
enum { TOP_TALKERS_SEATS_EACH = 2, TOP_TALKERS_SEATS = 16384 };

static talker top_talkers_identify(const packet *pkt, uint side, uint prefix4, uint prefix6)
{
    uint bits = pkt->ip_version == 4 ? 96 + prefix4 : prefix6;
    talker who = {address_prefix(side == TOP_TALKERS_SRC ? pkt->src : pkt->dst, bits), 0, 128 - bits};
    return who;
}

static uint top_talkers_seat(ulong key, uint choice)
{
    return (uint)(key >> 32 * choice) % (TOP_TALKERS_SEATS / TOP_TALKERS_SEATS_EACH) * TOP_TALKERS_SEATS_EACH + choice;
}

// Sorts by the count's size and first 34 bits, then by the packet's place in the batch, which no other shares.
static ulong top_talkers_ballot(ulong count, uint index)
{
    ulong zeroes = clz(count);
    return (63 - zeroes) << 58 | count << zeroes >> 30 << 24 | index;
}

PREPASS top_talkers_count(const packet *pkt, uint by, uint side, uint prefix4, uint prefix6, secret seed,
                          global ulong *sketch)
{
    if (!pkt->ip_version)
        return;
    ulong key = hash_address(seed, top_talkers_identify(pkt, side, prefix4, prefix6).addr);
    sketch_add(sketch, key, by == TOP_TALKERS_BY_BYTES ? pkt->wire_len : 1);
}

PREPASS top_talkers_stand(const packet *pkt, uint side, uint prefix4, uint prefix6, secret seed, global ulong *sketch,
                          global talker *talkers, global ulong *ballots, global ulong *standing)
{
    if (!pkt->ip_version)
        return;
    ulong key = hash_address(seed, top_talkers_identify(pkt, side, prefix4, prefix6).addr);
    ulong count = sketch_estimate(sketch, key), ballot = top_talkers_ballot(max(count, 1ul), pkt->index);
    for (uint choice = 0; choice < TOP_TALKERS_SEATS_EACH; choice++) {
        uint seat = top_talkers_seat(key, choice);
        if (count > talkers[seat].count && atom_max(ballots + seat, ballot) < ballot)
            *standing = count;
    }
}

/// Finds the addresses that send or receive the most, for the summary. Matches nothing.
///
/// Counts come from a sketch in fixed memory: they are never too low, and seldom more than slightly high.
FILTER top_talkers(const packet *pkt,
                   /// What is counted. Bytes are those of the whole frame.
                   uint by,
                   /// The address that a packet counts for.
                   uint side,
                   /// IPv4 addresses that agree in this many bits count as one.
                   uint prefix4,
                   /// IPv6 addresses that agree in this many bits count as one.
                   uint prefix6,
                   /// The size of the sketch, at 8 bytes each. 99.6% of counts are within 16 / counters of all traffic.
                   uint counters,
                   /// Seeds the hash. Set it only to repeat a run's counts to the last digit.
                   secret seed,
                   /// The heaviest addresses and their counts.
                   global talker *talkers,
                   /// The count-min sketch.
                   global ulong *sketch,
                   /// Working space, zero between batches.
                   global ulong *ballots,
                   global ulong *standing)
{
    if (!*standing)
        return NEXT;
    talker who = top_talkers_identify(pkt, side, prefix4, prefix6);
    who.count = *standing;
    ulong key = hash_address(seed, who.addr), ballot = top_talkers_ballot(who.count, pkt->index);
    for (uint choice = 0; choice < TOP_TALKERS_SEATS_EACH; choice++) {
        uint seat = top_talkers_seat(key, choice);
        if (atom_cmpxchg(ballots + seat, ballot, 0ul) == ballot)
            talkers[seat] = who;
    }
    return NEXT;
}
