//! The `redis` option. No message here repeats the URL, which may hold a password.

use std::path::PathBuf;

use crate::error::{Result, ensure, error};
use crate::id::Layout;
use crate::options::Options;
use crate::os;

pub(super) const RENEW_MS: u64 = 1000;

#[derive(PartialEq)]
pub struct Config {
    pub(super) url: String,
    /// Host, port and database: the URL as it may be shown.
    pub(super) address: String,
    pub(super) database: i64,
    pub(super) password_file: Option<PathBuf>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) pool: String,
    pub(super) name: String,
    pub(super) ttl_ms: u64,
    pub(super) layout: String,
    /// The machine IDs to choose from, with the datacenter above each.
    pub(super) range: (u64, u64),
    /// Whether the one ID in `range` was set by hand.
    watches: bool,
}

impl Config {
    /// `machine` is the datacenter and machine ID together, as far as they are set by hand.
    pub fn read(options: &Options, layout: &Layout, machine: u64) -> Result<Self> {
        let url = options.text("redis").or(options.text("redis.url"));
        let url = url.ok_or_else(|| {
            error!(
                InvalidArgument,
                "redis.url is not set. If it comes from os.getenv, name the variable in nginx's env directive"
            )
        })?;
        let ca_file = options.text("redis.ca_file").map(PathBuf::from);
        let (address, database) = read_url(url, ca_file.is_some())?;

        let label = |name, default: String| {
            let label = options.text(name).map_or(default, String::from);
            let plain = label.len() <= 64 && !label.contains(char::is_control);
            ensure!(plain, InvalidArgument, "{name} must be at most 64 bytes, with no control characters");
            Ok(label)
        };
        let watches = options.has("machine_id");
        let range = read_range(options, layout)?;
        Ok(Self {
            url: url.into(),
            address,
            database,
            password_file: options.text("redis.password_file").map(PathBuf::from),
            ca_file,
            pool: label("redis.pool", "default".into())?,
            name: label("redis.name", os::host_name())?,
            ttl_ms: options.number("redis.ttl_ms", 1000..=86_400_000)?.unwrap_or(600_000),
            layout: layout.fields(),
            range: if watches { (machine, machine) } else { (machine | range.0, machine | range.1) },
            watches,
        })
    }

    /// Equal for configurations that can share one lease. A new password, name or TTL keeps it.
    pub(crate) fn key(&self) -> u64 {
        let Self { address, pool, layout, range: (low, high), watches, .. } = self;
        os::hash(format!("{address}\n{pool}\n{layout}\n{low}\n{high}\n{watches}"))
    }

    pub(crate) fn watches(&self) -> bool {
        self.watches
    }

    /// The time between calls to Redis.
    pub(super) fn period_ms(&self) -> u64 {
        RENEW_MS.min(self.ttl_ms / 4)
    }
}

/// The address as it may be shown, and the database.
#[cfg(feature = "redis")]
fn read_url(url: &str, has_ca_file: bool) -> Result<(String, i64)> {
    use redis::{ConnectionAddr, IntoConnectionInfo};

    // A bare #, ? or / in a password would make its start pass for the host and port, which we do show.
    let after_host = url.split_once("://").and_then(|(_, rest)| rest.split_once(['#', '?', '/']));
    let misread = after_host.is_some_and(|(host, rest)| !host.is_empty() && rest.contains('@'));
    let info = url.into_connection_info().ok().filter(|_| !misread).ok_or_else(|| {
        error!(
            InvalidArgument,
            "redis.url must be redis://[user:password@]host[:port][/db], the same with rediss://, or \
                 unix:///path[?db=N]; percent-encode the password, or use password_file"
        )
    })?;
    match info.addr() {
        ConnectionAddr::TcpTls { insecure, .. } => {
            ensure!(!insecure, InvalidArgument, "redis.url cannot turn verification off: set redis.ca_file");
        }
        _ => {
            ensure!(!has_ca_file, InvalidArgument, "redis.ca_file needs a rediss:// URL");
        }
    }

    Ok((format!("{}/{}", info.addr(), info.redis_settings().db()), info.redis_settings().db()))
}

#[cfg(not(feature = "redis"))]
fn read_url(_: &str, _: bool) -> Result<(String, i64)> {
    Err(error!(
        InvalidArgument,
        "redis is set, but this snowflake was built without the Cargo feature \"redis\""
    ))
}

fn read_range(options: &Options, layout: &Layout) -> Result<(u64, u64)> {
    let highest = (1 << layout.machine_bits) - 1;
    let end = |place, name| Ok(options.number(place, 0..=highest)?.or(options.number(name, 0..=highest)?));
    match (end("redis.range.1", "redis.range.lo")?, end("redis.range.2", "redis.range.hi")?) {
        (None, None) if options.text("redis.range").is_none() => Ok((0, highest)),
        (Some(low), Some(high)) if low <= high => Ok((low, high)),
        _ => Err(error!(InvalidArgument, "redis.range must be {{ lowest, highest }}, from 0 to {highest}")),
    }
}
