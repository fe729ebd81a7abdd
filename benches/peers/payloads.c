#define _GNU_SOURCE
#include "payloads.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TCP = 6, UDP = 17, END_LEN = 18, LEAST_RECORD = RECORD_HEADER + 42 };
static const char REMEDY[] = "use one from `pktsieve bench --folder`";

// Each end is an address and a port, the lesser first.
struct key {
    uint8_t ends[2][END_LEN], protocol;
};

struct flow {
    struct key key;
    bool has_begun[2], has_new_syn[2];
    uint32_t first_seq[2], new_seq[2];
};

static struct flow *flows;
// Each holds a flow's index and 1.
static uint32_t *slots;
static size_t slot_count;

static uint32_t big_endian(const uint8_t *bytes, int len)
{
    return len ? big_endian(bytes, len - 1) << 8 | bytes[len - 1] : 0;
}

static uint32_t *slot_of(const struct key *key)
{
    uint64_t words[5] = {0}, hash = 0;
    memcpy(words, key, sizeof *key);
    for (int i = 0; i < 5; i++)
        hash = (hash ^ hash >> 29 ^ words[i]) * 0x9e3779b97f4a7c15;
    size_t at = (hash >> 32) % slot_count;
    while (slots[at] && memcmp(&flows[slots[at] - 1].key, key, sizeof *key))
        at = (at + 1) % slot_count;
    return &slots[at];
}

static void follow(struct payloads *found, struct payload *payload, const struct key *key, const uint8_t *tcp)
{
    uint32_t *slot = slot_of(key), is_syn = !!(payload->flags & SYN), side = payload->direction;
    if (!*slot)
        flows[(*slot = ++found->flows) - 1].key = *key;
    struct flow *flow = &flows[*slot - 1];
    uint32_t seq = payload->is_tcp ? big_endian(tcp + 4, 4) + is_syn : 0;
    // A flow starts anew when one end answers a new SYN from the other.
    bool is_new = flow->has_begun[side] ? seq != flow->first_seq[side] : flow->has_begun[!side];
    if (is_syn && !(payload->flags & ACK) && is_new) {
        flow->has_new_syn[side] = true, flow->new_seq[side] = seq;
    } else if (is_syn && flow->has_new_syn[!side] && big_endian(tcp + 8, 4) == flow->new_seq[!side]) {
        struct flow next = {.key = *key};
        next.has_begun[!side] = true, next.first_seq[!side] = flow->new_seq[!side];
        *(flow = &flows[(*slot = ++found->flows) - 1]) = next;
    }
    if (!flow->has_begun[side] && (is_syn || payload->len))
        flow->has_begun[side] = true, flow->first_seq[side] = seq;
    payload->flow = *slot - 1;
    payload->position = payload->is_tcp ? (int32_t)(seq - flow->first_seq[side]) : 0;
}

static void add(struct payloads *found, const uint8_t *frame, size_t len, bool by_flow)
{
    const uint8_t *ip = frame + 14;
    bool is_v4 = big_endian(frame + 12, 2) == 0x0800;
    size_t header = 14 + (is_v4 ? (ip[0] & 15) * 4 : 40), address_len = is_v4 ? 4 : 16;
    size_t end = is_v4 ? 14 + big_endian(ip + 2, 2) : header + big_endian(ip + 4, 2);
    uint8_t protocol = ip[is_v4 ? 9 : 6];
    if ((protocol != TCP && protocol != UDP) || header + (protocol == TCP ? 20 : 8) > len)
        fail("the capture has more than TCP and UDP", REMEDY);
    size_t start = header + (protocol == TCP ? (frame[header + 12] >> 4) * 4 : 8);
    end = end < len && end >= header ? end : len;
    struct payload *payload = &found->all[found->count];
    *payload = (struct payload){(const char *)frame + start, found->count++, .len = end > start ? end - start : 0,
                                .is_tcp = protocol == TCP, .flags = protocol == TCP ? frame[header + 13] : 0};
    if (!by_flow)
        return;
    uint8_t ends[2][END_LEN] = {0};
    for (int i = 0; i < 2; i++) {
        memcpy(ends[i], frame + header + 2 * i, 2);
        memcpy(ends[i] + 2, ip + (is_v4 ? 12 : 8) + address_len * i, address_len);
    }
    struct key key = {.protocol = protocol};
    payload->direction = memcmp(ends[0], ends[1], END_LEN) > 0;
    for (int i = 0; i < 2; i++)
        memcpy(key.ends[i ^ payload->direction], ends[i], END_LEN);
    follow(found, payload, &key, frame + header);
}

static int in_stream_order(const void *first, const void *second)
{
    const struct payload *a = first, *b = second;
    if (a->direction != b->direction)
        return a->direction - b->direction;
    return a->position != b->position ? (a->position > b->position) * 2 - 1 : (a->number > b->number) * 2 - 1;
}

static void group(struct payloads *found)
{
    struct payload *grouped = allocate(found->count, sizeof *grouped);
    size_t *starts = found->starts = allocate(found->flows + 1, sizeof *starts);
    for (size_t i = 0; i < found->count; i++)
        starts[found->all[i].flow]++;
    for (size_t flow = 0; flow < found->flows; flow++)
        starts[flow + 1] += starts[flow];
    for (size_t i = found->count; i--;)
        grouped[--starts[found->all[i].flow]] = found->all[i];
    for (size_t flow = 0; flow < found->flows; flow++)
        qsort(grouped + starts[flow], starts[flow + 1] - starts[flow], sizeof *grouped, in_stream_order);
    free(found->all);
    found->all = grouped;
}

struct payloads read_payloads(const char *path, bool by_flow)
{
    int file = open(path, O_RDONLY);
    size_t len = lseek(file, 0, SEEK_END);
    const uint8_t *capture = file < 0 ? MAP_FAILED : mmap(NULL, len, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0);
    if (capture == MAP_FAILED)
        fail(path, strerror(errno));
    if (len < FILE_HEADER || big_endian(capture, 4) != 0xd4c3b2a1)
        fail(path, REMEDY);
    // Pages that stay untouched cost nothing.
    size_t most = len / LEAST_RECORD;
    struct payloads found = {.all = allocate(most, sizeof *found.all)};
    flows = allocate(by_flow * most, sizeof *flows);
    slots = allocate(slot_count = by_flow * most + 1, sizeof *slots);
    for (size_t at = FILE_HEADER; at < len;) {
        uint32_t frame_len = 0;
        if (at + LEAST_RECORD <= len)
            memcpy(&frame_len, capture + at + 8, sizeof frame_len);
        at += RECORD_HEADER;
        if (frame_len < LEAST_RECORD - RECORD_HEADER || frame_len > len - at)
            fail("the capture has a short packet", REMEDY);
        add(&found, capture + at, frame_len, by_flow);
        at += frame_len;
    }
    if (by_flow)
        group(&found);
    return found;
}
