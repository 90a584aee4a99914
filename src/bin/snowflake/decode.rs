//! `parse` and `range`, and which numbers can be IDs at all.

use std::io::Write;
use std::ops::RangeInclusive;

use serde_json::{Value, json};
use snowflake::id::{Codec, Layout, time};
use snowflake::os::now_ms;

use crate::Outcome;
use crate::input::{self, Block};
use crate::output::{self, Out, note, when};

pub const DAY_MS: u64 = 86_400_000;

/// The IDs that a log can hold by now. Byte counts, and Unix times up to microseconds, would decode to the
/// layout's first days, or to before 2010, when nobody made such IDs. Nanoseconds would decode to the future.
pub fn plausible(layout: &Layout) -> RangeInclusive<u64> {
    const YEAR_2010: u64 = 1_262_304_000_000;
    let now = now_ms();
    let first_days = (now.saturating_sub(layout.epoch) / 10).clamp(60_000, 30 * DAY_MS);
    let ids_at = |ms| layout.ids_of(layout.tick_at(ms).unwrap_or(0).min(layout.max_tick()));
    ids_at((layout.epoch + first_days).max(YEAR_2010)).0..=ids_at(now + DAY_MS).1
}

fn describe(id: u64, codec: &Codec) -> Value {
    let parts = codec.layout.split(id);
    let mut object = json!({
        "id": codec.text(id),
        "time": when(parts.unix_ms as u64),
        "unix_ms": parts.unix_ms,
        "node": parts.node,
        "datacenter": parts.datacenter,
        "machine": parts.machine,
        "worker": parts.worker,
        "sequence": parts.sequence,
    });
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| *value != -1));
    object
}

pub fn parse(ids: &[String], codec: Codec, json: bool, out: &mut Out) -> Outcome {
    note!("assuming layout {}, which counts from {}", codec.layout, time::format(codec.layout.epoch));
    let (mut well, mut latest) = (true, *plausible(&codec.layout).end());
    let mut print = |text: &[u8], out: &mut Out| match codec.parse(text) {
        Ok(id) => {
            if id > latest {
                note!("{} lies in the future: does it need another --layout?", codec.text(id));
                latest = u64::MAX;
            }
            output::line(&describe(id, &codec), json, out)
        }
        Err(error) => {
            well = false;
            out.flush().map(|()| note!("{error}"))
        }
    };
    if !ids.is_empty() && ids != ["-"] {
        ids.iter().try_for_each(|id| print(id.as_bytes(), out))?;
        return Ok(well);
    }
    let whole = input::read("-".as_ref(), false, |(Block::Lines(block) | Block::Overlong(block))| {
        let mut lines = input::lines(block).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        lines.try_for_each(|line| print(line, out))?;
        out.flush()
    })?;
    Ok(well && whole)
}

pub fn range(from: &str, to: &str, codec: Codec, json: bool, out: &mut Out) -> Outcome {
    let (lowest, highest) = codec.range(from, to)?;
    let span = |id| codec.layout.span(codec.layout.tick_of(id));
    let (from, to) = (span(lowest).0, span(highest).1);
    let (lowest, highest) = (codec.text(lowest), codec.text(highest));
    if json {
        writeln!(
            out,
            "{}",
            json!({ "lowest": lowest, "highest": highest, "from": when(from), "to": when(to) })
        )?;
    } else {
        note!("from {} to {}, in layout {}", time::format(from), time::format(to), codec.layout);
        writeln!(out, "{lowest} {highest}")?;
    }
    Ok(true)
}
