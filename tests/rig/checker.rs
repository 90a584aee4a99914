//! Reads every ID that the servers give, and finds the ones that repeat or come out of order.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use super::ids::{Line, Space, ids};
use super::nginx::Nginx;
use super::{now_ms, wait_for, wait_until};

/// The default one is for the layouts `default` and `fleet`.
#[derive(Default)]
pub struct Checker {
    space: Space,
    /// How many IDs it has read.
    pub ids: AtomicU64,
    /// Runs of consecutive IDs, as first and last.
    runs: Mutex<Vec<(u64, u64)>>,
    /// The highest ID of each host and node, from answers that have ended.
    highest: Mutex<HashMap<(u16, u64), u64>>,
    pub disorder: Mutex<Vec<String>>,
    /// The host, when its answer began and ended, and what it said.
    pub refusals: Mutex<Vec<(u16, Instant, Instant, String)>>,
}

/// Of an ID in the layout `default` or `fleet`.
pub fn node(id: u64) -> u64 {
    Space::DEFAULT.node(id)
}

/// Of an ID in the layout `default` or `fleet`.
pub fn unix_ms(id: u64) -> u64 {
    Space::DEFAULT.unix_ms(id)
}

/// The code that a refusal starts with.
pub fn code(refusal: &str) -> &str {
    refusal.split(' ').next().unwrap()
}

impl Checker {
    pub fn new(space: Space) -> Self {
        Self { space, ..Self::default() }
    }

    /// Reads one answer of the host with that port. Each ID must be above all of its node that were known
    /// before `ask`.
    pub fn read<I: IntoIterator<Item = Line>>(&self, host: u16, ask: impl FnOnce() -> I) {
        let began = Instant::now();
        let mut highest = self.highest.lock().unwrap().clone();
        let mut runs = Vec::<(u64, u64)>::new();
        let mut refusals = Vec::new();
        for line in ask() {
            match (line, runs.last_mut()) {
                (Ok(id), Some((_, last))) if id == *last + 1 && self.space.sequence(id) != 0 => *last = id,
                (Ok(id), _) => runs.push((id, id)),
                (Err(refusal), _) => refusals.push(refusal),
            }
        }

        for &(first, last) in &runs {
            let before = highest.insert((host, self.space.node(first)), last);
            if let Some(before) = before.filter(|&before| before >= first) {
                self.disorder.lock().unwrap().push(format!(
                    "{} came after {}",
                    self.describe(first),
                    self.describe(before)
                ));
            }
            self.ids.fetch_add(last - first + 1, SeqCst);
        }
        let mut known = self.highest.lock().unwrap();
        for (key, id) in highest {
            known.entry(key).and_modify(|known| *known = id.max(*known)).or_insert(id);
        }
        self.runs.lock().unwrap().extend(runs);

        refusals.dedup_by(|a, b| code(a) == code(b));
        let timed = refusals.into_iter().map(|text| (host, began, Instant::now(), text));
        self.refusals.lock().unwrap().extend(timed);
    }

    /// The runs of IDs that repeat earlier ones, lowest first.
    fn repeats(&self) -> Vec<Range<u64>> {
        let mut runs = self.runs.lock().unwrap();
        runs.sort_unstable();
        let (mut repeats, mut first_unseen) = (Vec::new(), 0);
        for &(first, last) in runs.iter() {
            if first < first_unseen {
                repeats.push(first..first_unseen.min(last + 1));
            }
            first_unseen = first_unseen.max(last + 1);
        }
        repeats
    }

    /// How many IDs repeat an earlier one.
    pub fn duplicates(&self) -> u64 {
        self.repeats().iter().map(|ids| ids.end - ids.start).sum()
    }

    /// The lowest of them, in words.
    pub fn first_duplicate(&self) -> Option<String> {
        self.repeats().first().map(|ids| format!("{} came twice", self.describe(ids.start)))
    }

    fn describe(&self, id: u64) -> String {
        format!("{id} (node {}, Unix ms {})", self.space.node(id), self.space.unix_ms(id))
    }

    #[track_caller]
    pub fn assert_unique_and_increasing(&self) {
        assert!(self.ids.load(SeqCst) > 0);
        assert_eq!(self.duplicates(), 0, "duplicates");
        assert_eq!(self.disorder.lock().unwrap().first(), None);
    }

    #[track_caller]
    pub fn assert_flawless(&self) {
        self.assert_unique_and_increasing();
        assert_eq!(self.refusals.lock().unwrap().first(), None);
    }
}

/// Reads an endless answer in the background, and so keeps its worker issuing.
pub struct Follower {
    pub pid: i32,
    space: Space,
    latest: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Follower {
    pub fn new(checker: &Arc<Checker>, nginx: &Nginx) -> Self {
        let (host, space) = (nginx.port, checker.space);
        let (latest, stop) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let (sender, receiver) = std::sync::mpsc::channel();
        let (checker, seen, stopped) = (checker.clone(), latest.clone(), stop.clone());
        let thread = std::thread::spawn(move || {
            checker.read(host, || {
                let ids = wait_for("an answer", || ids(host, u32::MAX.into(), 200, false));
                sender.send(ids.pid).unwrap();
                let note = |line: &Line| line.iter().for_each(|&id| seen.store(id, SeqCst));
                ids.inspect(note).take_while(|_| !stopped.load(SeqCst))
            });
        });
        Self { pid: receiver.recv().unwrap(), space, latest, stop, thread: Some(thread) }
    }

    /// One for each worker that accepts connections.
    pub fn each_worker(checker: &Arc<Checker>, nginx: &Nginx) -> Vec<Self> {
        nginx.with_each_worker(|| Self::new(checker, nginx))
    }

    /// Waits until the answer has an ID from `ms` from now or later, and returns it.
    #[track_caller]
    pub fn outlast(&self, ms: u64) -> u64 {
        let target = now_ms() + ms;
        wait_until("the worker to go on issuing", || self.space.unix_ms(self.latest.load(SeqCst)) >= target);
        self.latest.load(SeqCst)
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        if !std::thread::panicking() {
            self.thread.take().unwrap().join().unwrap();
        }
    }
}
