//! `audit`: gathers the IDs of access logs, and checks each against the time of its line.

mod line;
mod report;

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use snowflake::id::Codec;

use crate::Outcome;
use crate::decode::{DAY_MS, plausible};
use crate::input::{self, Block};
use crate::output::{self, Out, note};
use line::{Entry, Parser};

pub const FORMATS: &str = "the snowflake log format, or nginx's combined format with $snowflake_id appended \
                           (and then $snowflake_source, if IDs are inherited)";

/// How far an ID's time may lie outside its request. It covers `$time_local`, which has whole seconds.
const SLACK_MS: i64 = 2000;

/// An ID that a host made. These 16 bytes are all that is kept of a line.
#[derive(Clone, Copy)]
struct Record {
    id: u64,
    host: u32,
    /// Counted through all the files.
    line: u32,
}

/// A host that the lines name, or else a file.
#[derive(Default)]
struct Host {
    name: String,
    is_file: bool,
    ids: u64,
    /// The earliest and latest time in its log.
    logged: (i64, i64),
    /// How many IDs lie outside their request. The worst one: by how many ms it is ahead, and its line.
    wrong: u64,
    worst: (i64, u32),
    /// The same for the freshest ID, among lines that do not say when their request began.
    freshest: Option<(i64, u32)>,
}

#[derive(Default)]
struct Audit {
    codec: Codec,
    records: Vec<Record>,
    hosts: Vec<Host>,
    host_numbers: HashMap<Vec<u8>, u32, fnv::FnvBuildHasher>,
    /// Each file's name, and the number of lines before it.
    files: Vec<(String, u32)>,
    lines: u32,
    inherited: u64,
    fallback: u64,
    skipped: u64,
}

pub fn run(files: &[PathBuf], codec: Codec, top: usize, json: bool, out: &mut Out) -> Outcome {
    let mut audit = Audit { codec, ..Audit::default() };
    let mut whole = true;
    for path in files {
        whole &= audit.read(path)?;
    }
    if audit.records.is_empty() {
        let Audit { lines, inherited, fallback, .. } = audit;
        return Err(format!(
            "no IDs made by these hosts in {lines} lines ({inherited} inherited, {fallback} fallback): check \
             --layout ({}) and --format ({}); audit reads {FORMATS}",
            codec.layout, codec.format
        )
        .into());
    }
    audit.records.sort_unstable_by_key(|record| record.id);
    let (report, clean) = audit.report(top, json);
    output::unless_closed(output::report(&report, json, out))?;
    Ok(clean && whole)
}

impl Audit {
    fn read(&mut self, path: &Path) -> io::Result<bool> {
        let (name, before) = (input::name(path), self.lines);
        self.files.push((name.clone(), before));
        let (mut parser, plausible) = (Parser::new(), plausible(&self.codec.layout));
        let (mut skipped, mut first_skipped) = (0, None);
        let whole = input::read(path, true, |block| {
            let block = match block {
                Block::Lines(lines) => lines,
                Block::Overlong(piece) if piece.ends_with(b"\n") => b"\n",
                Block::Overlong(_) => b"",
            };
            for line in input::lines(block) {
                self.lines =
                    self.lines.checked_add(1).ok_or_else(|| io::Error::other("over 4 billion lines"))?;
                let maybe_cut = line.last().is_some_and(u8::is_ascii_alphanumeric);
                if parser.parse(line).and_then(|entry| self.add(&entry, &plausible, maybe_cut)).is_none() {
                    skipped += 1;
                    first_skipped.get_or_insert(self.lines - before);
                }
            }
            Ok(())
        })?;
        if let Some(first) = first_skipped {
            note!(
                "{name}: skipped {skipped} of {} lines with no ID, first line {first}",
                self.lines - before
            );
        }
        self.skipped += skipped;
        Ok(whole)
    }

    /// None if the line holds no ID.
    fn add(&mut self, entry: &Entry, plausible: &RangeInclusive<u64>, maybe_cut: bool) -> Option<()> {
        match entry.source {
            Some(b"inherited") => self.inherited += 1,
            Some(b"fallback") => self.fallback += 1,
            Some(_) => self.add_made(self.codec.read(entry.id)?, entry),
            None => {
                // With nothing to vouch for it, a small number is a size, and an old one at the very end of
                // the file is the front of an ID.
                let id = self.codec.read(entry.id).filter(|id| id >= plausible.start())?;
                let age = entry.ended.map_or(0, |ended| ended - self.codec.layout.split(id).unix_ms);
                (!maybe_cut || age < DAY_MS as i64).then(|| self.add_made(id, entry))?;
            }
        }
        Some(())
    }

    fn add_made(&mut self, id: u64, entry: &Entry) {
        let (number, line) = (self.host_number(entry.host), self.lines);
        self.records.push(Record { id, host: number, line });
        let host = &mut self.hosts[number as usize];
        host.ids += 1;

        let Some(ended) = entry.ended else { return };
        host.logged = (host.logged.0.min(ended), host.logged.1.max(ended));
        let made = self.codec.layout.split(id).unix_ms;
        let ahead = made - made.clamp(entry.began.unwrap_or(i64::MIN), ended);
        if ahead.abs() > SLACK_MS {
            host.wrong += 1;
            host.worst = if ahead.abs() > host.worst.0.abs() { (ahead, line) } else { host.worst };
        }
        if entry.began.is_none() {
            host.freshest = host.freshest.max(Some((made - ended, line)));
        }
    }

    fn host_number(&mut self, named: Option<&[u8]>) -> u32 {
        let name = named.unwrap_or(self.files[self.files.len() - 1].0.as_bytes());
        // Comparing with the last line's host is much cheaper than hashing.
        let last = self.records.last().map(|record| record.host);
        let last = last.filter(|&last| self.hosts[last as usize].name.as_bytes() == name);
        last.or_else(|| self.host_numbers.get(name).copied()).unwrap_or_else(|| {
            self.host_numbers.insert(name.to_vec(), self.hosts.len() as u32);
            self.hosts.push(Host {
                name: String::from_utf8_lossy(name).into(),
                is_file: named.is_none(),
                logged: (i64::MAX, i64::MIN),
                ..Host::default()
            });
            self.hosts.len() as u32 - 1
        })
    }
}
