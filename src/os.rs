//! What we ask of the operating system, apart from files and threads.

use std::hash::Hasher;
use std::time::{Duration, Instant};

/// The shortest sleep: a fraction of the shortest tick.
pub const NAP: Duration = Duration::from_micros(200);

/// Reads a clock through libc, where tools such as libfaketime can step it. A time before 1970 is 0.
fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid to write. The call cannot fail for the clocks that we name.
    unsafe { libc::clock_gettime(clock, &mut time) };
    match u64::try_from(time.tv_sec) {
        Ok(seconds) => Duration::new(seconds, time.tv_nsec as u32),
        Err(_) => Duration::ZERO,
    }
}

/// The precise system clock, in Unix milliseconds.
pub fn now_ms() -> u64 {
    read_clock(libc::CLOCK_REALTIME).as_millis() as u64
}

/// Milliseconds since boot: the same in every process, and deaf to clock steps.
pub fn uptime_ms() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC).as_millis() as u64
}

/// The same in nanoseconds.
pub fn uptime_ns() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC).as_nanos() as u64
}

/// How many bits a [`coarse_clock`] reading has at most.
pub const COARSE_CLOCK_BITS: u32 = 44;

/// A number that changes whenever the system clock steps, and at least every 10 ms. It comes from the kernel's
/// coarse clock and bypasses libc, which makes it several times cheaper than [`now_ms`].
#[inline]
pub fn coarse_clock() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    // The seconds, and then roughly the milliseconds: a shift is cheaper than a division.
    ((time.tv_sec << 10) | (time.tv_nsec >> 20)) as u64
}

/// Polls `condition`, ever more slowly, for up to `ms`. Returns whether it came true.
pub fn wait_until(ms: u64, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    let limit = Duration::from_millis(ms);
    while !condition() {
        let waited = began.elapsed();
        if waited >= limit {
            return false;
        }
        std::thread::sleep((waited / 8).clamp(NAP, 100 * NAP).min(limit - waited));
    }
    true
}

/// A random number. Never 0, which the shared state uses for "none".
pub fn random() -> u64 {
    getrandom::u64().expect("Linux has had getrandom since 3.17") | 1
}

/// A hash that is the same in every release, since releases meet in the shared state. Its lowest bit is set.
pub fn hash(bytes: impl AsRef<[u8]>) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes.as_ref());
    hasher.finish() | 1
}

/// Tells this boot from every other. 0 where `/proc` is out of reach.
pub fn boot() -> u64 {
    std::fs::read("/proc/sys/kernel/random/boot_id").map_or(0, hash)
}

/// The user as whom this thread opens files.
pub fn uid() -> u32 {
    crate::user::assumed_uid().unwrap_or_else(|| rustix::process::geteuid().as_raw())
}

/// The name that `hostname` prints.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
