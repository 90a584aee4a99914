//! The thread that gets, renews and releases the host's lease. Every process has one, and they take turns.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::call::{Call, Hints, Purpose, System};
use super::member::Member;
use super::rules::Reply;
use super::store::Store;
use super::turns::{self, Role, Turn};
use super::{Config, Lease};
use crate::background::Task;
use crate::error::Result;
use crate::host::lease_slot::LeaseSlot;
use crate::host::state::State;
use crate::host::tally::Event;
use crate::log::{self, Level};
use crate::os;
use crate::protocol::{LONGEST_WAIT_MS, Ticket};

/// The longest sleep, after which the thread looks at the state file again.
const POLL_MS: u64 = 500;

/// A host that has no term and was refused waits at least this long, or one period if that is shorter.
const RETRY_MS: u64 = 1000;

/// It also waits up to this many times as long as its call took, since a slow call is the sign of a crowd.
const BACK_OFF: u64 = 8;

/// The slot's problem while its host has been granted a term that has yet to begin.
pub const BEFORE_THE_TERM: &str = "waiting for the clock to reach the start of the term";

struct Holder<'a> {
    config: &'a Config,
    store: Box<dyn Store + 'a>,
    member: Option<Member>,
    /// See [`Member::take_over_from_hand_set`].
    hand_set: Option<Member>,
    role: Role,
    hints: Hints,
}

/// The body of the thread.
pub fn run(lease: &Lease, task: &Task) {
    let config = &lease.config;
    let mut holder = Holder {
        config,
        store: config.open(Some(config.layout)),
        member: None,
        hand_set: None,
        role: Role::Standby,
        hints: Hints::default(),
    };
    loop {
        if !holder.member.as_ref().is_some_and(Member::is_current) {
            (holder.member, holder.hand_set) = (None, None);
            if let Some(state) = lease.host.sound_state() {
                holder.join(&state);
                lease.tried_file.store(state.header().id.load(SeqCst), SeqCst);
            }
        }
        if !task.pause(holder.work(task).min(POLL_MS)) {
            break;
        }
    }
    for mut member in [holder.member, holder.hand_set].into_iter().flatten() {
        if let Err(error) = member.leave(config, &mut *holder.store) {
            log::write(Level::Warn, &format!("the machine ID stays taken for now: {error}"));
        }
    }
}

impl Holder<'_> {
    fn join(&mut self, state: &Arc<State>) {
        let Some(member) = Member::join(self.config, state) else { return };
        member.slot().pool.set(self.store.to_string());
        member.slot().name.set(&self.config.name);
        if !self.config.by_hand {
            self.hand_set = member.take_over_from_hand_set(self.config);
        }
        (self.member, self.role) = (Some(member), Role::Standby);
    }

    /// Calls the store if it is this process's turn. Returns how long to sleep.
    fn work(&mut self, task: &Task) -> u64 {
        let Some(member) = &self.member else { return POLL_MS / 10 };
        let slot = member.slot();
        if let Some(hand_set) = &mut self.hand_set {
            let is_recorded = slot.calls.load(SeqCst) > 0 && slot.problem().is_none();
            if is_recorded && hand_set.leave(self.config, &mut *self.store).is_ok() {
                self.hand_set = None;
            }
            // That may have taken long enough for the file to be cut short.
            if !member.is_current() {
                return 0;
            }
        }
        if let Turn::Wait(ms) = self.role.take_turn(slot, self.config) {
            if self.role == Role::Standby {
                self.store.disconnect();
            }
            return ms;
        }

        let ticket = slot.grant.ticket(os::random());
        let caller = self.config.caller(member.state.header().host_id(), ticket.token, ticket.term());
        let began = os::uptime_ms();
        let mut call = Call::new(caller, Purpose::Hold, self.hints);
        let outcome = call.finish(&mut *self.store, &mut System);
        self.hints = call.hints();
        if let Ok(Reply::Granted { after, .. }) = outcome {
            self.wait_for_term(member, after, task);
        }
        if member.is_current() {
            self.apply(member, ticket, &outcome);
            let delay = self.delay_after(&outcome, os::uptime_ms() - began, slot);
            turns::schedule(slot, delay, began + self.config.period_ms());
            if outcome.is_ok() {
                self.role = Role::after_success(slot);
            }
        }
        0
    }

    /// Waits until the clock has reached a term that starts after the Unix millisecond `after`.
    ///
    /// Accepting the term raises the floor of the whole host. Done any sooner, that would stop the old workers of a
    /// reload, although they issue on other nodes.
    fn wait_for_term(&self, member: &Member, after: u64, task: &Task) {
        let slot = member.slot();
        let start = os::uptime_ms() + after.saturating_sub(os::now_ms()).min(LONGEST_WAIT_MS);
        // A host that is issuing on this machine ID needs the floor at once.
        let is_issuing = || self.config.by_hand || slot.remaining_ms() > 0;
        while os::uptime_ms() < start && member.is_current() && !is_issuing() {
            let (now, period) = (os::uptime_ms(), self.config.period_ms());
            slot.problem.set(BEFORE_THE_TERM);
            // This keeps the turn. Another process's call would ask for a new term, with a later start.
            slot.due.store(now + period, SeqCst);
            if !task.pause(start.saturating_sub(now).min(period / 2)) {
                return;
            }
        }
    }

    /// How soon the next call is due, if that is not one period after the start of this one.
    fn delay_after(&self, outcome: &Result<Reply>, took_ms: u64, slot: &LeaseSlot) -> Option<u64> {
        // At random, so that hosts that have failed together do not come back together.
        let spread = os::random() % (BACK_OFF * took_ms + 1).min(self.config.traits().renewal_ms);
        match outcome {
            Ok(Reply::Granted { .. }) => None,
            Ok(Reply::Wait { ms, .. }) => Some(*ms),
            Ok(Reply::Taken(_)) if !self.config.by_hand => Some(0),
            Ok(Reply::Crowded) => Some(spread.max(self.config.period_ms() / 10)),
            _ if slot.remaining_ms() > 0 => None,
            _ => Some(spread.max(RETRY_MS.min(self.config.period_ms()))),
        }
    }

    /// Puts the outcome of a call into the slot, for every process of the host.
    fn apply(&self, member: &Member, ticket: Ticket, outcome: &Result<Reply>) {
        let (slot, header) = (member.slot(), member.state.header());
        let (store, name, (low, high)) = (&self.store, &self.config.name, self.config.range);
        let held = ticket.term().map(|term| term.machine);
        let fail = |problem: String| {
            header.tally.report(Event::LeaseFailure, Level::Error, &problem);
            end_call(slot, &problem);
        };
        let refuse = |why: String| fail(format!("{why} (this host is \"{name}\")"));
        match outcome {
            &Ok(Reply::Granted { term, after }) => {
                if slot.grant.accept(ticket, term, after, &header.bounds, os::now_ms())
                    && held != Some(term.machine)
                {
                    let verb = if self.config.by_hand { "registered" } else { "granted" };
                    log::write(
                        Level::Notice,
                        &format!("machine ID {} {verb} to \"{name}\" by {store}", term.machine),
                    );
                }
                slot.refused.store(0, SeqCst);
                end_call(slot, "");
            }
            Ok(Reply::Wait { block, .. }) => {
                // A cold start goes on waiting, whatever has failed before.
                slot.calls.store(0, SeqCst);
                let machine = block.machine;
                slot.problem.set(format!(
                    "making sure that {store} has not forgotten a holder of machine ID {machine}"
                ));
            }
            Ok(Reply::Taken(other)) if self.config.by_hand => {
                slot.refused.store(1, SeqCst);
                slot.grant.lose(ticket, os::random());
                fail(format!("machine_id {low} is in use by \"{other}\" in {store}: give each host its own"));
            }
            Ok(Reply::Taken(other)) => {
                if let Some(machine) = held.filter(|_| slot.grant.lose(ticket, os::random())) {
                    let loss = format!(
                        "machine ID {machine} of \"{name}\" is lost to \"{other}\" in {store}; leasing another"
                    );
                    log::write(Level::Error, &loss);
                    slot.problem.set(loss);
                }
            }
            Ok(Reply::Full) => {
                refuse(format!(
                    "{store} is full (machine IDs {low} to {high}): stop a host, or widen the range"
                ));
            }
            Ok(Reply::ClockOff(ms)) => {
                refuse(format!("{store} finds this host's clock {ms} ms off its own: set the clocks"));
            }
            Ok(Reply::Crowded) => {
                slot.problem.set(format!("other hosts were quicker to the free IDs of {store}"))
            }
            Ok(Reply::Released) => {}
            Err(error) => refuse(error.to_string()),
        }
    }
}

/// Notes a call that has ended with a grant, or else with `problem`.
fn end_call(slot: &LeaseSlot, problem: &str) {
    slot.problem.set(problem);
    slot.calls.fetch_add(1, SeqCst);
}
