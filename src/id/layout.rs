//! Which bits of an ID hold what.

use std::fmt;

use super::time;
use crate::error::{Result, ensure};
use crate::options::Options;

/// From the top bit down: time, datacenter, machine, worker, sequence. The middle three are the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub epoch: u64,
    pub tick_ms: u64,
    pub time_bits: u32,
    pub datacenter_bits: u32,
    pub machine_bits: u32,
    pub worker_bits: u32,
    pub sequence_bits: u32,
    /// Sonyflake alone puts the node below the sequence.
    node_last: bool,
}

/// What an ID holds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts {
    pub id: i64,
    /// The start of the ID's tick, in Unix milliseconds.
    pub unix_ms: i64,
    /// Datacenter, machine and worker together.
    pub node: i32,
    /// -1 if the layout has none.
    pub datacenter: i32,
    pub machine: i32,
    pub worker: i32,
    pub sequence: i32,
}

const fn named(
    epoch: u64,
    time_bits: u32,
    machine_bits: u32,
    worker_bits: u32,
    sequence_bits: u32,
) -> Layout {
    let (tick_ms, datacenter_bits, node_last) = (1, 0, false);
    Layout { epoch, tick_ms, time_bits, datacenter_bits, machine_bits, worker_bits, sequence_bits, node_last }
}

const fn mask(bits: u32) -> u64 {
    (1 << bits) - 1
}

const YEAR_2020: u64 = 1_577_836_800_000;
const MASTODON: Layout = named(0, 47, 0, 0, 16);

impl Layout {
    pub const DEFAULT: Self = named(YEAR_2020, 41, 5, 5, 12);
    pub const FLEET: Self = named(YEAR_2020, 41, 10, 0, 12);

    /// Discord, Instagram and Mastodon use all 64 bits. Their top bit stays 0 until 2084, 2046 and 6429.
    pub const NAMED: [(&str, Self); 8] = [
        ("default", Self::DEFAULT),
        ("fleet", Self::FLEET),
        ("js53", named(YEAR_2020, 41, 5, 0, 7)),
        ("twitter", named(1_288_834_974_657, 41, 5, 5, 12)),
        ("discord", named(1_420_070_400_000, 41, 5, 5, 12)),
        ("instagram", named(1_314_220_021_721, 40, 13, 0, 10)),
        ("mastodon", MASTODON),
        ("sonyflake", Self { tick_ms: 10, node_last: true, ..named(1_409_529_600_000, 39, 16, 0, 8) }),
    ];

    pub const OPTIONS: &[&str] = &[
        "layout",
        "layout.base",
        "layout.epoch",
        "layout.tick_ms",
        "layout.time_bits",
        "layout.datacenter_bits",
        "layout.machine_bits",
        "layout.worker_bits",
        "layout.sequence_bits",
    ];

    /// The layout that `options` describe. What they leave out comes from their base, or else from `default`.
    pub fn from_options(options: &Options, default: Self, now_ms: u64) -> Result<Self> {
        let base = options.choice("layout", &Self::NAMED)?;
        let base = options.choice("layout.base", &Self::NAMED)?.or(base).unwrap_or(default);
        let bits = |field, low, high| -> Result<_> {
            Ok(options.number(&format!("layout.{field}_bits"), low..=high)?.map(|bits| bits as u32))
        };
        let node = [bits("datacenter", 0, 16)?, bits("machine", 0, 16)?, bits("worker", 0, 16)?];
        let mut layout = Self {
            epoch: options.text("layout.epoch").map_or(Ok(base.epoch), |text| read_epoch(text, now_ms))?,
            tick_ms: options.number("layout.tick_ms", 1..=1000)?.unwrap_or(base.tick_ms),
            time_bits: bits("time", 1, 62)?.unwrap_or(base.time_bits),
            datacenter_bits: node[0].unwrap_or(base.datacenter_bits),
            machine_bits: node[1].unwrap_or(base.machine_bits),
            worker_bits: node[2].unwrap_or(base.worker_bits),
            sequence_bits: bits("sequence", 1, 30)?.unwrap_or(base.sequence_bits),
            node_last: base.node_last,
        };
        // Widths that fill the node and leave no room for the base's other fields are the whole node.
        if layout.check_widths().is_err() && node.iter().flatten().sum::<u32>() >= base.node_bits() {
            [layout.datacenter_bits, layout.machine_bits, layout.worker_bits] =
                node.map(|bits| bits.unwrap_or(0));
        }
        layout.check_widths()?;
        Ok(layout)
    }

    fn check_widths(&self) -> Result<()> {
        let Self { time_bits, datacenter_bits, machine_bits, worker_bits, sequence_bits, .. } = self;
        let (node, total) = (self.node_bits(), time_bits + self.low_bits());
        let split = format!("{datacenter_bits} datacenter + {machine_bits} machine + {worker_bits} worker");
        ensure!(node <= 16, InvalidArgument, "layout has {node} node bits ({split}): at most 16 fit");
        ensure!(
            total <= 63,
            InvalidArgument,
            "layout has {total} bits ({time_bits} time + {split} + {sequence_bits} sequence): at most 63 fit"
        );
        Ok(())
    }

    /// Mastodon has no node and Sonyflake orders its fields differently, so neither can keep the promises.
    pub fn decodes_only(&self) -> bool {
        self.node_last || *self == MASTODON
    }

    pub const fn node_bits(&self) -> u32 {
        self.datacenter_bits + self.machine_bits + self.worker_bits
    }

    const fn low_bits(&self) -> u32 {
        self.node_bits() + self.sequence_bits
    }

    pub fn max_sequence(&self) -> u64 {
        mask(self.sequence_bits)
    }

    /// The last tick that fits the time field and that RFC 3339 can write.
    pub const fn max_tick(&self) -> u64 {
        let (field, writable) = (mask(self.time_bits), (time::MAX_MS - self.epoch) / self.tick_ms);
        if field < writable { field } else { writable }
    }

    /// The tick that holds `unix_ms`, which may be past the last one. None before the epoch.
    pub fn tick_at(&self, unix_ms: u64) -> Option<u64> {
        Some(unix_ms.checked_sub(self.epoch)? / self.tick_ms)
    }

    /// The first and last millisecond of a tick.
    pub fn span(&self, tick: u64) -> (u64, u64) {
        let start = self.epoch + tick * self.tick_ms;
        (start, start + self.tick_ms - 1)
    }

    pub fn tick_of(&self, id: u64) -> u64 {
        id >> self.low_bits()
    }

    /// The lowest and highest ID of a tick.
    pub const fn ids_of(&self, tick: u64) -> (u64, u64) {
        let lowest = tick << self.low_bits();
        (lowest, lowest | mask(self.low_bits()))
    }

    pub fn join(&self, tick: u64, node: u64, sequence: u64) -> u64 {
        (tick << self.node_bits() | node) << self.sequence_bits | sequence
    }

    #[inline]
    pub fn split(&self, id: u64) -> Parts {
        let (node_shift, sequence_shift) =
            if self.node_last { (0, self.node_bits()) } else { (self.sequence_bits, 0) };
        let node = id >> node_shift & mask(self.node_bits());
        let datacenter = node >> (self.machine_bits + self.worker_bits);
        Parts {
            id: id as i64,
            unix_ms: self.span(self.tick_of(id)).0 as i64,
            node: node as i32,
            datacenter: if self.datacenter_bits == 0 { -1 } else { datacenter as i32 },
            machine: (node >> self.worker_bits & mask(self.machine_bits)) as i32,
            worker: (node & mask(self.worker_bits)) as i32,
            sequence: (id >> sequence_shift & self.max_sequence()) as i32,
        }
    }

    /// Names the ID space: layouts that differ only in how they split the node can make the same IDs.
    pub fn space(&self) -> String {
        format!(
            "{}-{}-{}-{}-{}",
            self.epoch,
            self.tick_ms,
            self.time_bits,
            self.node_bits(),
            self.sequence_bits
        )
    }

    /// A layout of the space that [`Self::space`] named.
    pub fn from_space(space: &str) -> Option<Self> {
        let fields = ["epoch", "tick_ms", "time_bits", "machine_bits", "sequence_bits", "worker_bits"];
        let options = fields.iter().map(|field| format!("layout.{field}")).zip(space.split('-').chain(["0"]));
        let layout = Self::from_options(&options.collect(), Self::DEFAULT, time::MAX_MS).ok()?;
        (layout.space() == space).then_some(layout)
    }

    /// Every field, as a Redis pool records it.
    pub fn fields(&self) -> String {
        format!(
            "epoch={},tick_ms={},time_bits={},datacenter_bits={},machine_bits={},worker_bits={},sequence_bits={}",
            self.epoch,
            self.tick_ms,
            self.time_bits,
            self.datacenter_bits,
            self.machine_bits,
            self.worker_bits,
            self.sequence_bits
        )
    }
}

/// The layout's name, or its fields if it has none.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match Self::NAMED.iter().find(|(_, layout)| layout == self) {
            Some((name, _)) => f.write_str(name),
            None => f.write_str(&self.fields()),
        }
    }
}

fn read_epoch(text: &str, now_ms: u64) -> Result<u64> {
    let epoch = time::parse("layout.epoch", text)?;
    ensure!(epoch >= 0, InvalidArgument, "layout.epoch {text} is before 1970");
    let epoch = epoch as u64;
    // As milliseconds, any Unix time in seconds falls before March 1973.
    let seconds = (1..100_000_000_000).contains(&epoch);
    ensure!(
        !seconds,
        InvalidArgument,
        "layout.epoch {text} looks like seconds: give milliseconds, or a date"
    );
    ensure!(epoch <= now_ms.min(time::MAX_MS), InvalidArgument, "layout.epoch {text} is in the future");
    Ok(epoch)
}
