#include "pktsieve.h"

DEFAULT(fragments, true)
RULES(rules)
FRAGMENT_PORTS_IF(fragments, true)
HEADERS_ONLY

/// Judges IP packets by ordered rules on protocol, addresses and ports. The first rule that matches wins.
///
/// A rule that starts with drop or forward decides by itself; any other takes the configured action.
FILTER acl(const packet *pkt,
           /// A file with one rule a line, or a list: "drop tcp from 192.0.2.0/24 to any port 22", or ClassBench lines.
           global const rule_set *rules,
           /// Judge a datagram's later fragments by the ports of its first.
           bool fragments)
{
    return rule_verdict(rules, pkt);
}
