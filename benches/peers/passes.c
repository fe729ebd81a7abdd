#define _GNU_SOURCE
#include "passes.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_RUNS = 1000, LONG_PASS_SECONDS = 2 };

static int threads;
static cpu_set_t cpus;

struct worker {
    pthread_t thread;
    int index;
    struct selection (*work)(int thread);
    struct selection selection;
};

_Noreturn void fail(const char *what, const char *why)
{
    fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, what, why);
    exit(1);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        fail("out of memory", "lower --bytes");
    return memory;
}

int count_cores(void)
{
    sched_getaffinity(0, sizeof cpus, &cpus);
    return threads = CPU_COUNT(&cpus);
}

static void *start(void *argument)
{
    struct worker *worker = argument;
    // DPDK's start pins the main thread, whose CPU this one would inherit.
    sched_setaffinity(0, sizeof cpus, &cpus);
    worker->selection = worker->work(worker->index);
    return NULL;
}

static double now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

struct pass on_every_core(struct selection (*work)(int thread))
{
    static struct worker workers[MOST_THREADS];
    struct pass pass = {.seconds = -now(CLOCK_MONOTONIC), .cpu_seconds = -now(CLOCK_PROCESS_CPUTIME_ID)};
    for (int i = 0; i < threads; i++) {
        workers[i] = (struct worker){.index = i, .work = work};
        if ((errno = pthread_create(&workers[i].thread, NULL, start, &workers[i])))
            fail("cannot start a thread", strerror(errno));
    }
    for (int i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        pass.selection.count += workers[i].selection.count;
        pass.selection.digest += workers[i].selection.digest;
    }
    pass.seconds += now(CLOCK_MONOTONIC);
    pass.cpu_seconds += now(CLOCK_PROCESS_CPUTIME_ID);
    return pass;
}

static int by_time(const void *first, const void *second)
{
    double difference = ((const struct pass *)first)->seconds - ((const struct pass *)second)->seconds;
    return (difference > 0) - (difference < 0);
}

struct pass median(struct pass first, struct pass (*again)(void), int runs)
{
    if (runs < 1 || runs > MOST_RUNS)
        fail("RUNS", "use 1 to 1000");
    if (first.seconds > LONG_PASS_SECONDS)
        return first;
    struct pass passes[MOST_RUNS] = {first};
    for (int run = 1; run < runs; run++)
        passes[run] = again();
    qsort(passes, runs, sizeof *passes, by_time);
    return passes[runs / 2];
}

void report(const char *method, struct pass pass)
{
    printf("{\"method\":\"%s, %s, %d threads\",\"seconds\":%.9f,\"cpu_seconds\":%.9f,\"received\":%zu,"
           "\"dropped\":%" PRIu64 ",\"digest\":%" PRIu32 "}\n",
           method, pass.reading, threads, pass.seconds, pass.cpu_seconds, pass.packets, pass.selection.count,
           pass.selection.digest);
}
