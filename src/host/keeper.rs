//! The thread that touches files, so that no issuer has to: it opens the shared state, replaces it when it
//! is lost, and keeps the mark ahead.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::mark::{self, Mark};
use super::shared::Shared;
use super::state::{Health, State};
use super::tally::Event;
use super::{Host, Task};
use crate::error::Result;
use crate::log::Level;
use crate::os;
use crate::protocol::{CHECK_MS, Counter};

/// The mark is moved to this far ahead of the IDs, once it is less than half as far.
const MARK_LEAD_MS: u64 = 2000;

/// A floor is waited out for a little longer than that. Any more means that the clock is behind.
const MARK_HOLD_MS: u64 = MARK_LEAD_MS + 100;

/// How often an idle keeper looks at its file, and a failing one tries again.
const POLL_MS: u64 = 250;

pub fn run(host: &Host, task: &Task) {
    let mut state = host.state.load_full();
    let (mut running, mut retry_at) = (true, 0);
    loop {
        if os::uptime_ms() >= retry_at && !turn(host, &mut state) {
            retry_at = os::uptime_ms() + POLL_MS;
        }
        if !running {
            return;
        }
        running = task.pause(POLL_MS);
    }
}

/// False if something failed.
fn turn(host: &Host, known: &mut Option<Arc<State>>) -> bool {
    if known.as_ref().is_none_or(|state| state.health() != Health::Sound) {
        known.iter().for_each(|old| old.replaced.store(true, SeqCst));
        host.state.store(None);
        match join(host, known.as_deref()) {
            Ok(state) => *known = Some(Arc::new(state)),
            Err(error) => {
                host.failure.store(Some(Arc::new(error)));
                return false;
            }
        }
        host.state.store(known.clone());
        host.failure.store(None);
        host.missing_since.store(0, SeqCst);
        host.wake();
    }
    let (Some(state), Some(dir)) = (known, &host.place.state_dir) else { return true };
    let advanced = advance_mark(host, state, &mark::path(dir, &host.place.name));
    host.writing_since.store(0, SeqCst);
    advanced.map_err(|error| host.report(Event::MarkFailure, Level::Error, &error.message)).is_ok()
}

/// Opens the state file and lifts its floor above all that may have been issued without it.
///
/// The floor is worked out after the file is in place, so no pause between the two can make it stale.
fn join(host: &Host, old: Option<&State>) -> Result<State> {
    let place = &host.place;
    let mut state = State::open(&place.state_path(), &place.layout)?;
    let shared = state.shared();
    let readable = old.filter(|old| old.health() == Health::Unlinked);
    let parent = readable.map(State::shared).filter(|old| shared.inherit(old));
    for counter in readable.map(State::counters).unwrap_or_default() {
        counter.last.store(Counter::CLOSED, SeqCst);
    }

    // Others may still be issuing from a file that we never saw. A new lease starts after theirs anyway.
    if shared.born.load(SeqCst) == 0 && !place.is_leased() {
        let now = os::now_ms();
        // How far they may have borrowed. Where there is a mark, it covers more than a moment's worth.
        let most = if place.state_dir.is_some() { CHECK_MS } else { MARK_LEAD_MS };
        let lead = if parent.is_some() { 0 } else { place.borrow_ms.min(most) };
        shared.bounds.raise_floor(now + CHECK_MS + lead, now + MARK_HOLD_MS);
        shared.born.store(1, SeqCst);
    }

    if let Some(dir) = &place.state_dir {
        consult_mark(shared, parent, dir, &mark::path(dir, &place.name))?;
    }
    if old.is_some() {
        let path = place.state_path();
        let message = format!("{} was deleted, damaged or reset; a new one starts above it", path.display());
        shared.tally.report(Event::Replacement, Level::Warn, &message);
    }
    state.lease = place.lease.as_ref().map(|lease| shared.lease_slot(lease.key())).transpose()?;
    Ok(state)
}

/// Lifts the floor above the mark, once for each state file, unless the parent accounts for that mark.
fn consult_mark(shared: &Shared, parent: Option<&Shared>, dir: &Path, path: &Path) -> Result<()> {
    let this_mark = os::hash(path.as_os_str().as_encoded_bytes());
    let consulted = |shared: &Shared| shared.mark.consulted.load(SeqCst) == this_mark;
    if consulted(shared) {
        return Ok(());
    }
    // A disk must work at the start. Later, the parent's word is enough if it does not.
    let ms = if parent.is_some_and(consulted) {
        Mark::open(path).and_then(|mark| mark.read()).unwrap_or(0)
    } else {
        let mark = Mark::open(path)?;
        mark.write(0)?;
        mark.sync()?;
        mark.read()?
    };
    // A keeper claims before it writes, so the claims are read after the mark.
    let claimed = &shared.mark.claimed;
    claimed.fetch_max(parent.map_or(0, |parent| parent.mark.claimed.load(SeqCst)), SeqCst);
    if ms > claimed.load(SeqCst) {
        shared.bounds.raise_floor(ms, os::now_ms() + MARK_HOLD_MS);
        claimed.fetch_max(ms, SeqCst);
    }
    shared.mark.dir.set(dir.as_os_str().as_encoded_bytes());
    shared.mark.consulted.store(this_mark, SeqCst);
    Ok(())
}

pub fn mark_is_due(state: &State) -> bool {
    let horizon = state.shared().bounds.horizon();
    horizon != 0 && horizon.saturating_add(MARK_LEAD_MS / 2) > state.marked.load(SeqCst)
}

/// Every process's keeper comes here. The first writes and syncs, and the others find that done.
fn advance_mark(host: &Host, state: &State, path: &Path) -> Result<()> {
    let words = &state.shared().mark;
    let target = state.shared().bounds.horizon().saturating_add(MARK_LEAD_MS);
    if !mark_is_due(state) || state.health() != Health::Sound {
        return Ok(());
    }
    host.writing_since.store(os::uptime_ms(), SeqCst);
    words.claimed.fetch_max(target, SeqCst);
    let synced = words.synced.load(SeqCst);

    let mark = Mark::open(path)?;
    let mut ms = mark.read()?;
    if ms < target - MARK_LEAD_MS / 4 {
        mark.write(target)?;
        ms = target;
    }
    if ms != synced {
        mark.sync()?;
        // The disk may have taken long enough for the state to be cut short.
        if state.health() != Health::Void {
            words.synced.store(ms, SeqCst);
            words.synced_at.store(os::uptime_ms(), SeqCst);
        }
    }
    state.marked.store(ms, SeqCst);
    Ok(())
}
