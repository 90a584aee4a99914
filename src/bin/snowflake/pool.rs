//! The part of `status` that shows who holds each machine ID of a pool.

use clap::Args;
use snowflake::options::Options;

use crate::output::Out;
use crate::{CodecArgs, Outcome};

#[derive(Args)]
pub struct PoolArgs {
    /// Also show who holds each machine ID in this Redis
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The pool in Redis [default: default]
    #[arg(long, value_name = "NAME", requires = "redis")]
    pool: Option<String>,
    /// A file that holds Redis's password
    #[arg(long, value_name = "FILE", requires = "redis")]
    password_file: Option<String>,
    /// The certificates that vouch for a rediss:// server
    #[arg(long, value_name = "FILE", requires = "redis")]
    ca_file: Option<String>,
}

impl PoolArgs {
    pub fn names_a_pool(&self) -> bool {
        self.redis.is_some()
    }

    pub fn show(self, json: bool, out: &mut Out) -> Outcome {
        let options = [
            ("redis", self.redis),
            ("redis.pool", self.pool),
            ("redis.password_file", self.password_file),
            ("redis.ca_file", self.ca_file),
        ];
        holders(&CodecArgs::default().options(options), json, out)
    }
}

#[cfg(feature = "redis")]
fn holders(options: &Options, json: bool, out: &mut Out) -> Outcome {
    use crate::output::{self, when};
    use serde_json::{Value, json};
    use snowflake::lease::{Config, pool::Pool};
    use snowflake::{id::Layout, os};

    let config = Config::read(options, &Layout::FLEET, 0)?;
    let mut pool = Pool::new(&config);
    let rows = pool.holders()?.into_iter().map(|holder| {
        json!({
            "machine_id": holder.machine_id,
            "name": holder.name,
            "held": !holder.released && holder.ends > os::now_ms(),
            "by_hand": holder.manual,
            "seen": when(holder.seen),
            "until": when(holder.ends),
        })
    });
    output::report(&json!({ "pool": pool.to_string(), "holders": Value::from_iter(rows) }), json, out)?;
    Ok(true)
}

#[cfg(not(feature = "redis"))]
fn holders(_: &Options, _: bool, _: &mut Out) -> Outcome {
    Err(crate::usage("--redis needs a build with the Cargo feature \"redis\""))
}
