//! What the metrics and `top` say of signatures.

use crate::support::*;

const DAEMON: &str = r#"
control = { socket = "control.sock", metrics = "127.0.0.1:9464" }
ports.loop = { interface = "lo" }
log.eve = "eve.json"
flows = { size = 4096, memory = "32MiB" }
filters = [{ use = "signatures", name = "ids", args = { rules = "my.rules", disable = 8, profile = true } }]
"#;

const RULES: &str = "alert udp any any -> any any (msg:\"bad\x1b[2J\"; content:\"evil\"; sid:7;)
alert udp any any -> any any (content:\"vile\"; sid:8;)
alert udp any any -> any any (no_such_keyword; sid:9;)
";

#[test]
fn rules_and_records_are_counted_and_the_busiest_are_named() {
    let Some(()) = needs_own_loopback() else { return };
    let sandbox = Sandbox::new();
    sandbox.write("my.rules", RULES);
    let daemon = LoopbackDaemon::start(&sandbox, DAEMON);
    daemon.send("evil", 3);
    for sample in [
        "eve_written_records_total 3",
        "eve_lost_records_total{cause=\"disk_slow\"} 0",
        "signatures_loaded{filter=\"ids\"} 1",
        "signatures_disabled{filter=\"ids\"} 1",
        "signatures_skipped{filter=\"ids\",cause=\"keyword\"} 1",
        "signature_matches_total{filter=\"ids\",sid=\"7\"} 3",
    ] {
        let is_it = |line: &str| line.strip_prefix("pktsieve_") == Some(sample);
        await_ok(|| Some(daemon.metrics()).filter(|page| !page.lines().any(is_it)).map_or(Ok(()), Err));
    }
    let top = sandbox.pktsieve(&["top", "--socket", "control.sock", "--interval", "100ms"]).succeeded().text();
    assert!(top.contains("\n7 bad\\u{1b}[2J ") && !top.contains('\x1b'), "{top}");
}
