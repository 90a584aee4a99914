//! When a worker may refuse an ID.
//!
//! A fault that gives a host a reason to refuse opens an excuse. The excuse covers the workers that live
//! until the host is ready again, and each of them only until it has given a whole answer after the cause
//! has passed. So it ends on what the run sees, and a slow machine cannot fail it. That hosts do recover is
//! checked after each round.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::host::Host;
use crate::load::{Answer, Issuer};
use crate::rig::checker::code;
use crate::rig::nginx::is_alive;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The clock is further behind than `max_rollback_ms`.
    ClockFarBehind,
    /// A state file waits out a mark that an earlier file has left.
    MarkAhead,
    /// A process with another state file has the node.
    NodeInUse,
    /// The host has yet to get a lease, or could not renew it.
    NoLease,
    /// The store takes the record of the host's earlier state file for another live host.
    StaleRecord,
}

impl Reason {
    fn codes(self) -> &'static [&'static str] {
        match self {
            Self::ClockFarBehind => &["clock_backwards"],
            Self::MarkAhead => &["not_ready"],
            Self::NodeInUse => &["machine_id_in_use", "not_ready"],
            Self::NoLease => &["not_ready", "lease_expired"],
            Self::StaleRecord => &["machine_id_in_use"],
        }
    }

    /// For how long after the fault a worker may still issue, and only then notice it.
    fn delay(self, host: &Host) -> Duration {
        Duration::from_millis(match self {
            Self::ClockFarBehind => 0,
            Self::MarkAhead | Self::NodeInUse => 500,
            // Until the next call to the store. A clock that is behind reaches a lease's end that much later.
            Self::NoLease => 1500 + host.nginx.offset_ms.min(0).unsigned_abs(),
            // Until the record is three renewals old.
            Self::StaleRecord => 4000,
        })
    }
}

/// A host is ready as soon as the worker that is asked is. Its other nodes may wait for this much longer.
const LAST_NODE: Duration = Duration::from_secs(3);

struct Excuse {
    host: u16,
    reason: Reason,
    began: Instant,
    /// The cause lasts while any of these processes lives.
    rivals: Vec<i32>,
    /// When the cause had passed, and every worker had had the time to notice it.
    passed: Option<Instant>,
    /// Whether the host has been ready since then.
    recovered: bool,
    workers: HashSet<i32>,
}

#[derive(Default)]
pub struct Excuses {
    all: Vec<Excuse>,
    /// By host, the watches that the store may have refused and not confirmed since.
    unconfirmed: HashSet<(u16, String)>,
}

impl Excuses {
    /// Excuses `host` from `began` on, for a cause that ends with the present fault and with `rivals`.
    pub fn open(&mut self, host: &Host, reason: Reason, began: Instant, rivals: &[i32]) {
        let workers = host.workers().into_iter().chain(rivals.iter().copied()).collect();
        let (host, rivals) = (host.nginx.port, rivals.to_vec());
        self.all.push(Excuse { host, reason, began, rivals, passed: None, recovered: false, workers });
    }

    /// For a host whose settings have changed. A refused machine ID stays refused until the store confirms it,
    /// however long the host has had other settings in between.
    pub fn reopen_for_watch(&mut self, host: &Host, began: Instant) {
        if host.settings.watch().is_some_and(|watch| self.unconfirmed.contains(&(host.nginx.port, watch))) {
            self.open(host, Reason::StaleRecord, began, &[]);
        }
    }

    /// Brings the host's open excuses up to date. Call it before and after each fault.
    pub fn observe(&mut self, host: &Host) {
        let (is_ready, workers) = (LazyCell::new(|| host.is_ready()), host.workers());
        for excuse in self.all.iter_mut().filter(|excuse| excuse.host == host.nginx.port && !excuse.recovered)
        {
            // A stopped worker meets the cause only when it wakes.
            if host.has_stopped_worker || excuse.rivals.iter().any(|&pid| is_alive(pid)) {
                excuse.passed = None;
            } else {
                let passed = *excuse.passed.get_or_insert(Instant::now() + excuse.reason.delay(host));
                let is_per_node = matches!(excuse.reason, Reason::MarkAhead | Reason::NodeInUse);
                let earliest = if is_per_node { passed + LAST_NODE } else { passed };
                excuse.recovered = earliest <= Instant::now() && *is_ready;
            }
            excuse.workers.extend(&workers);
        }

        let (port, Some(watch)) = (host.nginx.port, host.settings.watch()) else { return };
        if self.all.iter().any(|it| it.host == port && it.reason == Reason::StaleRecord && !it.recovered) {
            self.unconfirmed.insert((port, watch));
        } else {
            self.unconfirmed.remove(&(port, watch));
        }
    }

    /// Works out what each worker was excused for, and when. `answers` are in the order in which they ended.
    pub fn close(&self, answers: &[Answer]) -> Allowances {
        let mut whole_answers = HashMap::<_, Vec<&Answer>>::new();
        for answer in answers.iter().filter(|answer| answer.last_id.is_some() && answer.refusals.is_empty()) {
            whole_answers.entry((answer.worker, answer.issuer)).or_default().push(answer);
        }
        let mut allowances = HashMap::<_, Vec<_>>::new();
        for excuse in &self.all {
            for (worker, issuer) in
                excuse.workers.iter().flat_map(|&pid| [(pid, Issuer::Lua), (pid, Issuer::Module)])
            {
                let mut whole = whole_answers.get(&(worker, issuer)).into_iter().flatten();
                let recovery = excuse.passed.and_then(|passed| whole.find(|answer| answer.asked >= passed));
                let until = recovery.map(|answer| answer.ended);
                let allowance = Allowance { reason: excuse.reason, from: excuse.began, until };
                allowances.entry((excuse.host, worker, issuer)).or_default().push(allowance);
            }
        }
        Allowances(allowances)
    }
}

struct Allowance {
    reason: Reason,
    from: Instant,
    /// None if the worker never gave a whole answer again.
    until: Option<Instant>,
}

/// By host, worker and issuer.
pub struct Allowances(HashMap<(u16, i32, Issuer), Vec<Allowance>>);

impl Allowances {
    /// The reasons that the worker had at some time during its answer.
    pub fn reasons(&self, answer: &Answer) -> impl Iterator<Item = Reason> {
        let overlaps =
            |it: &&Allowance| it.from <= answer.ended && it.until.is_none_or(|until| answer.asked <= until);
        self.0
            .get(&(answer.host, answer.worker, answer.issuer))
            .into_iter()
            .flatten()
            .filter(overlaps)
            .map(|it| it.reason)
    }

    pub fn allow(&self, answer: &Answer, refusal: &str) -> bool {
        // A fallback does not tell its cause.
        self.reasons(answer).any(|reason| refusal == "fallback" || reason.codes().contains(&code(refusal)))
    }
}
