//! What a binding for an event loop needs besides: calls that never block.

use std::ffi::{c_char, c_long};

use super::codec::decode;
use super::generator::array;
use super::{guard, lend, options, required, string};
use crate::error::Status;
use crate::id::{Codec, Parts, text::Text};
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

/// A time that the caller keeps up to date, laid out as the start of nginx's `ngx_time_t`.
#[repr(C)]
pub struct CachedTime {
    seconds: c_long,
    milliseconds: usize,
}

fn low_bits(cached: Option<&&CachedTime>) -> u32 {
    cached.map_or(0, |time| (time.seconds << 10) as u32 | time.milliseconds as u32)
}

/// The next ID, or -1 if that needs `sf_attempt`. No ID is older than `cached`, which may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn sf_try_next(generator: Option<&Generator>, cached: Option<&&CachedTime>) -> i64 {
    generator.and_then(|generator| generator.try_next(low_bits(cached))).map_or(-1, |id| id as i64)
}

/// The same, written into `text`. Returns the length, or 0 if there is no ID.
#[unsafe(no_mangle)]
pub extern "C" fn sf_try_text(
    generator: Option<&Generator>,
    cached: Option<&&CachedTime>,
    text: Option<&mut Text>,
) -> i32 {
    let Some((generator, text)) = generator.zip(text) else { return 0 };
    generator.try_next(low_bits(cached)).map_or(0, |id| text.write(generator.codec().format, id) as i32)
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
