//! PCRE2 itself, as the reference for `syntax = "pcre"`.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null;

use libloading::Library;

use crate::support::needs;

type Handle = *const c_void;
type Compile = unsafe extern "C" fn(*const u8, usize, u32, *mut c_int, *mut usize, Handle) -> Handle;
type CreateData = unsafe extern "C" fn(u32, Handle) -> Handle;
type Match = unsafe extern "C" fn(Handle, *const u8, usize, usize, u32, Handle, Handle) -> c_int;

/// Some versions make repeats possessive where that changes the result.
const NO_AUTO_POSSESS: u32 = 0x4000;

/// What it compiles is never freed.
pub struct Pcre {
    compile: Compile,
    find: Match,
    data: Handle,
    _library: Library,
}

impl Pcre {
    pub fn load() -> Option<Self> {
        // SAFETY: the library runs no code when it is loaded, and these are its functions' signatures.
        unsafe {
            let library = needs("libpcre2", Library::new("libpcre2-8.so.0").ok())?;
            Some(Self {
                compile: *library.get("pcre2_compile_8").unwrap(),
                find: *library.get("pcre2_match_8").unwrap(),
                data: library.get::<CreateData>("pcre2_match_data_create_8").unwrap()(1, null()),
                _library: library,
            })
        }
    }

    /// Takes `/regex/flags`, and gives its test for a match; or `None` if PCRE refuses it.
    pub fn compile(&self, line: &str) -> Option<impl Fn(&[u8]) -> bool + use<'_>> {
        let (pattern, flags) = line[1..].rsplit_once('/').unwrap();
        let known = [('i', 0x8), ('E', 0x10), ('s', 0x20), ('x', 0x80), ('m', 0x400), ('A', 0x8000_0000)];
        let options: u32 = known.iter().filter(|(flag, _)| flags.contains(*flag)).map(|(_, bit)| bit).sum();
        let options = options | NO_AUTO_POSSESS;
        // SAFETY: the pattern has this length, and the other pointers are to locals.
        let code = unsafe { (self.compile)(pattern.as_ptr(), pattern.len(), options, &mut 0, &mut 0, null()) };
        // SAFETY: the code and the match data are never freed, and the text has this length.
        let find = move |text: &[u8]| unsafe { (self.find)(code, text.as_ptr(), text.len(), 0, 0, self.data, null()) };
        (!code.is_null()).then_some(move |text: &[u8]| find(text) >= 0)
    }
}
