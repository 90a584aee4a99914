//! How each node was used, and whether two hosts used it at once.

use std::collections::HashMap;

use fnv::FnvBuildHasher;
use snowflake::id::Layout;

use super::Record;
use super::hosts::Hosts;

/// A host that uses a node again this soon, with another host's use in between, has not handed it over.
const AT_ONCE_MS: u64 = 60_000;

/// One node's traffic.
pub struct Node {
    pub number: u64,
    pub ids: u64,
    /// Its most IDs in one tick.
    pub peak: u64,
    pub first_ms: u64,
    pub last_ms: u64,
    pub hosts: SomeHosts,
    pub sharing: Option<Sharing>,
    /// Its IDs in the tick of `last_ms`.
    burst: u64,
    has_one_host: bool,
    first_host: u32,
}

/// When a node was used by several hosts at once, and by which.
pub struct Sharing {
    pub from_ms: u64,
    pub to_ms: u64,
    pub hosts: SomeHosts,
}

/// The first few of a set of hosts, and how many more it has.
#[derive(Default)]
pub struct SomeHosts {
    pub listed: Vec<u32>,
    pub more: usize,
}

impl SomeHosts {
    fn first_of(mut hosts: Vec<u32>, limit: usize) -> Self {
        hosts.sort_unstable();
        let listed = hosts[..hosts.len().min(limit)].to_vec();
        Self { more: hosts.len() - listed.len(), listed }
    }
}

/// Every node that made an ID, in order. `records` must be sorted by ID, and are left in another order.
/// Each list of hosts has at most `limit`, so that memory does not grow with hosts times nodes.
pub fn survey(records: &mut [Record], layout: &Layout, hosts: &Hosts, limit: usize) -> Vec<Node> {
    let mut nodes = count_traffic(records, layout, hosts);
    if nodes.iter().any(|node| !node.has_one_host) {
        records.sort_unstable_by_key(|record| (layout.node_of(record.id), record.id));
    }
    let mut start = 0;
    for node in &mut nodes {
        let end = start + node.ids as usize;
        if node.has_one_host {
            node.hosts = SomeHosts::first_of(vec![node.first_host], limit);
        } else {
            (node.hosts, node.sharing) = follow_hosts(&records[start..end], layout, hosts, limit);
        }
        start = end;
    }
    nodes
}

fn count_traffic(records: &[Record], layout: &Layout, hosts: &Hosts) -> Vec<Node> {
    let mut nodes: HashMap<u32, Node, FnvBuildHasher> = HashMap::default();
    for record in records {
        let (number, ms) = (layout.node_of(record.id), layout.time_of(record.id));
        let host = hosts.of_origin[record.origin as usize];
        let node = nodes.entry(number as u32).or_insert_with(|| Node {
            number,
            ids: 0,
            peak: 0,
            first_ms: ms,
            last_ms: ms,
            hosts: SomeHosts::default(),
            sharing: None,
            burst: 0,
            has_one_host: true,
            first_host: host,
        });
        node.ids += 1;
        node.burst = if ms == node.last_ms { node.burst + 1 } else { 1 };
        node.peak = node.peak.max(node.burst);
        node.last_ms = ms;
        node.has_one_host &= host == node.first_host;
    }
    let mut nodes: Vec<_> = nodes.into_values().collect();
    nodes.sort_unstable_by_key(|node| node.number);
    nodes
}

/// One host's use of the node that is being followed.
struct Use {
    last_ms: u64,
    shares: bool,
}

/// The hosts of one node, and their sharing of it, from its records in order of time.
fn follow_hosts(
    records: &[Record],
    layout: &Layout,
    hosts: &Hosts,
    limit: usize,
) -> (SomeHosts, Option<Sharing>) {
    let mut uses: HashMap<u32, Use, FnvBuildHasher> = HashMap::default();
    let mut shared_span = None;
    let mut previous = None;
    for record in records {
        let (host, ms) = (hosts.of_origin[record.origin as usize], layout.time_of(record.id));
        let last_use_ms = uses.get(&host).map(|earlier| earlier.last_ms);
        uses.entry(host).or_insert(Use { last_ms: ms, shares: false }).last_ms = ms;

        let Some((previous_host, previous_ms)) = previous.replace((host, ms)) else { continue };
        let came_back_soon = last_use_ms.is_some_and(|last_use_ms| ms - last_use_ms <= AT_ONCE_MS);
        let is_shared = host != previous_host
            && (came_back_soon || ms == previous_ms)
            && !hosts.all[host as usize].is_rotation_of(&hosts.all[previous_host as usize]);
        if is_shared {
            let from_ms = shared_span.map_or(previous_ms, |(from_ms, _)| from_ms);
            shared_span = Some((from_ms, ms));
            for sharer in [host, previous_host] {
                uses.entry(sharer).and_modify(|its_use| its_use.shares = true);
            }
        }
    }
    let sharing = shared_span.map(|(from_ms, to_ms)| {
        let sharers = uses.iter().filter(|(_, its_use)| its_use.shares).map(|(&host, _)| host);
        Sharing { from_ms, to_ms, hosts: SomeHosts::first_of(sharers.collect(), limit) }
    });
    (SomeHosts::first_of(uses.into_keys().collect(), limit), sharing)
}
