//! What the processes of one host share, and one process's tie to it.

mod file;
pub mod inspect;
mod keeper;
pub(crate) mod lock;
mod mark;
pub(crate) mod shared;
pub(crate) mod state;
pub(crate) mod tally;
mod task;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use arc_swap::{ArcSwap, ArcSwapOption};

use crate::error::{Error, Result, Status, error};
use crate::id::Layout;
use crate::log::Level;
use crate::protocol::CHECK_MS;
use crate::{lease, os};
use state::{Health, State};
use tally::{Event, Tally};
pub(crate) use task::Task;

pub const RUNTIME_DIR: &str = "/dev/shm";

/// How long a start waits for the files, and then for a first lease.
const START_MS: u64 = 5000;

/// A keeper that takes this long is stuck on a disk, and the IDs have overtaken the mark.
const STALL_MS: u64 = 1000;

pub(crate) const OPENING: &str =
    "the shared state is being opened; if this lasts, check the disk of state_dir";

/// Everything about a generator that its background threads depend on.
#[derive(PartialEq)]
pub(crate) struct Place {
    pub layout: Layout,
    /// See [`state::name`].
    pub name: String,
    pub runtime_dir: PathBuf,
    pub state_dir: Option<PathBuf>,
    pub lease: Option<lease::Config>,
    pub borrow_ms: u64,
}

impl Place {
    /// Whether Redis picks the machine ID, rather than watch it.
    pub fn is_leased(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| !lease.watches())
    }

    fn state_path(&self) -> PathBuf {
        self.runtime_dir.join(format!("{}.state", self.name))
    }
}

/// Issuers only read this. It has no lock, so that a fork at any moment leaves it usable.
pub(crate) struct Host {
    pub place: Place,
    state: ArcSwapOption<State>,
    /// Why there is no state.
    failure: ArcSwapOption<Error>,
    tasks: ArcSwap<Vec<Task>>,
    /// The process that the tasks run in.
    pid: AtomicU32,
    /// The process whose lease thread has taken its place.
    pub leasing_pid: AtomicU32,
    /// The uptime at which the keeper went to the disk, or 0.
    writing_since: AtomicU64,
    /// The uptime at which an issuer first had to wait for a state, or 0.
    missing_since: AtomicU64,
    /// Counts while there is no state to count in.
    spare: Tally,
}

/// Keeps a host's threads running. Generators of one place share one.
pub(crate) struct Tie(pub Arc<Host>);

impl Drop for Tie {
    fn drop(&mut self) {
        self.0.tasks.load().iter().for_each(Task::stop);
    }
}

impl Tie {
    /// Touches no file and starts no thread.
    pub fn to(place: Place) -> Arc<Self> {
        static TIES: Mutex<Vec<Weak<Tie>>> = Mutex::new(Vec::new());
        let mut ties = TIES.lock().unwrap_or_else(PoisonError::into_inner);
        ties.retain(|tie| tie.strong_count() > 0);
        ties.iter().filter_map(Weak::upgrade).find(|tie| tie.0.place == place).unwrap_or_else(|| {
            let (state, failure, tasks, pid, leasing_pid, writing_since, missing_since) = Default::default();
            let host = Host {
                place,
                state,
                failure,
                tasks,
                pid,
                leasing_pid,
                writing_since,
                missing_since,
                spare: Tally::new(),
            };
            let tie = Arc::new(Self(Arc::new(host)));
            ties.push(Arc::downgrade(&tie));
            tie
        })
    }
}

impl Host {
    /// Starts the threads, at first and again in a forked child.
    fn run(self: &Arc<Self>) -> Result<()> {
        let pid = std::process::id();
        if self.pid.swap(pid, SeqCst) == pid {
            return Ok(());
        }
        let spawn = |name, work: fn(&Host, &Task)| {
            let host = self.clone();
            Task::spawn(name, move |task| work(&host, task)).inspect_err(|_| self.pid.store(0, SeqCst))
        };
        let mut tasks = vec![spawn("snowflake-files", keeper::run)?];
        if self.place.lease.is_some() {
            tasks.push(spawn("snowflake-lease", lease::run).inspect_err(|_| tasks[0].stop())?);
        }
        self.tasks.store(Arc::new(tasks));
        self.wake();
        Ok(())
    }

    fn wake(&self) {
        self.tasks.load().iter().for_each(Task::wake);
    }

    /// The state, found sound within the last few milliseconds. None while the keeper is getting one,
    /// unless that has taken so long that callers should not wait for it.
    pub fn state(self: &Arc<Self>) -> Result<Option<Arc<State>>> {
        let (state, now) = (self.state.load_full(), os::uptime_ms());
        if state.as_ref().is_some_and(|state| now.abs_diff(state.sound_at.load(SeqCst)) < CHECK_MS) {
            return Ok(state);
        }
        self.run()?;
        match (state, self.failure.load_full()) {
            (Some(state), _) if self.is_sound(&state) => Ok(Some(state)),
            (None, Some(failure)) => Err(Error::clone(&failure)),
            _ => match self.missing_since.compare_exchange(0, now, SeqCst, SeqCst) {
                Err(since) if since + STALL_MS < now => Err(error!(NotReady, "{OPENING}")),
                _ => Ok(None),
            },
        }
    }

    /// As [`Self::state`], for a background thread.
    pub fn sound_state(&self) -> Option<Arc<State>> {
        self.state.load_full().filter(|state| state.health() == Health::Sound)
    }

    /// Looks at the file, and wakes the keeper if that or the mark needs it.
    pub fn is_sound(&self, state: &State) -> bool {
        let (sound, now) = (state.health() == Health::Sound, os::uptime_ms());
        state.sound_at.store(if sound { now } else { 0 }, SeqCst);
        if sound {
            self.missing_since.store(0, SeqCst);
        }
        if !sound || (self.place.state_dir.is_some() && keeper::mark_is_due(state)) {
            self.wake();
        }
        let stalled = |since| (since != 0 && since + STALL_MS <= now).then_some(now);
        if sound && self.writing_since.fetch_update(SeqCst, SeqCst, stalled).is_ok() {
            let message = "the mark's disk does not answer: IDs go on, but a reboot with the clock behind could \
                           repeat them. Check the disk of state_dir";
            state.shared().tally.report(Event::MarkFailure, Level::Error, message);
        }
        sound
    }

    /// Waits for the state, a first lease and the floor, each for a bounded time.
    pub fn start(self: &Arc<Self>) -> Result<Arc<State>> {
        let outcome = || match self.state() {
            Err(error) if error.status == Status::NotReady => None,
            outcome => outcome.transpose(),
        };
        os::wait_until(START_MS, || outcome().is_some());
        let state = outcome().transpose()?.ok_or_else(|| {
            error!(
                StateDirUnusable,
                "no answer from runtime_dir or state_dir in {START_MS} ms: check their disks"
            )
        })?;
        let shared = state.shared();
        if let (Some(lease), Some(slot)) = (&self.place.lease, state.lease) {
            let leasing = || self.leasing_pid.load(SeqCst) == std::process::id();
            os::wait_until(START_MS, || leasing() && lease.is_settled(&shared.leases[slot]));
        }
        let hold_left = || shared.bounds.hold_left(os::now_ms());
        // A clock that stands still would hold for ever.
        if hold_left().is_some_and(|left| !os::wait_until(left + CHECK_MS, || hold_left().is_none())) {
            shared.bounds.end_hold();
        }
        Ok(state)
    }

    /// Gives the keeper a moment to put the mark ahead of the first IDs.
    pub fn await_mark(&self, state: &State) {
        os::wait_until(100, || self.place.state_dir.is_none() || !keeper::mark_is_due(state));
    }

    pub fn with_tally(&self, work: impl FnOnce(&Tally)) {
        work(self.sound_state().as_ref().map_or(&self.spare, |state| &state.shared().tally));
    }

    pub fn report(&self, event: Event, level: Level, message: &str) {
        self.with_tally(|tally| tally.report(event, level, message));
    }
}
