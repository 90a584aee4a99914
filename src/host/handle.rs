//! One process's handle on what the host shares.
//!
//! Callers only read here, and leave every file to the two threads. There is no lock, so a fork at any moment
//! leaves the handle usable.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use arc_swap::{ArcSwap, ArcSwapOption};

use super::keeper::{self, Progress};
use super::names::{self, Kind};
use super::node_locks::NodeLocks;
use super::state::{Health, State};
use super::tally::Tally;
use super::{Claim, mark_writer};
use crate::background::{Background, HasThreads, List, Running};
use crate::error::Error;
use crate::id::Layout;
use crate::os;
use crate::protocol::CHECK_MS;
use crate::user::User;

/// The options that decide which files a process uses, and how.
#[derive(PartialEq)]
pub struct HostConfig {
    pub layout: Layout,
    /// The owner of the files.
    pub uid: u32,
    /// That user, if the process is root and only acts as it.
    pub user: Option<User>,
    pub runtime_dir: PathBuf,
    /// None if there is no mark.
    pub state_dir: Option<PathBuf>,
    /// A folder that was the default before `state_dir` came to exist, and may still have a mark.
    pub former_state_dir: Option<PathBuf>,
    /// Whether a lease store picks the machine ID.
    pub leased: bool,
    pub borrow_ms: u64,
}

impl HostConfig {
    pub(super) fn state_path(&self) -> PathBuf {
        names::path(&self.runtime_dir, Kind::State, self.uid, &self.layout)
    }

    pub(super) fn mark_path(&self, folder: &Path) -> PathBuf {
        names::path(folder, Kind::Mark, self.uid, &self.layout)
    }
}

/// Why a caller cannot have the state or a node now.
pub enum Unavailable {
    /// The keeper is at it, and needs only a moment.
    Soon,
    /// The keeper is at it, but a disk keeps it waiting. Callers must not wait too.
    Stalled,
    /// The keeper has failed, and tries again by itself.
    Failed(Error),
}

/// The state file as this process has it.
pub(super) enum Opening {
    Pending,
    Open(Arc<State>),
    Failed(Error),
}

/// Generators with equal [`HostConfig`]s share one.
pub struct HostHandle {
    pub config: HostConfig,
    pub(super) opening: ArcSwap<Opening>,
    pub(super) claims: List<Arc<Claim>>,
    /// They are kept here, so that they last until both threads have ended and the last mark is written.
    pub(super) node_locks: ArcSwapOption<NodeLocks>,
    pub(super) keeper: Background,
    pub(super) keeper_progress: Progress,
    pub(super) mark_writer: Background,
    /// The uptime at which the mark's writer went to the disk, or 0.
    pub(super) writing_since: AtomicU64,
    /// Counts while there is no state file to count in.
    spare_tally: Tally,
}

impl HasThreads for HostHandle {
    fn stop_threads(&self) {
        self.keeper.stop();
        self.mark_writer.stop();
    }
}

impl HostHandle {
    /// The process's handle for `config`. Touches no file and starts no thread.
    pub fn shared(config: HostConfig) -> Arc<Running<Self>> {
        static HANDLES: List<Weak<Running<HostHandle>>> = List::new();
        let fresh = Self {
            config,
            opening: ArcSwap::from_pointee(Opening::Pending),
            claims: List::new(),
            node_locks: ArcSwapOption::empty(),
            keeper: Background::default(),
            keeper_progress: Progress::default(),
            mark_writer: Background::default(),
            writing_since: AtomicU64::new(0),
            spare_tally: Tally::new(),
        };
        HANDLES.share(fresh, |a, b| a.config == b.config)
    }

    /// The state file, found sound within the last few milliseconds.
    pub fn state(self: &Arc<Self>) -> Result<Arc<State>, Unavailable> {
        let opening = self.opening.load();
        if let Opening::Open(state) = &**opening
            && os::uptime_ms().abs_diff(state.sound_at.load(SeqCst)) < CHECK_MS
        {
            return Ok(state.clone());
        }
        self.ensure_threads()?;
        match &**opening {
            Opening::Open(state) if self.check(state) => Ok(state.clone()),
            Opening::Failed(error) => Err(Unavailable::Failed(error.clone())),
            Opening::Open(_) | Opening::Pending => Err(self.keeper_progress.outlook()),
        }
    }

    /// The state file if it is sound right now, for a background thread.
    pub fn sound_state(&self) -> Option<Arc<State>> {
        match &**self.opening.load() {
            Opening::Open(state) if state.health() == Health::Sound => Some(state.clone()),
            _ => None,
        }
    }

    /// Whether `state` is still the host's file. If not, the keeper is woken to replace it.
    pub fn check(&self, state: &State) -> bool {
        let is_sound = state.health() == Health::Sound;
        if is_sound {
            state.sound_at.store(os::uptime_ms(), SeqCst);
        } else {
            state.sound_at.store(0, SeqCst);
            self.keeper.wake();
        }
        is_sound
    }

    /// Succeeds if the claim's generator may issue on `node` from `state`. Otherwise the keeper is asked for that.
    pub fn require(
        self: &Arc<Self>,
        claim: &Arc<Claim>,
        state: &State,
        node: u64,
    ) -> Result<(), Unavailable> {
        if claim.granted_node(state) == Some(node) {
            return Ok(());
        }
        if let Some(error) = claim.refusal(node) {
            return Err(Unavailable::Failed(error));
        }
        if !claim.submitted.swap(true, SeqCst) {
            self.claims.update(|claims| claims.push(claim.clone()));
        }
        self.ensure_threads()?;
        self.keeper.wake();
        Err(self.keeper_progress.outlook())
    }

    /// Wakes the mark's writer if an ID of the Unix millisecond `time` has come near the claim's mark.
    pub fn note_issued(&self, claim: &Claim, time: u64) {
        if self.config.state_dir.is_some() && mark_writer::is_near_mark(claim, time) {
            self.mark_writer.wake();
        }
    }

    /// Gives `work` the host's counts, or the process's own while there is no state file.
    pub fn with_tally(&self, work: impl FnOnce(&Tally)) {
        match self.sound_state() {
            Some(state) => work(&state.header().tally),
            None => work(&self.spare_tally),
        }
    }

    /// Starts the threads: at first, and again in a forked child.
    fn ensure_threads(self: &Arc<Self>) -> Result<(), Unavailable> {
        let user = self.config.user.as_ref();
        self.keeper.ensure("snowflake-state", user, self, keeper::run).map_err(Unavailable::Failed)?;
        if self.config.state_dir.is_some() {
            self.mark_writer
                .ensure("snowflake-mark", user, self, mark_writer::run)
                .map_err(Unavailable::Failed)?;
        }
        Ok(())
    }
}
