// Two stages: `score` runs a small neural network on each packet, and `decide` acts on the scores.
#include "pktsieve.h"

// An input is the share, in 256ths, of the payload's first bytes that lie in one range of 32 values.
// Each hidden unit has a weight for each input, a bias, and its weight in the score. Weights are in 256ths.
enum { INPUTS = 8, UNIT = 10, WEIGHTS = 40, FIRST_BYTES = 255 };

SHARED(scores)
OUTPUT(scores)

LENGTH(weights, WEIGHTS)
LENGTH(nearby, WEIGHTS)
PER_FLOW

/// Scores payloads with one hidden layer, in integers so that every device agrees.
kernel void score(const packet_batch *batch,
                  /// Four hidden units, one after another.
                  global const short *weights,
                  /// The work-group's copy of them.
                  local short *nearby,
                  global int *scores)
{
    for (uint at = get_local_id(0); at < WEIGHTS; at += get_local_size(0))
        nearby[at] = weights[at];
    barrier(CLK_LOCAL_MEM_FENCE);

    uint index = get_global_id(0);
    if (batch_sees(batch, index)) {
        packet pkt;
        batch_parse(batch, index, &pkt);
        int length = min(pkt.payload_len, (uint)FIRST_BYTES);
        ulong counts = 0; // a byte for each input
        for (int at = 0; at < length; at++)
            counts += 1ul << 8 * (pkt.payload[at] / 32);

        long total = 0;
        for (local const short *unit = nearby; unit < nearby + WEIGHTS; unit += UNIT) {
            int sum = unit[INPUTS] * 256;
            for (int input = 0; input < INPUTS; input++)
                sum += unit[input] * ((int)(counts >> 8 * input & 255) * 256 / max(length, 1));
            total += (long)(max(sum, 0) / 256) * unit[INPUTS + 1];
        }
        scores[index] = (int)(total / 256);
    }
}

/// Matches packets that an earlier stage has scored above a threshold.
FILTER decide(const packet *pkt, int above, global const int *scores)
{
    return *scores > above ? MATCH(0) : NEXT;
}
