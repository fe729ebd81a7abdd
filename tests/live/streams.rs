//! Stream scope between real TCP stacks.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};

use crate::PATIENCE;
use crate::bridging::assert_tcp_crosses;
use crate::daemon::Daemon;
use crate::mode::Mode;
use crate::net::{Net, RIGHT_ADDRESSES};

pub const PATTERN: &str = "a listed pattern";

pub fn connect(net: &Net, right: IpAddr) -> (TcpStream, TcpStream) {
    let listener = net.right.enter(|| TcpListener::bind((right, 0))).unwrap();
    let client = net.left.enter(|| TcpStream::connect_timeout(&listener.local_addr().unwrap(), PATIENCE)).unwrap();
    let server = listener.accept().unwrap().0;
    client.set_nodelay(true).unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    (client, server)
}

/// Has one connection carry some megabytes before `change`, and as many after it.
pub fn assert_tcp_crosses_during(net: &Net, right: IpAddr, change: impl FnOnce()) {
    let (mut client, mut server) = connect(net, right);
    let mut carry = || {
        for number in 0..128 {
            let mut arrived = [0; 32 << 10];
            client.write_all(&[number; 32 << 10]).and_then(|()| server.read_exact(&mut arrived)).unwrap();
            assert_eq!(arrived, [number; 32 << 10]);
        }
    };
    carry();
    change();
    carry();
}

/// Sends the pattern one byte at a time, each once the one before has arrived, and returns the two ends.
pub fn trickle(net: &Net, right: IpAddr) -> (TcpStream, TcpStream) {
    let (mut client, mut server) = connect(net, right);
    for (index, byte) in PATTERN.bytes().enumerate() {
        client.write_all(&[byte]).unwrap();
        if index + 1 < PATTERN.len() {
            let mut arrived = [0];
            server.read_exact(&mut arrived).unwrap();
            assert_eq!(arrived, [byte]);
        }
    }
    (client, server)
}

#[test]
fn a_pattern_sent_one_byte_at_a_time_never_arrives_while_a_clean_transfer_does() {
    let Some(net) = Net::new() else { return };
    let filter = format!("[[filters]]\nuse = 'literals'\nargs = {{ patterns = ['{PATTERN}'], scope = 'stream' }}\n");
    let flows = "[flows]\nsize = 4096\nmemory = '32MiB'\n";
    let mut daemon = Daemon::start(&net, &(Mode::Packet.ports(1) + flows + &filter));
    net.add_ipv4();
    net.add_ipv6();
    let connections = RIGHT_ADDRESSES.map(|right| trickle(&net, right));
    for right in RIGHT_ADDRESSES {
        assert_tcp_crosses(&net, right, 4 << 20);
        net.left.run(&format!("ping -c 1 -w 60 -s 5000 {right}"));
    }
    for (_, server) in &connections {
        server.set_nonblocking(true).unwrap();
        assert_eq!(server.peek(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    }
    assert!(daemon.stop().get("dropped") >= 2);
}
