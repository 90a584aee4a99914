//! Counts of what has happened on the host, and the limit on how often each is logged.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Status};
use crate::log::{self, Level};
use crate::os;

/// One line of each kind in this long, for the whole host.
const QUIET_MS: u64 = 10_000;

/// The numbers are positions in the shared state. Errors follow from [`ERRORS`] on, by status.
#[derive(Clone, Copy)]
pub enum Event {
    Borrow = 0,
    Wait = 1,
    Rollback = 2,
    Fallback = 3,
    MarkFailure = 4,
    LeaseFailure = 5,
    Replacement = 6,
}

const ERRORS: usize = 16;

#[repr(C)]
pub struct Tally {
    counts: [AtomicU64; 48],
    /// The uptime of each kind's last line.
    logged: [AtomicU64; 48],
}

impl Tally {
    pub const fn new() -> Self {
        Self { counts: [const { AtomicU64::new(0) }; 48], logged: [const { AtomicU64::new(0) }; 48] }
    }

    pub fn count(&self, event: Event) {
        self.counts[event as usize].fetch_add(1, Relaxed);
    }

    pub fn report(&self, event: Event, level: Level, message: &str) {
        self.count(event);
        self.log(event as usize, level, message);
    }

    /// Counts an ID refused. The caller gets the error too, so only a server's log needs the line.
    pub fn refuse(&self, error: &Error) {
        let index = ERRORS + error.status as usize;
        self.counts[index].fetch_add(1, Relaxed);
        if log::is_collected() {
            self.log(index, Level::Error, &format!("refusing IDs ({}): {error}", error.status.code()));
        }
    }

    fn log(&self, index: usize, level: Level, message: &str) {
        let now = os::uptime_ms() + QUIET_MS;
        let due = |last: u64| (now.abs_diff(last) >= QUIET_MS).then_some(now);
        if self.logged[index].fetch_update(Relaxed, Relaxed, due).is_ok() {
            log::write(level, message);
        }
    }

    pub fn events(&self, event: Event) -> u64 {
        self.counts[event as usize].load(Relaxed)
    }

    /// How often each code that can refuse an ID has done so.
    pub fn errors(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let count = |status: Status| self.counts[ERRORS + status as usize].load(Relaxed);
        Status::REFUSALS.into_iter().map(move |status| (status.code(), count(status)))
    }
}
