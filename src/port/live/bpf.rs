//! Maps and small programs for the kernel, loaded with bpf(2).
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const MAP_DELETE_ELEM: u32 = 3;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const ATTACH_TYPE_XDP: u32 = 37;

/// The values are the kernel's, here and below.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProgramKind {
    SocketFilter = 1,
    Classifier = 3,
    Xdp = 6,
}

#[derive(Clone, Copy)]
pub enum MapKind {
    Array = 2,
    XdpSockets = 17,
}

/// Instructions' codes.
pub mod code {
    pub const ADD: u8 = 0x07;
    pub const LOAD_WIDE: u8 = 0x18;
    pub const LOAD_WORD: u8 = 0x61;
    pub const LOAD_LONG: u8 = 0x79;
    pub const CALL: u8 = 0x85;
    pub const EXIT: u8 = 0x95;
    pub const JUMP_IF_LESS: u8 = 0xad;
    pub const MOVE: u8 = 0xb7;
    pub const COPY: u8 = 0xbf;
}

/// A `bpf_insn`.
#[repr(C)]
pub struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

pub fn instruction(code: u8, to: u8, from: u8, offset: i16, immediate: i32) -> Instruction {
    let registers = if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
    Instruction { code, registers, offset, immediate }
}

/// `return result;`
pub fn give(result: i32) -> [Instruction; 2] {
    [instruction(code::MOVE, 0, 0, 0, result), instruction(code::EXIT, 0, 0, 0, 0)]
}

/// The start of `bpf_attr` for `PROG_LOAD`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Load {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    log_and_flags: [u32; 6],
    name: [u8; 16],
    interface: u32,
    attach_type: u32,
}

/// The start of `bpf_attr` for the commands on a map's elements.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Element {
    map: u32,
    padding: u32,
    key: u64,
    value: u64,
}

/// From small numbers to values of one type.
pub struct Map<V>(OwnedFd, std::marker::PhantomData<V>);

impl<V> From<OwnedFd> for Map<V> {
    fn from(map: OwnedFd) -> Self {
        Self(map, std::marker::PhantomData)
    }
}

impl<V> AsFd for Map<V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<V: Pod> Map<V> {
    pub fn new(kind: MapKind, len: usize) -> nix::Result<Self> {
        // SAFETY: the type, the sizes of key and value, and the length hold no pointers.
        let fd = unsafe { create(MAP_CREATE, &[kind as u32, 4, size_of::<V>() as u32, len as u32]) }?;
        Ok(Self(fd, std::marker::PhantomData))
    }

    /// `None` deletes it.
    pub fn set(&self, key: u32, value: Option<&V>) -> nix::Result<()> {
        let address = value.map_or(0, |value| std::ptr::from_ref(value) as u64);
        let element =
            Element { map: self.0.as_raw_fd() as u32, padding: 0, key: (&raw const key) as u64, value: address };
        // SAFETY: the key and the value have the map's sizes, and outlive the call.
        unsafe { bpf(if value.is_some() { MAP_UPDATE_ELEM } else { MAP_DELETE_ELEM }, &element) }.map(drop)
    }

    /// Puts the map in a register.
    pub fn load_into(&self, register: u8) -> [Instruction; 2] {
        self.load(register, 1)
    }

    /// Likewise the address of an array's only value.
    pub fn load_value_address_into(&self, register: u8) -> [Instruction; 2] {
        self.load(register, 2)
    }

    fn load(&self, register: u8, form: u8) -> [Instruction; 2] {
        [instruction(code::LOAD_WIDE, register, form, 0, self.0.as_raw_fd()), instruction(0, 0, 0, 0, 0)]
    }
}

pub fn load(kind: ProgramKind, instructions: impl IntoIterator<Item = Instruction>) -> nix::Result<OwnedFd> {
    let instructions: Vec<Instruction> = instructions.into_iter().collect();
    let load = Load {
        program_type: kind as u32,
        instruction_count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: c"MIT OR Apache-2.0".as_ptr() as u64,
        name: *b"pktsieve\0\0\0\0\0\0\0\0",
        attach_type: if kind == ProgramKind::Xdp { ATTACH_TYPE_XDP } else { 0 },
        ..Load::zeroed()
    };
    // SAFETY: the instructions and the license outlive the call, and no log is asked for.
    unsafe { create(PROG_LOAD, &load) }
}

/// The program stays attached while the returned link is open, and so never outlives the process.
pub fn attach_xdp(program: &OwnedFd, interface: u32, flags: u32) -> nix::Result<OwnedFd> {
    // SAFETY: the program, the interface, the type and the flags hold no pointers.
    unsafe { create(LINK_CREATE, &[program.as_raw_fd() as u32, interface, ATTACH_TYPE_XDP, flags]) }
}

/// # Safety
/// Each pointer in `attributes` is valid for what the command does with it.
unsafe fn bpf<T: Pod>(command: u32, attributes: &T) -> nix::Result<libc::c_long> {
    // SAFETY: the kernel reads that many bytes and takes the rest of `bpf_attr` as zeros.
    Errno::result(unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) })
}

/// # Safety
/// As for [`bpf`], and the command returns a new descriptor.
unsafe fn create<T: Pod>(command: u32, attributes: &T) -> nix::Result<OwnedFd> {
    // SAFETY: the caller vouches for both.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd as _)) }
}
