//! Putting a node's floor above the IDs that its counter knows nothing of.
//!
//! They were made before a reboot, or from another state file: by another user, with another `runtime_dir`, or
//! in another container. Whichever folder that file shared with ours has a trace of them: the file itself in
//! `runtime_dir`, or its mark in `state_dir`.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use super::header::Header;
use super::mark::{self, Mark};
use super::names::{self, Kind, Named};
use super::state::{self, State};
use super::{HostConfig, file};
use crate::error::Result;
use crate::log::{self, Level};
use crate::os;

/// A mark is waited out for a little longer than its lead. Any more means that the clock is behind.
const WAIT_MS: u64 = mark::LEAD_MS + 100;

/// Raises the floor of `node`. The caller has the node's lock, so no other state file adds to its history.
pub fn start_above(config: &HostConfig, state: &State, node: u64) -> Result<()> {
    let history = History { config, state, node };
    for other in names::list_in_space(&config.runtime_dir, Kind::State, &config.layout) {
        if other.path != config.state_path() {
            history.heed_other(history.last_time_in(&other), &other.path);
        }
    }
    let Some(state_dir) = &config.state_dir else { return Ok(()) };
    history.open_own_mark(state_dir)?;
    for folder in [state_dir].into_iter().chain(&config.former_state_dir) {
        for found in names::list_in_space(folder, Kind::Mark, &config.layout) {
            history.heed_listed_mark(folder, &found);
        }
    }
    Ok(())
}

struct History<'a> {
    config: &'a HostConfig,
    state: &'a State,
    node: u64,
}

impl History<'_> {
    /// Our own mark has to work when a node starts. Once the counter accounts for it, IDs go on without it.
    fn open_own_mark(&self, state_dir: &Path) -> Result<()> {
        let (dir, known) = (&self.state.header().mark.dir, &self.state.counter(self.node).mark_known);
        let is_accounted_for = known.load(SeqCst) != 0 && Path::new(&dir.get()) == state_dir;
        let outcome = Mark::open(&self.config.mark_path(state_dir)).and_then(|mark| self.heed_own(mark));
        if !is_accounted_for {
            outcome?;
            dir.set(state_dir.as_os_str().as_encoded_bytes());
            known.fetch_max(1, SeqCst);
        }
        Ok(())
    }

    /// A mark that cannot be read is passed over. Anyone can put a file there.
    fn heed_listed_mark(&self, folder: &Path, found: &Named) {
        let Ok(mark) = Mark::open_to_read(&found.path) else { return };
        if found.path != self.config.mark_path(folder) {
            let times = mark.read(self.node).ok();
            self.heed_other(times.map(|times| times.node.max(times.every_node)), &found.path);
        } else if self.config.former_state_dir.as_deref() == Some(folder) {
            let _ = self.heed_own(mark);
        }
    }

    fn heed_own(&self, mark: Mark) -> Result<()> {
        let times = mark.read(self.node)?;
        if self.is_forgotten(times.highest) {
            return mark.remove();
        }
        // A writer records what it is about to write, so these are read after the mark.
        let known = &self.state.counter(self.node).mark_known;
        let known_for_every_node = self.state.header().mark.known_for_every_node.load(SeqCst);
        let unknown_nodes = if times.every_node > known_for_every_node { times.every_node } else { 0 };
        // The table has no checksums, but the highest record has one.
        let time = times.node.max(unknown_nodes).min(times.highest);
        if time > known.load(SeqCst) {
            self.raise_floor(time);
            known.fetch_max(time, SeqCst);
        }
        Ok(())
    }

    fn heed_other(&self, time: Option<u64>, path: &Path) {
        let Some(time) = time.filter(|&time| !self.is_forgotten(time)) else { return };
        if time > os::now_ms() + WAIT_MS {
            let (node, until) = (self.node, crate::id::time::format(time));
            let message =
                format!("{} has IDs of node {node} up to {until}; ours start after that", path.display());
            log::write(Level::Warn, &message);
        }
        self.raise_floor(time);
    }

    /// The time of the node's last ID in another state file.
    fn last_time_in(&self, other: &Named) -> Option<u64> {
        let mut word = [0; 8];
        let offset = Header::counter_offset(self.node as usize) as u64;
        file::open_to_read(&other.path).ok()?.read_exact_at(&mut word, offset).ok()?;
        state::time_of(u64::from_ne_bytes(word), self.node, &other.layout)
    }

    /// Whether `snowflake reset` has given up a time that is still far ahead of the clock.
    fn is_forgotten(&self, time: u64) -> bool {
        time > os::now_ms() + WAIT_MS && time <= self.state.header().reset_until.load(SeqCst)
    }

    fn raise_floor(&self, time: u64) {
        self.state.counter(self.node).floor.raise(time, os::now_ms() + WAIT_MS);
    }
}
