//! The thread that gets, renews and releases the host's lease. Every process has one, and they take turns.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Lease;
use super::config::{Config, RENEW_MS};
use super::pool::{Pool, Reply};
use crate::background::Task;
use crate::error::Result;
use crate::host::lease_slot::LeaseSlot;
use crate::host::lock::Presence;
use crate::host::state::{Health, State};
use crate::host::tally::Event;
use crate::log::{self, Level};
use crate::os;
use crate::protocol::Ticket;

/// A process's place among the users of one lease.
struct Seat<'a> {
    config: &'a Config,
    state: Arc<State>,
    index: usize,
    presence: Option<Presence>,
}

pub fn run(lease: &Lease, task: &Task) {
    let Lease { config, host, .. } = lease;
    let mut pool = Pool::new(config);
    let mut seat: Option<Seat> = None;
    // Whoever called last goes first next time, so that a host keeps one connection.
    let mut left_due = None;
    loop {
        let mut arrived = false;
        if seat.as_ref().is_none_or(|seat| seat.state.health() != Health::Sound) {
            seat = host.sound_state().and_then(|state| Seat::take(config, state, &pool));
            arrived = seat.is_some();
        }
        let mut pause = RENEW_MS / 4;
        if let Some(seat) = &seat {
            lease.joined_file.store(seat.state.header().id.load(SeqCst), SeqCst);
            let urgent = arrived && seat.slot().remaining_ms() == 0;
            let leading = left_due == Some(seat.slot().due.load(SeqCst));
            let grace = if leading { 0 } else { config.period_ms() / 4 };
            pause = seat.take_turn((!urgent).then_some(grace));
            if pause == 0 {
                left_due = seat.call(&mut pool);
            } else if !leading {
                pool.disconnect();
            }
        }
        if !task.pause(pause) {
            break;
        }
    }
    if let Some(seat) = seat {
        seat.leave(&mut pool);
    }
}

impl<'a> Seat<'a> {
    fn take(config: &'a Config, state: Arc<State>, pool: &Pool) -> Option<Self> {
        let index = state.header().leases.index_for(config.key()).ok()?;
        let presence = Presence::new(state.reopen()?, index);
        let seat = Self { config, state, index, presence };
        seat.slot().pool.set(pool.to_string());
        seat.slot().name.set(&config.name);
        Some(seat)
    }

    fn slot(&self) -> &LeaseSlot {
        &self.state.header().leases.0[self.index]
    }

    /// 0 if the next call is ours, else the milliseconds until it may be. With no `grace` it is ours.
    fn take_turn(&self, grace: Option<u64>) -> u64 {
        let (now, due) = (os::uptime_ms(), self.slot().due.load(SeqCst));
        match grace.map_or(0, |grace| due.saturating_add(grace).saturating_sub(now)) {
            // A longer one comes from a process with another idea of uptime.
            left @ 1..=2000 => left,
            _ => u64::from(
                self.slot().due.compare_exchange(due, now + self.config.period_ms(), SeqCst, SeqCst).is_err(),
            ),
        }
    }

    /// Returns when the next call is due, unless the state was lost meanwhile.
    fn call(&self, pool: &mut Pool) -> Option<u64> {
        let ticket = self.slot().grant.ticket(os::random());
        let reply = pool.ask(ticket.token, self.state.header().id.load(SeqCst), ticket.term());
        (self.state.health() == Health::Sound).then(|| {
            self.heed(ticket, reply, pool);
            self.slot().due.load(SeqCst)
        })
    }

    fn heed(&self, ticket: Ticket, reply: Result<Reply>, pool: &Pool) {
        let (shared, slot, name) = (self.state.header(), self.slot(), &self.config.name);
        let held = ticket.term().map(|range| range.machine);
        let problem = match reply {
            Ok(Reply::Granted(range, after)) => {
                let accepted = slot.grant.accept(ticket, range, after, &shared.bounds, os::now_ms());
                if accepted && held != Some(range.machine) {
                    let verb = if self.config.watches() { "registered" } else { "granted" };
                    log::write(
                        Level::Notice,
                        &format!("machine ID {} {verb} to \"{name}\" by {pool}", range.machine),
                    );
                }
                slot.refused.store(0, SeqCst);
                String::new()
            }
            Ok(Reply::Wait(ms)) => {
                slot.problem
                    .set(format!("{pool} is new or Redis has restarted, so newcomers wait {ms} ms more"));
                slot.due.fetch_min(os::uptime_ms() + ms, SeqCst);
                return;
            }
            Ok(Reply::Taken(other)) if self.config.watches() => {
                slot.refused.store(1, SeqCst);
                slot.grant.lose(ticket, os::random());
                let machine = self.config.range.0;
                format!("machine_id {machine} is in use by \"{other}\" in {pool}: give each host its own")
            }
            Ok(Reply::Taken(other)) => {
                if let Some(machine) = held.filter(|_| slot.grant.lose(ticket, os::random())) {
                    let taker = if other.is_empty() { other } else { format!(" to \"{other}\"") };
                    let loss = format!(
                        "machine ID {machine} of \"{name}\" is lost{taker} in {pool}; leasing another"
                    );
                    log::write(Level::Error, &loss);
                    slot.problem.set(loss);
                    slot.due.store(0, SeqCst);
                }
                return;
            }
            Ok(Reply::Released) => return,
            Err(error) => format!("{error} (this host is \"{name}\")"),
        };
        if !problem.is_empty() {
            shared.tally.report(Event::LeaseFailure, Level::Error, &problem);
        }
        slot.problem.set(problem);
        slot.calls.fetch_add(1, SeqCst);
    }

    /// The last process out gives the machine ID back.
    fn leave(mut self, pool: &mut Pool) {
        self.presence = None;
        let last = || self.state.reopen().is_some_and(|file| !Presence::is_anyone(&file, self.index));
        if !last() {
            return;
        }
        let slot = self.slot();
        slot.calls.store(0, SeqCst);
        // If Redis is out of reach the lease stays open, and serves a restart for the rest of its time.
        if !(slot.grant.term().is_some() && pool.ping().is_ok() && last()) {
            return;
        }
        let closed = slot.grant.close(&self.state.header().bounds, os::random());
        slot.due.store(0, SeqCst);
        // A new file may have inherited the lease before we closed it here.
        if let Some((token, used)) = closed.filter(|_| self.state.health() == Health::Sound) {
            let (machine, name) = (used.machine, &self.config.name);
            match pool.release(token, used) {
                Ok(_) => log::write(
                    Level::Notice,
                    &format!("machine ID {machine} released by \"{name}\" to {pool}"),
                ),
                Err(error) => {
                    log::write(Level::Warn, &format!("machine ID {machine} stays taken for now: {error}"))
                }
            }
        }
    }
}
