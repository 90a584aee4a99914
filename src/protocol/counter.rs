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

    /// The next ID of the tick that starts at `tick_start`, if the counter is still in it and it has one left.
    #[inline]
    pub fn follow(&self, tick_start: u64, max_sequence: u64) -> Option<u64> {
        loop {
            let last = self.last.load(Relaxed);
            if last.wrapping_sub(tick_start) >= max_sequence {
                return None;
            }
            if self.last.compare_exchange(last, last + 1, Relaxed, Relaxed).is_ok() {
                return Some(last + 1);
            }
            // Taking turns an ID at a time moves the cache line for each. Let the winner have a run.
            (0..16).for_each(|_| std::hint::spin_loop());
        }
    }
}
