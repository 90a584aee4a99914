//! A generator: one node's IDs, from the host's shared state and the clock.

mod config;
mod permit;
mod refusal;
mod wait;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::error::{Error, Result, ensure};
use crate::host::shared::LeaseSlot;
use crate::host::state::State;
use crate::host::tally::{Event, Tally};
use crate::host::{Host, Tie};
use crate::id::Codec;
use crate::log::Level;
use crate::options::Options;
use crate::os;
use crate::protocol::{Issuer, Memory, Miss, Refusal, Run};
use crate::stats::Stats;
use permit::Permit;
use wait::Patience;
pub use wait::Wait;

/// Makes the IDs of one node. Any number of threads may share one.
pub struct Generator {
    permit: Permit,
    max_sequence: u64,
    codec: Codec,
    issuer: Issuer,
    source: Source,
}

enum Source {
    Host(Arc<Tie>),
    /// Under an injected clock.
    Private(Arc<State>),
}

impl Generator {
    /// Checks the options. Touches no file, so it is safe in nginx's master.
    pub fn new(options: &Options) -> Result<Self> {
        let config::Config { codec, issuer, place } = config::read(options)?;
        let source = match place {
            Some(place) => Source::Host(Tie::to(place)),
            None => Source::Private(Arc::new(State::private(&codec.layout)?)),
        };
        Ok(Self { permit: Permit::none(), max_sequence: codec.layout.max_sequence(), codec, issuer, source })
    }

    /// Waits for the shared state, the mark and a first lease. After an error the generator keeps trying.
    pub fn start(&self) -> Result<()> {
        let Some(host) = self.host() else { return Ok(()) };
        let state = host.start().inspect_err(|error| self.with_tally(|tally| tally.refuse(error)))?;
        if let Ok(memory) = self.memory(&state)
            && let Ok(plan) = self.issuer.plan(&memory, 1, os::now_ms)
            && self.issuer.reach(&memory, plan.run.first, || host.is_sound(&state)).is_ok()
        {
            host.await_mark(&state);
        }
        Ok(())
    }

    pub fn codec(&self) -> &Codec {
        &self.codec
    }

    /// The next ID, if it needs no waiting. Never panics. [`Self::attempt`] tells why not.
    ///
    /// `cached` is the low bits of a clock that the caller keeps, such as nginx's. When it changes the
    /// precise clock is read again, so that no ID is older than the caller's own idea of now.
    #[inline(always)]
    pub fn try_next(&self, cached: u32) -> Option<u64> {
        let moment = os::jiffy() ^ u64::from(cached) << 44;
        self.permit.next(moment, self.max_sequence).map_or_else(|miss| self.try_again(moment, miss), Some)
    }

    #[cold]
    #[inline(never)]
    fn try_again(&self, moment: u64, mut miss: Miss) -> Option<u64> {
        while miss == Miss::Raced {
            // Taking turns an ID at a time moves the cache line for each, so the winner gets a run.
            (0..16).for_each(|_| std::hint::spin_loop());
            match self.permit.next(moment, self.max_sequence) {
                Ok(id) => return Some(id),
                Err(again) => miss = again,
            }
        }
        self.renew_permit(moment)
    }

    /// A panic here is caught, so that the callers need no guard on their fast path. The attempt that they
    /// make next meets it again, and reports it.
    fn renew_permit(&self, moment: u64) -> Option<u64> {
        let claim = || {
            let state = self.host()?.state().ok()??;
            self.claim(&state, None, 1).ok().map(|run| (state, run))
        };
        let (state, run) = catch_unwind(AssertUnwindSafe(claim)).ok()??;
        // SAFETY: our tie keeps the current state mapped, and a replaced one keeps its addresses.
        unsafe {
            self.permit.renew(moment, run.first & !self.max_sequence, &state.counters()[run.node as usize])
        };
        Some(run.first)
    }

    /// Fills `ids`. Blocks for the clock if it must.
    pub fn fill(&self, mut ids: &mut [i64]) -> Result<()> {
        let mut wait = Wait::default();
        while !ids.is_empty() {
            match self.attempt(ids, None, &mut wait)? {
                0 => os::nap(),
                made => ids = &mut ids[made..],
            }
        }
        Ok(())
    }

    /// Fills the start of `ids` without waiting, and says how many. After 0, pause and try again with the
    /// same `wait`, which ends in an error in time. `now` is the reading of an injected clock.
    pub fn attempt(&self, ids: &mut [i64], now: Option<f64>, wait: &mut Wait) -> Result<usize> {
        ensure!(!ids.is_empty(), InvalidArgument, "count is 0");
        let now = self.injected(now)?;
        let counted = |error: Error| {
            self.with_tally(|tally| tally.refuse(&error));
            error
        };
        let state = self.state().map_err(counted)?;
        let claimed =
            state.as_ref().ok_or(Refusal::Unlinked).and_then(|state| self.claim(state, now, ids.len()));
        let refusal = match claimed {
            Ok(run) => {
                ids.iter_mut().zip(run.first..run.first + run.count).for_each(|(slot, id)| *slot = id as i64);
                wait.progress();
                return Ok(run.count as usize);
            }
            Err(refusal) => refusal,
        };
        let clock = now.unwrap_or_else(os::now_ms);
        match wait.failure(clock, self.codec.layout.tick_ms) {
            Patience::Begun if refusal::passes(refusal) => self.with_tally(|tally| tally.count(Event::Wait)),
            Patience::Left if refusal::passes(refusal) => {}
            patience => return Err(counted(self.explain(refusal, patience, clock, state.as_deref()))),
        }
        Ok(0)
    }

    /// Whether an ID could be had now, or after a moment's wait. Takes none.
    pub fn ready(&self, now: Option<f64>) -> Result<()> {
        let now = self.injected(now)?;
        let clock = || now.unwrap_or_else(os::now_ms);
        let state = self.state()?;
        let memory = state.as_ref().ok_or(Refusal::Unlinked).and_then(|state| self.memory(state));
        match memory.and_then(|memory| self.issuer.plan(&memory, 1, clock)) {
            Err(refusal) if refusal == Refusal::Unlinked || !refusal::passes(refusal) => {
                Err(self.explain(refusal, Patience::Left, clock(), state.as_deref()))
            }
            _ => Ok(()),
        }
    }

    /// The figures of the whole host, and this generator's place in it.
    pub fn stats(&self, now: Option<f64>) -> Result<Stats> {
        let (layout, clock) = (&self.codec.layout, self.injected(now)?.unwrap_or_else(os::now_ms));
        let mut stats = Stats::of_generator(layout, self.ready(now).is_ok());
        let Ok(Some(state)) = self.state() else {
            self.with_tally(|tally| stats.add_tally(tally));
            return Ok(stats);
        };
        let memory = self.memory(&state).ok();
        if let Some((node, _)) = memory.and_then(|memory| self.issuer.node(&memory).ok()) {
            stats.add_node(&layout.split(layout.join(0, node, 0)));
        }
        stats.extend(Stats::of_host(&state, layout, clock));
        stats.extend(lease_slot(&state).map(Stats::of_lease).unwrap_or_default());
        Ok(stats)
    }

    /// Counts and logs a request that had to do without an ID.
    pub fn fell_back(generator: Option<&Self>, cause: &str) {
        static WITHOUT_GENERATOR: Tally = Tally::new();
        let message = format!("a request got nginx's $request_id instead of an ID: {cause}");
        let report = |tally: &Tally| tally.report(Event::Fallback, Level::Error, &message);
        generator.map_or_else(|| report(&WITHOUT_GENERATOR), |generator| generator.with_tally(report));
    }

    fn claim(&self, state: &State, now: Option<u64>, want: usize) -> std::result::Result<Run, Refusal> {
        let linked = || self.host().is_none_or(|host| host.is_sound(state));
        let clock = || now.unwrap_or_else(os::now_ms);
        let run = self.issuer.claim(&self.memory(state)?, want as u64, clock, linked)?;
        // A file that was just overwritten may have given any ID at all. Private state has no header.
        if !state.shared().is_intact() && !linked() {
            return Err(Refusal::Unlinked);
        }
        let tally = &state.shared().tally;
        if run.borrowed {
            tally.count(Event::Borrow);
        }
        if let Some(ms) = run.went_back {
            let message = format!("clock moved backwards by {ms} ms; IDs go on from the last one");
            tally.report(Event::Rollback, Level::Warn, &message);
        }
        Ok(run)
    }

    fn memory<'a>(&self, state: &'a State) -> std::result::Result<Memory<'a>, Refusal> {
        let slot = lease_slot(state);
        if slot.is_some_and(|slot| slot.refused.load(SeqCst) != 0) {
            return Err(Refusal::InUse);
        }
        let grant =
            slot.filter(|_| self.host().is_some_and(|host| host.place.is_leased())).map(|slot| &slot.grant);
        Ok(Memory {
            bounds: &state.shared().bounds,
            counters: state.counters(),
            grant,
            checked: &state.checked,
        })
    }

    fn explain(&self, refusal: Refusal, patience: Patience, now: u64, state: Option<&State>) -> Error {
        refusal::explain(refusal, patience, &self.issuer, now, state.and_then(lease_slot))
    }

    /// The injected time, which a generator with shared state never takes.
    fn injected(&self, now: Option<f64>) -> Result<Option<u64>> {
        if self.host().is_some() {
            return Ok(None);
        }
        ensure!(
            now.is_some_and(f64::is_finite),
            InvalidArgument,
            "now must return Unix milliseconds, as a number"
        );
        Ok(now.map(|ms| crate::id::time::whole_ms(ms).max(0) as u64))
    }

    fn host(&self) -> Option<&Arc<Host>> {
        match &self.source {
            Source::Host(tie) => Some(&tie.0),
            Source::Private(_) => None,
        }
    }

    fn state(&self) -> Result<Option<Arc<State>>> {
        match &self.source {
            Source::Host(tie) => tie.0.state(),
            Source::Private(state) => Ok(Some(state.clone())),
        }
    }

    fn with_tally(&self, work: impl FnOnce(&Tally)) {
        match &self.source {
            Source::Host(tie) => tie.0.with_tally(work),
            Source::Private(state) => work(&state.shared().tally),
        }
    }
}

fn lease_slot(state: &State) -> Option<&LeaseSlot> {
    state.lease.map(|index| &state.shared().leases[index])
}
