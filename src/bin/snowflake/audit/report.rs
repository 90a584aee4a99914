//! What the IDs show once they are sorted, which is by time.

use std::cmp::Reverse;

use serde_json::{Value, json};
use snowflake::id::time::DAY_MS;

use super::hosts::Hosts;
use super::nodes::{self, Node, SomeHosts};
use super::top::Top;
use super::{Logs, Record, Settings};
use crate::output::{note, when};

/// The most rows in the chart of traffic, and the length of its longest bar.
const CHART_ROWS: u64 = 16;
const CHART_WIDTH: usize = 40;

/// What `audit` prints, and whether that is a reason to fail.
pub struct Report {
    pub value: Value,
    pub has_findings: bool,
}

/// The first rows of a list, and how many it has in all.
struct List {
    total: usize,
    rows: Vec<Value>,
}

/// Makes the report. There must be a record.
pub fn make(mut logs: Logs, hosts: &Hosts, settings: &Settings) -> Report {
    let top = settings.top;
    logs.records.sort_unstable_by_key(|record| record.id);
    let duplicates = duplicates(&logs, top);
    let busiest_milliseconds = busiest_milliseconds(&logs, top);
    let traffic = traffic(&logs, !settings.json);
    // This comes last, because it changes the order of the records.
    let nodes = nodes::survey(&mut logs.records, &logs.codec.layout, hosts, top);
    let shared_nodes = shared_nodes(&nodes, hosts, top);
    let wrong_times = wrong_times(&logs, hosts, top);

    let value = json!({
        "layout": logs.codec.layout.to_string(),
        "ids": logs.records.len(),
        "inherited": logs.total(|counts| counts.inherited),
        "fallback": logs.total(|counts| counts.fallback),
        "skipped_lines": logs.total(|counts| counts.skipped),
        "unchecked_lines": logs.total(|counts| counts.unchecked),
        "host_count": hosts.all.len(),
        "duplicate_ids": duplicates.total,
        "duplicates": duplicates.rows,
        "shared_node_count": shared_nodes.total,
        "shared_nodes": shared_nodes.rows,
        "wrong_time_count": wrong_times.total,
        "wrong_times": wrong_times.rows,
        "busiest_milliseconds": busiest_milliseconds,
        "node_count": nodes.len(),
        "nodes": busiest_nodes(&nodes, hosts, top),
        "traffic": traffic,
    });
    Report { value, has_findings: duplicates.total + shared_nodes.total + wrong_times.total > 0 }
}

fn duplicates(logs: &Logs, top: usize) -> List {
    let mut list = List { total: 0, rows: Vec::new() };
    for copies in logs.records.chunk_by(|a, b| a.id == b.id).filter(|copies| copies.len() > 1) {
        list.total += 1;
        if list.rows.len() < top {
            let lines = Top::of(top, copies.iter().map(|copy| copy.line)).into_sorted();
            list.rows.push(json!({
                "id": logs.codec.text(copies[0].id),
                "time": when(logs.codec.layout.time_of(copies[0].id)),
                "copies": copies.len(),
                "at": Value::from_iter(lines.into_iter().map(|line| logs.place(line))),
            }));
        }
    }
    list
}

fn shared_nodes(nodes: &[Node], hosts: &Hosts, top: usize) -> List {
    let mut list = List { total: 0, rows: Vec::new() };
    let mut doubtful_host = None;
    for node in nodes {
        let Some(sharing) = &node.sharing else { continue };
        list.total += 1;
        if list.rows.len() < top {
            let row =
                json!({ "node": node.number, "from": when(sharing.from_ms), "to": when(sharing.to_ms) });
            list.rows.push(with_hosts(row, &sharing.hosts, hosts));
            let mut sharers = sharing.hosts.listed.iter().map(|&host| &hosts.all[host as usize]);
            doubtful_host = doubtful_host.or(sharers.find(|host| host.has_doubtful_name()));
        }
    }
    if let Some(host) = doubtful_host {
        note!("{} is taken for a machine; if it is not one, use --host-field or --host-per-file", host.name);
    }
    list
}

/// The first hosts that have wrong times.
fn wrong_times(logs: &Logs, hosts: &Hosts, top: usize) -> List {
    let findings = hosts.all.iter().enumerate().filter_map(|(number, host)| {
        let (ids, example) = host.times.finding()?;
        Some((number, ids, example))
    });
    let first = Top::of(top, findings);
    let total = first.offered();
    let rows = first.into_sorted().into_iter().map(|(number, ids, example)| {
        let host = &hosts.all[number];
        json!({
            "host": host.name,
            "ids": ids,
            "of": host.times.ids,
            "ahead_ms": example.ahead_ms,
            "at": logs.place(example.line),
        })
    });
    List { total, rows: rows.collect() }
}

/// The nodes with the most IDs, in the order of their numbers.
fn busiest_nodes(nodes: &[Node], hosts: &Hosts, top: usize) -> Value {
    let by_traffic = nodes.iter().enumerate().map(|(index, node)| (Reverse(node.ids), index));
    let mut busiest = Top::of(top, by_traffic).into_sorted();
    busiest.sort_unstable_by_key(|&(_, index)| index);
    let rows = busiest.into_iter().map(|(_, index)| {
        let node = &nodes[index];
        let row = json!({
            "node": node.number,
            "ids": node.ids,
            "peak": node.peak,
            "first": when(node.first_ms),
            "last": when(node.last_ms),
        });
        with_hosts(row, &node.hosts, hosts)
    });
    rows.collect()
}

fn with_hosts(mut row: Value, some: &SomeHosts, hosts: &Hosts) -> Value {
    row["hosts"] = some.listed.iter().map(|&host| hosts.all[host as usize].name.as_str()).collect();
    if some.more > 0 {
        row["more_hosts"] = some.more.into();
    }
    row
}

fn busiest_milliseconds(logs: &Logs, top: usize) -> Value {
    let layout = &logs.codec.layout;
    let ticks = logs.records.chunk_by(|a, b| layout.tick_of(a.id) == layout.tick_of(b.id));
    let busiest = Top::of(top, ticks.map(|records| (Reverse(records.len()), layout.time_of(records[0].id))));
    busiest
        .into_sorted()
        .into_iter()
        .map(|(Reverse(ids), ms)| json!({ "time": when(ms), "ids": ids }))
        .collect()
}

/// The IDs in each of a few round spans of time.
fn traffic(logs: &Logs, with_bars: bool) -> Value {
    let records = &logs.records;
    let time = |record: &Record| logs.codec.layout.time_of(record.id);
    let (first_ms, last_ms) = (time(&records[0]), time(&records[records.len() - 1]));
    let step_ms = chart_step_ms(first_ms, last_ms);
    let ids_before = |ms| records.partition_point(|record| time(record) < ms);

    let starts = (first_ms / step_ms..=last_ms / step_ms).map(|step| step * step_ms);
    let spans: Vec<_> =
        starts.map(|start| (start, ids_before(start + step_ms) - ids_before(start))).collect();
    let most_ids = spans.iter().map(|&(_, ids)| ids).max().unwrap_or(1);
    let rows = spans.into_iter().map(|(start, ids)| {
        let mut row = json!({ "from": when(start), "ids": ids });
        if with_bars {
            // This column has no heading.
            row[""] = "#".repeat((ids * CHART_WIDTH).div_ceil(most_ids)).into();
        }
        row
    });
    rows.collect()
}

/// The shortest round span that fits these times into the chart.
fn chart_step_ms(first_ms: u64, last_ms: u64) -> u64 {
    const ROUND_SECONDS: [u64; 14] = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200];
    let mut round_steps = [1, 10, 100].into_iter().chain(ROUND_SECONDS.map(|seconds| seconds * 1000));
    let whole_days = (last_ms - first_ms) / (CHART_ROWS - 1) / DAY_MS + 1;
    round_steps.find(|step| last_ms / step - first_ms / step < CHART_ROWS).unwrap_or(whole_days * DAY_MS)
}
