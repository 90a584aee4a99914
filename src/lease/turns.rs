//! Which of a host's processes calls the store next.
//!
//! Any process may, so that a stopped or killed one holds nobody up. But the one whose call succeeded last
//! goes first, so a host keeps one connection.

use std::sync::atomic::Ordering::SeqCst;

use super::Config;
use crate::host::lease_slot::LeaseSlot;
use crate::os;

/// What a process does now.
pub enum Turn {
    Call,
    /// It looks again in this many milliseconds.
    Wait(u64),
}

/// A process's part in the calls.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It calls only when a call is overdue.
    Standby,
    /// It calls as soon as one is due, unless another process has moved the slot's `due` from this value.
    Leader { due: u64 },
    /// It was the leader, and its call failed. It knows best where else to try, so it tries again at this
    /// uptime, while the others have their turns too.
    Retrying { at: u64 },
}

impl Role {
    /// Takes the turn if it is this process's.
    pub fn take_turn(&mut self, slot: &LeaseSlot, config: &Config) -> Turn {
        let (now, due, period) = (os::uptime_ms(), slot.due.load(SeqCst), config.period_ms());
        let ours_at = match *self {
            Self::Retrying { at } if slot.remaining_ms() > 0 && slot.problem().is_some() => {
                if at > now {
                    return Turn::Wait(at - now);
                }
                *self = Self::Retrying { at: now + period };
                return Turn::Call;
            }
            Self::Leader { due: left } if left == due => due,
            _ => {
                *self = Self::Standby;
                due.saturating_add(period / 4)
            }
        };
        // A time that is further off than this comes from a process with another idea of uptime.
        let wait = ours_at.saturating_sub(now);
        if (1..=2 * config.traits().renewal_ms).contains(&wait) {
            return Turn::Wait(wait);
        }
        if slot.due.compare_exchange(due, now + period, SeqCst, SeqCst).is_err() {
            return Turn::Wait(1);
        }
        if *self != Self::Standby {
            // Until the call has succeeded.
            *self = Self::Retrying { at: now + period };
        }
        Turn::Call
    }

    /// For a process whose call has reached the store.
    pub fn after_success(slot: &LeaseSlot) -> Self {
        Self::Leader { due: slot.due.load(SeqCst) }
    }
}
