//! NAT to random ports, which splits a new flow whose first packets wait in a queue together.
//!
//! Conntrack keeps a flow only once its first packet has left. Each packet that passes it before then picks a port of
//! its own, so the queue must come before conntrack.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::findings::{Finding, Status};
use crate::config::{Config, PortKind};
use crate::process::output_unless;

const CHECK: &str = "nat";
const PATIENCE: Duration = Duration::from_secs(20);
const CONNTRACK_PRIORITY: i32 = -200;

const IPTABLES: [&str; 4] = ["iptables-save", "ip6tables-save", "iptables-legacy-save", "ip6tables-legacy-save"];

#[derive(Debug, Default, PartialEq, Eq)]
struct Rules {
    /// The first rule that picks ports at random.
    random: Option<String>,
    /// Before conntrack, or where no packet is on its way out.
    has_early_queue: bool,
    has_late_queue: bool,
}

pub fn check(config: &Config) -> Option<Finding> {
    config.ports.iter().find(|port| matches!(port.kind, PortKind::Nfqueue { .. }))?;
    let saved: Vec<String> = IPTABLES.iter().filter_map(|program| output_of(program, &[])).collect();
    // Without the sets' elements, and with priorities as numbers.
    let listed = output_of("nft", &["--terse", "--numeric-priority", "list", "ruleset"]);
    if listed.is_none() && saved.iter().all(String::is_empty) && !nix::unistd::geteuid().is_root() {
        let message = "cannot read the firewall's rules, to look for NAT to random ports";
        return Some(Finding::new(Status::Note, CHECK, message, "run this as root"));
    }
    let mut rules = Rules::default();
    saved.iter().for_each(|text| rules.read_iptables(text));
    listed.iter().for_each(|text| rules.read_nftables(text));

    let rule = rules.random?;
    if rules.has_early_queue && !rules.has_late_queue {
        return Some(Finding::ok(CHECK, format!("no queue comes between conntrack and `{rule}`")));
    }
    let message = format!("`{rule}` picks random ports, so a queue after conntrack splits new UDP flows between ports");
    let fix = "queue in the raw table's PREROUTING chain (nft: hook prerouting priority raw) and in no later one, or \
               take the random flag off";
    Some(Finding::new(Status::Warning, CHECK, message, fix))
}

impl Rules {
    fn read_iptables(&mut self, text: &str) {
        let mut table = "";
        for line in text.lines() {
            table = line.strip_prefix('*').unwrap_or(table);
            if table == "nat" && words(line).any(|word| matches!(word, "--random" | "--random-fully")) {
                self.random.get_or_insert_with(|| line.to_owned());
            }
            if words(line).skip_while(|word| *word != "-j").nth(1) == Some("NFQUEUE") {
                self.add_queue(table == "raw" || line.starts_with("-A INPUT "));
            }
        }
    }

    fn read_nftables(&mut self, text: &str) {
        for table in text.split("\ntable ") {
            for chain in table.split("\n\tchain ").skip(1) {
                // A chain with no hook may be reached from any of its table's.
                let is_early = (chain.lines().find_map(is_early_hook))
                    .unwrap_or_else(|| table.lines().filter_map(is_early_hook).all(|is_early| is_early));
                for line in chain.lines().skip(1) {
                    let mut from_nat = words(line).skip_while(|word| !matches!(*word, "masquerade" | "snat"));
                    if from_nat.any(|word| matches!(word, "random" | "fully-random")) {
                        self.random.get_or_insert_with(|| line.trim().to_owned());
                    }
                    if words(line).any(|word| word == "queue") {
                        self.add_queue(is_early);
                    }
                }
            }
        }
    }

    fn add_queue(&mut self, is_early: bool) {
        self.has_early_queue |= is_early;
        self.has_late_queue |= !is_early;
    }
}

/// Whether a chain runs before conntrack, or for packets that stay on this host, if this line gives its hook.
fn is_early_hook(line: &str) -> Option<bool> {
    let after = |key| words(line).skip_while(|word| *word != key).nth(1);
    let priority: i32 = after("priority")?.trim_end_matches(';').parse().ok()?;
    Some(match after("hook")? {
        "prerouting" | "output" => priority < CONNTRACK_PRIORITY,
        hook => matches!(hook, "ingress" | "input"),
    })
}

/// Those outside quotes, and so outside comments.
fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split('"').step_by(2).flat_map(|part| part.split([' ', '\t', ','])).filter(|word| !word.is_empty())
}

/// `None` if it is missing or fails.
fn output_of(program: &str, args: &[&str]) -> Option<String> {
    // A user's PATH often lacks the second.
    let child = [program.to_owned(), format!("/usr/sbin/{program}")].iter().find_map(|path| {
        Command::new(path).args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
    })?;
    let started = Instant::now();
    let output = output_unless(child, || started.elapsed() > PATIENCE).ok()??;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Laid out as `nft list ruleset` does.
    fn nftables(nat: &str, hook: &str, queue: &str) -> Rules {
        let mut rules = Rules::default();
        rules.read_nftables(&format!(
            "table ip nat {{\n\tchain out {{\n\t\ttype nat hook postrouting priority 100; policy accept;\n\t\t{nat}\n\t}}\n}}\n\
             table inet ours {{\n\tchain first {{\n\t\ttype filter hook {hook}; policy accept;\n\t\tjump queue_it\n\t}}\n\n\
             \tchain queue_it {{\n\t\t{queue}\n\t}}\n}}\n"
        ));
        rules
    }

    #[test]
    fn a_queue_of_nftables_is_as_early_as_the_hook_that_leads_to_it() {
        let (nat, queue) = ("oifname \"wan\" masquerade fully-random,persistent", "queue flags bypass to 0-3");
        let found = |is_early| Rules { random: Some(nat.into()), has_early_queue: is_early, has_late_queue: !is_early };
        assert_eq!(nftables(nat, "prerouting priority -300", queue), found(true));
        assert_eq!(nftables(nat, "prerouting priority -150", queue), found(false));
        assert_eq!(nftables(nat, "input priority 0", queue), found(true));
        assert_eq!(nftables(nat, "forward priority -300", queue), found(false));
    }

    #[test]
    fn comments_and_other_random_things_are_no_random_nat() {
        let nat = "numgen random mod 2 0 masquerade comment \"not random here\"";
        assert_eq!(nftables(nat, "forward priority 0", "accept comment \"no queue here\""), Rules::default());
        let mut rules = Rules::default();
        rules.read_iptables("*nat\n-A POSTROUTING -m comment --comment \"no --random -j NFQUEUE\" -j MASQUERADE\n");
        assert_eq!(rules, Rules::default());
    }
}
