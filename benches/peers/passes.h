// What the peers share: timed passes over a capture on every core, and the result as one JSON line.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { FILE_HEADER = 24, RECORD_HEADER = 16, MOST_THREADS = 1024 };

// The same count and digest as `pktsieve bench` reports.
struct selection {
    uint64_t count;
    uint32_t digest;
};

static inline void select_if(struct selection *selection, bool is_selected, uint64_t number)
{
    uint64_t mixed = (number + 1) * 0x9e3779b97f4a7c15;
    selection->count += is_selected;
    selection->digest += (uint32_t)(mixed ^ mixed >> 32) * is_selected;
}

struct pass {
    struct selection selection;
    size_t packets;
    double seconds, cpu_seconds;
    // How the packets were read.
    const char *reading;
};

_Noreturn void fail(const char *what, const char *why);
// Zeroed, and never NULL.
void *allocate(size_t count, size_t size);
// Notes the CPUs that the process may use now, and returns how many they are.
int count_cores(void);
// Calls `work` in a thread for each of those, and adds up what they select.
struct pass on_every_core(struct selection (*work)(int thread));
// Of `first` and further passes, `runs` in all. Passes that take seconds vary little, and are not repeated.
struct pass median(struct pass first, struct pass (*again)(void), int runs);
void report(const char *method, struct pass pass);
