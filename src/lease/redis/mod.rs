//! A pool in Redis: the hash `snowflake:POOL`, which never expires.
//!
//! | Field | Value |
//! | --- | --- |
//! | `format` | 1 |
//! | `layout` | The fields of the first holder's layout, with [`MIXED`] added once another layout has joined |
//! | `opens` | The time before which version 0.1 serves no newcomer |
//! | `5` | The [`Record`] of machine ID 5 in that layout |
//! | `5/2` | The record of machine ID 5 in a layout with another number of worker bits, here 2 |

mod client;
mod config;
mod connection;

use std::collections::BTreeMap;
use std::fmt;

use super::record::{Block, Record};
use super::store::{Reading, Scope, Store, Stored, Traits};
use crate::error::{Error, Result, ensure, error};
use crate::id::Layout;
use client::Client;
pub use config::Config;
use connection::Failure;

/// Redis acknowledges a write before its replicas or its disk have it.
pub const TRAITS: Traits = Traits { renewal_ms: 1000, loses_writes: true };

/// Version 0.1 would not see the records of other layouts, so it must be kept out of a pool that has them.
/// It refuses any `layout` that is not exactly its own, and shows it in the message.
const MIXED: &str = ",mixed=upgrade snowflake to join";

/// One pool, and one process's connection to it.
pub struct Redis<'a> {
    client: Client<'a>,
    title: String,
    key: String,
    /// The caller's layout. None accepts a pool of any layout, for reading.
    layout: Option<Layout>,
    /// The pool's `layout` at the last reading, or "" if it had none.
    pool_layout: String,
}

impl<'a> Redis<'a> {
    /// Not connected yet.
    pub fn new(config: &'a Config, pool: &str, layout: Option<Layout>) -> Self {
        Self {
            client: Client::new(config),
            title: format!("Redis pool \"{pool}\" at {}", config.place()),
            key: format!("snowflake:{pool}"),
            layout,
            pool_layout: String::new(),
        }
    }

    fn own_layout(&self) -> String {
        self.layout.map(|layout| layout.fields()).unwrap_or_default()
    }

    /// Whether the pool has a layout of its own that is not ours, and is still open to version 0.1.
    fn needs_mixing(&self) -> bool {
        let open = !self.pool_layout.is_empty() && !self.pool_layout.ends_with(MIXED);
        open && self.layout.is_some() && self.pool_layout != self.own_layout()
    }

    /// The worker bits of the blocks whose fields are plain numbers.
    fn pool_worker_bits(&self) -> u32 {
        let stored = layout_field(&self.pool_layout, "worker_bits").map(|bits| bits as u32);
        stored.or(self.layout.map(|layout| layout.worker_bits)).unwrap_or(0)
    }

    fn field(&self, block: Block) -> String {
        if block.worker_bits == self.pool_worker_bits() {
            block.machine.to_string()
        } else {
            format!("{}/{}", block.machine, block.worker_bits)
        }
    }

    fn block(&self, field: &str) -> Option<Block> {
        match field.split_once('/') {
            Some((machine, worker_bits)) => Block::new(machine.parse().ok()?, worker_bits.parse().ok()?),
            None => Block::new(field.parse().ok()?, self.pool_worker_bits()),
        }
    }

    /// The one field that holds all the records of a scope. None if it takes the whole hash.
    fn field_for(&self, scope: Scope) -> Option<String> {
        let one_layout = self.pool_layout.is_empty() || self.pool_layout == self.own_layout();
        match scope {
            Scope::Only(block) => Some(self.field(block)),
            Scope::Around(block) if one_layout => Some(self.field(block)),
            Scope::Around(_) | Scope::Pool => None,
        }
    }

    fn read_field(&mut self, field: Option<&str>, scope: Scope) -> Result<Reading> {
        let wants_history = !matches!(scope, Scope::Only(_));
        let mut command = redis::cmd("EVAL");
        command.arg((include_str!("read.lua"), 1, &self.key, field.unwrap_or(""), wants_history));
        let (clock, history, mut fields): (u64, String, BTreeMap<String, String>) =
            self.client.query(&command).map_err(|failure| self.unreachable(failure))?;

        if let Some(format) = fields.remove("format").filter(|format| format != "1") {
            return Err(error!(
                NotReady,
                "{self} has format {format}, from a newer snowflake: upgrade this one"
            ));
        }
        self.pool_layout = fields.remove("layout").unwrap_or_default();
        let same_space = |pool: &str| self.layout.is_none() || space(pool) == space(&self.own_layout());
        ensure!(
            self.pool_layout.is_empty() || same_space(&self.pool_layout),
            NotReady,
            "{self} has another layout ({}): use that layout, or another pool",
            self.pool_layout
        );
        let stored = |(field, text): (String, String)| {
            Some((self.block(&field)?, Stored { record: Record::parse(&text), version: text }))
        };
        Ok(Reading { records: fields.into_iter().filter_map(stored).collect(), clock, history })
    }

    /// Hosts of version 0.1 could not renew their leases once we had joined with another layout.
    fn check_for_old_leases(&self, reading: &Reading) -> Result<()> {
        let mut records = reading.records.values().map(|stored| &stored.record);
        match records.find(|record| !record.knows_blocks && record.is_leased_at(reading.clock)) {
            Some(old) if self.needs_mixing() => Err(error!(
                NotReady,
                "{self} has another layout ({}), and takes ours only once \"{}\" and all other leased hosts \
                 run a later snowflake than 0.1",
                self.pool_layout,
                old.name
            )),
            _ => Ok(()),
        }
    }

    fn swap(&mut self, new_layout: &str, field: &str, old_value: &str, new_value: &str) -> Result<bool> {
        let mut command = redis::cmd("EVAL");
        command.arg((include_str!("replace.lua"), 1, &self.key));
        command.arg((&self.pool_layout, new_layout, field, old_value, new_value));
        self.client.query(&command).map_err(|failure| self.unreachable(failure))
    }

    fn unreachable(&self, failure: Failure) -> Error {
        error!(NotReady, "cannot reach {self}: {failure}")
    }
}

impl Store for Redis<'_> {
    fn read(&mut self, scope: Scope) -> Result<Reading> {
        self.client.find_master().map_err(|failure| self.unreachable(failure))?;
        // Which field to read depends on the pool's layout, and only the reading tells what that is now.
        let field = self.field_for(scope);
        let mut reading = self.read_field(field.as_deref(), scope)?;
        if field.is_some() && field != self.field_for(scope) {
            reading = self.read_field(None, scope)?;
        }
        if !matches!(scope, Scope::Only(_)) {
            self.check_for_old_leases(&reading)?;
        }
        Ok(reading)
    }

    fn replace(&mut self, block: Block, version: Option<&str>, record: &Record) -> Result<bool> {
        // A claim leaves the layout alone: in a flushed pool the holders must get to set it, not a newcomer.
        let is_claim = record.claim.is_some();
        if !is_claim && self.needs_mixing() {
            // Until now the pool's other hosts did not look for our records, so the rules must read again.
            self.swap(&format!("{}{MIXED}", self.pool_layout), "", "", "")?;
            return Ok(false);
        }
        let sets_layout = !is_claim && self.pool_layout.is_empty();
        let layout = if sets_layout { self.own_layout() } else { self.pool_layout.clone() };
        self.swap(&layout, &self.field(block), version.unwrap_or(""), &record.to_json())
    }

    fn disconnect(&mut self) {
        self.client.disconnect();
    }
}

impl fmt::Display for Redis<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.title)
    }
}

/// One number from the text that [`Layout::fields`] makes.
fn layout_field(fields: &str, name: &str) -> Option<u64> {
    fields.split(',').find_map(|field| field.strip_prefix(name)?.strip_prefix('=')?.parse::<u64>().ok())
}

/// What decides an ID's value in such a text: the epoch, the tick, the node bits and the sequence bits.
fn space(fields: &str) -> Option<[u64; 4]> {
    let number = |name| layout_field(fields, name);
    let node_bits = number("datacenter_bits")?.checked_add(number("machine_bits")?)?;
    let node_bits = node_bits.checked_add(number("worker_bits")?)?;
    Some([number("epoch")?, number("tick_ms")?, node_bits, number("sequence_bits")?])
}
