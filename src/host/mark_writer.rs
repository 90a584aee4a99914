//! The thread that keeps the mark ahead of the IDs. Every process has one, so a stopped process holds nobody up.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use super::keeper::POLL_MS;
use super::mark::{LEAD_MS, Mark};
use super::state::{Health, State};
use super::tally::Event;
use super::{Claim, HostHandle};
use crate::background::Task;
use crate::error::Result;
use crate::log::Level;
use crate::os;

/// A node's mark is due once it is less than this far ahead. So a write may take this long before IDs overtake it.
pub const DUE_MS: u64 = LEAD_MS / 2;

/// A write also moves the marks that are less than this far ahead, so that one write serves many workers.
const NEARLY_DUE_MS: u64 = LEAD_MS * 3 / 4;

/// The thread's body. It writes once more when it is told to stop.
pub fn run(host: &HostHandle, task: &Task) {
    let Some(state_dir) = &host.config.state_dir else { return };
    let path = host.config.mark_path(state_dir);
    let mut retry_at = 0;
    loop {
        let is_last_turn = !task.pause(POLL_MS);
        if (is_last_turn || os::uptime_ms() >= retry_at)
            && let Err(error) = turn(host, &path)
        {
            host.with_tally(|tally| tally.report(Event::MarkFailure, Level::Error, &error.message));
            retry_at = os::uptime_ms() + POLL_MS;
        }
        if is_last_turn {
            return;
        }
    }
}

/// Whether an ID of the Unix millisecond `time` makes the claim's mark due.
pub fn is_near_mark(claim: &Claim, time: u64) -> bool {
    time + DUE_MS > claim.marked.load(SeqCst)
}

/// Whether the mark of the claim's node has to move.
pub fn is_due(host: &HostHandle, claim: &Claim, state: &State) -> bool {
    let last_time = claim.granted_node(state).and_then(|node| state.last_time(node));
    host.config.state_dir.is_some() && last_time.is_some_and(|time| is_near_mark(claim, time))
}

/// Logs and counts a write that has not come back, once a second. The keeper calls it, as the writer cannot.
pub fn report_stall(host: &HostHandle) {
    let now = os::uptime_ms();
    let restart_if_stalled = |since| (since != 0 && since + DUE_MS <= now).then_some(now);
    if host.writing_since.fetch_update(SeqCst, SeqCst, restart_if_stalled).is_ok() {
        let message = "the mark's disk does not answer: IDs go on, but a reboot with the clock behind could repeat \
                       them. Check the disk of state_dir";
        host.with_tally(|tally| tally.report(Event::MarkFailure, Level::Error, message));
    }
}

fn turn(host: &HostHandle, path: &Path) -> Result<()> {
    let Some(state) = host.sound_state() else { return Ok(()) };
    let claims = host.claims.items();
    let due_claims = claims.iter().filter(|claim| is_due(host, claim, &state));
    let due: Vec<_> = due_claims.filter_map(|claim| Some((&**claim, claim.granted_node(&state)?))).collect();
    if due.is_empty() {
        return Ok(());
    }
    let now = os::uptime_ms();
    let _ = state.header().mark_due_since.compare_exchange(0, now, SeqCst, SeqCst);
    host.writing_since.store(now, SeqCst);
    let outcome = advance(host, &state, path, &due);
    host.writing_since.store(0, SeqCst);
    outcome
}

/// Puts the marks of the `due` claims' nodes ahead, and onto the disk, unless another process has done so.
///
/// Each call to the disk may take long enough for the state file to be lost, so its health is checked after each.
fn advance(host: &HostHandle, state: &State, path: &Path, due: &[(&Claim, u64)]) -> Result<()> {
    let is_lost = || state.health() != Health::Sound;
    let mark = Mark::open(path)?;
    if is_lost() {
        return Ok(());
    }
    let used_nodes =
        (0..state.counters().len() as u64).filter_map(|node| Some((node, state.last_time(node)?)));
    let used_nodes: Vec<_> = used_nodes.collect();

    // Moving the mark of a node that has gone to another state file would make that one wait again.
    let is_taken_over = |node| host.node_locks.load().as_ref().is_some_and(|locks| locks.has_rival(node));

    // Each used node with its mark: as it is, or as this write leaves it.
    let mut marks = Vec::new();
    let mut moves = Vec::new();
    let mut must_write = false;
    for (node, last_time) in used_nodes {
        let time = mark.read_node(node)?;
        if time >= last_time + NEARLY_DUE_MS {
            marks.push((node, time));
        } else if due.iter().any(|&(_, due_node)| due_node == node) {
            moves.push((node, last_time + LEAD_MS));
            must_write = true;
        } else if !is_taken_over(node) {
            moves.push((node, last_time + LEAD_MS));
        }
    }
    if must_write {
        if is_lost() {
            return Ok(());
        }
        // This comes first, so that no process, and no successor of the file, takes the mark for a stranger's.
        for &(node, time) in &moves {
            state.counter(node).mark_known.fetch_max(time, SeqCst);
        }
        if is_lost() {
            return Ok(());
        }
        mark.write(&moves)?;
        marks.extend(moves);
    }

    let path_hash = os::hash(path.as_os_str().as_encoded_bytes());
    let is_synced =
        |&(node, time): &(u64, u64)| state.counter(node).mark_receipt.load(SeqCst) == time ^ path_hash;
    if !is_lost() && !marks.iter().all(is_synced) {
        mark.sync()?;
        if is_lost() {
            return Ok(());
        }
        for &(node, time) in &marks {
            state.counter(node).mark_synced.fetch_max(time, SeqCst);
            state.counter(node).mark_receipt.store(time ^ path_hash, SeqCst);
        }
        state.header().mark.synced_at.store(os::uptime_ms(), SeqCst);
    }
    if !is_lost() {
        state.header().mark_due_since.store(0, SeqCst);
        for &(claim, due_node) in due {
            let time = marks.iter().find(|&&(node, _)| node == due_node).map_or(0, |&(_, time)| time);
            claim.marked.store(time, SeqCst);
        }
    }
    Ok(())
}
