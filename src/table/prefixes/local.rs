//! Notices when a list covers addresses that a local network depends on, as popular blocklists do.

use super::addresses::{Addresses, name_lines};
use crate::table::List;

const LOCAL: [(&str, &str); 11] = [
    ("private", "10.0.0.0/8"),
    ("private", "172.16.0.0/12"),
    ("private", "192.168.0.0/16"),
    ("private", "100.64.0.0/10"),
    ("private", "fc00::/7"),
    ("DHCP clients'", "0.0.0.0/8"),
    ("link-local", "169.254.0.0/16"),
    ("link-local", "fe80::/10"),
    ("multicast", "224.0.0.0/4"),
    ("multicast", "ff00::/8"),
    ("broadcast", "255.255.255.255"),
];

/// Warns once, naming each local range that the entries touch and no exception covers. `lines` has each entry's line.
pub fn warn_of_local_ranges(list: &List, entries: &[Addresses], lines: &[u32], excepted: &[Addresses]) {
    let ranges: Vec<Addresses> = LOCAL.iter().flat_map(|(_, prefix)| Addresses::parse(prefix)).collect();
    // For each range, the first line that touches it and how many do.
    let mut touched: [Option<(u32, usize)>; LOCAL.len()] = Default::default();
    for (entry, &line) in entries.iter().zip(lines) {
        for (range, touched) in ranges.iter().zip(&mut touched) {
            if entry.within(range.family).is_some_and(|span| span.overlaps(range.span)) {
                touched.get_or_insert((line, 0)).1 += 1;
            }
        }
    }
    for (range, touched) in ranges.iter().zip(&mut touched) {
        touched.take_if(|_| {
            excepted.iter().filter_map(|it| it.within(range.family)).any(|span| span.contains(range.span))
        });
    }
    let Some(&(first_line, _)) = touched.iter().flatten().min() else { return };
    let findings = LOCAL.iter().zip(touched).filter_map(|((kind, prefix), touched)| {
        touched
            .map(|(line, count)| format!("{kind} {prefix} ({})", name_lines(list.name_line(line, first_line), count)))
    });
    log::warn!(
        "{}: the list has addresses in {}. Dropping them can cut off a local network: put an allow list \
         (action = \"forward\") earlier in the chain, narrow the filter with `side` and `on`, or try it with \
         dry_run = true",
        list.place(first_line),
        findings.collect::<Vec<_>>().join(", ")
    );
}
