#include "scan.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// A piece stays in a core's own cache between the read and the search.
enum { PIECE_BYTES = 256 << 10, PIECES_A_TURN = 8 };

static int file;
static size_t file_len, stride, packets;
static atomic_size_t next_packet;
static judge *judge_piece;
static bool maps;
static uint8_t *mapping;

void open_capture(const char *path)
{
    uint32_t start[(FILE_HEADER + RECORD_HEADER) / 4] = {0};
    if ((file = open(path, O_RDONLY)) < 0 || read(file, start, sizeof start) < 0)
        fail(path, strerror(errno));
    file_len = lseek(file, 0, SEEK_END);
    stride = RECORD_HEADER + (size_t)start[8];
    if (start[0] != 0xa1b2c3d4 || start[8] < 60 || stride > PIECE_BYTES || (file_len - FILE_HEADER) % stride)
        fail(path, "use a capture from `pktsieve bench --folder`");
    packets = (file_len - FILE_HEADER) / stride;
    count_cores();
}

static struct selection work(int thread)
{
    (void)thread;
    struct selection selection = {0};
    _Alignas(64) uint8_t buffer[PIECE_BYTES];
    size_t most = PIECE_BYTES / stride, turn = most * PIECES_A_TURN;
    for (size_t start; (start = atomic_fetch_add(&next_packet, turn)) < packets;) {
        for (size_t first = start; first < start + turn && first < packets; first += most) {
            size_t count = packets - first < most ? packets - first : most, at = FILE_HEADER + first * stride;
            if (!maps && pread(file, buffer, count * stride, at) != (ssize_t)(count * stride))
                fail("the capture", "cannot read it");
            const uint8_t *frames = (maps ? mapping + at : buffer) + RECORD_HEADER;
            struct selection found = judge_piece(&(struct piece){frames, count, stride - RECORD_HEADER, stride, first});
            selection.count += found.count;
            selection.digest += found.digest;
        }
    }
    return selection;
}

static struct pass scan_again(void)
{
    if (maps && (mapping = mmap(NULL, file_len, PROT_READ, MAP_SHARED, file, 0)) == MAP_FAILED)
        fail("cannot map the capture", strerror(errno));
    next_packet = 0;
    struct pass pass = on_every_core(work);
    if (maps)
        munmap(mapping, file_len);
    pass.packets = packets;
    pass.reading = maps ? "mmap" : "pread";
    return pass;
}

struct pass scan(judge *judge, bool is_mapped)
{
    judge_piece = judge;
    maps = is_mapped;
    return scan_again();
}

struct pass scan_best(judge *judge, int runs)
{
    struct pass copied = scan(judge, false), mapped = scan(judge, true);
    maps = mapped.seconds < copied.seconds;
    return median(maps ? mapped : copied, scan_again, runs);
}
