//! A generator's claim on its node. It issues only while the keeper has granted that.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;

use super::state::State;
use crate::error::Error;

type WantedNode = Box<dyn Fn(&State) -> Option<u64> + Send + Sync>;

/// What the keeper has made of a claim.
pub(super) enum Verdict {
    /// Nothing yet.
    Pending,
    /// The process has the node's lock, and the node's floor in this state file is above its history.
    Granted { node: u64, state: Weak<State> },
    /// The keeper tries again by itself.
    Refused { node: u64, error: Error },
}

/// Shared by one generator and the threads of its [`HostHandle`](super::HostHandle).
pub struct Claim {
    wanted_node: WantedNode,
    pub(super) verdict: ArcSwap<Verdict>,
    /// Whether the handle has it on its list.
    pub(super) submitted: AtomicBool,
    /// Set when the generator is gone.
    pub(super) withdrawn: AtomicBool,
    /// The node's mark, as this process last saw it on the disk.
    pub(super) marked: AtomicU64,
    /// See [`Memory::checked`](crate::protocol::Memory::checked).
    pub checked: AtomicU64,
}

impl Claim {
    /// A claim that the keeper does not know of yet.
    pub fn new(wanted_node: impl Fn(&State) -> Option<u64> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            wanted_node: Box::new(wanted_node),
            verdict: ArcSwap::from_pointee(Verdict::Pending),
            submitted: AtomicBool::new(false),
            withdrawn: AtomicBool::new(false),
            marked: AtomicU64::new(0),
            checked: AtomicU64::new(0),
        })
    }

    /// The node that the generator needs now. None while it has no lease.
    pub fn wanted_node(&self, state: &State) -> Option<u64> {
        // A damaged file may name any machine ID at all.
        (self.wanted_node)(state).filter(|&node| node < state.counters().len() as u64)
    }

    /// Lets the keeper give up the node, once the mark covers its IDs.
    pub fn withdraw(&self) {
        self.withdrawn.store(true, SeqCst);
    }

    /// The node that is granted in `state`.
    pub(super) fn granted_node(&self, state: &State) -> Option<u64> {
        match &**self.verdict.load() {
            Verdict::Granted { node, state: granted } if std::ptr::eq(granted.as_ptr(), state) => Some(*node),
            _ => None,
        }
    }

    /// Why `node` is refused, if it is.
    pub(super) fn refusal(&self, node: u64) -> Option<Error> {
        match &**self.verdict.load() {
            Verdict::Refused { node: refused, error } if *refused == node => Some(error.clone()),
            _ => None,
        }
    }

    pub(super) fn decide(&self, verdict: Verdict) {
        self.marked.store(0, SeqCst);
        self.checked.store(0, SeqCst);
        self.verdict.store(Arc::new(verdict));
    }
}
