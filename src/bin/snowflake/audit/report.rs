//! What the IDs show once they are sorted, which is by time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use serde_json::{Value, json};

use super::{Audit, Host, Record};
use crate::decode::DAY_MS;
use crate::output::when;

/// A host that uses a node again this soon after another one did has not handed it over.
const AT_ONCE_MS: u64 = 60_000;
/// A host whose every ID is older than this has more than slow requests.
const STALE_MS: i64 = 60_000;

#[derive(Default)]
struct Node {
    ids: u64,
    first: u64,
    /// The time and the host of its latest ID.
    last: (u64, u32),
    /// Its IDs in that tick, and in its busiest one.
    burst: u64,
    peak: u64,
    /// When each host last used it, as of the latest change of host.
    hosts: BTreeMap<u32, u64>,
    /// From when to when each pair of hosts shared it.
    shared: BTreeMap<[u32; 2], (u64, u64)>,
}

impl Node {
    fn add(&mut self, ms: u64, host: u32) {
        let (last_ms, last_host) = std::mem::replace(&mut self.last, (ms, host));
        if self.ids == 0 {
            self.first = ms;
            self.hosts.insert(host, ms);
        } else if host != last_host {
            self.hosts.insert(last_host, last_ms);
            let returned = self.hosts.insert(host, ms).is_some_and(|left| ms - left <= AT_ONCE_MS);
            if returned || ms == last_ms {
                self.shared.entry([host.min(last_host), host.max(last_host)]).or_insert((last_ms, ms)).1 = ms;
            }
        }
        self.ids += 1;
        self.burst = if ms == last_ms { self.burst + 1 } else { 1 };
        self.peak = self.peak.max(self.burst);
    }
}

impl Host {
    /// Whether `next` starts where this file ends. Requests that span a rotation mix the IDs of the two, and
    /// workers do not all reopen the log in the same second.
    fn was_rotated_to(&self, next: &Self) -> bool {
        let ((start, end), (next_start, next_end)) = (self.logged, next.logged);
        self.is_file
            && next.is_file
            && start < next_start
            && end <= next_start.saturating_add(1000).min(next_end)
    }
}

impl Audit {
    /// The report, and whether it has no finding.
    pub(super) fn report(&self, top: usize, json: bool) -> (Value, bool) {
        let mut nodes: Vec<Node> = (0..1 << self.codec.layout.node_bits()).map(|_| Node::default()).collect();
        for record in &self.records {
            let parts = self.codec.layout.split(record.id);
            nodes[parts.node as usize].add(parts.unix_ms as u64, record.host);
        }
        let used = nodes.iter().enumerate().filter(|(_, node)| node.ids > 0);
        let rows = used.map(|(number, node)| {
            json!({
                "node": number,
                "ids": node.ids,
                "peak": node.peak,
                "first": when(node.first),
                "last": when(node.last.0),
                "hosts": self.names(node.hosts.keys()),
            })
        });
        let repeats = || self.records.chunk_by(|a, b| a.id == b.id).filter(|copies| copies.len() > 1);
        let (repeated, shared, wrong) = (repeats().count(), self.shared(&nodes), self.wrong_times());
        let clean = repeated + shared.len() + wrong.len() == 0;
        let report = json!({
            "layout": self.codec.layout.to_string(),
            "ids": self.records.len(),
            "inherited": self.inherited,
            "fallback": self.fallback,
            "skipped_lines": self.skipped,
            "duplicate_ids": repeated,
            "duplicates": Value::from_iter(repeats().take(top).map(|copies| self.duplicate(copies))),
            "shared_nodes": shared,
            "wrong_times": wrong,
            "busiest_milliseconds": self.busiest(top),
            "nodes": Value::from_iter(rows),
            "traffic": self.traffic(!json),
        });
        (report, clean)
    }

    fn time(&self, record: &Record) -> u64 {
        self.codec.layout.split(record.id).unix_ms as u64
    }

    fn names<'a>(&self, hosts: impl IntoIterator<Item = &'a u32>) -> Value {
        hosts.into_iter().map(|&host| self.hosts[host as usize].name.as_str()).collect()
    }

    fn place(&self, line: u32) -> String {
        let (name, before) = &self.files[self.files.partition_point(|(_, before)| *before < line) - 1];
        format!("{name}:{}", line - before)
    }

    fn duplicate(&self, copies: &[Record]) -> Value {
        let mut lines: Vec<_> = copies.iter().map(|copy| copy.line).collect();
        lines.sort_unstable();
        json!({
            "id": self.codec.text(copies[0].id),
            "time": when(self.time(&copies[0])),
            "copies": copies.len(),
            "at": Value::from_iter(lines.iter().take(4).map(|&line| self.place(line))),
        })
    }

    fn shared(&self, nodes: &[Node]) -> Vec<Value> {
        let mut rows = Vec::new();
        for (number, node) in nodes.iter().enumerate() {
            for (pair, &(from, to)) in &node.shared {
                let [a, b] = pair.map(|host| &self.hosts[host as usize]);
                if !a.was_rotated_to(b) && !b.was_rotated_to(a) {
                    rows.push(json!({ "node": number, "from": when(from), "to": when(to), "hosts": self.names(pair) }));
                }
            }
        }
        rows
    }

    fn wrong_times(&self) -> Vec<Value> {
        let row = |host: &Host| {
            let stale = host.freshest.filter(|(ahead, _)| host.ids > 1 && *ahead < -STALE_MS);
            let (ids, (ahead, line)) =
                stale.map_or((host.wrong, host.worst), |freshest| (host.ids, freshest));
            (ids > 0).then(|| {
                json!({ "host": host.name, "ids": ids, "of": host.ids, "ahead_ms": ahead, "at": self.place(line) })
            })
        };
        self.hosts.iter().filter_map(row).collect()
    }

    fn busiest(&self, top: usize) -> Value {
        let (tick, mut best) = (|record: &Record| self.codec.layout.tick_of(record.id), BinaryHeap::new());
        for ids in self.records.chunk_by(|a, b| tick(a) == tick(b)) {
            let entry = (Reverse(ids.len()), self.time(&ids[0]));
            if best.len() < top {
                best.push(entry);
            } else if let Some(mut least) = best.peek_mut().filter(|least| entry < **least) {
                *least = entry;
            }
        }
        best.into_sorted_vec().iter().map(|(ids, ms)| json!({ "time": when(*ms), "ids": ids.0 })).collect()
    }

    /// The IDs in each of at most 16 round spans of time.
    fn traffic(&self, with_bars: bool) -> Value {
        let (first, last) = (self.time(&self.records[0]), self.time(&self.records[self.records.len() - 1]));
        let seconds =
            [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200].map(|s| s * 1000);
        let step = ([1, 10, 100].into_iter().chain(seconds))
            .find(|step| last / step - first / step < 16)
            .unwrap_or(((last - first) / 15 / DAY_MS + 1) * DAY_MS);
        let before = |ms| self.records.partition_point(|record| self.time(record) < ms);
        let starts = (first / step..=last / step).map(|span| span * step);
        let spans: Vec<_> = starts.map(|start| (start, before(start + step) - before(start))).collect();
        let most = spans.iter().fold(1, |most, (_, ids)| most.max(*ids));
        let row = |&(start, ids): &(u64, usize)| {
            let mut row = json!({ "from": when(start), "ids": ids });
            if with_bars {
                row[""] = "#".repeat((ids * 40).div_ceil(most)).into();
            }
            row
        };
        spans.iter().map(row).collect()
    }
}
