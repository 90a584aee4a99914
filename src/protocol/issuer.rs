//! Taking IDs from a counter: plan, announce, check, swap.

use super::{Bounds, CHECK_MS, Counter, Grant, Range};
use crate::atomic::{AtomicU64, Ordering::SeqCst};
use crate::id::Layout;
use crate::id::step::{self, Policy, Position, Step};

/// What one generator brings to a claim.
#[derive(Clone, Copy, Debug)]
pub struct Issuer {
    pub layout: Layout,
    pub policy: Policy,
    /// The node, less the machine ID if that is leased.
    pub node: u64,
    /// Issue nothing up to this Unix millisecond.
    pub after: u64,
    pub spread: bool,
}

/// The words that a claim works on.
pub struct Memory<'a> {
    pub bounds: &'a Bounds,
    pub counters: &'a [Counter],
    pub grant: Option<&'a Grant>,
    /// This process's own: the time that it has announced and then found the file still linked.
    pub checked: &'a AtomicU64,
}

/// Consecutive IDs of one tick.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub first: u64,
    pub count: u64,
    pub node: u64,
    /// Whether it opens a tick that the clock has not reached.
    pub borrowed: bool,
    /// By how many milliseconds the clock has just gone back.
    pub went_back: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The sequence and the borrowing are spent.
    Spent,
    /// The floor is this many milliseconds away.
    Held(u64),
    /// The clock is this many milliseconds behind.
    Backwards(u64),
    OutOfRange,
    Unleased,
    /// The ID would fall after the lease's range.
    Expired,
    /// Another host has our hand-set machine ID.
    InUse,
    Unlinked,
}

/// A claim worked out from one reading of the words.
pub struct Plan {
    pub run: Run,
    range: Option<Range>,
    last: u64,
    clock: (u64, u64),
}

impl Issuer {
    /// Takes between one and `want` IDs. `now` is the precise clock; `linked` looks at the file.
    pub fn claim(
        &self,
        memory: &Memory,
        want: u64,
        now: impl Fn() -> u64,
        linked: impl Fn() -> bool,
    ) -> Result<Run, Refusal> {
        loop {
            let Plan { run, range, last, clock } = self.plan(memory, want, &now)?;
            self.reach(memory, run.first, &linked)?;
            let counter = &memory.counters[run.node as usize];
            // A step that fails means that another process has moved on, so somebody always does.
            if memory.grant.and_then(Grant::range) == range
                && (clock.0 == clock.1
                    || counter.clock.compare_exchange(clock.0, clock.1, SeqCst, SeqCst).is_ok())
                && counter.last.compare_exchange(last, run.first + run.count - 1, SeqCst, SeqCst).is_ok()
            {
                return Ok(run);
            }
        }
    }

    /// Announces the tick of `id`, then makes sure that nobody has replaced the file.
    pub fn reach(&self, memory: &Memory, id: u64, linked: impl Fn() -> bool) -> Result<(), Refusal> {
        let (_, end) = self.layout.span(self.layout.tick_of(id));
        if end > memory.checked.load(SeqCst) {
            let horizon = end + CHECK_MS - CHECK_MS % self.layout.tick_ms;
            memory.bounds.announce(horizon);
            if !linked() {
                return Err(Refusal::Unlinked);
            }
            memory.checked.fetch_max(horizon, SeqCst);
        }
        Ok(())
    }

    /// The node, and the range that its machine ID is leased for.
    pub fn node(&self, memory: &Memory) -> Result<(u64, Option<Range>), Refusal> {
        let range = memory.grant.map(|grant| grant.range().ok_or(Refusal::Unleased)).transpose()?;
        Ok((self.node | range.map_or(0, |range| range.machine << self.layout.worker_bits), range))
    }

    /// What a claim would take now. Writes nothing.
    pub fn plan(&self, memory: &Memory, want: u64, now: impl Fn() -> u64) -> Result<Plan, Refusal> {
        let layout = &self.layout;
        let (node, range) = self.node(memory)?;
        let counter = memory.counters.get(node as usize).ok_or(Refusal::Unleased)?;
        let (last, clock, floor) =
            (counter.last.load(SeqCst), counter.clock.load(SeqCst), memory.bounds.floor());

        if last == Counter::CLOSED {
            return Err(Refusal::Unlinked);
        }

        // The clock is read last, so a word that is ahead of it is no race: the clock went back.
        let now_ms = now();
        let now =
            layout.tick_at(now_ms).filter(|&now| now <= layout.max_tick()).ok_or(Refusal::OutOfRange)?;

        let sequence = last & layout.max_sequence();
        let mut position =
            Position { tick: layout.tick_of(last), spent: sequence == layout.max_sequence(), clock };
        if let Some(tick) = layout.tick_at(floor.max(self.after)).filter(|&tick| tick >= position.tick) {
            position = Position { tick, spent: true, clock };
            let lead = tick.saturating_sub(now);
            if let Some(left) = memory.bounds.hold_left(now_ms)
                && lead > self.policy.borrow
                && lead <= self.policy.rollback + left.div_ceil(layout.tick_ms)
            {
                return Err(Refusal::Held(left));
            }
        }

        let (tick, next_clock) = match step::step(position, now, self.policy) {
            Step::Issue { tick, .. } if tick > layout.max_tick() => return Err(Refusal::OutOfRange),
            Step::Issue { tick, clock } => (tick, clock),
            Step::Wait => return Err(Refusal::Spent),
            Step::Refuse { behind } => return Err(Refusal::Backwards(behind.saturating_mul(layout.tick_ms))),
        };
        if range.is_some_and(|range| layout.span(tick).1 > range.until) {
            return Err(Refusal::Expired);
        }

        let opens = tick > position.tick;
        let sequence = match (opens, self.spread) {
            (false, _) => sequence + 1,
            (true, false) => 0,
            (true, true) => step::spread(last, tick, layout.max_sequence()),
        };
        let run = Run {
            first: layout.join(tick, node, sequence),
            count: want.min(layout.max_sequence() - sequence + 1),
            node,
            borrowed: opens && tick > now,
            went_back: (now < clock).then(|| (clock - now).saturating_mul(layout.tick_ms)),
        };
        Ok(Plan { run, range, last, clock: (clock, next_clock) })
    }
}
