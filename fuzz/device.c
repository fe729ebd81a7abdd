// libFuzzer targets for the device's readers. TARGET in the environment picks one.

#include "opencl.h"

#define PKTSIEVE_H
#define PKS_SIMULATED
#define PKS_TUNNELS 1
#include "pktsieve/filter.h"
#include "pktsieve/opening.h"
#include "pktsieve/packet.h"
#include "pktsieve/helpers.h"
#include "pktsieve/events.h"
#include "pktsieve/additions.h"
#include "pktsieve/links.h"
#include "pktsieve/parse.h"
#include "pktsieve/tunnels.h"
#include "pktsieve/names.h"
#include "pktsieve/name_reader.h"
#include "pktsieve/tls_reader.h"
#include "pktsieve/http_reader.h"
#include "pktsieve/http2_reader.h"
#include "pktsieve/dns_reader.h"
#include "pktsieve/server_names.h"
#include "pktsieve/domain_set.h"
#include "pktsieve/hellos.h"
#include "pktsieve/client_hello.h"
#include "pktsieve/digests.h"
#include "pktsieve/hash_set.h"
#include "pktsieve/layers.h"
#include "pktsieve/checksums.h"

typedef ulong statistic, secret;

#include "anonymize.cl"
#include "domains.cl"
#include "fingerprints.cl"

// The C library's headers would clash with the header's types.
void *calloc(size_t, size_t), free(void *);
char *getenv(const char *);
#define CHECK(holds) ((holds) ? (void)0 : __builtin_trap())

// What pks_load8 may touch past the last byte.
enum { READ_AHEAD = 7 };

// A list whose one entry is *s.e*.
static const struct list {
    domain_set set;
    uint slot;
    pks_zone root;
    pks_wildcard wildcard;
    char text[5];
} list = {{.slots = offsetof(struct list, slot), .zones = offsetof(struct list, root),
           .wildcards = offsetof(struct list, wildcard), .text = offsetof(struct list, text), .most_labels = 3},
          0, {.rule = NO_RULE, .wildcard_count = 1}, {.len = 5, .rank = 1}, "*s.e*"};
static statistic count;

static uchar *copy_of(const uchar *bytes, uint len, uint spare)
{
    return __builtin_memcpy(calloc(len + spare, 1), bytes, len);
}

// A link type, whose top bit says that the capture has cut the frame, and the frame.
static void fuzz_packet(const uchar *bytes, uint len)
{
    static const struct {
        ulong len;
        uchar bytes[16];
    } key = {16, "0123456789abcdef"};
    for (uint spare = 0; len >= 2 && spare <= READ_AHEAD; spare += READ_AHEAD) {
        uchar *frame = copy_of(bytes + 2, len - 2, spare);
        packet pkt = {.data = frame, .cap_len = len - 2, .wire_len = len - 2 + (bytes[0] & 0x80), .link_type = load_be16(bytes) & 0x1ff};
        pks_parse(&pkt);
        CHECK(pkt.payload >= frame && pkt.payload + pkt.payload_len <= frame + pkt.cap_len);
        spare ? domains_survey(&pkt, &list.set, true, &count, &count).own : anonymize(&pkt, key.bytes, 0, &count, &count);
        free(frame);
    }
}

// A hash of the names that come before the first fault.
static ulong names_in_pieces(const uchar *bytes, uint len, uint piece, uchar flags)
{
    pks_reader reader = {.step = flags & PKS_NO_RECORDS ? PKS_TLS_TYPE : PKS_AT_START, .flags = flags};
    domain_name name = {0};
    ulong hash = 0;
    for (uint start = 0; start < len;) {
        uint count = min(piece, len - start), at = 0;
        uchar *part = copy_of(bytes + start, count, READ_AHEAD);
        uint outcome = pks_read_stream(&reader, part, count, &at, &name);
        free(part);
        start += at;
        for (uint letter = 0; outcome == PKS_READ_NAME && letter < name.len; letter++)
            hash = hash_add(hash, name.text[letter]);
        if (outcome == PKS_READ_BODY) {
            start += reader.skip;
            reader.skip = 0;
        } else if (outcome >= PKS_READ_FOREIGN || (outcome != PKS_READ_MORE && reader.step >= PKS_TLS_TYPE)) {
            break;
        }
    }
    return hash;
}

// A piece's length, whose top bit says that the port is DNS's, and the stream. Where it is cut must not matter.
static void fuzz_stream(const uchar *bytes, uint len)
{
    uint piece = len ? 1 + (bytes[0] & 0x7f) : 1, flags = len && bytes[0] & 0x80 ? PKS_MAY_BE_DNS : 0;
    CHECK(len == 0 || names_in_pieces(bytes + 1, len - 1, piece, flags) == names_in_pieces(bytes + 1, len - 1, len, flags));
    const pks_hellos hellos = {&list.set, 0, 0, 0, 16384, &count, &count, &count, &count};
    pks_hello hello = {0};
    domain_name name;
    for (uint start = 1; start < len; start += piece) {
        uint count = min(piece, len - start);
        uchar *part = copy_of(bytes + start, count, READ_AHEAD);
        pks_opening seen = pks_survey_segment(&list.set, part, count, &name);
        const pks_arrival arrival = {seen.own, flags ? PKS_TO_DNS_PORT : seen.amount, seen.hints & (flags ? PKS_OPENS : ~0),
                                     start - 1, start - 1 + count, .is_new = start == 1, .is_from_start = true};
        const packet pkt = {.protocol = PROTO_TCP, .stream_bytes = part, .stream_len = count, .stream_position = start - 1, .pks_arrival = arrival};
        pks_follow_hello(&hellos, &hello, &pkt, &name);
        free(part);
    }
}

static void fuzz_tls(const uchar *bytes, uint len)
{
    domain_name name;
    CHECK(!tls_server_name(bytes, len, &name) || name.len <= sizeof name.text);
    const packet pkt = {.protocol = len % 2 ? PROTO_TCP : PROTO_UDP, .stream_bytes = bytes, .stream_len = len};
    fingerprints(&pkt, (const hash_set *)&list, &count);
}

// A datagram, and the bytes of its CRYPTO frames.
static void fuzz_quic(const uchar *bytes, uint len)
{
    const packet pkt = {.payload = bytes, .payload_len = len, .dst_port = 443};
    count += pks_is_quic(bytes, len) + domains_is_unknown_quic(&pkt);
    CHECK(names_in_pieces(bytes, len, 1 + len % 40, PKS_NO_RECORDS) == names_in_pieces(bytes, len, len, PKS_NO_RECORDS));
}

static void fuzz_dns(const uchar *bytes, uint len)
{
    domain_name name;
    for (bool has_lengths = false, is_cut = false, is_done = false; !is_done; is_done = has_lengths, has_lengths = true)
        count += domains_in_dns(&list.set, bytes, len, has_lengths, true, &name, &is_cut) + domains_is_bare_message(bytes, len);
}

static void fuzz_http(const uchar *bytes, uint len)
{
    domain_name name;
    uchar *text = copy_of(bytes, len, READ_AHEAD);
    for (uint at = 0, next; (next = http_next_host(text, len, at, &name)); at = next)
        CHECK(next > at && name.len <= sizeof name.text);
    pks_survey_segment(&list.set, text, len, &name);
    CHECK(domains_proxy_length(text, len) <= len);
    free(text);
}

int LLVMFuzzerTestOneInput(const uchar *bytes, size_t len)
{
    static const struct {
        const char *name;
        void (*run)(const uchar *, uint);
    } targets[] = {{"device-packet", fuzz_packet}, {"device-stream", fuzz_stream}, {"device-tls", fuzz_tls},
                   {"device-quic", fuzz_quic},     {"device-dns", fuzz_dns},       {"device-http", fuzz_http}},
      *chosen;
    for (uint at = 0; !chosen; at++) {
        CHECK(at < sizeof targets / sizeof *targets);
        chosen = __builtin_strcmp(targets[at].name, getenv("TARGET")) ? 0 : targets + at;
    }
    chosen->run(bytes, len);
    return 0;
}
