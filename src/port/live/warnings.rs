//! Warnings that are logged once for each interface or queue, however many threads meet them.

use std::collections::BTreeSet;
use std::sync::Mutex;

use nix::errno::Errno;

use crate::port::Loss;
use crate::process::lock;
use crate::text;

/// Each subject and topic that is in the log.
static LOGGED: Mutex<BTreeSet<(String, &'static str)>> = Mutex::new(BTreeSet::new());

/// One thread's warnings about one subject.
pub struct Warnings {
    subject: String,
    /// Topics known to be in the log, so that a warning on the data path takes no lock.
    topics: Vec<&'static str>,
}

impl Warnings {
    pub fn new(subject: &str) -> Self {
        Self { subject: text::printable(subject), topics: Vec::new() }
    }

    /// Logs a warning, unless there has been one on this topic.
    pub fn once(&mut self, topic: &'static str, message: impl FnOnce() -> String) {
        if self.topics.contains(&topic) {
            return;
        }
        self.topics.push(topic);
        if lock(&LOGGED).insert((self.subject.clone(), topic)) {
            log::warn!("{}: {}", self.subject, message());
        }
    }

    pub fn explain_uncut(&mut self) {
        self.once("uncut", || {
            "super-frames in a tunnel that pktsieve cannot cut up are lost as `too_big`; run `ethtool -K NAME gro \
                 off` where they arrive, or `ethtool -K PEER tx off` on the veth or virtio peer that sends them"
                .to_owned()
        });
    }

    /// Says why an interface has not taken a frame.
    pub fn explain_unsent(&mut self, cause: Loss, mtu: u32, errno: Errno) {
        let name: &str = cause.into();
        match cause {
            Loss::TooBig => self.once(name, || {
                format!("frames larger than its MTU of {mtu} are lost as `{name}`; give both sides the same MTU")
            }),
            Loss::SendQueueFull => self.once(name, || {
                format!("it takes frames more slowly than they arrive, and the excess is lost as `{name}`")
            }),
            Loss::SendFailed => {
                self.once(name, || format!("frames that it refuses are lost as `{name}`: {}", errno.desc()))
            }
            // The watch reports a link that is down.
            _ => {}
        }
    }
}
