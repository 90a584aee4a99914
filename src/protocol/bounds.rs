//! The span of time that a state file's IDs lie in, in Unix milliseconds.

use crate::atomic::{AtomicU64, Ordering::SeqCst};

/// How far past its last look at the file a process may issue.
pub const CHECK_MS: u64 = 10;

/// The longest hold: a lease may start this far ahead of a clock that Redis accepts.
pub const HOLD_MS: u64 = 5100;

/// A hold shorter than this is waited for inside a call.
pub const SHORT_HOLD_MS: u64 = 50;

#[repr(C)]
#[derive(Default)]
pub struct Bounds {
    /// Everything up to here may have been issued elsewhere: before a reboot, from a deleted file, by the
    /// previous holder of a lease.
    floor: AtomicU64,
    /// Until this time issuers wait for the clock to reach the floor, rather than run ahead of it.
    hold: AtomicU64,
    /// Nothing later has been issued. It is raised before use, so the mark, a new file and the next holder
    /// of a lease can all start from it.
    horizon: AtomicU64,
}

impl Bounds {
    pub fn floor(&self) -> u64 {
        self.floor.load(SeqCst)
    }

    /// Issuers wait for the clock to pass the new floor, but no longer than until `patience`.
    pub fn raise_floor(&self, floor: u64, patience: u64) {
        if floor > self.floor() {
            self.hold.fetch_max(floor.saturating_add(1).min(patience), SeqCst);
            self.floor.fetch_max(floor, SeqCst);
        }
    }

    /// Starts above a deleted file. A lead that is more than borrowing goes on, as it did there.
    pub fn inherit(&self, old: &Self, now: u64) {
        let (floor, soon) = (old.seal(), now + SHORT_HOLD_MS - 1);
        self.raise_floor(floor, if floor < soon { soon } else { old.hold.load(SeqCst) });
    }

    /// How much of the hold is left. A clock that goes far back ends it.
    pub fn hold_left(&self, now: u64) -> Option<u64> {
        self.hold.load(SeqCst).checked_sub(now).filter(|left| (1..=HOLD_MS).contains(left))
    }

    pub fn end_hold(&self) {
        self.hold.store(0, SeqCst);
    }

    pub fn horizon(&self) -> u64 {
        self.horizon.load(SeqCst)
    }

    /// Announces IDs up to `horizon`. The issuer *then* checks its file and its lease.
    pub fn announce(&self, horizon: u64) {
        self.horizon.fetch_max(horizon, SeqCst);
        // A hold that IDs have passed must not come back with a step of the clock.
        let _ = self.hold.fetch_update(SeqCst, SeqCst, |hold| (1..=horizon).contains(&hold).then_some(0));
    }

    /// Where a successor must start, read *after* the file was unlinked or the lease closed.
    ///
    /// This writes, so that it and [`Self::announce`] are ordered: either this sees the announcement, or
    /// the issuer sees what happened before this.
    pub fn seal(&self) -> u64 {
        self.horizon.fetch_add(0, SeqCst).max(self.floor())
    }
}
