//! The span of time that a state file's IDs lie in, in Unix milliseconds.

use crate::atomic::{AtomicU64, Ordering::SeqCst};

/// How far past its last look at the file a process may issue.
pub const CHECK_MS: u64 = 10;

/// The longest that a floor is waited out: a little more than the mark's lead.
const HOLD_MS: u64 = 2100;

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

    pub fn raise_floor(&self, floor: u64, now: u64) {
        if floor > self.floor() {
            self.hold.store(floor.saturating_add(1).min(now + HOLD_MS), SeqCst);
            self.floor.fetch_max(floor, SeqCst);
        }
    }

    /// Starts above a deleted file. A lead that is more than borrowing goes on, as it did there.
    pub fn inherit(&self, old: &Self, now: u64) {
        let floor = old.seal();
        if floor > self.floor() {
            let hold = if floor < now + SHORT_HOLD_MS { floor } else { old.hold.load(SeqCst) };
            self.hold.fetch_max(hold, SeqCst);
            self.floor.fetch_max(floor, SeqCst);
        }
    }

    /// How much of the hold is left. A clock that goes back ends it.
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
    }

    /// Where a successor must start, read *after* the file was unlinked or the lease closed.
    ///
    /// This writes, so that it and [`Self::announce`] are ordered: either this sees the announcement, or
    /// the issuer sees what happened before this.
    pub fn seal(&self) -> u64 {
        self.horizon.fetch_add(0, SeqCst).max(self.floor())
    }
}
