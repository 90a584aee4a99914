//! `next`, `status` and `reset`: the commands that touch this host's state.

use std::io::Write;
use std::path::Path;

use serde_json::{Map, Value, json};
use snowflake::error::{Error, Status};
use snowflake::host::inspect::{self, Found};
use snowflake::id::{Layout, time};
use snowflake::options::Options;
use snowflake::stats::{self, Stats};
use snowflake::{Generator, os};

use crate::Outcome;
use crate::output::{self, Out, note};

pub fn next(options: &Options, runtime_dir: &Path, count: u64, out: &mut Out) -> Outcome {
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

pub fn status(runtime_dir: &Path, json: bool, out: &mut Out) -> Outcome {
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

#[cfg(feature = "redis")]
pub fn holders(options: &Options, json: bool, out: &mut Out) -> Outcome {
    use output::when;
    use snowflake::lease::{Config, pool::Pool};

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
pub fn holders(_: &Options, _: bool, _: &mut Out) -> Outcome {
    Err(usage("--redis needs a build with the Cargo feature \"redis\""))
}

pub fn reset(runtime_dir: &Path, only: Option<Layout>, force: bool, out: &mut Out) -> Outcome {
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

fn usage(message: &str) -> Box<dyn std::error::Error> {
    Error { status: Status::InvalidArgument, message: message.into() }.into()
}
