//! Getting a command to the master: at its address, through Sentinels, or by a Cluster's redirects.

use redis::{Cmd, FromRedisValue, RedisError, Value};

use super::config::{Address, Config, Login, Route, TlsFiles};
use super::connection::{Connection, Endpoint, Failure};
use crate::error::{error, quote};

const MAX_REDIRECTS: usize = 4;

/// How many of the endpoints that have failed are remembered.
const MAX_FAILED: usize = 32;

/// A connection to whichever of several servers answers.
#[derive(Default)]
struct Link {
    connection: Option<Connection>,
    /// Endpoints that have failed, the latest last. They are tried after the others, in this order.
    failed: Vec<Endpoint>,
}

impl Link {
    /// Does `work` on the open connection, or else on each endpoint of each server until it succeeds.
    fn run<T>(
        &mut self,
        servers: &[(&Address, &Login)],
        tls: &TlsFiles,
        mut work: impl FnMut(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut first_failure = None;
        let mut just_failed = None;
        if let Some(mut connection) = self.connection.take() {
            match work(&mut connection) {
                Ok(result) => {
                    self.connection = Some(connection);
                    return Ok(result);
                }
                // A server may close an idle connection, and be well.
                Err(Failure::Server(cause)) if cause.is_connection_dropped() => {}
                Err(failure) => {
                    self.note_failure(&connection.endpoint);
                    (first_failure, just_failed) = (Some(failure), Some(connection.endpoint));
                }
            }
        }

        let mut endpoints = Vec::new();
        for &(address, login) in servers {
            match Endpoint::all_of(address) {
                Ok(found) => endpoints.extend(found.into_iter().map(|endpoint| (endpoint, login))),
                Err(cause) => _ = first_failure.get_or_insert(cause.into()),
            }
        }
        endpoints.retain(|(endpoint, _)| Some(endpoint) != just_failed.as_ref());
        endpoints.sort_by_key(|(endpoint, _)| self.failed.iter().position(|failed| failed == endpoint));
        for (endpoint, login) in endpoints {
            let attempt = Connection::open(&endpoint, login, tls)
                .and_then(|mut connection| Ok((work(&mut connection)?, connection)));
            match attempt {
                Ok((result, connection)) => {
                    self.connection = Some(connection);
                    return Ok(result);
                }
                Err(failure) => {
                    self.note_failure(&endpoint);
                    first_failure.get_or_insert(failure);
                }
            }
        }
        Err(first_failure.unwrap_or_else(|| error!(NotReady, "its name has no address").into()))
    }

    fn note_failure(&mut self, endpoint: &Endpoint) {
        self.failed.retain(|failed| failed != endpoint);
        self.failed.push(endpoint.clone());
        if self.failed.len() > MAX_FAILED {
            self.failed.remove(0);
        }
    }
}

/// A server's answer to a command.
enum Answer<T> {
    Reply(T),
    /// The key is on another node of a Cluster. If it is `moving` there, that node must be sent ASKING.
    Elsewhere {
        node: Address,
        moving: bool,
    },
}

/// One process's way to the master.
pub struct Client<'a> {
    config: &'a Config,
    link: Link,
    sentinel: Link,
    /// The master, as the Sentinels last named it.
    master: Option<Address>,
    /// The nodes of a Cluster, to ask when the configured one is down.
    nodes: Vec<Address>,
}

impl<'a> Client<'a> {
    /// Not connected yet.
    pub fn new(config: &'a Config) -> Self {
        Self { config, link: Link::default(), sentinel: Link::default(), master: None, nodes: Vec::new() }
    }

    /// Closes the connections, and keeps what it has learnt of the servers.
    pub fn disconnect(&mut self) {
        self.link.connection = None;
        self.sentinel.connection = None;
    }

    /// Asks the Sentinels, if there are any, where the master is now. A deposed master accepts writes for
    /// some seconds more, so an open connection is no sign that it is still the right one.
    pub fn find_master(&mut self) -> Result<(), Failure> {
        let Route::Sentinels { sentinels, master: name } = &self.config.route else { return Ok(()) };
        let servers: Vec<_> = sentinels.iter().map(|(address, login)| (address, login)).collect();
        let ask = |connection: &mut Connection| {
            let found = connection.query(redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(name))?;
            let unknown = || error!(NotReady, "no master is called {}; check redis.master", quote(name));
            let (host, port) = Option::ok_or_else(found, unknown)?;
            Ok(Address::Tcp { host, port })
        };
        let master = self.sentinel.run(&servers, &self.config.tls, ask);
        let master = master.map_err(|failure| error!(NotReady, "asking the Sentinels: {failure}"))?;
        if self.master.as_ref() != Some(&master) {
            self.link.connection = None;
            self.master = Some(master);
        }
        Ok(())
    }

    /// Sends a command that has one key. It may arrive twice, if a connection breaks before the reply.
    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Failure> {
        let mut addresses = match &self.config.route {
            Route::Direct(address) => [std::slice::from_ref(address), &self.nodes].concat(),
            Route::Sentinels { .. } => Vec::from_iter(self.master.clone()),
        };
        let mut asking = false;
        for _ in 0..MAX_REDIRECTS {
            let was_on = self.link.connection.as_ref().map(|connection| connection.endpoint.clone());
            let servers: Vec<_> = addresses.iter().map(|address| (address, &self.config.login)).collect();
            let answer = self.link.run(&servers, &self.config.tls, |it| send(it, command, asking))?;
            self.learn_nodes(was_on);
            match answer {
                Answer::Reply(reply) => return Ok(reply),
                Answer::Elsewhere { node, moving } => {
                    self.link.connection = None;
                    (addresses, asking) = (vec![node], moving);
                }
            }
        }
        Err(error!(NotReady, "the nodes of its Cluster keep redirecting to each other").into())
    }

    /// Asks a server that we have just come to for the nodes of its Cluster. Any other server refuses.
    fn learn_nodes(&mut self, was_on: Option<Endpoint>) {
        let Some(connection) = &mut self.link.connection else { return };
        if self.master.is_some() || was_on.as_ref() == Some(&connection.endpoint) {
            return;
        }
        // Each row is two slot numbers, and then a host, a port and more for each node that has those slots.
        let rows: Vec<Vec<Value>> = match connection.query(redis::cmd("CLUSTER").arg("SLOTS")) {
            Ok(rows) => rows,
            Err(cause) if cause.code().is_some() => return,
            Err(_) => return self.disconnect(),
        };
        let read_node = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
            Some(node_address(connection, &host.unwrap_or_default(), redis::from_redis_value_ref(port).ok()?))
        };
        self.nodes = rows.iter().flatten().filter_map(read_node).collect();
        self.nodes.sort();
        self.nodes.dedup();
    }
}

fn send<T: FromRedisValue>(
    connection: &mut Connection,
    command: &Cmd,
    asking: bool,
) -> Result<Answer<T>, Failure> {
    if asking {
        connection.query::<()>(&redis::cmd("ASKING"))?;
    }
    match connection.query(command) {
        Ok(reply) => Ok(Answer::Reply(reply)),
        Err(cause) => match redirect(connection, &cause) {
            Some(node) => Ok(Answer::Elsewhere { node, moving: cause.code() == Some("ASK") }),
            None => Err(cause.into()),
        },
    }
}

/// The node that a MOVED or ASK error names.
fn redirect(connection: &Connection, cause: &RedisError) -> Option<Address> {
    let (node, _slot) = cause.redirect_node()?;
    let (host, port) = node.rsplit_once(':')?;
    Some(node_address(connection, host, port.parse().ok()?))
}

/// A Cluster that does not know its own addresses leaves the host out, which means the one that we asked.
fn node_address(asked: &Connection, host: &str, port: u16) -> Address {
    match (&asked.endpoint, host) {
        (Endpoint::Tcp { host, .. }, "") => Address::Tcp { host: host.clone(), port },
        _ => Address::Tcp { host: host.into(), port },
    }
}
