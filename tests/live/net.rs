//! Three network namespaces in a row, joined by veth pairs:
//!
//! ```text
//! left: "end" ---- "a" :middle: "b" ---- "end" :right
//! ```

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, setns};
use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::Pid;
use pnet::util::MacAddr;

use crate::support::{needs, needs_namespaces};
use crate::wire::Wire;
use crate::{PATIENCE, eventually, sys};

pub const LEFT_MAC: MacAddr = MacAddr(2, 0, 0, 0, 0, 1);
pub const RIGHT_MAC: MacAddr = MacAddr(2, 0, 0, 0, 0, 2);
pub const LEFT_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const RIGHT_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const LEFT_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
pub const RIGHT_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
pub const RIGHT_ADDRESSES: [IpAddr; 2] = [IpAddr::V4(RIGHT_V4), IpAddr::V6(RIGHT_V6)];

/// Enough that a test's own sockets never lose anything, even if they are read only at the end.
pub const RECEIVE_BUFFER: usize = 128 << 20;

/// A network namespace that sends nothing by itself, and is removed on drop.
pub struct Namespace(String);

impl Namespace {
    fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("pktsieve-test-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        assert!(Command::new("ip").args(["netns", "add", &name]).status().expect("run ip").success());
        let namespace = Self(name);
        namespace.set_ipv6("default", false);
        namespace
    }

    /// Runs `task` on a thread inside the namespace. The sockets and processes that it makes stay there.
    pub fn enter<T: Send>(&self, task: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(File::open(format!("/run/netns/{}", self.0)).unwrap(), CloneFlags::CLONE_NEWNET).unwrap();
            task()
        };
        thread::scope(|scope| scope.spawn(inside).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Runs a command line of plain words, and returns what it printed, or its complaint.
    pub fn try_run(&self, line: &str) -> Result<String, String> {
        let words: Vec<&str> = line.split(' ').collect();
        let output = self.enter(|| Command::new(words[0]).args(&words[1..]).output());
        let output = output.unwrap_or_else(|error| panic!("{line}: {error}"));
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(printed) } else { Err(printed) }
    }

    pub fn run(&self, line: &str) -> String {
        self.try_run(line).unwrap_or_else(|complaint| panic!("{line}: {complaint}"))
    }

    /// Runs a command line that only a kernel with this feature accepts. A skip gives the complaint.
    pub fn needs(&self, feature: &str, line: &str) -> Option<()> {
        let complaint = self.try_run(line).err();
        let reason = complaint.as_ref().and_then(|complaint| complaint.lines().next()).unwrap_or_default();
        needs(&format!("{feature} ({reason})"), complaint.is_none().then_some(()))
    }

    /// Makes a tun interface, and returns its non-blocking far end.
    pub fn needs_tun(&self, interface: &str) -> Option<File> {
        needs("/dev/net/tun", self.enter(|| sys::make_tun(interface)))
    }

    /// Waits until the kernel has noticed the carrier. Until then it discards what is sent.
    pub fn await_link(&self, interface: &str) {
        assert!(eventually(|| self.run(&format!("ip link show dev {interface}")).contains("state UP")));
    }

    pub fn udp_socket(&self, address: impl Into<IpAddr>) -> UdpSocket {
        let address = address.into();
        let socket = self.enter(|| UdpSocket::bind((address, 0))).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER).unwrap();
        socket
    }

    fn set_ipv6(&self, interface: &str, is_on: bool) {
        let setting = format!("/proc/sys/net/ipv6/conf/{interface}/disable_ipv6");
        self.enter(|| fs::write(setting, if is_on { "0" } else { "1" })).unwrap();
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.0]).status();
    }
}

pub struct Net {
    pub left: Namespace,
    pub middle: Namespace,
    pub right: Namespace,
    /// Of each interface, in each direction.
    pub queues: usize,
}

impl Net {
    /// The links are up and have no addresses. `None`, with a message, where namespaces cannot be made.
    pub fn new() -> Option<Self> {
        Self::with_queues(1)
    }

    pub fn with_queues(queues: usize) -> Option<Self> {
        needs_namespaces()?;
        let net = Self { left: Namespace::new(), middle: Namespace::new(), right: Namespace::new(), queues };
        net.plug("a");
        net.plug("b");
        Some(net)
    }

    /// Makes the veth pair of port "a" or "b".
    pub fn plug(&self, port: &str) {
        let (side, mac) = if port == "a" { (&self.left, LEFT_MAC) } else { (&self.right, RIGHT_MAC) };
        let queues = format!("numrxqueues {0} numtxqueues {0}", self.queues);
        let peer = format!("name end address {mac} {queues} netns {}", side.0);
        self.middle.run(&format!("ip link add name {port} up {queues} type veth peer {peer}"));
        side.run("ip link set dev end up");
        side.await_link("end");
        self.middle.await_link(port);
    }

    /// Sets the MTUs of the four interfaces, from left to right.
    pub fn set_mtus(&self, mtus: [usize; 4]) {
        let interfaces = [(&self.left, "end"), (&self.middle, "a"), (&self.middle, "b"), (&self.right, "end")];
        for ((namespace, interface), mtu) in interfaces.into_iter().zip(mtus) {
            namespace.run(&format!("ip link set dev {interface} mtu {mtu}"));
        }
    }

    pub fn add_ipv4(&self) {
        self.left.run(&format!("ip address add {LEFT_V4}/24 dev end"));
        self.right.run(&format!("ip address add {RIGHT_V4}/24 dev end"));
    }

    /// Does away with ARP, so that a test can account for every frame.
    pub fn add_silent_ipv4(&self) {
        self.add_ipv4();
        self.left.run(&format!("ip neighbour add {RIGHT_V4} lladdr {RIGHT_MAC} dev end"));
        self.right.run(&format!("ip neighbour add {LEFT_V4} lladdr {LEFT_MAC} dev end"));
    }

    /// Makes the middle namespace route IPv4, with no address of its own: each end takes it for the other.
    pub fn route_ipv4(&self) {
        self.middle.enter(|| fs::write("/proc/sys/net/ipv4/ip_forward", "1")).unwrap();
        for (port, own, address, mac) in [("a", RIGHT_MAC, LEFT_V4, LEFT_MAC), ("b", LEFT_MAC, RIGHT_V4, RIGHT_MAC)] {
            self.middle.run(&format!("ip link set dev {port} address {own}"));
            self.middle.run(&format!("ip route add {address} dev {port}"));
            self.middle.run(&format!("ip neighbour add {address} lladdr {mac} dev {port}"));
        }
    }

    pub fn add_ipv6(&self) {
        for (side, address) in [(&self.left, LEFT_V6), (&self.right, RIGHT_V6)] {
            side.set_ipv6("end", true);
            side.run(&format!("ip address add {address}/64 dev end nodad"));
        }
    }

    /// After [`Self::route_ipv4`], the same for IPv6.
    pub fn route_ipv6(&self) {
        self.middle.enter(|| fs::write("/proc/sys/net/ipv6/conf/all/forwarding", "1")).unwrap();
        for (port, side, address, mac, far, far_mac) in [
            ("a", &self.left, LEFT_V6, LEFT_MAC, RIGHT_V6, RIGHT_MAC),
            ("b", &self.right, RIGHT_V6, RIGHT_MAC, LEFT_V6, LEFT_MAC),
        ] {
            self.middle.set_ipv6(port, true);
            self.middle.run(&format!("ip route add {address} dev {port}"));
            self.middle.run(&format!("ip neighbour add {address} lladdr {mac} dev {port}"));
            side.run(&format!("ip neighbour add {far} lladdr {far_mac} dev end"));
        }
    }

    /// A UDP socket on the left, connected to one on the right that has this address.
    pub fn udp_pair(&self, right: IpAddr) -> (UdpSocket, UdpSocket) {
        let sender = self.left.udp_socket(if right.is_ipv4() { IpAddr::V4(LEFT_V4) } else { IpAddr::V6(LEFT_V6) });
        let receiver = self.right.udp_socket(right);
        sender.connect(receiver.local_addr().unwrap()).unwrap();
        (sender, receiver)
    }

    /// Raw sockets at the left and right ends.
    pub fn wires(&self) -> (Wire, Wire) {
        (Wire::open(&self.left, "end"), Wire::open(&self.right, "end"))
    }
}

pub fn next_datagram(socket: &UdpSocket) -> Vec<u8> {
    let mut room = [0; 1 << 16];
    let len = crate::uninterrupted(|| socket.recv(&mut room)).expect("a datagram arrives");
    room[..len].to_vec()
}

/// Waits until every frame that a veth has taken has reached its socket.
///
/// Such frames wait in a queue of the sending CPU's, which all namespaces and their loopbacks share. So a marker
/// through a loopback, from each CPU, arrives behind them.
pub fn await_deliveries() {
    let send_markers = || {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
        for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()) {
            let mut only = CpuSet::new();
            only.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &only)).unwrap();
            socket.send_to(b"marker", socket.local_addr().unwrap()).unwrap();
            next_datagram(&socket);
        }
    };
    thread::spawn(send_markers).join().unwrap();
}
