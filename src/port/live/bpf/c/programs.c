// All that pktsieve runs in the kernel. `make bpf` turns it into ../programs.o.
//
// An AF_PACKET socket sees a frame before tc does, and an XDP program before both. So whichever is first decides, and tc only
// forwards.

#include "maps.h"

#include "frame.h"

#include "flows.h"
#include "lists.h"

char terms[] SEC("license") = "MIT OR Apache-2.0";

// The relay reads the clock a moment after a socket does, so it waits this much longer.
#define RELAY_MARGIN_NS 3000000

enum { NO_BYTES = 0, ALL_BYTES = -1, TC_NEXT = -1, TC_NO_MATCH = 0, TC_MATCH = -1 };

INLINE bool has_lapsed(__u64 margin)
{
    struct settings *shared = element(&settings, 0);
    return !shared || bpf_ktime_get_ns() >= READ(shared->lease_end) + margin;
}

// False while the relay has the interface's frames.
INLINE bool find_port(__u32 interface, struct port *port)
{
    struct port *found = element(&ports, interface);
    *port = found ? *found : (struct port){};
    return !(port->is_leased && has_lapsed(0));
}

INLINE enum fate judge(struct frame *frame, const struct port *port)
{
    struct headers headers = {};
    struct settings *shared = element(&settings, 0);
    if (!shared || !port->number || !read_headers(frame, &headers))
        return UP;
    __u32 list = element(&lists, 0) ? count_hit(port->number - 1, &headers) : MOST_LISTS;
    if (list < MOST_LISTS) {
        // A super-frame counts as its datagrams.
        if (frame->segment_len)
            read_transport(frame, &headers);
        count_drop(frame, port->number - 1, list);
        return DROP;
    }
    return read_transport(frame, &headers) ? follow_flow(frame, &headers, shared, port) : UP;
}

INLINE struct frame frame_of(struct __sk_buff *skb)
{
    return (struct frame){skb, false, skb->len, skb->gso_size, {1, skb->len + (skb->vlan_present ? 4 : 0)}};
}

INLINE __u64 name_of(struct __sk_buff *skb) { return (__u64)skb->ifindex << 32 | (__u32)(skb->len); }

SEC("socket") int admit(struct __sk_buff *skb)
{
    struct port port;
    return find_port(skb->ifindex, &port) ? ALL_BYTES : NO_BYTES;
}

SEC("socket") int admit_some(struct __sk_buff *skb)
{
    struct port port;
    struct cpu *cpu = element(&cpus, 0);
    if (!cpu || skb->pkt_type == PACKET_OUTGOING)
        return NO_BYTES;
    cpu->left = 0;
    if (!find_port(skb->ifindex, &port))
        return NO_BYTES;
    struct frame frame = frame_of(skb);
    enum fate fate = judge(&frame, &port);
    if (fate == FORWARD && port.to != NOWHERE)
        cpu->left = name_of(skb);
    return fate == UP ? ALL_BYTES : NO_BYTES;
}

// A queue that has no socket leaves its frames to the host.
INLINE int redirect(struct xdp_md *context, bool offloads)
{
    struct port port;
    if (!find_port(context->ingress_ifindex, &port) || !port.block || context->rx_queue_index >= MOST_QUEUES)
        return XDP_PASS;
    if (offloads) {
        __u32 len = bpf_xdp_get_buff_len(context);
        struct frame frame = {context, true, len, 0, {1, len}};
        enum fate fate = judge(&frame, &port);
        // Not every driver can send what XDP redirects to it, and those that cannot do not say so.
        if (fate != UP)
            return fate == FORWARD && port.to != NOWHERE ? XDP_PASS : XDP_DROP;
    }
    return bpf_redirect_map(&sockets, (port.block - 1) * MOST_QUEUES + context->rx_queue_index, XDP_PASS);
}

SEC("xdp") int take(struct xdp_md *context) { return redirect(context, false); }
SEC("xdp") int take_some(struct xdp_md *context) { return redirect(context, true); }
SEC("xdp.frags") int take_jumbo(struct xdp_md *context) { return redirect(context, false); }
SEC("xdp.frags") int take_some_jumbo(struct xdp_md *context) { return redirect(context, true); }

// Whether XDP has passed it on to be forwarded. The order may have been withdrawn since.
INLINE bool was_passed(struct __sk_buff *skb, const struct port *port)
{
    struct headers headers = {};
    struct frame frame = frame_of(skb);
    struct settings *shared = element(&settings, 0);
    bool is_swapped;
    if (!shared || !read_headers(&frame, &headers) || !read_transport(&frame, &headers) || headers.flags & (FIN | SYN | RST))
        return false;
    struct flow *flow = find_flow(&headers, shared->seed, &is_swapped);
    if (!flow)
        return false;
    __u64 orders[2] = {READ(flow->directions[0].order), READ(flow->directions[1].order)};
    return (__u16)(is_swapped ? orders[1] : orders[0]) == ((port->number - 1) << 8 | FORWARD);
}

SEC("classifier") int forward(struct __sk_buff *skb)
{
    struct port port;
    struct cpu *cpu = element(&cpus, 0);
    bool is_ours = find_port(skb->ifindex, &port);
    if (!cpu || !port.to || port.to == NOWHERE)
        return TC_NEXT;
    if (port.block)
        return is_ours && was_passed(skb, &port) ? bpf_redirect(port.to, 0) : TC_NEXT;
    if (cpu->left != name_of(skb))
        return TC_NEXT;
    cpu->left = 0;
    if (skb->pkt_type == PACKET_OTHERHOST)
        return bpf_redirect(port.to, 0);
    // The host's own stack gets what it would without us.
    bpf_clone_redirect(skb, port.to, 0);
    return TC_NEXT;
}

// Its filter's action copies what it matches.
SEC("classifier") int relay(struct __sk_buff *skb) { return has_lapsed(RELAY_MARGIN_NS) ? TC_MATCH : TC_NO_MATCH; }
