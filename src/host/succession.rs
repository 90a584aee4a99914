//! Opening the state file so that it starts above every ID of the files that were at its path before.

use std::sync::atomic::Ordering::SeqCst;

use super::header::set_once;
use super::state::{Health, State};
use super::tally::Event;
use super::{HostConfig, mark};
use crate::error::Result;
use crate::log::Level;
use crate::os;
use crate::protocol::{CHECK_MS, Counter};

/// Opens the host's state file. `old` is the one that this process had, if it has lost one.
pub fn open(config: &HostConfig, old: Option<&State>) -> Result<State> {
    let path = config.state_path();
    let state = State::open(&path, &config.layout)?;
    let readable_old = old.filter(|old| old.health() == Health::Unlinked);
    let knows_old = readable_old.is_some_and(|old| take_over(old, &state));
    // A lease starts after every ID of the one before, so it has nothing to wait for.
    if !config.leased {
        settle(config, &state, knows_old);
    }
    if old.is_some() {
        let message = format!("{} was deleted, damaged or reset; a new one starts above it", path.display());
        state.header().tally.report(Event::Replacement, Level::Warn, &message);
    }
    Ok(state)
}

/// Makes `new` start above `old`, and closes `old`. True if `new` now knows all that `old` knew.
fn take_over(old: &State, new: &State) -> bool {
    let (old_header, header) = (old.header(), new.header());
    if header.reset_until.load(SeqCst) != 0 {
        old.counters().iter().for_each(Counter::close);
        return false;
    }
    let is_successor = set_once(&old_header.successor, header.id.load(SeqCst));
    if !is_successor {
        // The counters went to a file that is gone too, so only the horizon is left. It also goes into the old
        // file, for a process that is still handing its counters over and finds them closed.
        header.bounds.start_above(&old_header.bounds, os::now_ms());
        old_header.bounds.floor.inherit(&header.bounds.floor);
        old.counters().iter().for_each(Counter::close);
        return false;
    }

    for (old_counter, counter) in old.counters().iter().zip(new.counters()) {
        old_counter.hand_over(counter);
    }
    header.bounds.continue_from(&old_header.bounds);
    header.inherited_host_id.store(old_header.host_id(), SeqCst);
    header.leases.inherit(&old_header.leases);
    let (old_mark, mark) = (&old_header.mark, &header.mark);
    mark.known_for_every_node.fetch_max(old_mark.known_for_every_node.load(SeqCst), SeqCst);
    mark.synced_at.fetch_max(old_mark.synced_at.load(SeqCst), SeqCst);
    mark.dir.set(old_mark.dir.get());
    true
}

/// Lets a new file age until the IDs from an earlier one, which this process never saw, are in the past.
///
/// This is a wait and not a floor, so that a wrong clock leaves nothing behind.
fn settle(config: &HostConfig, state: &State, knows_old: bool) {
    let borrowed_ms = if knows_old { 0 } else { config.unmarked_borrow_ms() };
    let settled = &state.header().settled;
    let is_over = || state.health() != Health::Sound || settled.load(SeqCst) != 0;
    if !os::wait_until(CHECK_MS + borrowed_ms + config.layout.tick_ms, is_over) {
        settled.store(1, SeqCst);
    }
}

impl HostConfig {
    /// How far ahead of the clock another process may have borrowed, without a mark that shows it.
    pub(super) fn unmarked_borrow_ms(&self) -> u64 {
        let limit = if self.state_dir.is_some() { CHECK_MS } else { mark::LEAD_MS };
        self.borrow_ms.min(limit)
    }
}
