//! As much HTTP as a Prometheus scrape needs.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use mio::net::TcpListener;

use super::clients::{Protocol, Stream};
use crate::error::{Error, Place, Result};

pub struct Http(pub TcpListener);

impl Http {
    pub fn bind(address: SocketAddr, place: &Place) -> Result<Self> {
        let socket = TcpListener::bind(address).map_err(|error| {
            Error::failed(format!(
                "{place}: metrics: cannot listen on {address}: {error}; use a free port above 1023, on an address of this machine"
            ))
        })?;
        log::info!("metrics: http://{}/metrics", socket.local_addr().unwrap_or(address));
        Ok(Self(socket))
    }
}

impl Protocol for Http {
    const LONGEST_REQUEST: usize = 16 << 10;

    fn listener(&self) -> &dyn AsRawFd {
        &self.0
    }

    fn accept(&self) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(self.0.accept()?.0))
    }

    /// Unread headers would turn the close into a reset.
    fn ends_request(bytes: &[u8]) -> bool {
        [&b"\n\n"[..], b"\n\r\n"].iter().any(|end| memchr::memmem::find(bytes, end).is_some())
    }
}

/// Answers `GET /metrics` with what `page` gives.
pub fn respond(request: &[u8], page: impl FnOnce() -> String) -> Vec<u8> {
    let request = String::from_utf8_lossy(request);
    let mut words = request.lines().next().unwrap_or_default().split([' ', '?']);
    let method = words.next().unwrap_or_default();
    let (status, body) = match (method, words.next()) {
        ("GET" | "HEAD", Some("/metrics")) => ("200 OK", page()),
        ("GET" | "HEAD", _) => ("404 Not Found", "The metrics are at /metrics.\n".to_owned()),
        _ => ("405 Method Not Allowed", "Use GET /metrics.\n".to_owned()),
    };
    let headers = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    (headers + if method == "HEAD" { "" } else { &body }).into_bytes()
}
