//! What an operator uses beside the daemon: the package, `doctor`, `top` and the monitoring files.

#[path = "../support/mod.rs"]
mod support;

mod devices;
mod doctor;
mod monitoring;
mod package;
mod signatures;
mod top;

use std::path::{Path, PathBuf};
use std::process::Command;

use support::{Sandbox, needs_namespaces};

const DAEMON: &str = r#"
control = { socket = "control.sock", metrics = "127.0.0.1:9464" }
ports.loop = { interface = "lo" }
filters = [{ use = "literals", name = "bad\u001b[2Jwords", args.patterns = ["never", "evil", "nasty"] }]
"#;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A shell script in network and mount namespaces of its own, with the binary as `$0`. `None` where that is not allowed.
fn isolated(sandbox: &Sandbox, script: &str) -> Option<Command> {
    needs_namespaces()?;
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "sh", "-ec", script, env!("CARGO_BIN_EXE_pktsieve")]);
    command.current_dir(sandbox.path(""));
    Some(command)
}
