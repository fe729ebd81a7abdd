// Verdicts, and how a filter declares itself.

#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable

// Either mistake would give every packet an arbitrary verdict.
#pragma clang diagnostic error "-Wreturn-type"
#pragma clang diagnostic error "-Wconstant-conversion"

typedef uchar uint8_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t;
typedef char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;

#ifdef PKS_SIMULATED
#define PKS_INLINE static inline
#else
#define PKS_INLINE static inline __attribute__((always_inline))
#endif

// For what few packets need. Inlined, it would be compiled many times over, and take the others' registers.
#define PKS_APART static __attribute__((noinline, unused))
// Around the way to such a call, it keeps the saving of registers off the usual path.
#define PKS_SELDOM(condition) __builtin_expect(condition, 0)

/// What a filter returns. Opaque: build one with the macros below.
typedef ulong verdict;

/// A set of ports. As an argument it takes a port's name or a list of names; combine sets with |.
typedef uint port_set;

/// Nanoseconds. As an argument it takes text such as "10ms".
typedef ulong duration;

// A verdict is a kind (3 bits), a rule (29 bits) and a port set (32 bits).
enum { PKS_NEXT, PKS_MATCH, PKS_FORWARD, PKS_DROP, PKS_STEER };
#define PKS_VERDICT(kind, rule) ((verdict)(kind) << 61 | (verdict)((uint)(rule) & NO_RULE) << 32)
#define PKS_KIND(v) ((uint)((v) >> 61))
#define PKS_RULE(v) ((uint)((v) >> 32) & NO_RULE)

/// What table look-ups return when nothing matches. Rule numbers are below it.
#define NO_RULE 0x1fffffffu

/// No opinion: the packet goes on to the next filter.
#define NEXT ((verdict)0)
/// Takes the filter's configured action. Events and hit counts carry the rule's number.
#define MATCH(rule) PKS_VERDICT(PKS_MATCH, rule)
/// Final verdicts of the filter's own. They replace the configured "drop", "forward" or "to:".
#define FORWARD PKS_VERDICT(PKS_FORWARD, NO_RULE)
#define DROP PKS_VERDICT(PKS_DROP, NO_RULE)
/// Sends the packet out of every port in a port_set. An empty set drops it.
#define TO_PORTS(ports) (PKS_VERDICT(PKS_STEER, NO_RULE) | (port_set)(ports))
/// FORWARD, DROP or TO_PORTS with a rule number.
#define WITH_RULE(v, rule) (((v) & ~PKS_VERDICT(0, NO_RULE)) | PKS_VERDICT(0, rule))

/// FILTER name(const packet *pkt, arguments...): judges one packet.
#define FILTER PKS_INLINE verdict
/// PREPASS name(const packet *pkt, some arguments...): runs for the whole batch before the filter starts.
#define PREPASS PKS_INLINE void
/// SCAN name(const packet *pkt, uint lane, uint lanes, some arguments...): a pre-pass that `lanes`
/// work-items share for each packet. All of a packet's lanes end before the filter sees it.
#define SCAN PKS_INLINE void
/// ORDER_KEY name(const packet *pkt, some arguments...): packets with equal keys reach the filter
/// one at a time and in order, so state that belongs to a key needs no atomics.
#define ORDER_KEY PKS_INLINE uint
/// MAP_STEP name(map_turn *turn, some arguments...): answers the ORDER_KEY's map_ask, in order for each key.
/// The filter itself then runs in any order.
#define MAP_STEP PKS_INLINE uint

// Declarations stand outside any function. pktsieve reads them; the compiler does not.

/// The argument's value where the config gives none, in TOML.
#define DEFAULT(argument, value)
/// The values that a number may take.
#define RANGE(argument, least, most)
/// The argument takes one of these space-separated words, and the filter gets its index.
#define CHOICES(argument, words)
/// The buffer has at least this many elements: a number, or the name of an integer argument.
#define LENGTH(buffer, elements)
/// The parameter points to one zeroed element for this packet, shared with the pre-passes. A raw kernel gets
/// all packets' elements. With a LENGTH, it is instead one buffer for the batch, zeroed before each.
#define SCRATCH(parameter)
/// Like SCRATCH, and the host fetches it after each batch.
#define OUTPUT(parameter)
/// Only this many bytes of an OUTPUT with a LENGTH are fetched: a number, or the name of an integer argument.
#define FETCH_BYTES(output, bytes)
/// Every filter in the chain that shares a buffer of this name gets the same one.
#define SHARED(buffer)
/// These space-separated values of an integer argument or a macro change only the speed.
#define TUNE(name, values)
/// Rule numbers are entries of this table: pktsieve counts hits for each, and reports its line.
#define RULES(table)
/// The filter reads nothing past the headers that pktsieve parses, so payloads need not be uploaded.
#define HEADERS_ONLY
/// The filter changes packet bytes, through writable_data.
#define WRITES_PACKET
/// Packets with different flow_hash never affect each other through the state, so devices can divide the flows.
#define PER_FLOW
/// The same, but only while the argument has this value. With several, all must hold.
#define PER_FLOW_IF(argument, value)
/// The parameter points to one element for this packet's flow, zeroed when the flow starts. A flow's packets reach the
/// filter one at a time and in order.
#define FLOW_STATE(parameter)
/// Each SCAN gets the payload with the stream's bytes around it, and a match holds for the rest of the flow.
#define STREAM
#define STREAM_IF(argument, value)
/// Like STREAM, and the filter gets each direction's bytes in order and once each, in the packet's stream_ fields.
#define READS_STREAM
/// The filter is called only for the packet that completes a TLS or QUIC ClientHello: see client_hello_read. Its verdict
/// holds for the rest of the connection.
#define READS_HELLO
/// The filter gets the packet's flow_packets and flow_bytes. Unlike with FLOW_STATE, no packet waits for another.
#define FLOW_COUNTS
/// With this value, another entry point of the file takes the filter's place and its arguments.
#define ENTRY_IF(argument, value, entry)
/// Later fragments have their datagram's protocol and ports. The declarations above about flows imply this.
#define FRAGMENT_PORTS
#define FRAGMENT_PORTS_IF(argument, value)

// WORK_RANGE(x), (x, y) or (x, y, z) gives a raw kernel's work-items, such as PACKETS * 64, and WORK_GROUP those of
// a group. They are no macros, as OpenCL C has none with a varying number of operands.

/// The number of elements in a buffer argument. Takes the pointer as the filter got it.
#define LEN(buffer) ((uint)((global const ulong *)(buffer))[-1])
