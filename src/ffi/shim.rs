//! What a binding for an event loop needs besides: calls that never block.

use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::codec::{decode, sf_format};
use super::generator::array;
use super::{guard, lend, options, required, string};
use crate::error::Status;
use crate::id::{Codec, Parts};
use crate::{Generator, Wait, log, os};

/// Changes whenever a function or a type in this header does.
#[repr(C)]
pub enum Abi {
    AbiVersion = 1,
}

/// The `SF_ABI_VERSION` that the library was built with.
///
/// The functions from here on serve bindings such as `lua/snowflake.lua`, which must never block an event
/// loop. They may change between releases, so a binding checks this first.
#[unsafe(no_mangle)]
pub extern "C" fn sf_abi() -> Abi {
    Abi::AbiVersion
}

/// The first half of `sf_new`: checks the options, and touches no file.
///
/// With the option "now" set to "injected", the generator keeps private state, and takes its time from the
/// `now` arguments below, in Unix milliseconds. Otherwise they are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_create(
    options: *const *const c_char,
    generator: Option<&mut *mut Generator>,
) -> Status {
    guard(|| {
        let out = required("generator", generator)?;
        // SAFETY: the header's conventions.
        *out = Box::into_raw(Box::new(Generator::new(&unsafe { self::options(options) }?)?));
        Ok(())
    })
}

/// The second half of `sf_new`. After a failure the generator keeps trying in the background.
#[unsafe(no_mangle)]
pub extern "C" fn sf_start(generator: Option<&Generator>) -> Status {
    guard(|| required("generator", generator)?.start())
}

/// The next ID, or -1 if that needs `sf_attempt`. `cached_ms` is the millisecond of the caller's cached
/// time, if it has one: no ID is then older than that time.
#[unsafe(no_mangle)]
pub extern "C" fn sf_try_next(generator: Option<&Generator>, cached_ms: u32) -> i64 {
    let id = catch_unwind(AssertUnwindSafe(|| generator?.try_next(cached_ms)));
    id.ok().flatten().map_or(-1, |id| id as i64)
}

/// `sf_try_next` and `sf_format` in one call. Returns the length, or 0 if there is no ID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_try_text(
    generator: Option<&Generator>,
    cached_ms: u32,
    text: *mut c_char,
) -> i32 {
    // SAFETY: the header's conventions.
    unsafe { sf_format(generator.map(Generator::codec), sf_try_next(generator, cached_ms), text) }
}

/// Fills the start of `ids` without blocking. If `made` is 0, pause and call again with the same `wait`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_attempt(
    generator: Option<&Generator>,
    wait: Option<&mut Wait>,
    now: f64,
    ids: *mut i64,
    count: u32,
    made: Option<&mut u32>,
) -> Status {
    guard(|| {
        // SAFETY: the header's conventions.
        let (out, ids) = (required("made", made)?, unsafe { array(ids, count as usize) }?);
        *out = required("generator", generator)?.attempt(ids, Some(now), required("wait", wait)?)? as u32;
        Ok(())
    })
}

/// The pause between attempts, for a caller that cannot yield.
#[unsafe(no_mangle)]
pub extern "C" fn sf_nap() {
    os::nap();
}

/// `sf_ready` with an injected time.
#[unsafe(no_mangle)]
pub extern "C" fn sf_ready_at(generator: Option<&Generator>, now: f64) -> Status {
    guard(|| required("generator", generator)?.ready(Some(now)))
}

/// `sf_metrics` with an injected time. Without `prometheus`, a line a figure: name, type and value, with
/// tabs between.
#[unsafe(no_mangle)]
pub extern "C" fn sf_stats_at(
    generator: Option<&Generator>,
    now: f64,
    prometheus: bool,
    text: Option<&mut *const c_char>,
) -> Status {
    guard(|| {
        let (out, stats) = (required("text", text)?, required("generator", generator)?.stats(Some(now))?);
        *out = lend(if prometheus { stats.metrics() } else { stats.lines() });
        Ok(())
    })
}

/// Decodes an ID that a float holds exactly.
#[unsafe(no_mangle)]
pub extern "C" fn sf_parse_float(codec: Option<&Codec>, id: f64, parts: Option<&mut Parts>) -> Status {
    decode(codec, parts, |codec| codec.parse_float(id))
}

/// Counts and logs a request that had to do without an ID. `generator` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_fell_back(generator: Option<&Generator>, cause: *const c_char) {
    guard(|| {
        // SAFETY: the header's conventions.
        Generator::fell_back(generator, unsafe { string("cause", cause) }?);
        Ok(())
    });
}

/// Takes the oldest line for the log, valid until this thread's next call. Returns its level in nginx's
/// numbers, or 0 if there is none. From the first call on, lines wait here and not on standard error.
#[unsafe(no_mangle)]
pub extern "C" fn sf_take_log(line: Option<&mut *const c_char>) -> i32 {
    let Some((out, (level, text))) = line.zip(log::take()) else { return 0 };
    *out = lend(text);
    level as i32
}
