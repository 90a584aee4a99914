//! The private interface of `lua/snowflake/request.lua`. Like `binding`, it may change in any release.

use std::ffi::c_char;

use super::{guard, string};
use crate::{Generator, request};

/// Counts and logs a request that had to do without an ID. `generator` may be NULL.
///
/// # Safety
/// `cause` ends in NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_fell_back(generator: Option<&Generator>, cause: *const c_char) {
    guard(|| {
        // SAFETY: the caller's promise.
        request::report_fallback(generator, unsafe { string("cause", cause) }?);
        Ok(())
    });
}
