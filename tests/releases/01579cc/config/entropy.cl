#include "pktsieve.h"

#ifndef LANES
#define LANES 32
#endif

// log2(x) in 65536ths, for x from 1 on. Integers give the same result on every device, which log2() does not.
static uint fixed_log2(uint x)
{
    uint result = 31 - clz(x);
    ulong mantissa = (ulong)x << clz(x); // from 1 to 2, with 31 bits behind the point
    for (uint bit = 0; bit < 16; bit++) {
        mantissa = mantissa * mantissa >> 31;
        uint carry = (uint)(mantissa >> 32);
        result = result << 1 | carry;
        mantissa >>= carry;
    }
    return result;
}

WORK_RANGE(PACKETS * LANES)
WORK_GROUP(LANES)
TUNE(LANES, "8 16 32 64 128")
DEFAULT(above, 7000)
RANGE(above, 0, 8000)
OUTPUT(millibits)
PER_FLOW

/// Matches payloads of high entropy, such as encrypted or compressed ones. A work-group takes each packet.
kernel void entropy(const packet_batch *batch,
                    /// In thousandths of a bit for each byte. A payload of n bytes has at most log2(n) bits.
                    uint above,
                    /// Each packet's entropy, in the same unit.
                    global ushort *millibits)
{
    local uint counts[256];
    local ulong sums[LANES];
    global const uchar *local payload;
    local uint length;
    uint index = get_group_id(0), lane = get_local_id(0);

    if (lane == 0) {
        packet pkt;
        batch_parse(batch, index, &pkt);
        payload = pkt.payload;
        length = batch_sees(batch, index) ? pkt.payload_len : 0;
    }
    for (uint value = lane; value < 256; value += LANES)
        counts[value] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint at = lane; at < length; at += LANES)
        atomic_inc(&counts[payload[at]]);
    barrier(CLK_LOCAL_MEM_FENCE);

    ulong sum = 0;
    for (uint value = lane; value < 256; value += LANES)
        if (counts[value] > 1)
            sum += (ulong)counts[value] * fixed_log2(counts[value]);
    sums[lane] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (lane == 0 && length > 0) {
        ulong bits = (ulong)length * fixed_log2(length);
        for (uint other = 0; other < LANES; other++)
            bits -= sums[other];
        uint result = (uint)(bits * 1000 / length >> 16);
        millibits[index] = result;
        batch_verdict(batch, index, result > above ? MATCH(0) : NEXT);
    }
}
