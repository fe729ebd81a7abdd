#include "pktsieve.h"

LENGTH(count, 1)

ORDER_KEY one_line(const packet *pkt) { return 0; }

// Drops every other packet. It dawdles between reading its count and writing it, so a second lane would spoil that.
FILTER numbering(const packet *pkt, global volatile uint *count)
{
    uint number = count[0];
    for (uint turn = 0; turn < 20000; turn++)
        count[0] = number;
    count[0] = number + 1;
    return number % 2;
}
