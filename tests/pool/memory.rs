//! A store in memory, and a host's clocks.

use std::collections::BTreeMap;
use std::fmt;

use snowflake::error::Result;
use snowflake::lease::call::Environment;
use snowflake::lease::record::{Block, Record};
use snowflake::lease::rules::Caller;
use snowflake::lease::store::{Reading, Scope, Store, Stored, Traits};

/// Like Redis.
pub const FORGETFUL: Traits = Traits { renewal_ms: 1000, loses_writes: true };
/// Like Kubernetes, but as quick as Redis.
pub const DURABLE: Traits = Traits { renewal_ms: 1000, loses_writes: false };

/// The true time at which each test begins.
pub const START: u64 = 1_800_000_000_000;

pub type Records = BTreeMap<Block, Record>;

#[derive(Default)]
pub struct Memory {
    pub records: Records,
    pub clock: u64,
    fail_overs: u32,
}

impl Memory {
    /// Loses every write since `records` were the present ones.
    pub fn fail_over_to(&mut self, records: Records) {
        self.records = records;
        self.fail_overs += 1;
    }
}

impl Store for Memory {
    /// Gives no more than it must, so that the rules cannot come to rely on more.
    fn read(&mut self, scope: Scope) -> Result<Reading> {
        let in_scope = |block: Block| match scope {
            Scope::Only(own) => block == own,
            Scope::Around(own) => block.overlaps(own),
            Scope::Pool => true,
        };
        let records = self.records.iter().filter(|(block, _)| in_scope(**block));
        let stored = |record: &Record| Stored { record: record.clone(), version: record.to_json() };
        let records = records.map(|(block, record)| (*block, stored(record))).collect();
        Ok(Reading { records, clock: self.clock, history: self.fail_overs.to_string() })
    }

    fn replace(&mut self, block: Block, version: Option<&str>, record: &Record) -> Result<bool> {
        let unchanged = self.records.get(&block).map(Record::to_json).as_deref() == version;
        if unchanged {
            self.records.insert(block, record.clone());
        }
        Ok(unchanged)
    }

    fn disconnect(&mut self) {}
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the pool in memory")
    }
}

/// A host's clocks at one moment.
pub struct Clocks<'a> {
    pub true_time: u64,
    pub offset: i64,
    pub random: &'a mut fastrand::Rng,
}

impl Environment for Clocks<'_> {
    fn clock(&self) -> u64 {
        self.true_time.saturating_add_signed(self.offset)
    }

    fn uptime(&self) -> u64 {
        self.true_time - START
    }

    fn random(&mut self) -> u64 {
        self.random.u64(..)
    }
}

/// A host that has no lease yet, in a layout with no worker bits.
pub fn newcomer(name: &str, range: (u64, u64), store: Traits) -> Caller {
    Caller {
        name: name.into(),
        host: format!("host of {name}"),
        token: format!("token of {name}"),
        by_hand: false,
        worker_bits: 0,
        range,
        ttl_ms: 600_000,
        term: None,
        store,
    }
}
