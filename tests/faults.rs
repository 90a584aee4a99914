//! The fault run: real nginx under load, with faults drawn from a seed. `make soak` runs it for longer.

mod rig;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGKILL, SIGSTOP};
use rig::checker::Checker;
use rig::nginx::{self, Nginx};
use rig::redis::Redis;
use rig::{signal, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Reload,
    Upgrade,
    KillWorker,
    KillAll,
    Restart,
    StopWorker,
    StepForward,
    StepBack,
    StepFarBack,
    DeleteState,
    Reboot,
    PauseHost,
    HangRedis,
    RestartRedis,
    FlushRedis,
}

use Fault::*;

/// The quick ones are listed more than once, to come up more often.
const HOST_FAULTS: &[Fault] = &[
    Reload,
    Reload,
    Upgrade,
    KillWorker,
    KillWorker,
    KillAll,
    Restart,
    StopWorker,
    StopWorker,
    StepForward,
    StepBack,
    StepBack,
    StepFarBack,
    DeleteState,
    DeleteState,
    Reboot,
];
const REDIS_FAULTS: &[Fault] = &[PauseHost, HangRedis, RestartRedis, FlushRedis];
const TTL_MS: u64 = 2000;

struct Run {
    hosts: Vec<Nginx>,
    redis: Option<Redis>,
    random: fastrand::Rng,
    /// A host, and a time during which the design lets it refuse with a code.
    excuses: Vec<(u16, &'static str, Instant, Instant)>,
}

fn pause(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

impl Run {
    fn apply(&mut self, fault: Fault) {
        // Drawn first, so that a seed gives the same faults whatever the timing.
        let (index, pick, ms) =
            (self.random.usize(..self.hosts.len()), self.random.usize(..), self.random.i64(1..3000));
        let (began, leased) = (Instant::now(), self.redis.is_some());
        if matches!(fault, RestartRedis | FlushRedis) {
            // A holder that cannot reach Redis when it loses writes is outside the promises.
            self.settle();
        }
        let host = &mut self.hosts[index];
        if !matches!(fault, KillWorker | KillAll | StopWorker | StepForward | StepFarBack | DeleteState) {
            host.signal_all(SIGCONT);
        }
        let workers = host.worker_pids();
        let worker = workers.get(pick % workers.len().max(1));
        // A leased host cannot come back with its clock 3 s off, or further ahead than its TTL.
        let clock = |offset: i64| if leased { offset.clamp(-2500, 1000) } else { offset };
        match fault {
            Reload => {
                host.workers = 2 + pick % 3;
                host.reload();
            }
            Upgrade => host.upgrade(),
            KillWorker => worker.into_iter().for_each(|&pid| signal(pid, SIGKILL)),
            StopWorker => worker.into_iter().for_each(|&pid| signal(pid, SIGSTOP)),
            KillAll | Restart => {
                if fault == KillAll {
                    host.crash()
                } else {
                    host.stop()
                }
                host.start();
            }
            StepForward => host.set_clock(clock(host.offset_ms + ms * (1 + 100 * (pick % 2) as i64))),
            StepBack | Reboot => {
                if !leased {
                    make_room(host);
                }
                if fault == Reboot {
                    host.crash();
                    host.empty("runtime");
                }
                host.set_clock(clock(host.offset_ms - ms));
                if fault == Reboot {
                    host.start();
                }
            }
            StepFarBack => {
                let offset = host.offset_ms;
                host.set_clock(offset - 11_000 - 1000 * ms);
                pause(100);
                host.set_clock(offset);
                self.excuses.push((host.port, "clock_backwards", began, Instant::now()));
            }
            DeleteState => host.empty("runtime"),
            PauseHost => {
                host.signal_all(SIGSTOP);
                pause(TTL_MS / 2 + ms as u64);
                host.signal_all(SIGCONT);
            }
            HangRedis => {
                self.redis.iter().for_each(|redis| redis.signal(SIGSTOP));
                pause(ms as u64);
                self.redis.iter().for_each(|redis| redis.signal(SIGCONT));
            }
            RestartRedis | FlushRedis => {
                let redis = self.redis.as_mut().unwrap();
                if fault == FlushRedis {
                    redis.command(&["FLUSHALL"]);
                } else {
                    redis.crash();
                    redis.start();
                }
                wait_until("holders to reclaim", || redis.command(&["HLEN", "snowflake:default"]) == "6");
            }
        }
        if fault == DeleteState {
            // A process that never saw the old file waits out the mark.
            self.excuses.push((
                self.hosts[index].port,
                "not_ready",
                began,
                Instant::now() + Duration::from_secs(4),
            ));
        }
    }

    /// As many hosts as there are machine IDs must come back by themselves.
    fn settle(&self) {
        self.hosts.iter().for_each(|host| host.signal_all(SIGCONT));
        let issuing = || self.hosts.iter().filter(|host| host.next().is_ok()).count();
        wait_until("the hosts to issue", || issuing() >= self.hosts.len().min(3));
    }
}

/// Keeps a step back within `max_rollback_ms`, and a reboot after it within the promises.
fn make_room(host: &mut Nginx) {
    host.await_id();
    let lead = host.stats()["lead_ms"].as_i64().unwrap_or(0);
    if lead > 2000 {
        host.set_clock(host.offset_ms + lead);
    }
    host.await_id();
    wait_until("the mark", || {
        host.await_id();
        host.stats()["mark_ahead_ms"].as_i64() > Some(700)
    });
}

fn load(port: u16, mut random: fastrand::Rng, checker: &Checker, done: &AtomicBool) {
    while !done.load(SeqCst) {
        // Under libfaketime each reading of the clock is slow, so it takes batches to spend the sequence.
        let batch = random.bool();
        let (bursts, count) = (1 << random.u32(..7), 1 << random.u32(..if batch { 17 } else { 10 }));
        checker.read(port, || {
            let answer = nginx::ids(port, bursts, count, batch);
            if answer.is_none() {
                pause(5);
            }
            answer.into_iter().flatten()
        });
    }
}

/// Stops the load even if a fault panics.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn soak(title: &str, options: &[String], redis: Option<Redis>, faults: &[Fault]) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seconds, seed) = (setting("SOAK_SECONDS", 0), setting("SOAK_SEED", 1));
    let hosts = options.iter().map(|options| Nginx::new(options).with_clock()).collect();
    let mut run = Run { hosts, redis, random: fastrand::Rng::with_seed(seed), excuses: Vec::new() };
    run.hosts.iter_mut().for_each(Nginx::launch);
    run.settle();

    let (checker, done, mut counts) = (&Checker::default(), &AtomicBool::new(false), BTreeMap::new());
    let began = Instant::now();
    let run = std::thread::scope(|scope| {
        let (mut run, _finish) = (run, Finish(done));
        for client in 0..8 {
            let (port, random) = (run.hosts[client % run.hosts.len()].port, run.random.fork());
            scope.spawn(move || load(port, random, checker, done));
        }
        // Whole rounds, so that even the shortest run has every fault.
        while counts.is_empty() || began.elapsed().as_secs() < seconds {
            let mut round = faults.to_vec();
            run.random.shuffle(&mut round);
            for fault in round {
                run.apply(fault);
                *counts.entry(fault).or_insert(0) += 1;
                pause(run.random.u64(..200));
            }
            run.settle();
        }
        run
    });

    let mut refused = BTreeMap::new();
    for (port, asked, answered, refusal) in checker.refusals.lock().unwrap().iter() {
        let code = refusal.split(' ').next().unwrap();
        let excused =
            run.excuses.iter().any(|it| (it.0, it.1) == (*port, code) && it.2 <= *answered && *asked <= it.3);
        // With fewer machine IDs than hosts, some host is always without one.
        let unleased = run.redis.is_some() && ["not_ready", "lease_expired"].contains(&code);
        assert!(excused || unleased, "seed {seed}: the design does not allow {refusal:?}");
        *refused.entry(code.to_owned()).or_insert(0) += 1;
    }
    println!(
        "{title}, seed {seed}, {} s: {} IDs, {} duplicates, {} out of order, {} faults {counts:?}, refused {refused:?}",
        began.elapsed().as_secs(),
        checker.ids.load(SeqCst),
        checker.duplicates(),
        checker.disorder.lock().unwrap().len(),
        counts.values().sum::<u32>(),
    );
    checker.assert_unique_and_increasing();
    for mut host in run.hosts {
        host.stop();
        let log = host.log();
        let crash = |line: &&str| {
            line.contains("panicked")
                || line.contains("runtime error")
                || line.contains("on signal") && !line.ends_with("signal 9")
        };
        assert_eq!(log.lines().find(crash), None);
    }
}

#[test]
fn one_host_with_a_hand_set_machine_id() {
    soak("one host", &["machine_id = 0".into()], None, HOST_FAULTS);
}

#[test]
fn four_hosts_that_compete_for_three_machine_ids() {
    let redis = Redis::started();
    let options = ["a", "b", "c", "d"]
        .map(|name| redis.option(&format!("name = '{name}', ttl_ms = {TTL_MS}, range = {{ 0, 2 }}")));
    soak("four leased hosts", &options, Some(redis), &[HOST_FAULTS, REDIS_FAULTS].concat());
}
