// Every core takes pieces of a capture from the page cache. Its records all have one length.
#include "passes.h"

// Frames that lie `stride` bytes apart. `first` is the number of the first, from 0.
struct piece {
    const uint8_t *frames;
    size_t count, len, stride;
    uint64_t first;
};

typedef struct selection judge(const struct piece *piece);

void open_capture(const char *path);
struct pass scan(judge *judge, bool is_mapped);
// Reads in pieces, and through a mapping. Returns the median of `runs` in the faster way.
struct pass scan_best(judge *judge, int runs);
