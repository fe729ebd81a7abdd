// MD5 (RFC 1321) and SHA-256 (FIPS 180-4), a byte at a time, so that a text need not be built first.

/// Start one with digester_md5 or digester_sha256.
typedef struct {
    uint pks_state[8], pks_block[16];
    uint pks_len;
    bool pks_is_md5;
} digester;

constant uint pks_md5_sines[64] = {
    0xd76aa478, 0xe8c7b756, 0x242070db, 0xc1bdceee, 0xf57c0faf, 0x4787c62a, 0xa8304613, 0xfd469501,
    0x698098d8, 0x8b44f7af, 0xffff5bb1, 0x895cd7be, 0x6b901122, 0xfd987193, 0xa679438e, 0x49b40821,
    0xf61e2562, 0xc040b340, 0x265e5a51, 0xe9b6c7aa, 0xd62f105d, 0x02441453, 0xd8a1e681, 0xe7d3fbc8,
    0x21e1cde6, 0xc33707d6, 0xf4d50d87, 0x455a14ed, 0xa9e3e905, 0xfcefa3f8, 0x676f02d9, 0x8d2a4c8a,
    0xfffa3942, 0x8771f681, 0x6d9d6122, 0xfde5380c, 0xa4beea44, 0x4bdecfa9, 0xf6bb4b60, 0xbebfbc70,
    0x289b7ec6, 0xeaa127fa, 0xd4ef3085, 0x04881d05, 0xd9d4d039, 0xe6db99e5, 0x1fa27cf8, 0xc4ac5665,
    0xf4292244, 0x432aff97, 0xab9423a7, 0xfc93a039, 0x655b59c3, 0x8f0ccc92, 0xffeff47d, 0x85845dd1,
    0x6fa87e4f, 0xfe2ce6e0, 0xa3014314, 0x4e0811a1, 0xf7537e82, 0xbd3af235, 0x2ad7d2bb, 0xeb86d391};
constant uchar pks_md5_turns[16] = {7, 12, 17, 22, 5, 9, 14, 20, 4, 11, 16, 23, 6, 10, 15, 21};
constant uint pks_sha256_roots[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

PKS_INLINE digester digester_md5(void)
{
    return (digester){{0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476}, {0}, 0, true};
}

PKS_INLINE digester digester_sha256(void)
{
    return (digester){
        {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}, {0}, 0, false};
}

PKS_INLINE void pks_md5_block(uint *state, const uint *block)
{
    uint a = state[0], b = state[1], c = state[2], d = state[3];
    for (uint step = 0; step < 64; step++) {
        uint round = step / 16;
        uint mixed = round == 0 ? bitselect(d, c, b) : round == 1 ? bitselect(c, b, d) : round == 2 ? b ^ c ^ d : c ^ (b | ~d);
        uint word = round == 0 ? step : round == 1 ? 5 * step + 1 : round == 2 ? 3 * step + 5 : 7 * step;
        uint next = b + rotate(a + mixed + pks_md5_sines[step] + block[word % 16], (uint)pks_md5_turns[4 * round + step % 4]);
        a = d, d = c, c = b, b = next;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
}

PKS_INLINE uint pks_turn_right(uint word, uint bits) { return rotate(word, 32 - bits); }

// It extends the block in place.
PKS_INLINE void pks_sha256_block(uint *state, uint *block)
{
    uint8 v = vload8(0, state);
    for (uint step = 0; step < 64; step++) {
        if (step >= 16) {
            uint old = block[(step + 1) % 16], late = block[(step + 14) % 16];
            block[step % 16] += block[(step + 9) % 16] + (pks_turn_right(old, 7) ^ pks_turn_right(old, 18) ^ old >> 3) +
                                (pks_turn_right(late, 17) ^ pks_turn_right(late, 19) ^ late >> 10);
        }
        uint first = v.s7 + (pks_turn_right(v.s4, 6) ^ pks_turn_right(v.s4, 11) ^ pks_turn_right(v.s4, 25)) +
                     bitselect(v.s6, v.s5, v.s4) + pks_sha256_roots[step] + block[step % 16];
        uint second = (pks_turn_right(v.s0, 2) ^ pks_turn_right(v.s0, 13) ^ pks_turn_right(v.s0, 22)) +
                      bitselect(v.s0, v.s1, v.s0 ^ v.s2);
        v = (uint8)(first + second, v.s0, v.s1, v.s2, v.s3 + first, v.s4, v.s5, v.s6);
    }
    vstore8(vload8(0, state) + v, 0, state);
}

// Not inlined, as a filter adds bytes in many places.
static __attribute__((noinline, unused)) void pks_digest_block(digester *d)
{
    if (d->pks_is_md5)
        pks_md5_block(d->pks_state, d->pks_block);
    else
        pks_sha256_block(d->pks_state, d->pks_block);
}

/// Adds one byte, of up to 512 MiB in all.
PKS_INLINE void digester_add(digester *d, uchar byte)
{
    uint *word = d->pks_block + d->pks_len / 4 % 16;
    *word = d->pks_is_md5 ? *word >> 8 | (uint)byte << 24 : *word << 8 | byte;
    if (++d->pks_len % 64 == 0)
        pks_digest_block(d);
}

/// Adds a number as text: in base 10 or 16, in lower case, with leading zeroes up to `width` digits.
PKS_INLINE void digester_add_number(digester *d, uint number, uint base, uint width)
{
    uint weight = 1;
    for (uint digits = 1; weight <= UINT_MAX / base && (digits < width || number / weight >= base); digits++)
        weight *= base;
    for (; weight; weight /= base)
        digester_add(d, "0123456789abcdef"[number / weight % base]);
}

/// Writes the digest, and returns its length: 16 or 32 bytes. The digester is used up.
PKS_INLINE uint digester_finish(digester *d, uchar *digest)
{
    ulong bits = 8ul * d->pks_len;
    uint padding = 64 - (d->pks_len + 8) % 64, len = d->pks_is_md5 ? 16 : 32;
    for (uint at = 0; at < padding + 8; at++) {
        uint place = at - padding;
        digester_add(d, at < padding ? (at ? 0 : 0x80) : (uchar)(bits >> 8 * (d->pks_is_md5 ? place : 7 - place)));
    }
    for (uint at = 0; at < len; at++)
        digest[at] = (uchar)(d->pks_state[at / 4] >> 8 * (d->pks_is_md5 ? at % 4 : 3 - at % 4));
    return len;
}

/// The same as lower-case hex digits. It writes the first `digits` of them, at most 32 or 64.
PKS_INLINE void digester_finish_hex(digester *d, uchar *text, uint digits)
{
    uchar digest[32];
    for (uint at = 0, len = digester_finish(d, digest); at < min(digits, 2 * len); at++)
        text[at] = "0123456789abcdef"[at % 2 ? digest[at / 2] & 15 : digest[at / 2] >> 4];
}
