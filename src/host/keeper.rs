//! The keeper: the thread that opens the state file, opens it again when it is lost, and decides the claims.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::claim::Verdict;
use super::handle::Opening;
use super::node_locks::NodeLocks;
use super::state::{Health, State};
use super::{Claim, HostHandle, Unavailable, history, mark_writer, succession};
use crate::background::Task;
use crate::error::{Result, Status};
use crate::os;
use crate::protocol::CHECK_MS;

/// How often an idle keeper looks at its file, and a failing one tries again.
pub const POLL_MS: u64 = 250;

/// How long callers wait while the keeper is in `runtime_dir`, which is in memory, and in `state_dir`, which is
/// on a disk. The second is enough for what the kernel has cached.
const RUNTIME_DIR_MS: u64 = 1000;
const STATE_DIR_MS: u64 = 50;

/// Tells callers whether waiting for the keeper would be waiting for a disk.
#[derive(Default)]
pub struct Progress {
    /// The uptime at which the keeper's present step is overdue, or 0.
    overdue_at: AtomicU64,
    thread_id: AtomicI32,
}

impl Progress {
    /// What a caller that needs the keeper can expect.
    pub fn outlook(&self) -> Unavailable {
        let is_overdue = (1..os::uptime_ms()).contains(&self.overdue_at.load(SeqCst));
        if is_overdue && !self.is_runnable() { Unavailable::Stalled } else { Unavailable::Soon }
    }

    /// On a busy machine the keeper may be late only because it waits for a processor.
    fn is_runnable(&self) -> bool {
        let path = format!("/proc/self/task/{}/stat", self.thread_id.load(SeqCst));
        std::fs::read_to_string(path).is_ok_and(|stat| stat.contains(") R "))
    }

    fn step<T>(&self, limit_ms: u64, work: impl FnOnce() -> T) -> T {
        self.overdue_at.store(os::uptime_ms() + limit_ms, SeqCst);
        let result = work();
        self.overdue_at.store(0, SeqCst);
        result
    }
}

/// The thread's body.
pub fn run(host: &HostHandle, task: &Task) {
    host.keeper_progress.thread_id.store(rustix::thread::gettid().as_raw_nonzero().get(), SeqCst);
    // A fork or a panic may have come in the middle of a step.
    host.keeper_progress.overdue_at.store(0, SeqCst);
    let mut keeper = Keeper::new(host);
    loop {
        keeper.turn();
        mark_writer::report_stall(host);
        if !task.pause(keeper.end_passed_waits().min(POLL_MS)) {
            return;
        }
    }
}

struct Keeper<'a> {
    host: &'a HostHandle,
    /// The last state file that was open, kept while its successor cannot be opened.
    state: Option<Arc<State>>,
    /// The nodes that [`HostHandle::node_locks`] holds.
    locked: BTreeSet<u64>,
    /// False while the locks are those of an earlier thread, which a parent process may share.
    owns_locks: bool,
    /// The uptime before which what has failed is not tried again.
    retry_at: u64,
}

impl<'a> Keeper<'a> {
    /// After a fork or a panic, goes on from what the handle has.
    fn new(host: &'a HostHandle) -> Self {
        let mut keeper = Self { host, state: None, locked: BTreeSet::new(), owns_locks: false, retry_at: 0 };
        if let Opening::Open(state) = &**host.opening.load() {
            keeper.locked =
                host.claims.items().iter().filter_map(|claim| claim.granted_node(state)).collect();
            keeper.state = Some(state.clone());
        }
        keeper
    }

    fn turn(&mut self) {
        let may_retry = os::uptime_ms() >= self.retry_at;
        if may_retry {
            self.retry_at = os::uptime_ms() + POLL_MS;
        }
        let Some(state) = self.sound_state(may_retry) else { return };

        let is_finished =
            |claim: &Claim| claim.withdrawn.load(SeqCst) && !mark_writer::is_due(self.host, claim, &state);
        if self.host.claims.items().iter().any(|claim| is_finished(claim)) {
            self.host.claims.update(|claims| claims.retain(|claim| !is_finished(claim)));
        }
        let mut wanted_nodes = BTreeSet::new();
        for claim in self.host.claims.items().iter() {
            let Some(node) = claim.wanted_node(&state) else {
                claim.decide(Verdict::Pending);
                continue;
            };
            if claim.granted_node(&state) != Some(node) && (may_retry || claim.refusal(node).is_none()) {
                self.decide(claim, &state, node);
                // That took time, in which the file may have been cut short.
                if state.health() != Health::Sound {
                    return self.host.keeper.wake();
                }
            }
            wanted_nodes.insert(node);
        }
        if !self.locked.is_subset(&wanted_nodes) {
            let still_wanted = &self.locked & &wanted_nodes;
            // If this fails, the old locks stay until the next turn.
            let _ = self.host.keeper_progress.step(STATE_DIR_MS, || self.renew_locks(still_wanted));
        }
    }

    /// Ends the waits for floors that the clock has passed, which a step back would otherwise revive on an idle
    /// node. Returns the milliseconds until the next one passes.
    fn end_passed_waits(&self) -> u64 {
        let Some(state) = self.host.sound_state() else { return u64::MAX };
        let now = os::now_ms();
        let node_floors = self.locked.iter().map(|&node| &state.counter(node).floor);
        let mut soonest = u64::MAX;
        for floor in node_floors.chain([&state.header().bounds.floor]) {
            floor.end_wait(now);
            soonest = soonest.min(floor.wait_left(now).unwrap_or(u64::MAX));
        }
        soonest
    }

    /// The host's state file, opened now if need be.
    fn sound_state(&mut self, may_retry: bool) -> Option<Arc<State>> {
        let host = self.host;
        match &**host.opening.load() {
            Opening::Open(state) if state.health() == Health::Sound => return Some(state.clone()),
            Opening::Open(state) => {
                state.replaced.store(true, SeqCst);
                host.opening.store(Arc::new(Opening::Pending));
            }
            Opening::Failed(_) if !may_retry => return None,
            Opening::Failed(_) | Opening::Pending => {}
        }
        let limit_ms = RUNTIME_DIR_MS + host.config.layout.tick_ms;
        match host.keeper_progress.step(limit_ms, || succession::open(&host.config, self.state.as_deref())) {
            Ok(state) => {
                let state = Arc::new(state);
                host.opening.store(Arc::new(Opening::Open(state.clone())));
                self.state = Some(state.clone());
                Some(state)
            }
            Err(error) => {
                host.opening.store(Arc::new(Opening::Failed(error)));
                None
            }
        }
    }

    fn decide(&mut self, claim: &Claim, state: &Arc<State>, node: u64) {
        let host = self.host;
        let had_rival = claim.refusal(node).is_some_and(|error| error.status == Status::MachineIdInUse);
        let mut outcome = host.keeper_progress.step(STATE_DIR_MS, || self.lock(node));
        if outcome.is_ok() {
            if had_rival {
                // It may have been killed before its mark covered its last IDs.
                let ms = host.config.unmarked_borrow_ms() + host.config.layout.tick_ms + CHECK_MS;
                std::thread::sleep(Duration::from_millis(ms));
            }
            outcome =
                host.keeper_progress.step(STATE_DIR_MS, || history::start_above(&host.config, state, node));
        }
        claim.decide(match outcome {
            Ok(()) => Verdict::Granted { node, state: Arc::downgrade(state) },
            Err(error) => Verdict::Refused { node, error },
        });
        host.mark_writer.wake();
    }

    /// Makes sure that the process has the lock of `node`.
    fn lock(&mut self, node: u64) -> Result<()> {
        let locks = match self.host.node_locks.load_full() {
            Some(locks) if self.owns_locks && locks.is_current() => locks,
            _ => self.renew_locks(self.locked.clone())?,
        };
        if !self.locked.contains(&node) {
            locks.acquire(node)?;
            self.locked.insert(node);
        }
        Ok(())
    }

    /// Opens the folders again, carries the locks of `nodes` over, and drops the rest.
    ///
    /// Unlocking the old opening instead would also take the lock from a forked child that still issues.
    fn renew_locks(&mut self, mut nodes: BTreeSet<u64>) -> Result<Arc<NodeLocks>> {
        let locks = Arc::new(NodeLocks::open(&self.host.config)?);
        if !self.host.node_locks.load().as_ref().is_some_and(|old| old.is_same_as(&locks)) {
            // With a new `runtime_dir` we are another state file, which has to ask for each node again.
            nodes.clear();
            self.host.claims.items().iter().for_each(|claim| claim.decide(Verdict::Pending));
        }
        for &node in &nodes {
            locks.lock(node)?;
        }
        self.host.node_locks.store(Some(locks.clone()));
        (self.locked, self.owns_locks) = (nodes, true);
        Ok(locks)
    }
}
