// Reading a frame's headers. Whatever is unusual is left to the daemon. ../../handover/sighting.rs is the twin.

enum { FIN = 1, SYN = 2, RST = 4, TRANSPORT_BYTES = 32 };

struct frame {
    void *context;
    bool is_xdp;
    __u32 len;
    // Of a super-frame's segments, or 0.
    __u32 segment_len;
    // What it stands for, as the daemon would count it.
    struct count count;
};

struct headers {
    // In the frame's byte order. An IPv4 address is the last four bytes.
    __u64 addresses[2][2];
    bool is_ipv6;
    // The rest is set only behind a whole IP header without options.
    __u8 protocol, flags;
    __u32 transport_at, transport_len;
    __u32 payload_len;
    __u64 id_and_len;
    union {
        __u64 words[TRANSPORT_BYTES / 8];
        __u32 numbers[3];
        __u16 ports[2];
        __u8 bytes[TRANSPORT_BYTES];
    } transport;
};

INLINE bool load(const struct frame *frame, __u32 at, void *to, __u64 len)
{
    return !(frame->is_xdp ? bpf_xdp_load_bytes(frame->context, at, to, len) : bpf_skb_load_bytes(frame->context, at, to, len));
}

// For a constant length. A call costs as much as all the rest, and XDP needs none.
#define LOAD(frame, at, to, len)                                                                                       \
    ({                                                                                                                 \
        bool is_there;                                                                                                 \
        if (frame->is_xdp) {                                                                                           \
            const struct xdp_md *context = frame->context;                                                             \
            const __u16 *from = (void *)(long)context->data + (at);                                                    \
            is_there = (void *)from + (len) <= (void *)(long)context->data_end;                                        \
            if (is_there)                                                                                              \
                __builtin_memcpy(to, from, len);                                                                       \
        } else {                                                                                                       \
            is_there = load(frame, at, to, len);                                                                       \
        }                                                                                                              \
        is_there;                                                                                                      \
    })

// False unless it is TCP or UDP.
INLINE bool read_transport(struct frame *frame, struct headers *headers)
{
    __u64 at = headers->transport_at, len = headers->transport_len;
    bool is_tcp = headers->protocol == IPPROTO_TCP;
    __u64 wanted = len < TRANSPORT_BYTES ? len : TRANSPORT_BYTES;
    barrier_var(wanted);
    if (!(is_tcp || headers->protocol == IPPROTO_UDP) || wanted < 8 || wanted > TRANSPORT_BYTES || at + len > frame->len)
        return false;
    if (!load(frame, at, &headers->transport, wanted))
        return false;
    __u32 header_len = is_tcp ? (headers->transport.bytes[12] >> 4) * 4 : 8;
    if (header_len > len || (is_tcp && header_len < 20))
        return false;
    headers->flags = is_tcp ? headers->transport.bytes[13] : 0;
    headers->payload_len = len - header_len;
    headers->id_and_len |= len;
    if (!is_tcp && frame->segment_len && headers->payload_len) {
        __u32 more = (headers->payload_len - 1) / frame->segment_len;
        frame->count.bytes += more * (frame->count.bytes - headers->payload_len);
        frame->count.packets += more;
    }
    return true;
}

// False unless it has an IP header behind at most two tags.
INLINE bool read_headers(struct frame *frame, struct headers *headers)
{
    __u32 at = 12;
    __u16 type = 0;
    for (int tags = 0;; tags++, at += 4) {
        if (tags > 2 || !LOAD(frame, at, &type, 2))
            return false;
        if (type != bpf_htons(ETH_P_8021Q) && type != bpf_htons(ETH_P_8021AD))
            break;
    }
    at += 2;
    union {
        __u64 words[5];
        __u32 quads[10];
        __u16 pairs[20];
        __u8 bytes[40];
    } ip = {};
    if (type == bpf_htons(ETH_P_IP) && LOAD(frame, at, &ip, 20) && ip.bytes[0] >> 4 == 4) {
        headers->addresses[0][1] = (__u64)ip.quads[3] << 32;
        headers->addresses[1][1] = (__u64)ip.quads[4] << 32;
        if (ip.bytes[0] != 0x45 || ip.pairs[3] & bpf_htons(0x3fff) || bpf_ntohs(ip.pairs[1]) < 20)
            return true;
        headers->protocol = ip.bytes[9];
        headers->id_and_len = (__u64)ip.pairs[2] << 32;
        headers->transport_len = bpf_ntohs(ip.pairs[1]) - 20;
        headers->transport_at = at + 20;
    } else if (type == bpf_htons(ETH_P_IPV6) && LOAD(frame, at, &ip, 40) && ip.bytes[0] >> 4 == 6) {
        __builtin_memcpy(headers->addresses, ip.words + 1, 32);
        headers->is_ipv6 = true;
        headers->protocol = ip.bytes[6];
        headers->transport_len = bpf_ntohs(ip.pairs[2]);
        headers->transport_at = at + 40;
    } else {
        return false;
    }
    return true;
}
