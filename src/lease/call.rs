//! One call to a pool: the reads and writes that the rules ask for, until they have a reply.

use super::record::{Block, Record};
use super::rules::{self, Caller, Reply, Step, View};
use super::store::{Reading, Scope, Store};
use crate::error::{Result, error};
use crate::os;

/// A call gives up after this many reads and writes.
const MAX_STEPS: usize = 50;

/// The caller's clocks, and its source of chance.
pub trait Environment {
    /// Unix milliseconds.
    fn clock(&self) -> u64;
    /// Milliseconds that no step of the clock changes.
    fn uptime(&self) -> u64;
    /// A random number.
    fn random(&mut self) -> u64;
}

/// The real environment.
pub struct System;

impl Environment for System {
    fn clock(&self) -> u64 {
        os::now_ms()
    }

    fn uptime(&self) -> u64 {
        os::uptime_ms()
    }

    fn random(&mut self) -> u64 {
        // The lowest bit is always set.
        os::random() >> 1
    }
}

/// What a call is for.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// See [`rules::hold`].
    Hold,
    /// See [`rules::release`].
    Release { block: Block, used: u64 },
}

/// What a process remembers from one call to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    /// Where its claim is, which saves reading the whole pool.
    claimed: Option<Block>,
    /// See [`View::was_full`].
    was_full: bool,
}

/// A reading, with its scope and the caller's clocks at the time.
struct Seen {
    scope: Scope,
    reading: Reading,
    clock: u64,
    uptime: u64,
}

/// A call in progress.
pub struct Call {
    caller: Caller,
    purpose: Purpose,
    hints: Hints,
    next: Step,
    seen: Option<Seen>,
    /// See [`View::missed`].
    missed: Vec<u64>,
}

impl Call {
    /// A call that has not touched the store yet.
    pub fn new(caller: Caller, purpose: Purpose, hints: Hints) -> Self {
        let scope = match (purpose, caller.own_block(), hints.claimed) {
            (Purpose::Release { block, .. }, ..) => Scope::Only(block),
            (Purpose::Hold, Some(own), _) => Scope::Only(own),
            (Purpose::Hold, None, Some(claimed)) => Scope::Around(claimed),
            (Purpose::Hold, None, None) => Scope::Pool,
        };
        Self { caller, purpose, hints, next: Step::Read(scope), seen: None, missed: Vec::new() }
    }

    /// Runs the call to its end.
    pub fn finish(&mut self, store: &mut dyn Store, environment: &mut dyn Environment) -> Result<Reply> {
        for _ in 0..MAX_STEPS {
            if let Some(reply) = self.advance(store, environment)? {
                return Ok(reply);
            }
        }
        Err(error!(NotReady, "other hosts keep changing {store} first; trying again"))
    }

    /// Does one read or one write. Returns the reply once there is one.
    pub fn advance(
        &mut self,
        store: &mut dyn Store,
        environment: &mut dyn Environment,
    ) -> Result<Option<Reply>> {
        self.next = match self.next.clone() {
            Step::Read(scope) => self.read(scope, store, environment)?,
            Step::Write { block, record, then } if self.write(block, &record, store)? => {
                if self.caller.claims(&record) {
                    self.hints.claimed = Some(block);
                }
                then.map_or(Step::Read(self.scope_after_writing(block)), Step::Done)
            }
            Step::Write { block, .. } => self.after_conflict(block, environment),
            done @ Step::Done(_) => done,
        };
        let Step::Done(reply) = &self.next else { return Ok(None) };
        match reply {
            Reply::Granted { .. } => self.hints = Hints::default(),
            Reply::Full => self.hints = Hints { claimed: None, was_full: true },
            _ => {}
        }
        Ok(Some(reply.clone()))
    }

    /// What to give the next call, however this one has ended.
    pub fn hints(&self) -> Hints {
        self.hints
    }

    fn read(
        &mut self,
        scope: Scope,
        store: &mut dyn Store,
        environment: &mut dyn Environment,
    ) -> Result<Step> {
        let before = environment.clock();
        let reading = store.read(scope)?;
        // The store read its clock somewhere between our two readings, so a slow reply is no sign of skew.
        let clock = reading.clock.max(before).min(environment.clock());
        self.seen = Some(Seen { scope, reading, clock, uptime: environment.uptime() });
        self.missed.clear();
        Ok(self.decide(environment))
    }

    fn write(&self, block: Block, record: &Record, store: &mut dyn Store) -> Result<bool> {
        let stored = self.seen().reading.records.get(&block);
        store.replace(block, stored.map(|stored| stored.version.as_str()), record)
    }

    fn scope_after_writing(&self, block: Block) -> Scope {
        match self.seen().scope {
            Scope::Pool if block.worker_bits == self.caller.worker_bits => Scope::Around(block),
            scope => scope,
        }
    }

    /// Another host has changed the record since we read it.
    fn after_conflict(&mut self, block: Block, environment: &mut dyn Environment) -> Step {
        let scope = self.seen().scope;
        let is_news = !self.missed.contains(&block.machine);
        if scope == Scope::Pool && is_news {
            self.missed.push(block.machine);
            return self.decide(environment);
        }
        Step::Read(scope)
    }

    fn decide(&self, environment: &mut dyn Environment) -> Step {
        let Seen { scope, ref reading, clock, uptime } = *self.seen();
        let view = View {
            caller: &self.caller,
            scope,
            reading,
            clock,
            uptime,
            missed: &self.missed,
            was_full: self.hints.was_full,
            random: environment.random(),
        };
        match self.purpose {
            Purpose::Hold => rules::hold(&view),
            Purpose::Release { block, used } => rules::release(&view, block, used),
        }
    }

    fn seen(&self) -> &Seen {
        self.seen.as_ref().expect("every call begins with a read")
    }
}
