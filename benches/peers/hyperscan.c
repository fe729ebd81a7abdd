// Hyperscan, built for this CPU, stopping at the first match: of each payload in block mode, or of each flow in
// streaming mode.
#define _GNU_SOURCE
#include <ctype.h>
#include <errno.h>
#include <hs/hs.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "payloads.h"

enum { MOST_PATTERNS = 1 << 20, PACKETS_A_TURN = 512, FLOWS_A_TURN = 4 };

static bool by_flow;
static struct payloads payloads;
static atomic_size_t next;
static hs_database_t *database;
static hs_scratch_t *scratches[MOST_THREADS];
static hs_stream_t *streams[MOST_THREADS];

static int stop(unsigned id, unsigned long long from, unsigned long long to, unsigned flags, void *has_matched)
{
    (void)id, (void)from, (void)to, (void)flags;
    return *(bool *)has_matched = true;
}

static struct selection search_packets(int thread)
{
    struct selection found = {0};
    for (size_t first; (first = atomic_fetch_add(&next, PACKETS_A_TURN)) < payloads.count;) {
        for (size_t i = first; i < first + PACKETS_A_TURN && i < payloads.count; i++) {
            bool has_matched = false;
            hs_scan(database, payloads.all[i].bytes, payloads.all[i].len, 0, scratches[thread], stop, &has_matched);
            select_if(&found, has_matched, i);
        }
    }
    return found;
}

// The number of the first packet that completes a match, or UINT32_MAX.
static uint32_t first_match(const struct payload *first, const struct payload *end, int thread)
{
    hs_stream_t *stream = streams[thread];
    hs_scratch_t *scratch = scratches[thread];
    uint32_t earliest = UINT32_MAX;
    int direction = -1;
    int64_t searched = 0;
    for (const struct payload *payload = first; payload < end; payload++) {
        bool ends = !payload->is_tcp || payload->flags & FIN, has_matched = false;
        if (payload->number >= earliest || payload->position < 0 || !(payload->len || ends))
            continue;
        if (payload->direction != direction || !payload->is_tcp || payload->position > searched) {
            hs_reset_stream(stream, 0, scratch, NULL, NULL);
            direction = payload->direction, searched = payload->position;
            // Streams have no gaps. This keeps `^` from matching after one.
            if (searched)
                hs_scan_stream(stream, "\xa7", 1, 0, scratch, NULL, NULL);
        }
        int64_t repeated = searched - payload->position;
        if (repeated < payload->len) {
            hs_scan_stream(stream, payload->bytes + repeated, payload->len - repeated, 0, scratch, stop, &has_matched);
            searched += payload->len - repeated;
        }
        if (ends && !has_matched)
            hs_reset_stream(stream, 0, scratch, stop, &has_matched);
        if (has_matched)
            earliest = payload->number;
        if (ends || has_matched)
            direction = -1;
    }
    return earliest;
}

// Selects the packets before their flow's first match, as the workloads in stream scope drop those.
static struct selection search_flows(int thread)
{
    struct selection found = {0};
    for (size_t turn; (turn = atomic_fetch_add(&next, FLOWS_A_TURN)) < payloads.flows;) {
        for (size_t flow = turn; flow < turn + FLOWS_A_TURN && flow < payloads.flows; flow++) {
            const struct payload *first = payloads.all + payloads.starts[flow];
            const struct payload *end = payloads.all + payloads.starts[flow + 1];
            for (uint32_t earliest = first_match(first, end, thread); first < end; first++)
                select_if(&found, first->number < earliest, first->number);
        }
    }
    return found;
}

static struct pass search(void)
{
    next = 0;
    struct pass pass = on_every_core(by_flow ? search_flows : search_packets);
    pass.packets = payloads.count;
    pass.reading = by_flow ? "streams put in order beforehand" : "payloads found beforehand";
    return pass;
}

// Reads `\xNN` and `\\` in place, and returns the new length.
static size_t unescape(char *text)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (in[0] == '\\' && in[1] == 'x' && isxdigit(in[2]) && isxdigit(in[3]))
            *out++ = strtol((char[]){in[2], in[3], 0}, NULL, 16), in += 3;
        else
            *out++ = *(in += in[0] == '\\' && in[1]);
    }
    return out - text;
}

static void compile(const char *path, bool are_literals)
{
    static const char *patterns[MOST_PATTERNS];
    static size_t lens[MOST_PATTERNS];
    static unsigned flags[MOST_PATTERNS], ids[MOST_PATTERNS];
    FILE *list = fopen(path, "r");
    if (!list)
        fail(path, strerror(errno));
    unsigned count = 0, mode = by_flow ? HS_MODE_STREAM : HS_MODE_BLOCK;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, list) > 0; count++) {
        if (count == MOST_PATTERNS)
            fail(path, "it has too many patterns");
        char *pattern = strndup(line, strcspn(line, "\n"));
        lens[count] = are_literals ? unescape(pattern) : 0;
        patterns[count] = pattern;
        flags[count] = HS_FLAG_SINGLEMATCH;
        ids[count] = count;
    }
    hs_compile_error_t *error;
    if (are_literals ? hs_compile_lit_multi(patterns, flags, ids, lens, count, mode, NULL, &database, &error)
                     : hs_compile_multi(patterns, flags, ids, count, mode, NULL, &database, &error))
        fail(error->expression < 0 ? path : patterns[error->expression], error->message);
}

int main(int count, char **args)
{
    if (count != 6 || (strcmp(args[3], "literals") && strcmp(args[3], "regex")))
        fail("usage", "hyperscan CAPTURE RUNS (literals | regex) PATTERNS (packet | stream)");
    by_flow = !strcmp(args[5], "stream");
    compile(args[4], !strcmp(args[3], "literals"));
    payloads = read_payloads(args[1], by_flow);
    for (int i = 0, threads = count_cores(); i < threads; i++)
        if (hs_alloc_scratch(database, &scratches[i]) || (by_flow && hs_open_stream(database, 0, &streams[i])))
            fail("Hyperscan", "cannot allocate its scratch space");
    report(hs_version(), median(search(), search, atoi(args[2])));
}
