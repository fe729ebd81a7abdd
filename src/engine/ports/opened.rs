//! What is open for the ports. It outlasts a config, and can be handed to another process.

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::config::Rotation;
use crate::engine::output::SharedSink;
use crate::error::{Error, Result};
use crate::port::Sink;
use crate::port::live::{Inlet, nfqueue, packet, xdp};
use crate::process::lock;

/// All that decides how something is opened. A port has up to two.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Opening {
    PacketIn { interface: String, threads: usize },
    PacketOut { interface: String },
    Xdp { interface: String, threads: usize, sends: bool },
    Nfqueue { queues: RangeInclusive<u16>, policy: nfqueue::Policy },
    File { path: PathBuf, rotation: Rotation },
}

impl Opening {
    /// Whether both cannot be open at once.
    pub fn excludes(&self, other: &Self) -> bool {
        use Opening::*;
        match (self, other) {
            _ if self == other => false,
            (PacketIn { interface, .. } | Xdp { interface, .. }, PacketIn { interface: theirs, .. })
            | (PacketIn { interface, .. } | Xdp { interface, .. }, Xdp { interface: theirs, .. }) => {
                interface == theirs
            }
            (Nfqueue { queues, .. }, Nfqueue { queues: theirs, .. }) => {
                queues.clone().any(|ours| theirs.contains(&ours))
            }
            (File { path, .. }, File { path: theirs, .. }) => path == theirs,
            _ => false,
        }
    }
}

pub(super) enum Ends {
    Inlets(Vec<Inlet>),
    Sink(SharedSink),
    Xdp(xdp::Port),
}

impl Ends {
    pub fn sink(sink: Box<dyn Sink>) -> Self {
        Self::Sink(Arc::new(Mutex::new(sink)))
    }

    pub fn inlets(&self) -> &[Inlet] {
        match self {
            Self::Inlets(inlets) | Self::Xdp(xdp::Port { inlets, .. }) => inlets,
            Self::Sink(_) => &[],
        }
    }
}

/// The sockets that packets wait in. The next process opens sinks of its own.
#[derive(Serialize, Deserialize)]
pub enum Handed {
    Packet(Vec<packet::Handed>),
    Xdp(Box<xdp::Handed>),
    Nfqueue(Vec<nfqueue::Handed>),
}

#[derive(Default)]
pub struct OpenPorts(pub(super) Vec<(Opening, Ends)>);

impl OpenPorts {
    pub(super) fn find(&self, opening: &Opening) -> Option<&Ends> {
        self.0.iter().find(|(ours, _)| ours == opening).map(|(_, ends)| ends)
    }

    pub fn any_excludes(&self, opening: &Opening) -> bool {
        self.0.iter().any(|(ours, _)| ours.excludes(opening))
    }

    /// Takes some out. At the next pause, their capture threads shut and empty them.
    pub fn retire(&mut self, is_unwanted: impl Fn(&Opening) -> bool) -> Self {
        let retired = Self(self.0.extract_if(.., |(opening, _)| is_unwanted(opening)).collect());
        retired.0.iter().flat_map(|(_, ends)| ends.inlets()).for_each(Inlet::retire);
        retired
    }

    /// Waits for what the sinks still hold. They log what they lose.
    pub fn close(self) {
        for (_, ends) in self.0 {
            let _ = match ends {
                Ends::Sink(sink) => lock(&sink).finish(),
                Ends::Xdp(port) => port.sink(false).finish(),
                Ends::Inlets(_) => Ok(()),
            };
        }
    }

    /// After [`Self::adopt`], once the other process has given them up.
    pub fn take_over(&self) -> Result<()> {
        let taken = self.0.iter().flat_map(|(_, ends)| ends.inlets()).try_for_each(Inlet::take_over);
        taken.map_err(|errno| Error::failed(format!("cannot put our programs on the ports: {}", errno.desc())))
    }

    /// During a pause. It changes nothing.
    pub fn hand_over(&self) -> io::Result<Vec<(Opening, Handed)>> {
        let hand_over = |(opening, ends): &(Opening, Ends)| {
            let handed = match (opening, ends) {
                (_, Ends::Sink(_)) => return None,
                (_, Ends::Xdp(port)) => port.hand_over().map(|port| Handed::Xdp(Box::new(port))),
                (Opening::Nfqueue { .. }, Ends::Inlets(inlets)) => nfqueue::hand_over(inlets).map(Handed::Nfqueue),
                (_, Ends::Inlets(inlets)) => packet::hand_over(inlets).map(Handed::Packet),
            };
            Some(handed.map(|handed| (opening.clone(), handed)))
        };
        self.0.iter().filter_map(hand_over).collect()
    }

    /// Takes no packet yet. What cannot be taken over is left to be opened afresh, once the other process has let go.
    pub fn adopt(&mut self, handed: Vec<(Opening, Handed)>) {
        let mut frames = xdp::AdoptedFrames::default();
        for (opening, handed) in handed {
            let adopted: Result<Ends> = match (&opening, handed) {
                (Opening::PacketIn { interface, .. }, Handed::Packet(rings)) => {
                    packet::adopt(interface, rings).map(Ends::Inlets)
                }
                (Opening::Xdp { interface, .. }, Handed::Xdp(port)) => {
                    xdp::Port::adopt(interface, *port, &mut frames).map(Ends::Xdp)
                }
                (Opening::Nfqueue { policy, .. }, Handed::Nfqueue(queues)) => {
                    Ok(Ends::Inlets(nfqueue::adopt(queues, *policy)))
                }
                _ => continue,
            };
            match adopted {
                Ok(ends) => self.0.push((opening, ends)),
                Err(error) => log::warn!("{error}; it is opened afresh, which loses some packets"),
            }
        }
    }
}
