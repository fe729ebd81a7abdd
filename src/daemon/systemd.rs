//! What systemd is told. Without it, none of this does anything.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub use sd_notify::NotifyState;

use crate::text::printable;

pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        log::debug!("cannot notify systemd: {error}");
    }
}

pub fn reloading() {
    let states: Vec<_> = [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect();
    notify(&states);
}

/// The line that `systemctl status` shows.
pub fn status(text: &str) {
    notify(&[NotifyState::Status(&printable(text))]);
}

/// The unit's first `RuntimeDirectory=`.
pub fn runtime_folder() -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("RUNTIME_DIRECTORY")?).next()
}

/// The unit's first `StateDirectory=`.
fn state_folder() -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).next()
}

/// A service's children inherit the variable, so only the numbers tell whether it is our own stderr.
pub fn stderr_is_journal() -> bool {
    let ours = std::fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    ours.is_ok_and(|ours| std::env::var("JOURNAL_STREAM") == Ok(ours))
}

/// The config's, or else the unit's.
pub(super) fn state_folder_of(config: &crate::config::Config) -> Option<PathBuf> {
    config.control.state.clone().or_else(state_folder)
}
