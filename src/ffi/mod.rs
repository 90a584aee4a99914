//! The C interface. `include/cbindgen.toml` has the conventions that every function here keeps.
//!
//! `generator`, `codec` and this file are public, and their doc comments become `include/snowflake.h`. The other
//! files serve only our own Lua, and are declared in `lua/snowflake/cdef.lua` alone.

// In the order of the header.
mod generator;

mod codec;

mod binding;

mod request;

#[cfg(any(feature = "lua53", feature = "lua54"))]
pub use binding::sf_abi;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{CODES, Error, Result, Status, ensure, error};
use crate::options::Options;

thread_local! {
    /// The text that this thread was last given a pointer to.
    static TEXT: RefCell<CString> = RefCell::default();
}

/// Keeps `text` until this thread's next text.
fn lend(text: String) -> *const c_char {
    let text = CString::new(text).unwrap_or_default();
    let _ = TEXT.try_with(|kept| kept.replace(text));
    sf_error()
}

/// Runs the body of an exported function, so that no panic crosses into C.
#[inline]
fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    #[cold]
    fn fail(error: Error) -> Status {
        lend(error.message);
        error.status
    }
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => Status::Ok,
        Ok(Err(error)) => fail(error),
        Err(_) => fail(error!(Internal, "snowflake has a bug: see standard error")),
    }
}

/// A pointer argument that must not be null.
#[inline]
fn required<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| error!(InvalidArgument, "{name} is NULL"))
}

/// Reads a string argument.
///
/// # Safety
/// `text` is null or ends in NUL.
unsafe fn string<'a>(name: &str, text: *const c_char) -> Result<&'a str> {
    ensure!(!text.is_null(), InvalidArgument, "{name} is NULL");
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_str().map_err(|_| error!(InvalidArgument, "{name} is not UTF-8"))
}

/// Reads names and values in turn.
///
/// # Safety
/// `list` is null, or an array of strings that ends in a null.
unsafe fn options(mut list: *const *const c_char) -> Result<Options> {
    ensure!(!list.is_null(), InvalidArgument, "options is NULL");
    let mut pairs = Vec::new();
    // SAFETY: we stop at the first null, whether it stands for a name or a value.
    unsafe {
        while !(*list).is_null() {
            let name = string("an option's name", *list)?;
            pairs.push((name, string(name, *list.add(1))?));
            list = list.add(2);
        }
    }
    Ok(pairs.into_iter().collect())
}

/// The cause and the cure of this thread's last failure. Valid until the thread's next call.
#[unsafe(no_mangle)]
pub extern "C" fn sf_error() -> *const c_char {
    TEXT.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The stable name of an `SfStatus`, such as "clock_backwards".
#[unsafe(no_mangle)]
pub extern "C" fn sf_code(status: c_int) -> *const c_char {
    CODES.get(status as usize).unwrap_or(&c"unknown").as_ptr()
}
