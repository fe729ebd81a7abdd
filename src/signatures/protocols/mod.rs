//! Reads application protocols into the fields that rules inspect.
//!
//! | Files | Job |
//! |---|---|
//! | `session`, `detect` | which protocol a flow speaks, and feeding its reader |
//! | `transaction`, `wire` | what readers write to, and what they read with |
//! | `http/`, `dns`, `tls`, `quic`, `ssh`, `smtp` | a protocol each, with its fields in the log |
//! | `hello`, `certificate`, `mime` | what several of them carry |

mod certificate;
mod detect;
mod dns;
mod hello;
mod http;
mod mime;
mod quic;
mod session;
mod smtp;
mod ssh;
mod tls;
mod transaction;
mod wire;

pub use detect::{is_reply, transport_of};
pub use hello::TLS_VERSIONS;
pub use session::Session;
pub use tls::HANDSHAKE_STEPS;
pub use transaction::{Needs, Part, Progress, Transaction};
