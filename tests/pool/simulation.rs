//! Hosts with different layouts compete for a few nodes, one read or write at a time, under faults that a
//! seed chooses. `SIMULATION_SEEDS` sets how many seeds each test runs.

use snowflake::lease::call::{Call, Hints, Purpose};
use snowflake::lease::record::Block;
use snowflake::lease::rules::{Caller, Reply};
use snowflake::lease::store::Traits;

use crate::memory::{Clocks, DURABLE, FORGETFUL, Memory, Records, START, newcomer};

const HOSTS: usize = 5;
const NODES: u64 = 4;
const STEP_MS: u64 = 20;
const DURATION_MS: u64 = 200_000;
/// After a loss of writes, the hosts can reach the store for this long: the limit that the manual states.
const CALM_MS: u64 = 3000;

#[derive(Clone, Copy)]
struct Conditions {
    /// What the rules are told of the store.
    store: Traits,
    /// If so, clocks stay within 2 s of the store's. If not, they step by hours.
    loses_writes: bool,
}

/// Timestamps from `first` to `last` that one life of a host has on a block.
#[derive(Debug)]
struct Span {
    life: u32,
    block: Block,
    first: u64,
    last: u64,
}

struct Host {
    /// Counts up at each start of any host. A life has its own counters, so two lives can repeat IDs.
    life: u32,
    caller: Caller,
    hints: Hints,
    call: Option<Call>,
    stopping: bool,
    offset: i64,
    /// It issues nothing up to here, and has issued nothing after `newest`.
    floor: u64,
    newest: u64,
    due: u64,
    paused_until: u64,
}

struct World {
    conditions: Conditions,
    random: fastrand::Rng,
    time: u64,
    store: Memory,
    store_offset: i64,
    /// States of the store that a fail-over can bring back.
    backups: Vec<Records>,
    calm_until: u64,
    hosts: Vec<Host>,
    lives: u32,
    granted: Vec<Span>,
    issued: Vec<Span>,
}

impl World {
    fn run(conditions: Conditions, seed: u64) -> Self {
        let mut world = Self {
            conditions,
            random: fastrand::Rng::with_seed(seed),
            time: START,
            store: Memory::default(),
            store_offset: 0,
            backups: vec![Records::new()],
            calm_until: 0,
            hosts: Vec::new(),
            lives: 0,
            granted: Vec::new(),
            issued: Vec::new(),
        };
        world.hosts = (0..HOSTS).map(|_| world.new_host()).collect();
        while world.time < START + DURATION_MS {
            world.time += STEP_MS;
            world.draw_fault();
            for index in 0..HOSTS {
                if world.hosts[index].paused_until <= world.time {
                    world.issue(index);
                    world.talk_to_store(index);
                }
            }
        }
        world
    }

    fn new_host(&mut self) -> Host {
        self.lives += 1;
        let worker_bits = self.random.choice([0, 0, 0, 1, 2]).unwrap();
        let range = (0, (NODES >> worker_bits) - 1);
        let mut caller = newcomer(&self.lives.to_string(), range, self.conditions.store);
        (caller.worker_bits, caller.ttl_ms) =
            (worker_bits, self.random.choice([1000, 4000, 15_000]).unwrap());
        Host {
            life: self.lives,
            caller,
            hints: Hints::default(),
            call: None,
            stopping: false,
            offset: self.random.i64(-2000..2000),
            floor: 0,
            newest: 0,
            due: 0,
            paused_until: 0,
        }
    }

    fn draw_fault(&mut self) {
        let (index, is_calm) = (self.random.usize(..HOSTS), self.time < self.calm_until);
        match self.random.u32(..600) {
            0..2 => self.hosts[index] = self.new_host(),
            2..6 => self.stop(index),
            6..10 if !is_calm => self.hosts[index].paused_until = self.time + self.random.u64(..8000),
            10..14 => self.hosts[index].offset = self.random.i64(-2000..2000),
            14..20 => self.backups.push(self.store.records.clone()),
            20..26 if self.conditions.loses_writes => self.lose_writes(),
            20 => self.hosts[index].offset = self.random.i64(-10_000_000..10_000_000),
            21 => self.store_offset = self.random.i64(-10_000_000..10_000_000),
            22..32 if !self.conditions.loses_writes => self.store_offset = self.random.i64(-1000..1000),
            _ => {}
        }
    }

    /// The store may go back to any earlier state, but not while a host that matters is paused.
    fn lose_writes(&mut self) {
        let matters = |host: &Host| {
            host.call.is_some() || host.caller.term.is_some_and(|term| term.until + 2000 >= self.time)
        };
        if self.hosts.iter().all(|host| host.paused_until <= self.time || !matters(host)) {
            // Mostly a recent one.
            let back = self.random.usize(..self.backups.len()) >> self.random.u32(..6);
            self.store.fail_over_to(self.backups[self.backups.len() - 1 - back].clone());
            self.calm_until = self.time + CALM_MS;
        }
    }

    /// A graceful stop closes the term, and then releases what was not used.
    fn stop(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let Some(term) = host.caller.term else { return };
        let (block, used) = (host.caller.block(term.machine), host.newest.max(host.floor).min(term.until));
        for span in self.granted.iter_mut().filter(|span| span.life == host.life && span.block == block) {
            span.last = span.last.min(used);
        }
        host.call = Some(Call::new(host.caller.clone(), Purpose::Release { block, used }, host.hints));
        (host.caller.term, host.stopping) = (None, true);
    }

    /// The host uses every millisecond of this step that its term allows.
    fn issue(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let Some(term) = host.caller.term else { return };
        let clock = self.time.saturating_add_signed(host.offset);
        let (first, last) = ((clock - STEP_MS).max(host.floor) + 1, clock.min(term.until));
        if first <= last {
            host.newest = host.newest.max(last);
            let block = host.caller.block(term.machine);
            add(&mut self.issued, Span { life: host.life, block, first, last });
        }
    }

    fn talk_to_store(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        if host.call.is_none() && host.due <= self.time {
            host.due = self.time + (host.caller.ttl_ms / 4).min(1000);
            host.call = Some(Call::new(host.caller.clone(), Purpose::Hold, host.hints));
        }
        let Some(call) = &mut host.call else { return };
        let fault = if self.time < self.calm_until { u32::MAX } else { self.random.u32(..100) };
        let (request_is_lost, reply_is_lost) = (fault < 3, (3..6).contains(&fault));
        if fault == 6 {
            // Between a read and its write is the worst place for a pause.
            host.paused_until = self.time + self.random.u64(..8000);
        }

        self.store.clock = self.time.saturating_add_signed(self.store_offset);
        let mut clocks = Clocks { true_time: self.time, offset: host.offset, random: &mut self.random };
        let reply = if request_is_lost { None } else { call.advance(&mut self.store, &mut clocks).unwrap() };
        host.hints = call.hints();
        if request_is_lost || reply_is_lost || reply.is_some() {
            host.call = None;
            if host.stopping && self.random.bool() {
                // It starts again with the same state file.
                (host.caller.token, host.stopping) = (self.random.u64(..).to_string(), false);
            } else if host.stopping {
                self.hosts[index] = self.new_host();
            } else if let Some(reply) = reply.filter(|_| !reply_is_lost) {
                self.heed(index, reply);
            }
        }
    }

    fn heed(&mut self, index: usize, reply: Reply) {
        let (host, now) = (&mut self.hosts[index], self.time);
        match reply {
            Reply::Granted { term, after } => {
                assert!(after < term.until, "a term that ends before it starts");
                (host.floor, host.caller.term) = (host.floor.max(after), Some(term));
                let block = host.caller.block(term.machine);
                add(&mut self.granted, Span { life: host.life, block, first: after + 1, last: term.until });
            }
            Reply::Taken(_) => (host.caller.term, host.due) = (None, now),
            Reply::Wait { ms, .. } => host.due = now + ms,
            Reply::Full | Reply::Crowded | Reply::ClockOff(_) | Reply::Released => {}
        }
    }
}

/// Joins the span to the host's last one if they touch, to keep the list short.
fn add(spans: &mut Vec<Span>, new: Span) {
    match spans.iter_mut().rfind(|span| span.life == new.life) {
        Some(last) if last.block == new.block && (last.first..=last.last + 1).contains(&new.first) => {
            last.last = last.last.max(new.last);
        }
        _ => spans.push(new),
    }
}

fn clash(spans: &[Span]) -> Option<(&Span, &Span)> {
    let mut pairs = spans.iter().flat_map(|a| spans.iter().map(move |b| (a, b)));
    pairs.find(|(a, b)| {
        a.life < b.life && a.block.overlaps(b.block) && a.first.max(b.first) <= a.last.min(b.last)
    })
}

/// Runs each seed, and makes sure that the hosts got somewhere: a pool that grants nothing is safe too.
fn for_each_seed(conditions: Conditions, mut check: impl FnMut(u64, &World)) {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(150, |text| text.parse().unwrap());
    let mut holders = 0;
    for seed in 0..seeds {
        let world = World::run(conditions, seed);
        check(seed, &world);
        holders +=
            (1..=world.lives).filter(|life| world.issued.iter().any(|span| span.life == *life)).count();
    }
    println!("{seeds} seeds, {holders} hosts that issued IDs");
    assert!(holders as u64 > 10 * seeds);
}

#[test]
fn while_no_write_is_lost_no_two_terms_overlap_whatever_the_clocks_and_pauses() {
    for store in [DURABLE, FORGETFUL] {
        for_each_seed(Conditions { store, loses_writes: false }, |seed, world| {
            assert!(clash(&world.granted).is_none(), "seed {seed}: {:#?}", clash(&world.granted));
        });
    }
}

#[test]
fn when_writes_are_lost_no_two_hosts_issue_one_timestamp_on_one_node() {
    for_each_seed(Conditions { store: FORGETFUL, loses_writes: true }, |seed, world| {
        assert!(clash(&world.issued).is_none(), "seed {seed}: {:#?}", clash(&world.issued));
    });
}

#[test]
fn without_the_newcomers_wait_lost_writes_do_cause_duplicates() {
    let conditions = Conditions { store: DURABLE, loses_writes: true };
    assert!((0..100).any(|seed| clash(&World::run(conditions, seed).issued).is_some()));
}
