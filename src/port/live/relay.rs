//! A tc filter that copies an interface's frames to another once a lease has lapsed. It outlives the process.
//!
//! Its action counts them. So a later process needs no pinned map, which only root could reach.

use std::os::fd::AsRawFd;

use bytemuck::{Pod, Zeroable, bytes_of};
use libc::c_int;
use nix::errno::Errno;

use super::lease::Lease;
use super::netlink::{ask_routing, find, nest};
use crate::error::{Error, Result};
use crate::text::quote;

/// These two tell ours from other filters.
const PRIORITY: u32 = 3;
const HANDLE: u32 = u32::from_be_bytes(*b"pkts");
/// By whether the interface was made promiscuous for it.
const NAMES: [&[u8]; 2] = [b"pktsieve\0", b"pktsieve+promisc\0"];

// From the kernel's pkt_sched.h, pkt_cls.h, gen_stats.h and tc_mirred.h.
const CLSACT: u32 = 0xffff_fff1;
const INGRESS: u32 = 0xffff_fff2;
const KIND: c_int = 1;
const OPTIONS: c_int = 2;
const BPF_ACTIONS: c_int = 1;
const BPF_PROGRAM: c_int = 6;
const BPF_NAME: c_int = 7;
const FIRST_ACTION: c_int = 1;
const STATISTICS: c_int = 4;
const BASIC: c_int = 1;
const LONG_PACKET_COUNT: c_int = 8;
const MIRROR_PARAMETERS: c_int = 2;
const EGRESS_MIRROR: i32 = 2;
const CONTINUE: i32 = -1;

/// A `tcmsg`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    family: u32,
    interface: u32,
    handle: u32,
    parent: u32,
    info: u32,
}

/// A `tc_mirred`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Mirror {
    index: u32,
    capabilities: u32,
    then: i32,
    references: [i32; 2],
    kind: i32,
    to: u32,
}

#[derive(Clone)]
pub struct Relay {
    /// These two are of the interface that frames come in by.
    pub name: String,
    pub from: u32,
    /// 0 once that interface is gone.
    pub to: u32,
    /// What it has carried.
    pub packets: u64,
    pub bytes: u64,
    /// The kernel's number for the action that has those counts; 0 for a new one.
    action: u32,
    made_promiscuous: bool,
}

fn header(interface: u32) -> Header {
    let info = PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    Header { family: 0, interface, handle: HANDLE, parent: INGRESS, info }
}

fn read<T: Pod>(bytes: Option<&[u8]>, at: usize) -> Option<T> {
    bytes?.get(at..at + size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

fn set_promiscuous(interface: u32, is_on: bool) -> nix::Result<()> {
    let flag = libc::IFF_PROMISC as u32;
    ask_routing(libc::RTM_SETLINK, 0, bytes_of(&[0, interface, if is_on { flag } else { 0 }, flag])).map(drop)
}

impl Relay {
    /// One that is not in the kernel yet.
    pub fn new(name: &str, from: u32, to: u32) -> Self {
        let is_promiscuous = |listed: &pnet::datalink::NetworkInterface| {
            listed.index == from && listed.flags & libc::IFF_PROMISC as u32 != 0
        };
        let made_promiscuous = !pnet::datalink::interfaces().iter().any(is_promiscuous);
        Self { name: name.to_owned(), from, to, packets: 0, bytes: 0, action: 0, made_promiscuous }
    }

    /// Those of every interface in this network namespace.
    pub fn all() -> Result<Vec<Self>> {
        pnet::datalink::interfaces()
            .iter()
            .filter_map(|listed| Self::on(&listed.name, listed.index).transpose())
            .collect()
    }

    pub fn on(name: &str, from: u32) -> Result<Option<Self>> {
        let filters = ask_routing(libc::RTM_GETTFILTER, libc::NLM_F_DUMP, bytes_of(&header(from)));
        let filters = filters.map_err(|errno| failure("read the tc filters of", name, errno))?;
        Ok(filters.iter().find_map(|filter| Self::parse(name, from, filter)))
    }

    fn parse(name: &str, from: u32, filter: &[u8]) -> Option<Self> {
        read::<Header>(Some(filter), 0).filter(|header| header.handle == HANDLE)?;
        let options = find(&filter[size_of::<Header>()..], &[OPTIONS])?;
        let made_promiscuous = NAMES.iter().position(|ours| find(options, &[BPF_NAME]) == Some(ours))? == 1;
        let action = find(options, &[BPF_ACTIONS, FIRST_ACTION])?;
        let mirror: Mirror = read(find(action, &[OPTIONS, MIRROR_PARAMETERS]), 0)?;
        let counts = find(action, &[STATISTICS, BASIC]);
        let packets = read(find(action, &[STATISTICS, LONG_PACKET_COUNT]), 0).or(read::<u32>(counts, 8).map(u64::from));
        let (packets, bytes) = (packets.unwrap_or(0), read(counts, 0).unwrap_or(0));
        Some(Self {
            name: name.to_owned(),
            from,
            to: mirror.to,
            packets,
            bytes,
            action: mirror.index,
            made_promiscuous,
        })
    }

    /// The same with its counts at 0, and perhaps to another interface.
    pub fn afresh(&self, to: u32) -> Self {
        Self { to, packets: 0, bytes: 0, action: 0, ..self.clone() }
    }

    /// Takes the place of any earlier one between two frames.
    pub fn install(&self, lease: &Lease) -> Result<()> {
        self.try_install(lease).map_err(|errno| failure("set up while_down on", &self.name, errno))
    }

    fn try_install(&self, lease: &Lease) -> nix::Result<()> {
        let queue = Header { handle: CLSACT & !0xffff, parent: CLSACT, info: 0, ..header(self.from) };
        let request = [bytes_of(&queue), &nest(&[(KIND, b"clsact\0")])].concat();
        match ask_routing(libc::RTM_NEWQDISC, libc::NLM_F_CREATE | libc::NLM_F_EXCL, &request) {
            Ok(_) | Err(Errno::EEXIST) => {}
            Err(errno) => return Err(errno),
        }
        // A copy, so that the host's own stack gets what it did before.
        let mirror =
            Mirror { index: self.action, then: CONTINUE, kind: EGRESS_MIRROR, to: self.to, ..Mirror::zeroed() };
        let action = nest(&[(KIND, b"mirred\0"), (OPTIONS, &nest(&[(MIRROR_PARAMETERS, bytes_of(&mirror))]))]);
        let options = nest(&[
            (BPF_PROGRAM, bytes_of(&lease.classifier.as_raw_fd())),
            (BPF_NAME, NAMES[usize::from(self.made_promiscuous)]),
            (BPF_ACTIONS, &nest(&[(FIRST_ACTION, &action)])),
        ]);
        let request = [bytes_of(&header(self.from)), &nest(&[(KIND, b"bpf\0"), (OPTIONS, &options)])].concat();
        ask_routing(libc::RTM_NEWTFILTER, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, &request)?;
        // The sockets' hold on this mode ends with the process.
        set_promiscuous(self.from, true)
    }

    /// The queueing discipline stays, as other filters may use it.
    pub fn remove(&self) -> Result<()> {
        ask_routing(libc::RTM_DELTFILTER, 0, &[bytes_of(&header(self.from)), &nest(&[(KIND, b"bpf\0")])].concat())
            .and_then(|_| if self.made_promiscuous { set_promiscuous(self.from, false) } else { Ok(()) })
            .map_err(|errno| failure("remove what while_down has left on", &self.name, errno))
    }
}

pub fn failure(step: &str, interface: &str, errno: Errno) -> Error {
    let remedy = match errno {
        Errno::EPERM | Errno::EACCES => "run as root, or grant CAP_NET_ADMIN and CAP_BPF",
        _ => "it needs Linux 5.10 with the modules sch_ingress, cls_bpf and act_mirred, and tc's priority 3 free",
    };
    Error::failed(format!("cannot {step} interface {}: {}; {remedy}", quote(interface), errno.desc()))
}
