//! The words of the state file in which a host's processes share a lease.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::header::{SharedText, set_once};
use crate::error::{Result, error};
use crate::os;
use crate::protocol::Grant;

/// One configuration's lease. Old and new workers may have different ones.
#[repr(C)]
pub struct LeaseSlot {
    /// The hash of the configuration, or 0 if the slot is free.
    pub key: AtomicU64,
    pub grant: Grant,
    /// The uptime at which the next call to the store is due.
    pub due: AtomicU64,
    /// Calls that have ended, in any way but "wait", since the last process left.
    pub calls: AtomicU64,
    /// Whether another live host has our hand-set machine ID.
    pub refused: AtomicU64,
    pub pool: SharedText<128>,
    pub name: SharedText<128>,
    /// Why the last call failed.
    pub problem: SharedText<384>,
}

const _: () = assert!(size_of::<LeaseSlot>() == 688);

impl LeaseSlot {
    /// The time left on the lease, or 0 if there is none.
    pub fn remaining_ms(&self) -> u64 {
        self.grant.term().map_or(0, |range| range.until.saturating_sub(os::now_ms()))
    }
}

/// Every slot of a state file.
#[repr(C)]
pub struct LeaseSlots(pub [LeaseSlot; 32]);

impl LeaseSlots {
    /// The index of the slot for `key`, taken now if need be.
    pub fn index_for(&self, key: u64) -> Result<usize> {
        self.0.iter().position(|slot| set_once(&slot.key, key)).ok_or_else(|| {
            error!(
                RuntimeDirUnusable,
                "this host has used {} Redis configurations since it booted: delete its state file, which is safe",
                self.0.len()
            )
        })
    }

    /// Carries the leases over from the deleted file that this one directly follows.
    pub fn inherit(&self, old: &Self) {
        for old in old.0.iter().filter(|old| old.grant.term().is_some() || old.refused.load(SeqCst) != 0) {
            if let Ok(index) = self.index_for(old.key.load(SeqCst)) {
                let slot = &self.0[index];
                slot.grant.inherit(&old.grant);
                slot.refused.fetch_max(old.refused.load(SeqCst), SeqCst);
            }
        }
    }
}
