// Everything that a pktsieve filter can use. Include this file; its parts are in pktsieve/.
// Each part uses only those above it.
// Names that start with pks_ or PKS_ are internal and may change.
#ifndef PKTSIEVE_H
#define PKTSIEVE_H

#include "pktsieve/filter.h"
#include "pktsieve/opening.h"
#include "pktsieve/packet.h"
#include "pktsieve/helpers.h"
#include "pktsieve/vectors.h"
#include "pktsieve/parse.h"
#include "pktsieve/tunnels.h"
#include "pktsieve/window.h"
#include "pktsieve/pattern_set.h"
#include "pktsieve/pattern_wide.h"
#include "pktsieve/pattern_sieve.h"
#include "pktsieve/pattern_search.h"
#include "pktsieve/expression.h"
#include "pktsieve/prefix_set.h"
#include "pktsieve/rule_set.h"
#include "pktsieve/regex_table.h"
#include "pktsieve/warps.h"
#include "pktsieve/regex_automata.h"
#include "pktsieve/regex_sieve.h"
#include "pktsieve/regex_set.h"
#include "pktsieve/regex_follow.h"
#include "pktsieve/names.h"
#include "pktsieve/name_reader.h"
#include "pktsieve/tls_reader.h"
#include "pktsieve/http_reader.h"
#include "pktsieve/server_names.h"
#include "pktsieve/domain_set.h"
#include "pktsieve/hellos.h"
#include "pktsieve/layers.h"
#include "pktsieve/checksums.h"
#include "pktsieve/byte_hash.h"
#include "pktsieve/map_bucket.h"
#include "pktsieve/expiring_map.h"
#include "pktsieve/token_bucket.h"
#include "pktsieve/sketch.h"
#include "pktsieve/batch.h"

#endif
