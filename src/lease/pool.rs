//! Talking to a pool in Redis. `pool.lua` has its rules.

use std::path::Path;
use std::time::Duration;

use redis::{Client, Connection, ErrorKind, IntoConnectionInfo, RedisError, RedisResult, Script};
use redis::{ServerErrorKind, TlsCertificates};
use serde_json::{Value, json};

use super::Config;
use crate::error::{Error, Result, error};
use crate::os;
use crate::protocol::Term;

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub enum Reply {
    /// The range starts after the second number.
    Granted(Term, u64),
    /// The pool opens to newcomers in this many milliseconds.
    Wait(u64),
    /// The machine ID is no longer ours. This is its holder's name, if it has one.
    Taken(String),
    Released,
}

/// Who holds a machine ID, or held it last. Times are Unix milliseconds by Redis's clock.
#[derive(Debug)]
pub struct Holder {
    pub machine_id: u64,
    pub name: String,
    pub manual: bool,
    pub released: bool,
    pub seen: u64,
    pub ends: u64,
}

pub struct Pool<'a> {
    config: &'a Config,
    key: String,
    source: String,
    hash: String,
    connection: Option<Connection>,
    /// Redis had forgotten the script, and the pool has not heard that yet.
    restarted: bool,
}

impl<'a> Pool<'a> {
    pub fn new(config: &'a Config) -> Self {
        let key = format!("snowflake:{}", config.pool);
        // Redis forgets its scripts at a restart or a failover. With a script of its own, each pool can tell.
        let source = format!("{}-- {} {key}\n", include_str!("pool.lua"), config.database);
        Self {
            config,
            key,
            hash: Script::new(&source).get_hash().into(),
            source,
            connection: None,
            restarted: false,
        }
    }

    /// Renews `held`, or else asks for a machine ID. `host` tells our other leases from strangers'.
    pub fn ask(&mut self, token: u64, host: u64, held: Option<Term>) -> Result<Reply> {
        let config = self.config;
        let mut ask = json!({
            "name": config.name, "host": format!("{host:x}"), "ttl_ms": config.ttl_ms, "manual": config.watches(),
            "low": config.range.0, "high": config.range.1, "random": os::random() >> 32,
        });
        if let Some(held) = held {
            (ask["id"], ask["ends"]) = (held.machine.into(), held.until.into());
        }
        self.run(token, ask)
    }

    /// Ends a range early, at `used.until`.
    pub fn release(&mut self, token: u64, used: Term) -> Result<Reply> {
        self.run(token, json!({ "release": true, "id": used.machine, "ends": used.until }))
    }

    pub fn ping(&mut self) -> Result<()> {
        self.call(|connection| redis::cmd("TIME").exec(connection))
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    /// Every machine ID that has had a holder, in order.
    pub fn holders(&mut self) -> Result<Vec<Holder>> {
        let command = redis::cmd("HGETALL").arg(&self.key).clone();
        let fields: Vec<(String, String)> = self.call(|connection| command.query(connection))?;
        let read = |(id, entry): &(String, String)| {
            let entry: Value = serde_json::from_str(entry).ok()?;
            Some(Holder {
                machine_id: id.parse().ok()?,
                name: entry["name"].as_str()?.replace(char::is_control, " "),
                manual: entry["manual"] == true,
                released: entry["token"].is_null(),
                seen: entry["seen"].as_u64()?,
                ends: entry["ends"].as_u64()?,
            })
        };
        let mut holders: Vec<_> = fields.iter().filter_map(read).collect();
        holders.sort_by_key(|holder| holder.machine_id);
        Ok(holders)
    }

    fn run(&mut self, token: u64, mut ask: Value) -> Result<Reply> {
        (ask["token"], ask["layout"]) = (format!("{token:x}").into(), self.config.layout.as_str().into());
        let (key, source, hash) = (self.key.clone(), self.source.clone(), self.hash.clone());
        let mut restarted = self.restarted;
        let reply = self.call(|connection| {
            let mut send = |command, script: &str, restarted: bool| {
                (ask["clock"], ask["restarted"]) = (os::now_ms().into(), restarted.into());
                redis::cmd(command).arg((script, 1, &key, ask.to_string())).query::<Vec<String>>(connection)
            };
            match send("EVALSHA", &hash, restarted) {
                Err(missing) if missing.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    restarted = true;
                    send("EVAL", &source, restarted)
                }
                reply => reply,
            }
        });
        self.restarted = restarted && reply.is_err();
        let reply = reply?;

        let numbers: Vec<u64> = reply.iter().skip(2).filter_map(|number| number.parse().ok()).collect();
        let word = |index: usize| reply.get(index).map_or("", String::as_str);
        let (low, high) = self.config.range;
        match (word(0), &numbers[..]) {
            ("granted", &[machine, after, until]) if (low..=high).contains(&machine) => {
                Ok(Reply::Granted(Term { machine, until }, after))
            }
            ("wait", &[ms]) => Ok(Reply::Wait(ms)),
            ("taken", _) => Ok(Reply::Taken(word(1).into())),
            ("released", _) => Ok(Reply::Released),
            ("refused", _) => Err(error!(NotReady, "{self} {}", word(1))),
            _ => Err(error!(NotReady, "{self} gave a reply that makes no sense")),
        }
    }

    /// Runs `work` on a connection, and once more on a new one if the old one has been closed meanwhile.
    fn call<T>(&mut self, mut work: impl FnMut(&mut Connection) -> RedisResult<T>) -> Result<T> {
        loop {
            let reused = self.connection.is_some();
            let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
            match work(&mut connection) {
                Ok(result) => {
                    self.connection = Some(connection);
                    return Ok(result);
                }
                Err(cause) if reused && cause.is_connection_dropped() => {}
                Err(cause) => return Err(self.failure(&cause)),
            }
        }
    }

    /// Reads both files each time, so that a rotated secret needs no reload.
    fn connect(&self) -> Result<Connection> {
        let config = self.config;
        let read = |option: &str, path: &Path| {
            std::fs::read_to_string(path).map_err(|cause| {
                error!(
                    NotReady,
                    "cannot read redis.{option} {} as user {}: {cause}",
                    path.display(),
                    os::uid()
                )
            })
        };
        let password = config.password_file.as_deref().map(|path| read("password_file", path)).transpose()?;
        let ca = config.ca_file.as_deref().map(|path| read("ca_file", path)).transpose()?;
        let connect = || {
            let info = config.url.as_str().into_connection_info()?;
            let mut settings = info.redis_settings().clone().set_skip_set_lib_name();
            if let Some(password) = password {
                settings = settings.set_password(password.trim_start_matches('\u{feff}').trim());
            }
            let info = info.set_redis_settings(settings);
            let client = match ca.map(String::into_bytes) {
                None => Client::open(info),
                root_cert => Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert }),
            };
            let connection = client?.get_connection_with_timeout(TIMEOUT)?;
            connection.set_read_timeout(Some(TIMEOUT))?;
            connection.set_write_timeout(Some(TIMEOUT))?;
            Ok(connection)
        };
        connect().map_err(|cause| self.failure(&cause))
    }

    fn failure(&self, cause: &RedisError) -> Error {
        if cause.kind() == ErrorKind::AuthenticationFailed
            || matches!(cause.code(), Some("NOAUTH" | "WRONGPASS"))
        {
            // A server that does not know AUTH repeats its arguments, so its words stay out.
            error!(NotReady, "cannot reach {self}: authentication failed; check the user and the password")
        } else if cause.is_timeout() {
            error!(NotReady, "cannot reach {self}: timed out after {} s", TIMEOUT.as_secs())
        } else {
            error!(NotReady, "cannot reach {self}: {cause}")
        }
    }
}

impl std::fmt::Display for Pool<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Redis pool \"{}\" at {}", self.config.pool, self.config.address)
    }
}
