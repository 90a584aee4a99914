//! The format of the shared state file: this header, then one [`Counter`](crate::protocol::Counter) a node.
//!
//! Releases meet in this file during an upgrade. Moving a field needs a new [`VERSION`] and a migration.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::tally::Tally;
use crate::error::{Result, error};
use crate::os;
use crate::protocol::{Bounds, Grant};

pub const MAGIC: u64 = u64::from_ne_bytes(*b"snowflak");
pub const VERSION: u64 = 1;

#[repr(C, align(64))]
pub struct Shared {
    /// Cleared to void the file.
    pub magic: AtomicU64,
    pub version: AtomicU64,
    /// A file from an earlier boot may have lost its last writes.
    pub boot: AtomicU64,
    /// Random: tells this file, and so this host, from any other.
    pub id: AtomicU64,
    /// The `id` of the file that took over after this one was deleted.
    pub heir: AtomicU64,
    /// Whether the first floor is set.
    pub born: AtomicU64,
    pub bounds: Bounds,
    pub mark: MarkWords,
    pub tally: Tally,
    pub leases: [LeaseSlot; 32],
}

const _: () = assert!(offset_of!(Shared, tally) == 1128 && offset_of!(Shared, leases) == 1896);
const _: () = assert!(size_of::<LeaseSlot>() == 688 && size_of::<Shared>() == 23_936);

#[repr(C)]
pub struct MarkWords {
    /// The hash of the path of the mark that the floor has been raised above.
    pub consulted: AtomicU64,
    /// The highest mark that this file accounts for. A higher one on disk is someone else's history.
    pub claimed: AtomicU64,
    /// The mark last known to be on disk, and the uptime when it got there.
    pub synced: AtomicU64,
    pub synced_at: AtomicU64,
    pub dir: Note<1024>,
}

/// One Redis configuration's lease. Old and new workers may have different ones.
#[repr(C)]
pub struct LeaseSlot {
    /// The hash of the configuration, or 0 if the slot is free.
    pub key: AtomicU64,
    pub grant: Grant,
    /// The uptime at which the next call to Redis is due.
    pub due: AtomicU64,
    /// Calls that have ended, in any way but "wait", since the last process left.
    pub calls: AtomicU64,
    /// Whether another live host has our hand-set machine ID.
    pub refused: AtomicU64,
    pub pool: Note<128>,
    pub name: Note<128>,
    /// Why the last call failed.
    pub problem: Note<384>,
}

impl LeaseSlot {
    pub fn remaining_ms(&self) -> u64 {
        self.grant.range().map_or(0, |range| range.until.saturating_sub(os::now_ms()))
    }
}

/// Text for messages. A reader may see a mix of two writes, which does no harm there.
#[repr(C)]
pub struct Note<const N: usize>([AtomicU8; N]);

impl<const N: usize> Note<N> {
    pub fn set(&self, text: impl AsRef<[u8]>) {
        let bytes = text.as_ref().iter().chain(std::iter::repeat(&0));
        self.0.iter().zip(bytes).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
    }

    pub fn get(&self) -> String {
        let bytes: Vec<_> =
            self.0.iter().map(|cell| cell.load(Relaxed)).take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&bytes).replace(char::is_control, " ")
    }
}

/// Sets a word that is still 0. True if it now holds `value`, whoever set it.
fn settle(word: &AtomicU64, value: u64) -> bool {
    word.compare_exchange(0, value, SeqCst, SeqCst).map_or_else(|found| found == value, |_| true)
}

impl Shared {
    /// The start of a new file. The rest is zeros.
    pub fn first_bytes() -> Vec<u8> {
        [MAGIC, VERSION, os::boot(), os::random()].map(u64::to_ne_bytes).concat()
    }

    pub fn is_intact(&self) -> bool {
        self.magic.load(SeqCst) == MAGIC && self.version.load(SeqCst) == VERSION
    }

    /// The index of the slot for `key`, taken now if need be.
    pub fn lease_slot(&self, key: u64) -> Result<usize> {
        self.leases.iter().position(|slot| settle(&slot.key, key)).ok_or_else(|| {
            error!(
                RuntimeDirUnusable,
                "this host has used {} Redis configurations since it booted: delete its state file, which is safe",
                self.leases.len()
            )
        })
    }

    /// Starts above a deleted file. True if this is its direct successor, and so knows all that it did.
    pub fn inherit(&self, old: &Self) -> bool {
        self.bounds.inherit(&old.bounds, os::now_ms());
        if !settle(&old.heir, self.id.load(SeqCst)) {
            return false;
        }
        for old in
            old.leases.iter().filter(|old| old.grant.range().is_some() || old.refused.load(SeqCst) != 0)
        {
            if let Ok(index) = self.lease_slot(old.key.load(SeqCst)) {
                let slot = &self.leases[index];
                slot.grant.inherit(&old.grant);
                slot.refused.fetch_max(old.refused.load(SeqCst), SeqCst);
            }
        }
        true
    }
}
