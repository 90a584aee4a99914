//! The lease store of a run. To add one, implement [`Store`] and list a scenario with it in main.rs.

use libc::{SIGCONT, SIGSTOP};

use crate::pause;
use crate::rig::redis::Redis;

pub trait Store {
    /// The option of `snowflake.init` that uses this store, in Lua. `fields` are those that every store
    /// has: `pool`, `name`, `ttl_ms` and `range`.
    fn option(&self, fields: &str) -> String;

    /// Two values of `ttl_ms`: short enough to outwait, and long enough to be renewed on a busy machine.
    fn ttls_ms(&self) -> [u64; 2];

    fn faults(&self) -> &'static [StoreFault];

    /// Applies the fault with that name, for about `ms` if it lasts. The store works again on return.
    fn apply(&mut self, name: &str, ms: u64);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreFault {
    pub name: &'static str,
    /// The promises then hold only for holders that can reach the store, so the run lets every host
    /// recover before such a fault, and renew its lease after it.
    pub loses_writes: bool,
}

/// A Redis at one address, which saves nothing.
pub struct OneRedis(Redis);

impl OneRedis {
    pub fn start() -> Box<dyn Store> {
        Box::new(Self(Redis::started()))
    }
}

impl Store for OneRedis {
    fn option(&self, fields: &str) -> String {
        self.0.option(fields)
    }

    fn ttls_ms(&self) -> [u64; 2] {
        [3500, 4500]
    }

    fn faults(&self) -> &'static [StoreFault] {
        &[
            StoreFault { name: "HangRedis", loses_writes: false },
            StoreFault { name: "RestartRedis", loses_writes: true },
            StoreFault { name: "FlushRedis", loses_writes: true },
        ]
    }

    fn apply(&mut self, name: &str, ms: u64) {
        let redis = &mut self.0;
        match name {
            "HangRedis" => {
                redis.signal(SIGSTOP);
                pause(ms);
                redis.signal(SIGCONT);
            }
            "RestartRedis" => {
                redis.crash();
                redis.start();
            }
            "FlushRedis" => assert_eq!(redis.command(&["FLUSHALL"]), "OK"),
            _ => unreachable!("{name}"),
        }
    }
}
