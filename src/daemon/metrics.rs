//! A summary in Prometheus's text format.

use indexmap::IndexMap;

use crate::engine::Histogram;
use crate::engine::lists::{FileSummary, ListSummary};
use crate::engine::summary::{DaemonSummary, FilterSummary, PortSummary, State, Summary};
use crate::signatures::RuleCost;

/// A metric's name, its help, and how to get it.
type Count<T, V = u64> = (&'static str, &'static str, fn(&T) -> V);

const PORT_COUNTS: [Count<PortSummary>; 8] = [
    ("received_packets", "Packets that came in by the port.", |port| port.received),
    ("received_bytes", "Their length on the wire.", |port| port.bytes),
    ("forwarded_packets", "Received packets that were forwarded.", |port| port.forwarded),
    ("unjudged_packets", "Forwarded packets that on_failure let pass.", |port| port.unjudged),
    ("offloaded_packets", "Forwarded or dropped packets that the kernel dealt with.", |port| port.offloaded),
    ("dropped_packets", "Received packets that a verdict dropped.", |port| port.dropped),
    ("sent_packets", "Forwarded packets that left by the port.", |port| port.sent),
    ("sent_copies", "Copies that left by the port.", |port| port.copies),
];

const PORT_LOSSES: [Count<PortSummary, IndexMap<String, u64>>; 2] = [
    ("lost_packets", "Received packets that were lost.", |port| port.lost_by_cause.clone()),
    ("lost_copies", "Copies for the port that were lost.", |port| port.copies_lost_by_cause.clone()),
];

const FILTER_COUNTS: [Count<FilterSummary>; 4] = [
    ("filter_seen_packets", "Packets that the filter saw.", |filter| filter.counts.seen),
    ("filter_matched_packets", "Packets that it matched.", |filter| filter.counts.matched),
    ("filter_dropped_packets", "Packets that it dropped.", |filter| filter.counts.dropped),
    ("filter_would_drop_packets", "Packets that only a dry run spared.", |filter| filter.counts.would_drop),
];

const RULE_COSTS: [Count<RuleCost, f64>; 3] = [
    ("signature_tries", "Times that one of the dearest rules was tried.", |rule| rule.tries as f64),
    ("signature_matches", "Times that it matched.", |rule| rule.matches as f64),
    ("signature_seconds", "Time that its tries took.", |rule| rule.seconds),
];

const FILE_GAUGES: [Count<FileSummary>; 3] = [
    ("list_skipped_lines", "Bad lines that were left out of a list's file.", |file| file.skipped_lines as u64),
    ("list_age_seconds", "Time since the text that is in use was written.", |file| file.age_seconds),
    ("list_held_back", "1 while an earlier text stands in for the file's.", |file| file.held_back.into()),
];

pub fn render(summary: &Summary) -> String {
    let mut page = Page::default();
    page.family("info", "gauge", "The version, and the device in use.");
    page.sample("", &[("version", env!("CARGO_PKG_VERSION")), ("device", &summary.device)], 1);
    for (name, help, count) in PORT_COUNTS {
        page.counter(name, help);
        summary.ports.iter().for_each(|(name, port)| page.sample("", &[("port", name)], count(port)));
    }
    for (name, help, losses) in PORT_LOSSES {
        page.counter(name, help);
        for (name, port) in &summary.ports {
            losses(port).iter().for_each(|(cause, lost)| page.sample("", &[("port", name), ("cause", cause)], lost));
        }
    }
    for (name, help, count) in FILTER_COUNTS {
        page.counter(name, help);
        summary.filters.iter().for_each(|(name, filter)| page.sample("", &[("filter", name)], count(filter)));
    }
    page.counter("no_ip_packets", "Packets in which no IP header was found, by EtherType or link type.");
    summary.unread.no_ip_by_kind.iter().for_each(|(kind, count)| page.sample("", &[("kind", kind)], count));
    page.counter("cut_packets", "Packets that the capture has cut short.");
    page.sample("", &[], summary.unread.cut);
    page.counter(
        "unread_inner_packets",
        "Tunnels' packets and 802.11 aggregates that may hold a packet which was not read.",
    );
    page.sample("", &[], summary.unread.inner);
    page.counter("filter_answers", "Dropped packets that were to be answered, by what came of it.");
    for (name, filter) in &summary.filters {
        for (fate, count) in filter.counts.answers.by_fate() {
            page.sample("", &[("filter", name), ("fate", fate)], count);
        }
    }
    page.family("filter_statistic", "gauge", "What the filter counts for itself, such as evictions.");
    for (filter, ours) in &summary.filters {
        for (name, state) in &ours.state {
            if let State::Statistic(sum) = state {
                page.sample("", &[("filter", filter), ("name", name)], sum);
            }
        }
    }
    render_signatures(&mut page, summary);
    page.counter("cpu_seconds", "Processor time that the daemon has used.");
    page.sample("", &[], summary.cpu_seconds);
    page.family("uptime_seconds", "gauge", "Time since the ports opened.");
    page.sample("", &[], summary.seconds);
    summary.daemon.iter().for_each(|daemon| render_daemon(&mut page, daemon));
    page.text
}

fn render_signatures(page: &mut Page, summary: &Summary) {
    let filters = || summary.filters.iter().filter_map(|(name, filter)| Some((name, filter.signatures.as_ref()?)));
    page.family("signatures_loaded", "gauge", "Rules that run.");
    filters().for_each(|(name, rules)| page.sample("", &[("filter", name)], rules.loaded));
    page.family("signatures_disabled", "gauge", "Rules that the argument disable leaves out.");
    filters().for_each(|(name, rules)| page.sample("", &[("filter", name)], rules.disabled));
    page.family("signatures_skipped", "gauge", "Rules that cannot run.");
    for (name, rules) in filters() {
        rules.skipped.iter().for_each(|(cause, count)| page.sample("", &[("filter", name), ("cause", cause)], count));
    }
    for (metric, help, cost) in RULE_COSTS {
        page.counter(metric, help);
        for (name, rules) in filters() {
            for rule in &rules.profile {
                page.sample("", &[("filter", name), ("sid", &rule.sid.to_string())], cost(rule));
            }
        }
    }
}

fn render_lists(page: &mut Page, lists: &[ListSummary]) {
    page.family("list_entries", "gauge", "Entries of a list.");
    lists
        .iter()
        .for_each(|list| page.sample("", &[("filter", &list.filter), ("argument", &list.argument)], list.entries));
    for (name, help, gauge) in FILE_GAUGES {
        page.family(name, "gauge", help);
        for ListSummary { filter, argument, files, .. } in lists {
            for file in files {
                page.sample("", &[("filter", filter), ("argument", argument), ("file", &file.file)], gauge(file));
            }
        }
    }
}

fn render_daemon(page: &mut Page, daemon: &DaemonSummary) {
    render_lists(page, &daemon.lists);
    page.family("device_up", "gauge", "1 while packets are judged, and 0 while they get on_failure.");
    page.sample("", &[], u8::from(daemon.state == "judging"));
    page.counter("device_failures", "Times that the device has failed or hung.");
    page.sample("", &[], daemon.device_failures);
    page.counter("device_seconds", "Time that batches spent at the device, by its own clock.");
    let times = daemon.measures.device_seconds;
    for (phase, seconds) in [("queue", times.queue), ("transfer", times.transfer), ("kernel", times.kernel)] {
        page.sample("", &[("phase", phase)], seconds);
    }
    page.counter("reloads", "Reloads, by their result.");
    page.sample("", &[("result", "ok")], daemon.reloads);
    page.sample("", &[("result", "failed")], daemon.failed_reloads);
    page.family("last_reload_failed", "gauge", "1 if the last reload failed, and the config before it is running.");
    page.sample("", &[], u8::from(daemon.last_reload_failed));
    page.counter("eve_written_records", "Alerts that were written to the log.");
    page.sample("", &[], daemon.eve.written);
    page.counter("eve_lost_records", "Alerts that could not be written.");
    daemon.eve.lost_by_cause.iter().for_each(|(cause, lost)| page.sample("", &[("cause", cause)], lost));
    let measures = &daemon.measures;
    page.histogram("latency_seconds", "From a packet's arrival to acting on its verdict.", &measures.latency_seconds);
    page.histogram("batch_fill_ratio", "How full each batch was.", &measures.batch_fill);
}

#[derive(Default)]
struct Page {
    text: String,
    /// The family that samples are being added to.
    name: String,
}

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.name = format!("pktsieve_{name}");
        self.text += &format!("# HELP {0} {help}\n# TYPE {0} {kind}\n", self.name);
    }

    fn counter(&mut self, name: &str, help: &str) {
        self.family(&format!("{name}_total"), "counter", help);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl std::fmt::Display) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<String> = labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        self.text += &format!("{}{suffix}{labels} {value}\n", self.name);
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        self.family(name, "histogram", help);
        let bounds = histogram.bounds.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
        bounds
            .zip(histogram.running_counts())
            .for_each(|(bound, count)| self.sample("_bucket", &[("le", &bound)], count));
        self.sample("_sum", &[], histogram.sum);
        self.sample("_count", &[], histogram.counts.iter().sum::<u64>());
    }
}
