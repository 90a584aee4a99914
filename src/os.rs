//! What we ask of the operating system, apart from files and threads.

use std::hash::Hasher;
use std::time::{Duration, Instant};

#[inline]
fn clock(which: libc::clockid_t) -> (u64, u64) {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid to write. The call cannot fail for the clocks that we name.
    unsafe { libc::clock_gettime(which, &mut time) };
    (time.tv_sec as u64, time.tv_nsec as u64)
}

fn milliseconds(which: libc::clockid_t) -> u64 {
    let (seconds, nanoseconds) = clock(which);
    // A time before 1970 is before every epoch.
    if (seconds as i64) < 0 { 0 } else { seconds * 1000 + nanoseconds / 1_000_000 }
}

/// The precise system clock, in Unix milliseconds.
pub fn now_ms() -> u64 {
    milliseconds(libc::CLOCK_REALTIME)
}

/// Milliseconds since boot: the same in every process, and deaf to clock steps.
pub fn uptime_ms() -> u64 {
    milliseconds(libc::CLOCK_MONOTONIC)
}

/// A number below 2^44 that changes whenever the system clock steps, and at least every 10 ms. It comes from
/// the kernel's coarse clock, which is several times cheaper than the precise one.
#[inline]
pub fn jiffy() -> u64 {
    let (seconds, nanoseconds) = clock(libc::CLOCK_REALTIME_COARSE);
    seconds << 10 | nanoseconds >> 20
}

/// Whether `condition` came true within `ms`.
pub fn wait_until(ms: u64, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_millis(ms);
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        nap();
    }
    true
}

/// Sleeps for a fraction of the shortest tick.
pub fn nap() {
    std::thread::sleep(Duration::from_micros(200));
}

/// Never 0, which the shared state uses for "none".
pub fn random() -> u64 {
    getrandom::u64().expect("Linux has had getrandom since 3.17") | 1
}

/// Never 0, and the same in every release, since releases meet in the shared state.
pub fn hash(bytes: impl AsRef<[u8]>) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes.as_ref());
    hasher.finish() | 1
}

/// Tells this boot from every other. 0 where `/proc` is out of reach.
pub fn boot() -> u64 {
    std::fs::read("/proc/sys/kernel/random/boot_id").map_or(0, hash)
}

pub fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
