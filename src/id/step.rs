//! The whole time policy: given a node's last ID and the clock, which tick the next ID is in.

/// How far an ID may be ahead of the clock, in ticks.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// By spending the sequence.
    pub borrow: u64,
    /// Because the clock went back.
    pub rollback: u64,
}

/// Where a node stands.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The tick of its last ID.
    pub tick: u64,
    /// Whether that tick has no sequence number left.
    pub spent: bool,
    /// The tick that the clock showed when the node last moved on. It tells borrowing from a clock that
    /// went back, and paces the node while the clock is behind. Uniqueness never depends on it.
    pub clock: u64,
}

/// What a node does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Issue in `tick`, and remember `clock`.
    Issue { tick: u64, clock: u64 },
    /// Wait for the clock.
    Wait,
    /// The clock is this many ticks behind.
    Refuse { behind: u64 },
}

/// The next step of a node that stands at `last`, when the clock shows the tick `now`.
pub fn step(last: Position, now: u64, policy: Policy) -> Step {
    let Some(lead) = last.tick.checked_sub(now) else {
        return Step::Issue { tick: now, clock: now };
    };
    let went_back = now < last.clock;
    let behind = lead > policy.borrow;

    if (went_back || behind) && lead > policy.rollback {
        Step::Refuse { behind: lead }
    } else if !last.spent {
        Step::Issue { tick: last.tick, clock: last.clock.min(now) }
    } else if lead < policy.borrow || went_back {
        Step::Issue { tick: last.tick + 1, clock: now }
    } else if behind && last.clock < now {
        // One new tick for each tick of the clock. A waiter that overslept may make up a few.
        Step::Issue { tick: last.tick + 1, clock: (last.clock + 1).max(now.saturating_sub(policy.borrow)) }
    } else {
        Step::Wait
    }
}

/// Where the sequence starts in `tick` under `spread_sequence`: somewhere in its lower half.
///
/// The low four bits go on from the previous ID, which is exactly even modulo 2 to 16. The rest come from a
/// hash of the tick, so that no other modulus falls into step with a periodic caller.
pub fn spread(previous_id: u64, tick: u64, max_sequence: u64) -> u64 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    const LOW_BITS: u64 = 0b1111;
    let mixed = tick.wrapping_mul(ODD);
    let hash = (mixed ^ (mixed >> 32)).wrapping_mul(ODD) >> 32;
    let start = (hash & !LOW_BITS) | (previous_id.wrapping_add(1) & LOW_BITS);
    start & (max_sequence / 2)
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::id::samples::{clock_moves, config};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn the_step_keeps_the_time_table(borrow in 0..4u64, rollback in 0..100u64, moves in clock_moves()) {
            let mut now = 1_000_000u64;
            let mut last = Position { tick: 0, spent: false, clock: 0 };
            // How far the clock has gone back in all, and a tick for each step.
            let mut debt = 0;
            for change in moves {
                now = now.wrapping_add_signed(change);
                debt += if change < 0 { change.unsigned_abs() + 1 } else { 0 };
                match step(last, now, Policy { borrow, rollback }) {
                    Step::Issue { tick, clock } => {
                        prop_assert!(tick >= now && (tick > last.tick || tick == last.tick && !last.spent));
                        prop_assert!(tick - now <= borrow + debt && tick - now <= borrow.max(rollback) + 1);
                        // Two IDs a tick.
                        last = Position { tick, spent: tick == last.tick, clock };
                    }
                    Step::Wait => prop_assert!(last.spent && last.tick >= now + borrow),
                    Step::Refuse { behind } => prop_assert!(debt > 0 && behind > rollback && behind == last.tick - now),
                }
            }
        }
    }
}
