//! The fast path: more IDs from the last tick that passed every check.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use crate::protocol::{Counter, Miss};

/// The last tick that passed every check. More IDs may come from it until the coarse clock changes.
///
/// The file, the mark and the lease all cover whole ticks, so a stale cache is still a safe one. Two threads may
/// mix their words here, which is safe too: a tick's first ID names its node, so it fits no other counter.
pub struct TickCache {
    /// What the cheap clocks showed when the tick was checked.
    clock_stamp: AtomicU64,
    /// The tick's first ID.
    tick_start: AtomicU64,
    counter: AtomicPtr<Counter>,
}

impl TickCache {
    /// A cache that gives no ID.
    pub fn empty() -> Self {
        Self {
            clock_stamp: AtomicU64::new(u64::MAX),
            tick_start: AtomicU64::new(0),
            counter: AtomicPtr::default(),
        }
    }

    /// Remembers a tick of `counter` that has just passed every check.
    ///
    /// # Safety
    /// The counter's address must stay mapped for as long as this cache exists.
    pub unsafe fn set(&self, clock_stamp: u64, tick_start: u64, counter: &Counter) {
        self.counter.store(std::ptr::from_ref(counter).cast_mut(), Relaxed);
        self.tick_start.store(tick_start, Relaxed);
        self.clock_stamp.store(clock_stamp, Release);
    }

    /// The tick's next ID, if the clocks still show `clock_stamp`.
    #[inline]
    pub fn next(&self, clock_stamp: u64, max_sequence: u64) -> Result<u64, Miss> {
        if self.clock_stamp.load(Acquire) != clock_stamp {
            return Err(Miss::TickOver);
        }
        // SAFETY: it is null, or the caller of `set` has vouched for it.
        let counter = unsafe { self.counter.load(Relaxed).as_ref() }.ok_or(Miss::TickOver)?;
        counter.follow(self.tick_start.load(Relaxed), max_sequence)
    }
}
