//! Abrupt ends: a last word when the process faults, as a filter on a CPU can make it, and a quick exit.
#![allow(unsafe_code)]

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

const ADVICE: &[u8] = b"pktsieve: error: invalid memory access; if you use a filter of your own, \
    find its bad line with `pktsieve test --sanitize`\n";

extern "C" fn advise(_: libc::c_int) {
    // SAFETY: `write` may be called in a handler, and the bytes are static.
    unsafe { libc::write(libc::STDERR_FILENO, ADVICE.as_ptr().cast(), ADVICE.len()) };
}

/// The handler runs once. The fault then recurs, and ends the process as usual.
pub fn explain_faults() {
    let action =
        SigAction::new(SigHandler::Handler(advise), SaFlags::SA_RESETHAND | SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: the handler only writes to stderr.
    let _ = unsafe { sigaction(Signal::SIGSEGV, &action) };
}

/// Ends the process without the drivers' exit handlers, which would wait for a hung device or a running compiler.
pub fn exit_at_once(status: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status.into()) }
}
