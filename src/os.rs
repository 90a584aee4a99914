//! What we ask of the operating system, apart from files and threads.

use std::hash::Hasher;
use std::time::{Duration, Instant};

/// A fraction of the shortest tick.
const NAP: Duration = Duration::from_micros(200);

/// Through libc, where tools such as libfaketime can step it.
fn milliseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid to write. The call cannot fail for the clocks that we name.
    unsafe { libc::clock_gettime(clock, &mut time) };
    // A time before 1970 is before every epoch.
    u64::try_from(time.tv_sec).map_or(0, |seconds| seconds * 1000 + time.tv_nsec as u64 / 1_000_000)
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
/// the kernel's coarse clock and bypasses libc, which makes it several times cheaper than the precise one.
#[inline]
pub fn jiffy() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    (time.tv_sec << 10 | time.tv_nsec >> 20) as u64
}

/// Whether `condition` came true within `ms`.
pub fn wait_until(ms: u64, mut condition: impl FnMut() -> bool) -> bool {
    let (began, limit) = (Instant::now(), Duration::from_millis(ms));
    while !condition() {
        if began.elapsed() >= limit {
            return false;
        }
        std::thread::sleep((began.elapsed() / 8).clamp(NAP, 100 * NAP));
    }
    true
}

pub fn nap() {
    std::thread::sleep(NAP);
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
