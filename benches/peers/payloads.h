// Finds a capture's payloads and puts each flow's in order, so that a matcher's time holds only matching.
// It knows what the standard workloads have: whole TCP and UDP packets over Ethernet.
#include "passes.h"

enum { FIN = 1, SYN = 2, ACK = 16 };

struct payload {
    const char *bytes;
    uint32_t number, flow;
    // In its direction's stream, from the byte after the SYN or else the first that was seen.
    int32_t position;
    uint16_t len;
    uint8_t direction : 1, is_tcp : 1, flags;
};

struct payloads {
    struct payload *all;
    size_t count, flows;
    // Where each flow's payloads start, and the last one's end.
    size_t *starts;
};

// In the file's order, or by flow, direction and position.
struct payloads read_payloads(const char *path, bool by_flow);
