//! Machine IDs leased from a store, each for a span of timestamps.
#![cfg_attr(not(feature = "redis"), allow(dead_code))]

mod config;
#[cfg(feature = "redis")]
mod holder;
#[cfg(feature = "redis")]
pub mod pool;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use crate::background::{Background, HasThreads, List, Running};
use crate::error::{Result, error};
use crate::host::HostHandle;
use crate::host::lease_slot::LeaseSlot;
use crate::host::state::State;
use crate::options::Options;
use crate::os;
use crate::protocol::{CHECK_MS, Grant, Term};
use crate::stats::Stats;
pub use config::Config;

pub(crate) const OPTIONS: &[&str] = &[
    "redis",
    "redis.url",
    "redis.password_file",
    "redis.ca_file",
    "redis.pool",
    "redis.name",
    "redis.ttl_ms",
    "redis.range",
    "redis.range.1",
    "redis.range.2",
    "redis.range.lo",
    "redis.range.hi",
];

/// The name of the option that sets a lease store, if one does.
pub(crate) fn store_option(options: &Options) -> Option<&'static str> {
    options.has("redis").then_some("redis")
}

/// One process's part in its host's lease. It is all that a generator sees of leasing.
pub(crate) struct Lease {
    config: Config,
    /// See [`Config::key`].
    key: u64,
    host: Arc<HostHandle>,
    thread: Background,
    /// The uptime at which a caller last made sure of the thread.
    checked_at: AtomicU64,
    /// The `id` of the state file in which the thread has taken its place.
    joined_file: AtomicU64,
}

impl HasThreads for Lease {
    fn stop_threads(&self) {
        self.thread.stop();
    }
}

impl Lease {
    /// The process's lease for `config` on `host`. Starts no thread.
    pub fn shared(config: Config, host: &Arc<HostHandle>) -> Arc<Running<Self>> {
        static LEASES: List<Weak<Running<Lease>>> = List::new();
        let fresh = Self {
            key: config.key(),
            config,
            host: host.clone(),
            thread: Background::default(),
            checked_at: AtomicU64::new(0),
            joined_file: AtomicU64::new(0),
        };
        LEASES.share(fresh, |a, b| a.config == b.config && Arc::ptr_eq(&a.host, &b.host))
    }

    /// The grant that bounds a generator's IDs. None if the machine ID is set by hand and only watched.
    pub fn grant<'a>(self: &Arc<Self>, state: &'a State) -> Result<Option<&'a Grant>> {
        self.tend_thread(state)?;
        let slot = slot_for(self.key, state)?;
        if slot.refused.load(SeqCst) != 0 {
            let problem = self.problem(state);
            return Err(error!(
                MachineIdInUse,
                "{}",
                problem.as_deref().unwrap_or("another live host has this machine_id")
            ));
        }
        Ok((!self.config.watches()).then_some(&slot.grant))
    }

    /// A function that gives the lease that the host holds. It keeps nothing alive, so the host may store it.
    pub fn reader(&self) -> impl Fn(&State) -> Option<Term> + Send + Sync + use<> {
        let key = self.key;
        move |state| slot_for(key, state).ok()?.grant.term()
    }

    /// Whether a start has waited long enough. It waits neither for a watch, nor for a store that is failing.
    pub fn is_settled(self: &Arc<Self>, state: &State) -> bool {
        let (Ok(()), Ok(slot)) = (self.tend_thread(state), slot_for(self.key, state)) else { return true };
        let is_failing = slot.calls.load(SeqCst) > 0 && self.problem(state).is_some();
        // Until the thread has joined, the last of the old workers would take itself for the last of all.
        self.has_joined(state) && (self.config.watches() || slot.remaining_ms() > 0 || is_failing)
    }

    /// Why the last call to the store failed, if it did.
    pub fn problem(&self, state: &State) -> Option<String> {
        Some(slot_for(self.key, state).ok()?.problem.get()).filter(|problem| !problem.is_empty())
    }

    /// The lease's part of a generator's figures.
    pub fn figures(&self, state: &State) -> Stats {
        slot_for(self.key, state).map(figures).unwrap_or_default()
    }

    fn has_joined(&self, state: &State) -> bool {
        self.joined_file.load(SeqCst) == state.header().id.load(SeqCst)
    }

    /// Starts the thread, at first and again in a forked child, and wakes it for a new state file.
    fn tend_thread(self: &Arc<Self>, state: &State) -> Result<()> {
        let now = os::uptime_ms();
        if now.abs_diff(self.checked_at.load(SeqCst)) >= CHECK_MS {
            #[cfg(feature = "redis")]
            self.thread.ensure("snowflake-lease", self.host.config.user.as_ref(), self, holder::run)?;
            self.checked_at.store(now, SeqCst);
        }
        if !self.has_joined(state) {
            self.thread.wake();
        }
        Ok(())
    }
}

fn slot_for(key: u64, state: &State) -> Result<&LeaseSlot> {
    let slots = &state.header().leases;
    Ok(&slots.0[slots.index_for(key)?])
}

/// The figures of each lease that the host has held or asked for.
pub(crate) fn all_figures(state: &State) -> Vec<Stats> {
    state.header().leases.0.iter().filter(|slot| slot.key.load(SeqCst) != 0).map(figures).collect()
}

fn figures(slot: &LeaseSlot) -> Stats {
    let mut stats = Stats::default();
    stats.flag("lease.held", slot.remaining_ms() > 0);
    if let Some(range) = slot.grant.term() {
        stats.number("lease.machine_id", range.machine);
    }
    stats.number("lease.remaining_ms", slot.remaining_ms());
    stats.text("lease.pool", slot.pool.get());
    stats.text("lease.name", slot.name.get());
    stats.text("lease.problem", slot.problem.get());
    stats
}
