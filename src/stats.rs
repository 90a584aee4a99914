//! Figures for operators: one list, shown as a table, as Prometheus text or by the command.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use crate::host::shared::LeaseSlot;
use crate::host::state::State;
use crate::host::tally::{Event, Tally};
use crate::id::{Layout, Parts};
use crate::os;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Flag(bool),
    Number(i64),
    Text(String),
}

/// Named figures. A dot in a name stands for a nested table: `lease.machine_id`.
#[derive(Clone, Debug, Default)]
pub struct Stats(pub Vec<(String, Value)>);

const EVENTS: [(&str, Event); 7] = [
    ("borrowed_ticks", Event::Borrow),
    ("waits", Event::Wait),
    ("rollbacks", Event::Rollback),
    ("request_fallbacks", Event::Fallback),
    ("mark_failures", Event::MarkFailure),
    ("lease_failures", Event::LeaseFailure),
    ("state_replacements", Event::Replacement),
];

/// The figure, its metric and its help. By Prometheus's custom, counters end in `_total`.
const METRICS: [(&str, &str, &str); 15] = [
    ("ready", "ready", "Whether IDs can be issued."),
    ("machine_id", "machine_id", "This host's machine ID."),
    ("lead_ms", "lead_seconds", "How far the newest ID is ahead of the clock."),
    ("borrowed_ticks", "borrowed_ticks_total", "Ticks used before the clock reached them."),
    ("waits", "waits_total", "Times that a call had to wait."),
    ("rollbacks", "rollbacks_total", "Times that a node went on although the clock went back."),
    ("errors", "errors_total", "Calls that were refused an ID."),
    ("request_fallbacks", "request_fallbacks_total", "Requests that got nginx's $request_id instead."),
    (
        "state_replacements",
        "state_replacements_total",
        "Processes that moved to this state file from a lost one.",
    ),
    ("mark_age_ms", "mark_age_seconds", "Time since the mark last reached the disk."),
    ("mark_ahead_ms", "mark_ahead_seconds", "How far the mark is ahead of every ID; negative if it lags."),
    ("mark_failures", "mark_failures_total", "Writes of the mark that failed or stalled."),
    ("lease.held", "lease_held", "Whether Redis has granted the machine ID and the grant still runs."),
    ("lease.remaining_ms", "lease_remaining_seconds", "Time left on the lease."),
    ("lease_failures", "lease_failures_total", "Calls to Redis that failed or were refused."),
];

impl Stats {
    fn number(&mut self, name: &str, number: u64) {
        self.0.push((name.into(), Value::Number(number as i64)));
    }

    fn text(&mut self, name: &str, text: String) {
        self.0.extend((!text.is_empty()).then(|| (name.into(), Value::Text(text))));
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub(crate) fn of_generator(layout: &Layout, ready: bool) -> Self {
        Self(vec![("ready".into(), Value::Flag(ready)), ("layout".into(), Value::Text(layout.to_string()))])
    }

    pub(crate) fn add_node(&mut self, parts: &Parts) {
        let fields =
            [("node", parts.node), ("datacenter_id", parts.datacenter), ("machine_id", parts.machine)];
        fields.into_iter().filter(|(_, id)| *id >= 0).for_each(|(name, id)| self.number(name, id as u64));
    }

    pub(crate) fn add_tally(&mut self, tally: &Tally) {
        EVENTS.into_iter().for_each(|(name, event)| self.number(name, tally.events(event)));
        tally.errors().for_each(|(code, count)| self.number(&format!("errors.{code}"), count));
    }

    pub(crate) fn of_host(state: &State, layout: &Layout, now: u64) -> Self {
        let (mut stats, shared) = (Self::default(), state.shared());
        let newest = state.counters().iter().map(|counter| counter.last.load(Relaxed)).max().unwrap_or(0);
        let (newest_ms, _) = layout.span(layout.tick_of(newest).min(layout.max_tick()));
        stats.number("lead_ms", newest_ms.max(shared.bounds.floor()).saturating_sub(now));
        stats.add_tally(&shared.tally);

        stats.text("state_dir", shared.mark.dir.get());
        if let mark @ 1.. = shared.mark.synced.load(Relaxed) {
            stats.number("mark_age_ms", os::uptime_ms().saturating_sub(shared.mark.synced_at.load(Relaxed)));
            stats.number("mark_ahead_ms", mark.wrapping_sub(shared.bounds.horizon()));
        }
        stats
    }

    pub(crate) fn of_lease(slot: &LeaseSlot) -> Self {
        let (range, remaining) = (slot.grant.range(), slot.remaining_ms());
        let mut stats = Self(vec![("lease.held".into(), Value::Flag(remaining > 0))]);
        range.iter().for_each(|range| stats.number("lease.machine_id", range.machine));
        stats.number("lease.remaining_ms", remaining);
        stats.text("lease.pool", slot.pool.get());
        stats.text("lease.name", slot.name.get());
        stats.text("lease.problem", slot.problem.get());
        stats
    }

    /// Prometheus's text format.
    pub fn metrics(&self) -> String {
        let mut out = String::new();
        for (figure, metric, help) in METRICS {
            let kind = if metric.ends_with("_total") { "counter" } else { "gauge" };
            let mut header = format!("# HELP snowflake_{metric} {help}\n# TYPE snowflake_{metric} {kind}\n");
            for (name, value) in &self.0 {
                let label = match name.strip_prefix(figure).map(|rest| (rest, rest.strip_prefix('.'))) {
                    Some(("", _)) => String::new(),
                    Some((_, Some(code))) => format!("{{code=\"{code}\"}}"),
                    _ => continue,
                };
                let sample = match *value {
                    Value::Number(ms) if metric.ends_with("_seconds") => ms as f64 / 1000.0,
                    Value::Number(number) => number as f64,
                    Value::Flag(flag) => f64::from(flag),
                    Value::Text(_) => continue,
                };
                let _ = writeln!(out, "{}snowflake_{metric}{label} {sample}", std::mem::take(&mut header));
            }
        }
        out
    }

    /// A line a figure, for Lua to make a table of: name, type and value, with tabs between.
    pub fn lines(&self) -> String {
        let line = |(name, value): &(String, Value)| match value {
            Value::Flag(flag) => format!("{name}\tboolean\t{flag}\n"),
            Value::Number(number) => format!("{name}\tnumber\t{number}\n"),
            Value::Text(text) => format!("{name}\tstring\t{text}\n"),
        };
        self.0.iter().map(line).collect()
    }
}
