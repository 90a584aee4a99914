//! The fast path: more IDs from a tick that has passed every check.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use crate::protocol::{Counter, Miss};

/// Leave to finish one tick of one counter, while the clock shows what it did.
///
/// The file, the mark and the lease all cover whole ticks, so an old permit is still a safe one. Threads may
/// mix two permits' words, which is safe too: a tick's first ID names its node, so it fits no other counter.
pub struct Permit {
    moment: AtomicU64,
    tick_start: AtomicU64,
    counter: AtomicPtr<Counter>,
}

impl Permit {
    pub fn none() -> Self {
        Self {
            moment: AtomicU64::new(u64::MAX),
            tick_start: AtomicU64::new(0),
            counter: AtomicPtr::default(),
        }
    }

    /// # Safety
    /// The counter's address must stay mapped for as long as this permit exists.
    pub unsafe fn renew(&self, moment: u64, tick_start: u64, counter: &Counter) {
        self.counter.store(std::ptr::from_ref(counter).cast_mut(), Relaxed);
        self.tick_start.store(tick_start, Relaxed);
        self.moment.store(moment, Release);
    }

    #[inline]
    pub fn next(&self, moment: u64, max_sequence: u64) -> Result<u64, Miss> {
        if self.moment.load(Acquire) != moment {
            return Err(Miss::Over);
        }
        // SAFETY: it is null, or the caller of `renew` has vouched for it.
        let counter = unsafe { self.counter.load(Relaxed).as_ref() }.ok_or(Miss::Over)?;
        counter.follow(self.tick_start.load(Relaxed), max_sequence)
    }
}
