//! Reads the IDs that server.lua sends, and takes them apart.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::time::Duration;

use super::http;

/// What decides the value of an ID. Layouts that differ only in `time_bits` or in the split of the node
/// have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub epoch: u64,
    pub tick_ms: u64,
    pub node_bits: u32,
    pub sequence_bits: u32,
}

impl Space {
    /// Of the layouts `default` and `fleet`.
    pub const DEFAULT: Self = Self { epoch: 1_577_836_800_000, tick_ms: 1, node_bits: 10, sequence_bits: 12 };
    pub const JS53: Self = Self { node_bits: 5, sequence_bits: 7, ..Self::DEFAULT };

    pub fn sequence(&self, id: u64) -> u64 {
        id % (1 << self.sequence_bits)
    }

    pub fn node(&self, id: u64) -> u64 {
        (id >> self.sequence_bits) % (1 << self.node_bits)
    }

    pub fn unix_ms(&self, id: u64) -> u64 {
        self.epoch + (id >> (self.node_bits + self.sequence_bits)) * self.tick_ms
    }
}

impl Default for Space {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// A line of an answer: an ID, or a refusal's code and message.
pub type Line = Result<u64, String>;

/// An answer being read.
pub struct Ids {
    /// The worker that gives it.
    pub pid: i32,
    parse: fn(&str) -> u64,
    reader: BufReader<TcpStream>,
    line: String,
}

impl Iterator for Ids {
    type Item = Line;

    fn next(&mut self) -> Option<Line> {
        self.line.clear();
        self.reader.read_line(&mut self.line).ok()?;
        // A worker that is killed leaves half a line.
        let line = self.line.strip_suffix('\n')?;
        match line.strip_prefix("! ") {
            Some(refusal) => Some(Err(refusal.into())),
            None => Some(Ok((self.parse)(line))),
        }
    }
}

fn parse_base32(text: &str) -> u64 {
    let value = |symbol| "0123456789ABCDEFGHJKMNPQRSTVWXYZ".find(symbol).unwrap() as u64;
    text.chars().fold(0, |id, symbol| id * 32 + value(symbol))
}

/// The function that reads an ID in `format`.
pub fn parser(format: &str) -> fn(&str) -> u64 {
    match format {
        "hex" => |text| u64::from_str_radix(text, 16).unwrap(),
        "base32" => parse_base32,
        _ => |text| text.parse().unwrap(),
    }
}

/// Asks for `bursts` times `count` IDs, by `next_ids` if `batch` and else by `next_id`. None if nobody answers.
pub fn ids(port: u16, bursts: u64, count: u64, batch: bool) -> Option<Ids> {
    paced_ids(port, bursts, count, batch, 2)
}

/// The same, with a pause of `pause_ms` after each burst.
pub fn paced_ids(port: u16, bursts: u64, count: u64, batch: bool, pause_ms: u64) -> Option<Ids> {
    let path = format!("/ids?bursts={bursts}&count={count}&batch={batch}&pause_ms={pause_ms}");
    let (_, mut reader) = http::open(port, &path, &[], Duration::from_secs(60))?;
    let mut line = String::new();
    reader.read_line(&mut line).ok()?;
    let (pid, format) = line.strip_prefix("pid ")?.strip_suffix('\n')?.split_once(' ')?;
    Some(Ids { pid: pid.parse().unwrap(), parse: parser(format), reader, line })
}
