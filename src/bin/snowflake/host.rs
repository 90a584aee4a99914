//! `next`, `status` and `reset`: the commands that touch this host's state.

use std::io::Write;
use std::path::Path;

use clap::Args;
use serde_json::{Map, Value, json};
use snowflake::error::Error;
use snowflake::host::inspect::{self, Found};
use snowflake::id::{Layout, time};
use snowflake::options::Options;
use snowflake::stats::{self, Stats};
use snowflake::{Generator, os};

use crate::output::{self, Out, note};
use crate::pool::PoolArgs;
use crate::{CodecArgs, Outcome, usage};

#[derive(Args)]
struct Runtime {
    /// The folder of the shared state
    #[arg(long = "runtime-dir", value_name = "DIR", default_value = snowflake::host::RUNTIME_DIR)]
    dir: String,
}

#[derive(Args)]
pub struct Next {
    /// Machine and worker together. No other host, and no other user of this one, may use it
    #[arg(long, value_name = "N")]
    node: u64,
    /// How many IDs to make
    #[arg(short = 'n', long, default_value_t = 1)]
    count: u64,
    #[command(flatten)]
    codec: CodecArgs,
    #[command(flatten)]
    runtime: Runtime,
    /// The folder of the mark, or "false" for none [default: /var/lib/snowflake, else /var/tmp]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<String>,
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    pool: PoolArgs,
    /// Print one JSON object for each state file, then one for the pool
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Reset {
    /// Do it, although IDs may then repeat. Without this, only show the time at risk
    #[arg(long)]
    force: bool,
    /// Only the state of this layout [default: all]
    #[arg(long)]
    layout: Option<String>,
    #[command(flatten)]
    runtime: Runtime,
}

impl Next {
    pub fn run(self, out: &mut Out) -> Outcome {
        let more = [
            ("node_id", Some(self.node.to_string())),
            ("runtime_dir", Some(self.runtime.dir.clone())),
            ("state_dir", self.state_dir),
        ];
        next(&self.codec.options(more), self.runtime.dir.as_ref(), self.count, out)
    }
}

impl Status {
    pub fn run(self, out: &mut Out) -> Outcome {
        let well = status(self.runtime.dir.as_ref(), self.json, out)?;
        // A pool can be asked about from a host that has no state.
        if self.pool.names_a_pool() { self.pool.show(self.json, out) } else { Ok(well) }
    }
}

impl Reset {
    pub fn run(self, out: &mut Out) -> Outcome {
        let layout = self.layout;
        let only = layout.is_some().then(|| CodecArgs { layout, format: None }.read()).transpose()?;
        reset(self.runtime.dir.as_ref(), only.map(|codec| codec.layout), self.force, out)
    }
}

fn next(options: &Options, runtime_dir: &Path, count: u64, out: &mut Out) -> Outcome {
    let generator = Generator::new(options)?;
    generator.start()?;
    let codec = generator.codec();
    let apart = |found: &&Found| found.uid != os::uid() && found.layout.space() == codec.layout.space();
    if let Some(Found { uid, .. }) = inspect::find(runtime_dir)?.iter().find(apart) {
        note!(
            "user {uid} has counters of its own: IDs can repeat if it uses this node, unless you run as it"
        );
    }
    let mut batch = [0; 1024];
    for done in (0..count).step_by(batch.len()) {
        let ids = &mut batch[..(count - done).min(1024) as usize];
        generator.fill(ids)?;
        ids.iter().try_for_each(|&id| writeln!(out, "{}", codec.text(id as u64)))?;
    }
    Ok(true)
}

/// Does `work` on each state file. One that fails does not stop the others.
fn each_state(runtime_dir: &Path, only: Option<Layout>, mut work: impl FnMut(&Found) -> Outcome) -> Outcome {
    let mut found = inspect::find(runtime_dir)?;
    found.retain(|found| only.is_none_or(|layout| layout.space() == found.layout.space()));
    if found.is_empty() {
        note!(
            "no state in {}: run as the workers' user or as root, with their --runtime-dir",
            runtime_dir.display()
        );
    }
    let mut well = !found.is_empty();
    for found in &found {
        well &= work(found)
            .or_else(|error| error.downcast::<Error>().map(|error| note!("{error}")).map(|()| false))?;
    }
    Ok(well)
}

fn figures(stats: Stats) -> Map<String, Value> {
    let value = |value| match value {
        stats::Value::Flag(flag) => Value::from(flag),
        stats::Value::Number(number) => number.into(),
        stats::Value::Text(text) => text.into(),
    };
    stats.0.into_iter().map(|(name, figure)| (name.replace("lease.", ""), value(figure))).collect()
}

fn status(runtime_dir: &Path, json: bool, out: &mut Out) -> Outcome {
    each_state(runtime_dir, None, |found| {
        let (host, leases) = found.stats()?;
        let mut state = json!({ "state": found.path.to_string_lossy(), "uid": found.uid });
        let shown = |(name, value): &(String, Value)| json || !name.starts_with("errors.") || *value != 0;
        figures(host).into_iter().filter(shown).for_each(|(name, value)| state[name] = value);
        state["leases"] = leases.into_iter().map(figures).collect();
        output::report(&state, json, out)?;
        Ok(true)
    })
}

fn reset(runtime_dir: &Path, only: Option<Layout>, force: bool, out: &mut Out) -> Outcome {
    let well = each_state(runtime_dir, only, |found| {
        let risk = found.ahead()?.map_or("no time ahead is at risk".into(), |(from, to)| {
            format!("IDs from {} to {} may repeat earlier ones", time::format(from), time::format(to))
        });
        if force {
            found.reset()?;
        }
        writeln!(out, "{} {}: {risk}", if force { "reset" } else { "would reset" }, found.path.display())?;
        Ok(true)
    })?;
    out.flush()?;
    if force { Ok(well) } else { Err(usage("nothing was changed: add --force, once the clock is right")) }
}
