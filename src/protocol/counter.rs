//! One node's last ID.

use crate::atomic::{AtomicU64, Ordering::Relaxed};

/// Every ID is one compare-and-swap that raises `last`, so no two are equal, in any memory order.
#[repr(C, align(64))]
#[derive(Default)]
pub struct Counter {
    pub last: AtomicU64,
    /// See [`Position::clock`](crate::id::step::Position::clock).
    pub clock: AtomicU64,
}

impl Counter {
    /// In `last` once the file has a successor, so that no straggler issues below the successor's IDs.
    pub const CLOSED: u64 = u64::MAX;

    /// The next ID of the tick that starts at `tick_start`.
    #[inline]
    pub fn follow(&self, tick_start: u64, max_sequence: u64) -> Result<u64, Miss> {
        let last = self.last.load(Relaxed);
        if last.wrapping_sub(tick_start) >= max_sequence {
            return Err(Miss::Over);
        }
        self.last.compare_exchange(last, last + 1, Relaxed, Relaxed).map(|_| last + 1).or(Err(Miss::Raced))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    /// The tick is spent, or the counter has left it.
    Over,
    /// Another issuer took that ID.
    Raced,
}
