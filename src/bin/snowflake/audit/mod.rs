//! `audit`: gathers the IDs of access logs, and reports what they show.

mod hosts;
mod line;
mod nodes;
mod report;
mod times;
mod top;

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use snowflake::id::Codec;

use crate::Outcome;
use crate::input::{self, Block, Progress};
use crate::output::{self, Out, note};
use hosts::Origins;
use line::{FieldNames, HostNames, LineReader, Reading};

/// What `audit` reads, for its help and its messages.
pub const FORMATS: &str = "the snowflake log format, nginx's combined format with $snowflake_id added (and then \
                           $snowflake_source, if IDs are inherited), and any JSON log with --id-field";

/// The options of `audit`.
#[derive(Args)]
pub struct Settings {
    #[command(flatten)]
    fields: FieldNames,
    /// Count each file as one host, whatever its lines say
    #[arg(long, conflicts_with = "host")]
    host_per_file: bool,
    /// The most entries in each list
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

/// An ID that a host made. These 16 bytes are all that is kept of a line.
#[derive(Clone, Copy)]
struct Record {
    id: u64,
    /// See [`Origins`].
    origin: u32,
    /// Counted through all the files.
    line: u32,
}

/// How many lines of each kind there were.
#[derive(Clone, Copy, Default)]
struct Counts {
    lines: u32,
    made: u64,
    inherited: u64,
    fallback: u64,
    /// Lines with no ID, and unchecked ones.
    skipped: u64,
    /// Requests with an ID that could not be read.
    unchecked: u64,
}

/// A file that was read.
struct LogFile {
    name: String,
    /// How many lines the files before it had.
    lines_before: u32,
    counts: Counts,
    is_blank: bool,
    first_skipped: Option<u32>,
    /// The line, and why it could not be read.
    first_unchecked: Option<(u32, &'static str)>,
}

/// All that is kept of the files.
struct Logs {
    codec: Codec,
    records: Vec<Record>,
    files: Vec<LogFile>,
}

/// Audits the files together. All is well only if there is no finding, and every request was checked.
pub fn run(paths: &[PathBuf], codec: Codec, settings: Settings, out: &mut Out) -> Outcome {
    let mut logs = Logs { codec, records: Vec::new(), files: Vec::new() };
    let mut origins = Origins::default();
    let mut all_checked = true;
    for path in paths {
        all_checked &= logs.read(path, &settings, &mut origins)?;
    }
    if logs.records.is_empty() {
        let (lines, inherited, fallback) = (
            logs.total(|counts| counts.lines.into()),
            logs.total(|counts| counts.inherited),
            logs.total(|counts| counts.fallback),
        );
        return Err(format!(
            "no IDs made by these hosts in {lines} lines ({inherited} inherited, {fallback} fallback): check \
             --layout ({}) and --format ({}); audit reads {FORMATS}",
            codec.layout, codec.format
        )
        .into());
    }
    let report = report::make(logs, &origins.into_hosts(), &settings);
    output::unless_closed(output::report(&report.value, settings.json, out))?;
    Ok(all_checked && !report.has_findings)
}

impl Logs {
    /// Reads one more file. False if some of it could not be checked, which has been reported.
    fn read(&mut self, path: &Path, settings: &Settings, origins: &mut Origins) -> io::Result<bool> {
        let lines_before = self.files.last().map_or(0, |file| file.lines_before + file.counts.lines);
        let mut file = LogFile::new(input::name(path), lines_before);
        let mut reader = LineReader::new(self.codec, &settings.fields);
        let no_names = HostNames::default();
        let mut overlong_line = Reading::NoId;
        origins.start_file(&file.name);

        let read_to_end = input::read(path, Progress::Shown, |block| {
            match block {
                Block::Lines(lines) => {
                    file.is_blank = file.is_blank && lines.trim_ascii().is_empty();
                    for line in input::lines(lines) {
                        let reading = reader.read(line);
                        let number = file.add_line(reading)?;
                        if let Reading::Made { id, time } = reading {
                            let origin = origins.number(if settings.host_per_file {
                                &no_names
                            } else {
                                &reader.names
                            });
                            origins.times(origin).add(self.codec.layout.time_of(id) as i64, time, number);
                            self.keep(Record { id, origin, line: number })?;
                        }
                    }
                }
                Block::Overlong(piece) => {
                    file.is_blank = false;
                    if reader.explain_unread(piece) != Reading::NoId {
                        overlong_line = Reading::Unchecked("it is longer than 4 MiB");
                    }
                    if piece.ends_with(b"\n") {
                        file.add_line(std::mem::replace(&mut overlong_line, Reading::NoId))?;
                    }
                }
            }
            Ok(())
        })?;
        if let Some(leftover) = reader.finish() {
            file.count(leftover);
        }
        origins.finish_file();
        let all_checked = file.report_unread();
        self.files.push(file);
        Ok(read_to_end && all_checked)
    }

    #[inline]
    fn keep(&mut self, record: Record) -> io::Result<()> {
        // Growing by doubling would ask for twice the memory that the records need.
        if self.records.len() == self.records.capacity() {
            let more = (self.records.len() / 32).max(1 << 16);
            self.records.try_reserve_exact(more).map_err(|_| {
                io::Error::other(format!(
                    "out of memory after {} IDs: each takes 16 bytes",
                    self.records.len()
                ))
            })?;
        }
        self.records.push(record);
        Ok(())
    }

    fn total(&self, count: impl Fn(&Counts) -> u64) -> u64 {
        self.files.iter().map(|file| count(&file.counts)).sum()
    }

    /// `FILE:LINE` for a line that is counted through all the files.
    fn place(&self, line: u32) -> String {
        let file = &self.files[self.files.partition_point(|file| file.lines_before < line) - 1];
        format!("{}:{}", file.name, line - file.lines_before)
    }
}

impl LogFile {
    fn new(name: String, lines_before: u32) -> Self {
        Self {
            name,
            lines_before,
            counts: Counts::default(),
            is_blank: true,
            first_skipped: None,
            first_unchecked: None,
        }
    }

    /// Counts one more line, and returns its number through all the files.
    #[inline]
    fn add_line(&mut self, reading: Reading) -> io::Result<u32> {
        let number = (self.lines_before + self.counts.lines).checked_add(1);
        let number = number.ok_or_else(|| io::Error::other("over 4 billion lines"))?;
        self.counts.lines += 1;
        self.count(reading);
        Ok(number)
    }

    #[inline]
    fn count(&mut self, reading: Reading) {
        match reading {
            Reading::Made { .. } => self.counts.made += 1,
            Reading::Inherited => self.counts.inherited += 1,
            Reading::Fallback => self.counts.fallback += 1,
            Reading::Unfinished => {}
            Reading::NoId => {
                self.counts.skipped += 1;
                self.first_skipped.get_or_insert(self.counts.lines);
            }
            Reading::Unchecked(cause) => {
                self.counts.skipped += 1;
                self.counts.unchecked += 1;
                self.first_unchecked.get_or_insert((self.counts.lines, cause));
            }
        }
    }

    /// Says which lines were not read. False if they could hide a finding.
    fn report_unread(&self) -> bool {
        let (name, Counts { lines, made, inherited, fallback, skipped, unchecked }) =
            (&self.name, self.counts);
        if let Some(first) = self.first_skipped {
            note!("{name}: skipped {} of {lines} lines with no ID, first line {first}", skipped - unchecked);
        }
        if let Some((first, cause)) = self.first_unchecked {
            note!("{name}: could not check {unchecked} of {lines} lines, first line {first}: {cause}");
            return false;
        }
        if made + inherited + fallback == 0 && !self.is_blank {
            note!("{name}: no IDs could be read, so this file is not checked: audit reads {FORMATS}");
            return false;
        }
        true
    }
}
