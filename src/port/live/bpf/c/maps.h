// What the programs share with the daemon. ../mod.rs has the twins.

#include <stdbool.h>

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline
#define READ(place) (*(volatile typeof(place) *)&(place))

enum { MOST_PORTS = 32, MOST_QUEUES = 1024, MOST_LISTS = 4 };

// What becomes of a frame. The first two numbers that follow UP are those of an outcome's fates.
enum fate { UP, FORWARD, DROP };

struct settings {
    __u64 lease_end;
    // Only orders with this number hold, and none while it is 0.
    __u64 epoch;
    __u64 seed;
    __u64 is_overloaded;
};

#define NOWHERE 0xffffffffu

struct port {
    __u32 is_leased;
    // One more than the number of its block in `sockets`, or 0.
    __u32 block;
    // One more than its index in the config, or 0 where nothing is offloaded.
    __u32 number;
    // The interface that the kernel forwards to, or 0 if it cannot.
    __u32 to;
};

struct count {
    __u64 packets, bytes;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct settings);
} settings SEC(".maps");

// By interface.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4 * MOST_PORTS);
    __type(key, __u32);
    __type(value, struct port);
} ports SEC(".maps");

// A block of queues for each interface. A reload may have twice the ports open.
struct {
    __uint(type, BPF_MAP_TYPE_XSKMAP);
    __uint(max_entries, 2 * MOST_PORTS * MOST_QUEUES);
    __uint(key_size, 4);
    __uint(value_size, 4);
} sockets SEC(".maps");

// For each port, what each list has dropped, and then what was shed for a handover.
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, MOST_PORTS * (MOST_LISTS + 1));
    __type(key, __u32);
    __type(value, struct count);
} drops SEC(".maps");

struct cpu {
    // The interface and the length of a frame that a socket has left for tc to forward, which is next to see it.
    __u64 left;
    __u64 next_wait;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct cpu);
} cpus SEC(".maps");

INLINE void *element(void *map, __u32 key) { return bpf_map_lookup_elem(map, &key); }
