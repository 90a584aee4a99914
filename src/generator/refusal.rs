//! What to tell the caller when there is no ID: the cause and the cure.

use super::wait::Patience;
use crate::error::{Error, error};
use crate::host::shared::LeaseSlot;
use crate::id::time;
use crate::protocol::{Issuer, Refusal, SHORT_HOLD_MS};

/// Whether a moment's wait cures it.
pub fn passes(refusal: Refusal) -> bool {
    matches!(refusal, Refusal::Spent | Refusal::Unlinked | Refusal::Held(..SHORT_HOLD_MS))
}

pub(super) fn explain(
    refusal: Refusal,
    patience: Patience,
    issuer: &Issuer,
    now: u64,
    lease: Option<&LeaseSlot>,
) -> Error {
    let layout = &issuer.layout;
    let problem = |otherwise: &str| {
        lease.map(|slot| slot.problem.get()).filter(|problem| !problem.is_empty()).unwrap_or(otherwise.into())
    };
    match refusal {
        Refusal::Unlinked => error!(NotReady, "{}", crate::host::OPENING),
        Refusal::Spent | Refusal::Held(_) if patience == Patience::Stalled => error!(
            ClockStalled,
            "the sequence is spent and the clock is not moving: it stays at {}. IDs resume when it moves",
            time::format(now)
        ),
        Refusal::Spent => error!(
            Busy,
            "other callers take every ID of this node, {} each {} ms: use more nodes or more sequence_bits",
            layout.max_sequence() + 1,
            layout.tick_ms
        ),
        Refusal::Held(ms) => {
            error!(NotReady, "waiting {ms} ms for the clock to pass the IDs that may have been issued before")
        }
        Refusal::Backwards(ms) if issuer.after >= now.saturating_add(ms) => error!(
            ClockBackwards,
            "the clock is {ms} ms behind after_id, which is from {}: check the clock, after_id and the layout",
            time::format(issuer.after)
        ),
        Refusal::Backwards(ms) => error!(
            ClockBackwards,
            "clock moved backwards by {ms} ms: IDs resume when it catches up. If it was wrongly ahead before, \
             run `snowflake reset --force`"
        ),
        Refusal::OutOfRange if now < layout.epoch => error!(
            ClockOutOfRange,
            "the clock ({}) is before the epoch ({}): set the clock",
            time::format(now),
            time::format(layout.epoch)
        ),
        Refusal::OutOfRange => error!(
            ClockOutOfRange,
            "the clock ({}) is past the layout's time field, which ends at {}: set the clock, or change the layout",
            time::format(now),
            time::format(layout.span(layout.max_tick()).1)
        ),
        Refusal::Unleased => {
            error!(NotReady, "no machine ID is leased yet: {}", problem("waiting for Redis"))
        }
        Refusal::Expired => error!(
            LeaseExpired,
            "the lease on the machine ID has run out, and IDs resume when it is renewed: {}",
            problem("this host was paused, or its clock is ahead of Redis's")
        ),
        Refusal::InUse => error!(MachineIdInUse, "{}", problem("another live host has this machine_id")),
    }
}
