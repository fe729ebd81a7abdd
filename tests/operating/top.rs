//! `pktsieve top`, as tmux renders it.

use std::process::Command;

use regex::Regex;

use crate::DAEMON;
use crate::support::*;

/// A shell in a tmux server of its own.
struct Window<'a>(&'a Sandbox);

impl<'a> Window<'a> {
    fn open(sandbox: &'a Sandbox) -> Self {
        let window = Self(sandbox);
        window.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "PS1=ready: sh -i"]);
        window
    }

    fn tmux(&self, args: &[&str]) -> String {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S", "tmux.sock"]).args(args).current_dir(self.0.path(""));
        String::from_utf8(command.env("BINARY", env!("CARGO_BIN_EXE_pktsieve")).output().unwrap().stdout).unwrap()
    }

    /// Types at the shell's prompt, once it is there.
    fn enter(&self, line: &str) {
        self.shows(r"^ready:\s*\z", || {});
        self.tmux(&["send-keys", line, "Enter"]);
    }

    /// Repeats `meanwhile` until the screen matches.
    #[track_caller]
    fn shows(&self, pattern: &str, meanwhile: impl Fn()) {
        let pattern = Regex::new(&format!("(?m){pattern}")).unwrap();
        await_ok(|| {
            meanwhile();
            let screen = self.tmux(&["capture-pane", "-p"]);
            if pattern.is_match(&screen) { Ok(()) } else { Err(screen) }
        });
    }

    /// Waits for the shell's screen and cursor, and compares the modes with those from before.
    #[track_caller]
    fn is_given_back(&self, round: &str) {
        let state = || self.tmux(&["display-message", "-p", "#{alternate_on}#{cursor_flag}#{wrap_flag}"]);
        await_ok(|| Some(state()).filter(|state| state != "011\n").map_or(Ok(()), Err));
        self.enter(&format!("s=$?; stty -g | cmp - modes && echo {round}=$s"));
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn it_follows_traffic_resizing_and_a_restart_and_gives_the_terminal_back() {
    let Some(()) = needs_own_loopback() else { return };
    let sandbox = Sandbox::new();
    let (daemon, window) = (LoopbackDaemon::start(&sandbox, DAEMON), Window::open(&sandbox));
    let top = "$BINARY top --socket control.sock --interval 100ms";
    window.enter(&format!("stty -g >modes; {top}"));
    daemon.send("evil", 70);
    window.shows(r"^evil \(bad\\u\{1b\}\[2Jwords\) +0 +70$", || {});
    // The rule that is busy now comes before the one with more hits in all.
    daemon.send("evil", 600);
    window.shows(r"nasty .*words\) +[1-9].*\nevil .*words\) +0 +670$", || daemon.send("nasty", 1));
    window.shows(r"p50 ≤\d(?s:.*)^loop +[1-9]", || daemon.send("fine", 1));

    for (columns, rows, pattern) in [("1", "1", "^.$"), ("30", "6", r"^port +in/s\nloop +0$"), ("100", "30", "out/s$")]
    {
        window.tmux(&["resize-window", "-x", columns, "-y", rows]);
        window.shows(pattern, || {});
    }
    drop(daemon);
    window.shows("waiting for the daemon", || {});
    let daemon = LoopbackDaemon::start(&sandbox, DAEMON);
    daemon.send("evil", 5);
    window.shows(r"evil .*words\) +0 +5$", || {});

    window.tmux(&["send-keys", "C-z"]);
    window.is_given_back("suspended");
    window.shows(r"^suspended=\d", || {});
    for (command, key) in [("fg", "q"), (top, "C-c")] {
        window.enter(command);
        window.shows(r"evil .*words\) +0 +5$", || {});
        window.tmux(&["send-keys", key]);
        window.is_given_back(key);
        window.shows(&format!("^{key}=0"), || {});
    }

    let piped = sandbox.pktsieve(&["top", "--socket", "control.sock", "--interval", "100ms"]).succeeded();
    let piped = String::from_utf8(piped.stdout).unwrap();
    assert!(piped.contains("evil (") && !piped.contains('\x1b'), "{piped}");
}

#[test]
fn no_daemon_and_a_bad_interval_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.pktsieve(&["top", "--socket", "absent.sock"]).failed(1, &["absent.sock"]);
    sandbox.pktsieve(&["top", "--socket", "absent.sock", "--interval", "1ms"]).failed(2, &["100ms"]);
}
