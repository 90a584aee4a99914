//! Three ways to run Redis with a replica that can take over: behind one address, under Sentinels, and as
//! a Cluster.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::redis::Redis;
use super::{free_port, wait_for, wait_until, write};

/// A master and its replica, whichever way clients find them.
pub trait Replicated {
    /// The `redis` option in Lua, with more fields.
    fn option(&self, fields: &str) -> String;

    /// The master, its replica, and any other servers that hold data.
    fn servers(&self) -> &[Redis];

    fn servers_mut(&mut self) -> &mut [Redis];

    fn master(&self) -> &Redis {
        &self.servers()[0]
    }

    fn replica(&self) -> &Redis {
        &self.servers()[1]
    }

    /// Promotes the replica, with whatever writes it has. The old master goes on as it was.
    fn promote(&mut self);

    /// Makes the old master a replica of the new one.
    fn rejoin(&mut self);

    /// Loses every write since [`Redis::fall_behind`] was called on the replica.
    fn fail_over(&mut self) {
        self.promote();
        self.rejoin();
    }

    /// kill -9 of the master, which comes back with what it had when a replica last copied it, or nothing.
    fn restart_master(&mut self) {
        self.servers_mut()[0].crash();
        self.servers_mut()[0].start();
        wait_until("the master", || self.master().command(&["SET", "probe", "1"]) == "OK");
        self.rejoin();
    }
}

fn started(mut redis: Redis) -> Redis {
    redis.start();
    redis
}

/// A master and a replica behind an address that follows the master, as managed services have it.
pub struct OneAddress {
    /// The master first.
    servers: [Redis; 2],
    port: u16,
    route: Arc<Mutex<Route>>,
}

/// Where the address leads, and the connections that go there.
struct Route {
    port: u16,
    connections: Vec<TcpStream>,
}

impl OneAddress {
    pub fn start() -> Self {
        let servers = [(); 2].map(|()| started(Redis::new().with_clock()));
        servers[1].follow(&servers[0]);
        let route = Arc::new(Mutex::new(Route { port: servers[0].port, connections: Vec::new() }));
        let (port, shared) = (free_port(), route.clone());
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| _ = forward(client, &shared))
        });
        Self { servers, port, route }
    }
}

fn forward(client: TcpStream, route: &Mutex<Route>) -> io::Result<()> {
    let mut route = route.lock().unwrap();
    let server = TcpStream::connect(("127.0.0.1", route.port))?;
    route.connections.retain(|connection| connection.peer_addr().is_ok());
    route.connections.push(client.try_clone()?);
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        to.set_nodelay(true)?;
        std::thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Both);
        });
    }
    Ok(())
}

impl Replicated for OneAddress {
    fn option(&self, fields: &str) -> String {
        format!("redis = {{ url = 'redis://127.0.0.1:{}', {fields} }}", self.port)
    }

    fn servers(&self) -> &[Redis] {
        &self.servers
    }

    fn servers_mut(&mut self) -> &mut [Redis] {
        &mut self.servers
    }

    fn promote(&mut self) {
        self.servers.reverse();
        self.master().order(&["REPLICAOF", "NO", "ONE"]);
        let mut route = self.route.lock().unwrap();
        route.port = self.master().port;
        route.connections.drain(..).for_each(|connection| _ = connection.shutdown(Shutdown::Both));
    }

    fn rejoin(&mut self) {
        self.replica().follow(self.master());
    }
}

/// A master called `ids`, its replica, and three Sentinels.
pub struct Sentinels {
    /// The master first.
    pub servers: [Redis; 2],
    pub sentinels: [Redis; 3],
}

impl Sentinels {
    /// The Sentinels fail over only when they are told to, so that a busy machine causes no fail-over.
    pub fn start() -> Self {
        let servers = [(); 2].map(|()| started(Redis::new().with_clock()));
        servers[1].follow(&servers[0]);
        let sentinels = [(); 3].map(|()| {
            let sentinel = Redis::with_arguments("sentinel.conf --sentinel");
            let port = servers[0].port;
            let text = format!(
                "sentinel monitor ids 127.0.0.1 {port} 2\nsentinel down-after-milliseconds ids 600000\n\
                 sentinel failover-timeout ids 10000\n"
            );
            write(&sentinel.path("sentinel.conf"), text);
            started(sentinel)
        });
        for sentinel in &sentinels {
            wait_until("the Sentinels to meet", || {
                sentinel
                    .command(&["SENTINEL", "master", "ids"])
                    .contains("num-slaves\n1\nnum-other-sentinels\n2\n")
            });
        }
        Self { servers, sentinels }
    }

    /// The Sentinels' URLs, as a Lua list.
    pub fn urls(&self) -> String {
        format!("{{ '{}' }}", self.sentinels.each_ref().map(Redis::url).join("', '"))
    }
}

impl Replicated for Sentinels {
    fn option(&self, fields: &str) -> String {
        format!("redis = {{ sentinels = {}, master = 'ids', {fields} }}", self.urls())
    }

    fn servers(&self) -> &[Redis] {
        &self.servers
    }

    fn servers_mut(&mut self) -> &mut [Redis] {
        &mut self.servers
    }

    /// The last Sentinel leads, so a test may stop the others.
    fn promote(&mut self) {
        let (leader, port) = (&self.sentinels[2], self.replica().port.to_string());
        // On a busy machine a Sentinel may give a fail-over up, or distrust its timer and do nothing for 30 s.
        let began = Instant::now();
        while !leader.command(&["SENTINEL", "get-master-addr-by-name", "ids"]).ends_with(&port) {
            assert!(began.elapsed() < Duration::from_secs(300), "gave up waiting for the promotion");
            if !self.replica().is_master() {
                leader.command(&["SENTINEL", "failover", "ids"]);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        self.servers.reverse();
    }

    /// The Sentinels would do this too, after some ten seconds.
    fn rejoin(&mut self) {
        let port = self.master().port.to_string();
        for sentinel in &self.sentinels {
            wait_until("the Sentinels to agree", || {
                sentinel.command(&["SENTINEL", "get-master-addr-by-name", "ids"]).ends_with(&port)
            });
        }
        self.replica().follow(self.master());
    }
}

/// Three masters. One has all slots but two, and so the pools, and it has a replica.
pub struct Cluster {
    /// The pools' master, its replica, and the other two masters.
    pub nodes: [Redis; 4],
    /// The node that [`Replicated::option`] names: the pools' first master.
    entry: String,
}

impl Cluster {
    /// The nodes fail over only when they are told to, so that a busy machine causes no fail-over.
    pub fn start() -> Self {
        let nodes = [(); 4].map(|()| {
            let mut node =
                Redis::with_arguments("--cluster-enabled yes --cluster-node-timeout 600000").with_clock();
            node.port = port_with_bus();
            started(node)
        });
        let many_slots: Vec<_> = (2..16_384).map(|slot: u16| slot.to_string()).collect();
        let many_slots = many_slots.iter().map(String::as_str);
        nodes[0].order(&Vec::from_iter(["CLUSTER", "ADDSLOTS"].into_iter().chain(many_slots)));
        nodes[2].order(&["CLUSTER", "ADDSLOTS", "0"]);
        nodes[3].order(&["CLUSTER", "ADDSLOTS", "1"]);
        for (index, node) in nodes.iter().enumerate() {
            node.order(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        }
        for (index, node) in nodes.iter().enumerate() {
            for other in &nodes[..index] {
                node.order(&["CLUSTER", "MEET", "127.0.0.1", &other.port.to_string()]);
            }
        }
        let master = Self::id(&nodes[0]);
        wait_until("the replica to join", || nodes[1].command(&["CLUSTER", "REPLICATE", &master]) == "OK");
        let cluster = Self { entry: nodes[0].url(), nodes };
        cluster.await_agreement();
        cluster
    }

    pub fn id(node: &Redis) -> String {
        node.command(&["CLUSTER", "MYID"])
    }

    fn await_agreement(&self) {
        self.replica().catch_up_with(self.master());
        let follows_master = format!("slave {}", Self::id(self.master()));
        for node in &self.nodes {
            wait_until("the Cluster to agree", || {
                node.command(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
                    && node.command(&["CLUSTER", "NODES"]).contains(&follows_master)
            });
        }
    }
}

/// A node also listens 10,000 above its port, which must stay below the ports that clients get.
fn port_with_bus() -> u16 {
    wait_for("a pair of ports", || {
        let port = free_port();
        (port < 22_000 && super::reserve_port(port + 10_000)).then_some(port)
    })
}

impl Replicated for Cluster {
    fn option(&self, fields: &str) -> String {
        format!("redis = {{ url = '{}', {fields} }}", self.entry)
    }

    fn servers(&self) -> &[Redis] {
        &self.nodes
    }

    fn servers_mut(&mut self) -> &mut [Redis] {
        &mut self.nodes
    }

    fn promote(&mut self) {
        self.nodes.swap(0, 1);
        self.master().order(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    }

    /// The old master does this by itself.
    fn rejoin(&mut self) {
        self.await_agreement();
    }
}
