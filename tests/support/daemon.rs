//! A daemon that listens on the loopback of a network namespace of its own.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::{Ran, Sandbox, await_ok, needs_own_network};

/// The same as [`needs_own_network`], with its loopback up.
pub fn needs_own_loopback() -> Option<()> {
    needs_own_network()?;
    Ran::of(Command::new("ip").args(["link", "set", "dev", "lo", "up", "mtu", "1500"])).succeeded();
    Some(())
}

/// Killed on drop.
pub struct LoopbackDaemon(Child);

impl LoopbackDaemon {
    /// The config has control.sock, and metrics at 127.0.0.1:9464.
    pub fn start(sandbox: &Sandbox, config: &str) -> Self {
        sandbox.write("c.toml", config);
        let mut command = sandbox.command(&["run", "-c", "c.toml", "--json"]);
        let daemon = Self(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        await_ok(|| match sandbox.pktsieve(&["ctl", "--socket", "control.sock", "stats", "--json"]) {
            Ran { status: 0, .. } => Ok(()),
            Ran { stderr, .. } => Err(stderr),
        });
        daemon
    }

    pub fn send(&self, payload: &str, count: usize) {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        for _ in 0..count {
            socket.send_to(payload.as_bytes(), socket.local_addr().unwrap()).unwrap();
        }
    }

    pub fn metrics(&self) -> String {
        let (mut stream, mut page) = (TcpStream::connect("127.0.0.1:9464").unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
        page
    }

    /// Returns its summary.
    pub fn stop(mut self) -> Value {
        kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM).unwrap();
        serde_json::from_reader(self.0.stdout.take().unwrap()).unwrap()
    }
}

impl Drop for LoopbackDaemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
