// A regex_set's records. Offsets count bytes from the start of the table.

enum {
    PKS_REGEX_ROW_BITS = 18,
    PKS_REGEX_STARTER = 256,
    PKS_REGEX_MAX_WORDS = 94,
    PKS_REGEX_GROUPS = 64,
    PKS_REGEX_ROWS = 16,
    PKS_REGEX_BUCKETS = 8,
    PKS_REGEX_STRIDE = 512,
    PKS_REGEX_STATE_WORDS = 29,
};

// Up to 16 sets of bytes in a row. A key is three or four of them that have few values.
typedef struct {
    ulong mask[2], value[2]; // the bits in which a set's bytes agree
    uint len, key_at;
    uint first_start, end_start;
} pks_regex_spelling;

// An automaton that a spelling starts.
typedef struct {
    uint automaton;
    uint lead, tail; // the most bytes that a match has before the spelling, and from its start on
} pks_regex_start;

typedef struct {
    uint marks, slots; // for each hash >> shift: a bit for each fourth byte % 32, and an index into the keys; or 0
    uint keys, shift;  // each key is a hash and a spelling's number
    // For spellings without a key, or 0 if there are none. Byte 7 - n of a byte's refusals has a bit for each bucket in
    // which no spelling has that byte at n.
    uint refusals;
    uint rows, keyless; // a word for each bucket; the spellings' numbers, by bit and bucket
    uint spellings, starts, longest_tail;
} pks_regex_factors;

// Rows have, for each of PKS_REGEX_ROWS places and each byte, some words with a bit for each member that allows it.
typedef struct {
    uint first, last, words;
    uint empty; // the words for an empty text
} pks_regex_ends;

// A cell holds the next row, and above it the first rule that matched before this byte, or all ones.
// So the least cell of a walk names its first rule.
typedef struct {
    uint classes, cells;
    uint end_column;    // the next column is for a text that is cut
    uint last_idle_row; // in the rows up to here, no match is under way
    uint starts[6];     // by the side before
} pks_regex_dfa;

typedef struct {
    ulong accept; // in the last word
    uint width;   // words of state
    uint bytes;   // for each byte: its class, PKS_REGEX_STARTER, and its side from bit 9
    uint takers;  // for each class, the positions that take it
    uint words, jumps;
    // A medium NFA has the same again for a CPU's vectors: advancing, staying, accepting, then each leap's sources and
    // targets.
    uint leap_count, vector_takers, vectors, leap_contexts, unused;
} pks_regex_nfa;

typedef struct {
    ulong advancing, staying, jumping;
    uint first_jump, end_jump;
} pks_regex_word;

typedef struct {
    ulong sources, targets;
    uint word, contexts;
} pks_regex_jump;

// An NFA's state is one word, a vector of eight, or an array.
enum { PKS_REGEX_DFA, PKS_REGEX_NARROW, PKS_REGEX_MEDIUM, PKS_REGEX_WIDE };

typedef struct {
    uint alphabet[8];       // a bit for each byte that a match can have
    uint rule;              // its first
    uint shortest, longest; // of its matches
    uchar at_start, at_end; // whether every match touches that end of the text
    uchar kind;
    uchar looks_back; // whether a byte outside the alphabet is worth looking for
    uint machine;
    uint halves; // for an NFA of several rules, two automata that share them, the earlier first; else 0
    // For each byte, bit 7 - n says that no match has it n places before its last; or 0, where that says too little.
    uint closing, unused;
} pks_regex_automaton;

// The automata whose matches have no bound, in a table for a filter that reads streams in order.
typedef struct {
    pks_regex_factors factors; // of their matches' first bytes
    // In order: those that factors start, those that may start anywhere, and those that are anchored at the start.
    uint automata, by_factors_end, loose_end, anchored_end;
    uint fingerprint; // of the table, as a list can be edited under its flows
} pks_regex_following;

/// A table argument: a file of regexes, or a list of them. It ignores ASCII case where the filter has an argument
/// `nocase` that is true, and is read as PCRE where it has an argument `syntax` that is "pcre".
typedef struct {
    pks_regex_factors factors;
    pks_regex_ends ends;
    // In order: those that factors start, those that ends start, and the DFAs and then the NFAs that always run.
    uint automata, by_factors_end, by_ends_end, dfas_end, always_end;
    pks_regex_following following;
} regex_set;

// The automata that a text's factors start. Automaton n is bit n / 64 % 32 of group n % 64.
typedef struct {
    ulong groups; // a bit for each that has members; the others hold nothing
    uint members[PKS_REGEX_GROUPS];
    uint from[PKS_REGEX_GROUPS], to[PKS_REGEX_GROUPS]; // a group's matches start within [from, to)
} pks_regex_candidates;

/// A SCRATCH element for a search that lanes share: see regex_window_start.
typedef struct __attribute__((aligned(16))) {
    uint pks_not_rule; // inverted, so that zero is none and atomic_max keeps the least
    uint pks_groups[2], pks_members[PKS_REGEX_GROUPS]; // the candidates, with those that the ends start
    uint pks_pieces[PKS_REGEX_GROUPS]; // of the text's 32 pieces, the first and the last where a match can start
} regex_scan;

// Automata that are followed. An entry has the automaton above PKS_REGEX_ROW_BITS, and below them a DFA's row. For an
// NFA it says there which 32 positions are meant, and a second word has their bits.
typedef struct {
    uchar len, overflows, before, unused;
    uint words[PKS_REGEX_STATE_WORDS];
} pks_regex_states;

typedef struct {
    uint table, position; // the fingerprint, and the low bits of where the states stand
    pks_regex_states states;
} pks_regex_direction;

/// A FLOW_STATE element for regex_follow: the long matches that are under way in a flow.
typedef struct {
    pks_regex_direction pks_directions[2];
} regex_trail;

/// A SCRATCH element for regex_follow_scan: those that one packet shows.
typedef struct __attribute__((aligned(16))) {
    uint pks_unread, pks_end, pks_is_last; // the window's new bytes, the position of its end, and whether none follow
    pks_regex_states pks_states;
    uint pks_rows_before[PKS_REGEX_STATE_WORDS]; // for each DFA among them, its row before the new bytes
} regex_leads;

#define PKS_REGEX_PART(type, offset) ((global const type *)((global const uchar *)set + (offset)))
