//! Makes a child fit to run users' code.
#![allow(unsafe_code)]

use std::io;

use nix::errno::Errno;
use nix::sys::prctl;

const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

/// Gives up every capability, for the programs that it runs too. Call it before starting any thread.
pub fn confine() -> io::Result<()> {
    prctl::set_no_new_privs()?;
    let (mut header, none) = ([CAPABILITY_VERSION_3, 0], [0u32; 6]);
    // SAFETY: these are the header and the two sets of three masks that this version has.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), none.as_ptr()) })?;
    // No other could take its place while a core is written.
    Ok(prctl::set_dumpable(false)?)
}
