// As much of OpenCL C as the readers use, so that they compile as C.

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
// A literal of it means another thing in C, so SHA-256 gives other digests here.
typedef uint uint8 __attribute__((ext_vector_type(8)));

#define global
#define constant const
#define BUILT_IN static inline __attribute__((overloadable, unused))
#define FOR_TYPE(type)                                                                                                 \
    BUILT_IN type min(type a, type b) { return a < b ? a : b; }                                                        \
    BUILT_IN type max(type a, type b) { return a > b ? a : b; }                                                        \
    BUILT_IN type clamp(type a, type low, type high) { return min(max(a, low), high); }
FOR_TYPE(uchar)
FOR_TYPE(int)
FOR_TYPE(uint)
FOR_TYPE(long)
FOR_TYPE(ulong)
BUILT_IN uint rotate(uint word, uint bits) { return __builtin_rotateleft32(word, bits); }
BUILT_IN ulong rotate(ulong word, ulong bits) { return __builtin_rotateleft64(word, bits); }
BUILT_IN uint bitselect(uint a, uint b, uint mask) { return (a & ~mask) | (b & mask); }
BUILT_IN ulong clz(ulong bits) { return bits ? __builtin_clzl(bits) : 64; }
#define popcount __builtin_popcount
#define atomic_add __sync_fetch_and_add
#define atom_add __sync_fetch_and_add
#define vload8(offset, from) ({ uint8 all; __builtin_memcpy(&all, from, sizeof all); all; })
#define vstore8(value, offset, to) ({ uint8 all = value; __builtin_memcpy(to, &all, sizeof all); })
