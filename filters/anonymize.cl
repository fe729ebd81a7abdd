#include "pktsieve.h"

LENGTH(key, 16)
LENGTH(unparsed, 1)
LENGTH(unopened_tunnels, 1)
CHOICES(on_unparsed, "pass drop")
DEFAULT(on_unparsed, "pass")
WRITES_PACKET

// Crypto-PAn: each bit of an address is flipped by a keyed function of the bits before it. The function is
// SipHash-2-4, whose 64 bits of output serve as a tree of 63 flips for the next six bits.

// SipHash's state, and how many bytes it has taken in.
typedef struct {
    ulong v0, v1, v2, v3, len;
} anonymize_prf;

static inline anonymize_prf anonymize_rounds(anonymize_prf s, uint rounds)
{
    for (uint round = 0; round < rounds; round++) {
        s.v0 += s.v1;
        s.v2 += s.v3;
        s.v1 = rotate(s.v1, 13ul) ^ s.v0;
        s.v3 = rotate(s.v3, 16ul) ^ s.v2;
        s.v0 = rotate(s.v0, 32ul) + s.v3;
        s.v2 += s.v1;
        s.v1 = rotate(s.v1, 17ul) ^ s.v2;
        s.v3 = rotate(s.v3, 21ul) ^ s.v0;
        s.v2 = rotate(s.v2, 32ul);
    }
    return s;
}

static inline anonymize_prf anonymize_absorb(anonymize_prf s, ulong word)
{
    s.v3 ^= word;
    s = anonymize_rounds(s, 2);
    s.v0 ^= word;
    s.len += 8;
    return s;
}

static inline ulong anonymize_finish(anonymize_prf s)
{
    s = anonymize_absorb(s, s.len << 56);
    s.v2 ^= 0xff;
    s = anonymize_rounds(s, 4);
    return s.v0 ^ s.v1 ^ s.v2 ^ s.v3;
}

// Little-endian, padded with zeroes.
static inline ulong anonymize_key_word(global const uchar *key, uint at, uint len)
{
    ulong word = 0;
    for (uint byte = 0; byte < 8 && at + byte < len; byte++)
        word |= (ulong)key[at + byte] << 8 * byte;
    return word;
}

// The key's first 16 bytes are SipHash's key, and the rest starts every message.
static inline anonymize_prf anonymize_keyed(global const uchar *key)
{
    enum { LONGEST_KEY = 256 };
    ulong k0 = anonymize_key_word(key, 0, 16), k1 = anonymize_key_word(key, 8, 16);
    anonymize_prf s = {k0 ^ 0x736f6d6570736575ul, k1 ^ 0x646f72616e646f6dul, k0 ^ 0x6c7967656e657261ul,
                       k1 ^ 0x7465646279746573ul, 0};
    for (uint at = 16, len = min(LEN(key), (uint)LONGEST_KEY); at < len; at += 8)
        s = anonymize_absorb(s, anonymize_key_word(key, at, len));
    return s;
}

// Maps the top `bits` of a word. Each message ends with the bits so far and a 1 after them.
static inline ulong anonymize_word(anonymize_prf s, ulong word, uint bits)
{
    ulong flips = 0;
    for (uint done = 0; done < bits; done += 6) {
        ulong tree = anonymize_finish(anonymize_absorb(s, (word >> (63 - done) | 1) << (63 - done)));
        for (uint bit = done, node = 1; bit < min(done + 6, bits); bit++) {
            flips |= (tree >> node & 1) << (63 - bit);
            node = 2 * node + (uint)(word >> (63 - bit) & 1);
        }
    }
    return word ^ flips;
}

// Addresses of `size` bytes that stand every `step` bytes from `at`, and start before `end`.
typedef struct {
    uint at, end, size, step;
} anonymize_run;

// An address that the capture cuts is rewritten as far as it goes: no bit depends on a later one.
static inline void anonymize_rewrite(packet_edit *edit, anonymize_prf keyed, anonymize_run run)
{
    uint end = min(run.end, edit->end);
    for (uint at = run.at; at < end; at += run.step) {
        // IPv6's halves take in one word and two words more, so that no message serves two purposes.
        anonymize_prf s = run.size == 4 ? keyed : anonymize_absorb(keyed, 0);
        for (uint part = at; part < min(at + run.size, end); part += 8) {
            uint count = min(min(run.size, 8u), end - part);
            ulong word = 0;
            for (uint byte = 0; byte < count; byte++)
                word |= (ulong)edit->layer.data[part + byte] << (56 - 8 * byte);
            edit_bytes(edit, part, count, anonymize_word(s, word, 8 * count) >> (64 - 8 * count));
            s = anonymize_absorb(s, word);
        }
    }
}

static inline anonymize_run anonymize_row(uint at, uint end, uint size) { return (anonymize_run){at, end, size, size}; }

// A walk over a layer's headers and options, which yields one run a step, so that the rewriting is compiled once.
typedef struct {
    uint step;
    uint at, end;    // the options left in the current header
    uint next, kind; // IPv6's next extension header
} anonymize_walk;

enum {
    ANONYMIZE_NETWORK,
    ANONYMIZE_IPV4_OPTION,
    ANONYMIZE_EXTENSION,
    ANONYMIZE_DESTINATION_OPTION,
    ANONYMIZE_ICMP,
    ANONYMIZE_DISCOVERY_OPTION,
    ANONYMIZE_DONE
};

// The EtherType of the header at `at`, with RARP as ARP; or 0 if it is none whose addresses can be found.
static inline uint anonymize_header_type(const packet *layer, uint at)
{
    enum { RARP = 0x8035 };
    uint type = layer->ether_type, version = packet_u8(layer, at) >> 4;
    if (type == ETHER_ARP || type == RARP)
        return packet_u16(layer, at + 2) == ETHER_IPV4 && packet_u8(layer, at + 5) == 4 ? ETHER_ARP : 0;
    return (type == ETHER_IPV4 && version == 4) || (type == ETHER_IPV6 && version == 6) ? type : 0;
}

static inline anonymize_run anonymize_network(const packet *layer, uint at, anonymize_walk *walk)
{
    uint type = anonymize_header_type(layer, at), hardware_len = packet_u8(layer, at + 4);
    if (type == ETHER_IPV4) {
        *walk = (anonymize_walk){ANONYMIZE_IPV4_OPTION, at + 20, at + 4 * (packet_u8(layer, at) & 15), 0, 0};
        return anonymize_row(at + 12, at + 20, 4);
    }
    if (type == ETHER_IPV6) {
        *walk = (anonymize_walk){ANONYMIZE_EXTENSION, 0, 0, at + 40, packet_u8(layer, at + 6)};
        return anonymize_row(at + 8, at + 40, 16);
    }
    walk->step = ANONYMIZE_DONE;
    return (anonymize_run){at + 8 + hardware_len, type ? at + 16 + 2 * hardware_len : 0, 4, 4 + hardware_len};
}

static inline anonymize_run anonymize_ipv4_option(const packet *layer, anonymize_walk *walk)
{
    enum { END = 0, NO_OPERATION = 1, RECORD_ROUTE = 7, TIMESTAMPS = 68, LOOSE_ROUTE = 131, STRICT_ROUTE = 137 };
    enum { STAMPS_WITH_ADDRESSES = 1, STAMPS_AT_GIVEN_ADDRESSES = 3 };
    uint at = walk->at, kind = at < walk->end ? packet_u8(layer, at) : END;
    walk->at += kind == NO_OPERATION ? 1 : max(packet_u8(layer, at + 1), (uchar)2);
    walk->step = kind == END ? ANONYMIZE_ICMP : ANONYMIZE_IPV4_OPTION;
    // Slots from the pointer on are still empty where routers fill them in.
    uint end = min(walk->at, walk->end), filled = min(end, at + packet_u8(layer, at + 2) - 1);
    uint stamps = kind == TIMESTAMPS ? packet_u8(layer, at + 3) & 15 : 0;
    if (stamps == STAMPS_WITH_ADDRESSES || stamps == STAMPS_AT_GIVEN_ADDRESSES)
        return (anonymize_run){at + 4, stamps == STAMPS_WITH_ADDRESSES ? filled : end, 4, 8};
    bool is_route = kind == LOOSE_ROUTE || kind == STRICT_ROUTE;
    return anonymize_row(at + 3, is_route ? end : kind == RECORD_ROUTE ? filled : 0, 4);
}

static inline anonymize_run anonymize_extension(const packet *layer, uint end, anonymize_walk *walk)
{
    enum { HOP_BY_HOP = 0, ROUTING = 43, FRAGMENT = 44, AUTHENTICATION = 51, DESTINATION = 60, SEGMENTS = 4 };
    uint at = walk->next, kind = walk->kind, units = packet_u8(layer, at + 1), type = packet_u8(layer, at + 2);
    walk->kind = packet_u8(layer, at);
    walk->next += kind == FRAGMENT ? 8 : kind == AUTHENTICATION ? (units + 2) * 4 : (units + 1) * 8;
    walk->at = at + 2;
    walk->end = min(walk->next, end);
    bool goes_on = kind == HOP_BY_HOP || kind == ROUTING || kind == AUTHENTICATION ||
                   (kind == FRAGMENT && packet_u16(layer, at + 2) < 8);
    walk->step = at >= end             ? ANONYMIZE_ICMP
                 : kind == DESTINATION ? ANONYMIZE_DESTINATION_OPTION
                 : goes_on             ? ANONYMIZE_EXTENSION
                                       : ANONYMIZE_ICMP;
    uint count = type == SEGMENTS ? packet_u8(layer, at + 4) + 1 : type == 0 || type == 2 ? units / 2 : 0;
    return anonymize_row(at + 8, kind == ROUTING ? min(walk->end, at + 8 + 16 * count) : 0, 16);
}

static inline anonymize_run anonymize_destination_option(const packet *layer, anonymize_walk *walk)
{
    enum { PAD = 0, HOME_ADDRESS = 0xc9 };
    uint at = walk->at, kind = packet_u8(layer, at);
    walk->at += kind == PAD ? 1 : 2 + packet_u8(layer, at + 1);
    walk->step = walk->at < walk->end ? ANONYMIZE_DESTINATION_OPTION : ANONYMIZE_EXTENSION;
    return anonymize_row(at + 2, kind == HOME_ADDRESS ? min(walk->at, walk->end) : 0, 16);
}

static inline anonymize_run anonymize_icmp(const packet *layer, anonymize_walk *walk)
{
    enum { REDIRECT = 5, ROUTER_ADVERTISEMENT = 134, SOLICITATION = 135, ADVERTISEMENT = 136, REDIRECT6 = 137 };
    uint at = layer->l4_offset, type = layer->icmp_type;
    walk->step = ANONYMIZE_DONE;
    if (layer->protocol == PROTO_ICMP)
        return anonymize_row(at + 4, type == REDIRECT ? at + 8 : 0, 4);
    if (type == ROUTER_ADVERTISEMENT)
        *walk = (anonymize_walk){ANONYMIZE_DISCOVERY_OPTION, at + 16, 0, 0, 0};
    uint count = type == REDIRECT6 ? 2 : type == SOLICITATION || type == ADVERTISEMENT ? 1 : 0;
    return anonymize_row(at + 8, at + 8 + 16 * count, 16);
}

static inline anonymize_run anonymize_discovery_option(const packet *layer, uint end, anonymize_walk *walk)
{
    enum { PREFIX = 3, ROUTE = 24, DNS_SERVERS = 25 };
    uint at = walk->at, kind = packet_u8(layer, at);
    walk->at += 8 * packet_u8(layer, at + 1);
    walk->step = walk->at > at && walk->at < end ? ANONYMIZE_DISCOVERY_OPTION : ANONYMIZE_DONE;
    bool has_addresses = kind == PREFIX || kind == ROUTE || kind == DNS_SERVERS;
    return anonymize_row(at + (kind == PREFIX ? 16 : 8), has_addresses ? walk->at : 0, 16);
}

static inline anonymize_run anonymize_next_run(const packet_edit *edit, anonymize_walk *walk)
{
    switch (walk->step) {
    case ANONYMIZE_NETWORK:
        return anonymize_network(&edit->layer, edit->start, walk);
    case ANONYMIZE_IPV4_OPTION:
        return anonymize_ipv4_option(&edit->layer, walk);
    case ANONYMIZE_EXTENSION:
        return anonymize_extension(&edit->layer, edit->end, walk);
    case ANONYMIZE_DESTINATION_OPTION:
        return anonymize_destination_option(&edit->layer, walk);
    case ANONYMIZE_ICMP:
        return anonymize_icmp(&edit->layer, walk);
    default:
        return anonymize_discovery_option(&edit->layer, edit->end, walk);
    }
}

// The count for a layer that may still hold real addresses, or 0.
static inline global statistic *anonymize_doubt(const packet_edit *edit, bool is_innermost, global statistic *unparsed,
                                                global statistic *unopened_tunnels)
{
    const packet *layer = &edit->layer;
    if (layer->pks_beside || !is_innermost)
        return layer->pks_beside ? unparsed : 0;
    if (!anonymize_header_type(layer, edit->start))
        return edit->start < edit->end ? unparsed : 0;
    // A pseudowire's first MAC address can pass for the start of an IP header.
    if (layer->mpls_count && layer->malformed)
        return unparsed;
    return pks_is_tunnel(layer) ? unopened_tunnels : 0;
}

// A frame, up to its check sequence. `end` is 0 if it has none. The sequence leaves out two bytes at a `padding` above 0.
typedef struct {
    uint start, end, padding;
} anonymize_frame;

static inline bool anonymize_is_padding(uint padding, uint at) { return padding && at - padding < 2; }

static inline uint anonymize_crc_step(uint crc, uchar byte)
{
    crc ^= byte;
    for (uint bit = 0; bit < 8; bit++)
        crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    return crc;
}

// As the four bytes of a check sequence read in big-endian.
static inline uint anonymize_crc_bytes(uint crc) { return ~(crc << 24 | (crc & 0xff00) << 8 | (crc >> 8 & 0xff00) | crc >> 24); }

static inline uint anonymize_fcs(global const uchar *data, anonymize_frame frame)
{
    uint crc = ~0u;
    for (uint at = frame.start; at < frame.end; at++)
        crc = anonymize_is_padding(frame.padding, at) ? crc : anonymize_crc_step(crc, data[at]);
    return anonymize_crc_bytes(crc);
}

// A check sequence would confirm a guess at the real addresses. Few captures declare theirs, so it is known by its value.
static inline void anonymize_find_frames(const packet *pkt, anonymize_frame frames[PKS_DEEPEST_LAYER + 2])
{
    packet layer;
    for (uint depth = 0, limit = pkt->cap_len; depth <= PKS_DEEPEST_LAYER && packet_layer(pkt, depth, &layer) == depth; depth++) {
        uint start = depth || layer.pks_frame_at != NO_OFFSET ? layer.pks_frame_at : 0;
        uint packet_end = (uint)(layer.payload - layer.data) + layer.payload_len;
        // Some drivers pad an 802.11 header of 26 or 30 bytes.
        uint tries = layer.pks_frame_at != layer.l2_offset ? 3 : 1;
        for (uint turn = 0; turn < tries; turn++) {
            uint crc = ~0u, padding = turn ? start + 22 + 4 * turn : 0;
            for (uint at = start; packet_end + 4 <= limit && at <= limit - 4 && !frames[depth].end; at++) {
                if (at >= packet_end && load_be32(pkt->data + at) == anonymize_crc_bytes(crc))
                    frames[depth] = (anonymize_frame){start, at, padding};
                crc = anonymize_is_padding(padding, at) ? crc : anonymize_crc_step(crc, pkt->data[at]);
            }
        }
        limit = packet_end;
    }
}

/// Replaces the IP addresses in a packet's headers, and mends its checksums. It matches nothing.
///
/// One key always gives one mapping, and two addresses share as many leading bits as they did before.
/// MAC addresses and payloads, such as DNS answers, are not hidden; nor are tunnelled packets without tunnels = true.
/// Before you publish the output, see that the summary has 0 for unparsed and unopened_tunnels.
FILTER anonymize(const packet *pkt,
                 /// A secret of at least 16 bytes, of which 256 count: a file, { hex = "..." } or { text = "..." }.
                 global const uchar *key,
                 /// What a packet gets that either statistic counts.
                 uint on_unparsed,
                 /// Frames, or packets inside them, in which the parser finds no IP or ARP, or leaves addresses aside.
                 global statistic *unparsed,
                 /// Packets of a tunnel that the parser did not enter. Their inner addresses are unchanged.
                 global statistic *unopened_tunnels)
{
    anonymize_prf keyed = anonymize_keyed(key);
    anonymize_frame frames[PKS_DEEPEST_LAYER + 2] = {{0, 0, 0}};
    anonymize_find_frames(pkt, frames);
    global statistic *doubt = 0;
    bool is_innermost = true;
    for (packet_edit edit = {0}; edit_next_layer(pkt, &edit); is_innermost = false) {
        doubt = doubt ? doubt : anonymize_doubt(&edit, is_innermost, unparsed, unopened_tunnels);
        const anonymize_frame inner = frames[edit.layer.tunnel_depth + 1];
        if (inner.end)
            edit_bytes(&edit, inner.end, 4, anonymize_fcs(pkt->data, inner));
        for (anonymize_walk walk = {0}; walk.step != ANONYMIZE_DONE;)
            anonymize_rewrite(&edit, keyed, anonymize_next_run(&edit, &walk));
    }
    uint fcs = anonymize_fcs(pkt->data, frames[0]);
    for (uint byte = 0; frames[0].end && byte < 4; byte++)
        writable_data(pkt)[frames[0].end + byte] = (uchar)(fcs >> (24 - 8 * byte));
    if (doubt)
        counter_add(doubt, 1);
    return doubt && on_unparsed ? DROP : NEXT;
}
