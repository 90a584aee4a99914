//! How long one call may wait.

use crate::os;

/// One call's patience. Zero it before the call's first attempt.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Wait {
    /// Set where waiting blocks a server that has other work.
    pub brief: bool,
    /// Attempts since the last ID, and the uptime and the clock at the first of them.
    attempts: u32,
    since: u64,
    clock: u64,
}

#[derive(PartialEq, Eq)]
pub(super) enum Patience {
    Begun,
    Left,
    /// It is over, and the clock has not moved.
    Stalled,
    /// It is over, though the clock moves.
    Spent,
}

impl Wait {
    pub(super) fn progress(&mut self) {
        self.attempts = 0;
    }

    /// Notes an attempt that gave nothing.
    pub(super) fn failure(&mut self, clock: u64, tick_ms: u64) -> Patience {
        self.attempts = self.attempts.saturating_add(1);
        if self.attempts == 1 {
            (self.since, self.clock) = (os::uptime_ms(), clock);
            return Patience::Begun;
        }
        let (limit_ms, verdict) = match (self.clock == clock, self.brief) {
            (true, true) => (7, Patience::Stalled),
            (true, false) => (800, Patience::Stalled),
            (false, true) => (100, Patience::Spent),
            (false, false) => (800, Patience::Spent),
        };
        // Time alone is no proof: the process may have been stopped for all of it.
        let over = self.attempts > 3 && os::uptime_ms().saturating_sub(self.since) >= limit_ms + tick_ms;
        if over { verdict } else { Patience::Left }
    }
}
