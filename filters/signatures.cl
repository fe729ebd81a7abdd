#include "pktsieve.h"

DEFAULT(vars, {})
DEFAULT(disable, [])
DEFAULT(drop, [])
DEFAULT(strict, false)
CHOICES(syntax, "auto suricata snort2 snort3")
DEFAULT(syntax, "auto")
DEFAULT(stream_depth, "1MiB")
DEFAULT(request_body_limit, "100KiB")
DEFAULT(response_body_limit, "100KiB")
DEFAULT(encrypted, false)
DEFAULT(midstream, false)
DEFAULT(backtrack_limit, 10000)
RANGE(backtrack_limit, 100, 100000000)
DEFAULT(profile, false)
DEFAULT(explain, 0)
CHOICES(search, "auto device host")
DEFAULT(search, "auto")

enum { SIGNATURES_AUTO, SIGNATURES_DEVICE, SIGNATURES_HOST };

PKS_STAGE signatures_search(const packet *pkt, uint lane, uint lanes, global const pks_signature_set *rules, uint search)
{
#ifndef PKS_WIDE
    // The same cores do less as the host, which knows what need not be searched.
    search = search == SIGNATURES_AUTO ? SIGNATURES_HOST : search;
#endif
    return search == SIGNATURES_HOST ? ~0ul : pks_mark_signatures(rules, pkt, lane, lanes);
}

/// Runs Suricata's and Snort's rules. An alert is a match, and each rule's own drop, reject or pass applies.
FILTER signatures(const packet *pkt,
                  /// Files, folders or archives of rules, or the rules themselves.
                  global const pks_signature_set *rules,
                  /// A table such as { HOME_NET = "[192.0.2.0/24]" }. The others have Suricata's defaults.
                  pks_setting vars,
                  /// Rules to leave out: sids, ranges of them, "classtype:NAME" or "file:NAME".
                  pks_setting disable,
                  /// Alert rules that are to drop, named in the same way, or "all".
                  pks_setting drop,
                  /// Refuse the rules if any must be skipped.
                  bool strict,
                  /// Whose rules these are.
                  uint syntax,
                  /// How much of each TCP direction is put in order; 0 for all.
                  pks_setting stream_depth,
                  /// How much of each upload or mail is inspected, after decompression.
                  pks_setting request_body_limit,
                  /// The same for downloads.
                  pks_setting response_body_limit,
                  /// Go on searching TLS and SSH after their handshakes.
                  bool encrypted,
                  /// Put TCP in order even if its handshake was not seen.
                  bool midstream,
                  /// How many steps a pcre may take at each place.
                  uint backtrack_limit,
                  /// List the dearest rules in the summary.
                  bool profile,
                  /// The sid that `pktsieve explain` tells of.
                  uint explain,
                  /// What searches payloads for the rules' patterns: a GPU, or else the host.
                  uint search)
{
    return pkt->pks_arrival.own;
}
