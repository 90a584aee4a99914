//! One host of a run, and the conditions that faults wait for on it.

use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGKILL, SIGSTOP};

use crate::rig::nginx::Nginx;
use crate::rig::{now_ms, signal, wait_until};
use crate::settings::{Identity, Settings};
use crate::store::Store;

pub struct Host {
    pub nginx: Nginx,
    pub settings: Settings,
    /// Whether one worker is under SIGSTOP.
    pub has_stopped_worker: bool,
    /// When another state file than the present one last served the host.
    pub state_changed: Option<Instant>,
    /// When, by its own clock, the host last lost or left a state file that no mark covered.
    pub forgot_at_ms: Option<i64>,
}

impl Host {
    /// Not started yet.
    pub fn new(settings: Settings, store: Option<&dyn Store>, has_module: bool) -> Self {
        let mut nginx = Nginx::new("").with_clock();
        if has_module {
            nginx = nginx.with_module();
        }
        settings.configure(&mut nginx, store);
        Self { nginx, settings, has_stopped_worker: false, state_changed: None, forgot_at_ms: None }
    }

    pub fn is_leased(&self) -> bool {
        self.settings.identity == Identity::Leased
    }

    /// The host's clock, in Unix milliseconds.
    pub fn clock_ms(&self) -> i64 {
        now_ms() as i64 + self.nginx.offset_ms
    }

    pub fn is_ready(&self) -> bool {
        self.nginx.stats()["ready"] == true
    }

    /// Every worker, whether it accepts connections or drains.
    pub fn workers(&self) -> Vec<i32> {
        let workers =
            self.nginx.processes().into_iter().filter(|process| !process.title.contains("master process"));
        workers.map(|process| process.pid).collect()
    }

    pub fn has_old_workers(&self) -> bool {
        let accepting = self.nginx.worker_pids();
        self.workers().iter().any(|pid| !accepting.contains(pid))
    }

    fn pick_worker(&self, pick: usize) -> i32 {
        let workers = self.nginx.worker_pids();
        workers[pick % workers.len()]
    }

    /// Kills one worker, and waits for the master to replace it.
    pub fn kill_worker(&self, pick: usize) {
        let victim = self.pick_worker(pick);
        signal(victim, SIGKILL);
        wait_until("a new worker", || {
            let workers = self.nginx.worker_pids();
            !workers.contains(&victim) && workers.len() == self.nginx.workers
        });
    }

    /// Stops one worker, and no more, since a host with none running is a paused host.
    pub fn stop_worker(&mut self, pick: usize) {
        self.wake();
        signal(self.pick_worker(pick), SIGSTOP);
        self.has_stopped_worker = true;
    }

    pub fn wake(&mut self) {
        self.nginx.signal_all(SIGCONT);
        self.has_stopped_worker = false;
    }

    #[track_caller]
    pub fn await_old_workers(&mut self) {
        self.wake();
        wait_until("old workers to exit", || !self.has_old_workers());
    }

    /// Waits until a hand-set host issues, and its mark, if it has one, is well ahead of every ID.
    #[track_caller]
    pub fn await_mark(&mut self) {
        self.wake();
        wait_until("IDs, and the mark ahead of them", || {
            let is_marked = || self.nginx.stats()["mark_ahead_ms"].as_i64() > Some(700);
            self.nginx.next().is_ok() && (self.settings.state_dir.is_none() || is_marked())
        });
    }

    /// Steps the clock of a hand-set host forward to its newest ID, if that is more than `allowed_ms` ahead.
    #[track_caller]
    pub fn catch_up(&mut self, allowed_ms: i64) {
        self.wake();
        self.nginx.await_id();
        // A worker that is just opening a new state file has no such figure.
        let lead_ms = crate::rig::wait_for("the lead", || self.nginx.stats()["lead_ms"].as_i64());
        if lead_ms > allowed_ms {
            self.nginx.set_clock(self.nginx.offset_ms + lead_ms);
        }
    }

    /// When the lease that the host holds runs out, unless it is renewed.
    fn lease_end(&self) -> Option<Instant> {
        let remaining_ms = self.nginx.stats()["lease"]["remaining_ms"].as_u64().filter(|&ms| ms > 0)?;
        Some(Instant::now() + Duration::from_millis(remaining_ms))
    }

    /// Waits until each of `hosts` that holds a lease has renewed it, or lost it.
    #[track_caller]
    pub fn await_renewals(hosts: &[Self]) {
        let holders = hosts.iter().filter(|host| host.is_leased());
        let ends: Vec<_> = holders.filter_map(|host| Some((host, host.lease_end()?))).collect();
        for (host, before) in ends {
            // A renewal that was under way may add up to a second without having reached the store since.
            let renewed = before + Duration::from_millis(1200);
            wait_until("a renewal", || host.lease_end().is_none_or(|end| end > renewed));
        }
    }
}
