//! The `snowflake` command: its arguments and its exit status.
#![forbid(unsafe_code)]

mod annotate;
mod audit;
mod decode;
mod input;
mod output;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use snowflake::error::{Error, Status};
use snowflake::id::{Codec, Layout};
use snowflake::options::Options;

use output::{Out, note};

/// Whether all was well. False is a finding, or bad data that has been reported.
type Outcome = Result<bool, Box<dyn std::error::Error>>;

/// Decodes 64-bit, time-ordered IDs, and finds answers in the logs that hold them
#[derive(Parser)]
#[command(name = "snowflake", version)]
#[command(after_help = "Exit status: 0 if all is well, 1 for a finding or bad data, 2 for bad usage.")]
enum Command {
    /// Say when and where IDs were made
    #[command(after_help = "Example: snowflake parse --layout twitter 1888944671579078978")]
    Parse {
        /// Without any, standard input is read, one ID a line
        #[arg(value_name = "ID", allow_negative_numbers = true)]
        ids: Vec<String>,
        #[command(flatten)]
        codec: CodecArgs,
        /// Print one JSON object for each ID
        #[arg(long)]
        json: bool,
    },
    /// Print the lowest and highest ID of a span of time, for SQL's BETWEEN
    #[command(after_help = "Example: snowflake range 2025-03-01 2025-03-01T23:59:59.999Z")]
    Range {
        /// Unix milliseconds, a time with its offset (2025-03-01T12:00:00Z), or a date (its midnight, UTC)
        from: String,
        /// The last millisecond of the span, in the same forms [default: FROM]
        to: Option<String>,
        #[command(flatten)]
        codec: CodecArgs,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Copy any log, adding the time, node and sequence beside each ID
    #[command(after_help = "Example: tail -f error.log | snowflake annotate")]
    Annotate {
        /// Plain or gzipped; - is standard input
        #[arg(value_name = "FILE", default_value = "-")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        codec: CodecArgs,
    },
    /// Check access logs for duplicate IDs, shared nodes and wrong times, and show their traffic
    #[command(after_help = format!("Reads {}.\n\nExample: snowflake audit */access.log*", audit::FORMATS))]
    Audit {
        /// Plain or gzipped; - is standard input
        #[arg(value_name = "FILE", default_value = "-")]
        files: Vec<PathBuf>,
        /// How many duplicates and busy milliseconds to list
        #[arg(long, value_name = "N", default_value_t = 5)]
        top: usize,
        #[command(flatten)]
        codec: CodecArgs,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
struct CodecArgs {
    #[arg(long, help = format!(
        "One of {}; or fields, as in base=twitter,epoch=2015-01-01,sequence_bits=10",
        Layout::NAMED.map(|(name, _)| name).join(", ")
    ))]
    layout: Option<String>,
    /// How IDs are written: decimal (the default), hex or base32
    #[arg(long)]
    format: Option<String>,
}

impl CodecArgs {
    /// The arguments under the names that the library's options have.
    fn options(&self) -> impl Iterator<Item = (String, String)> {
        let fields = self.layout.iter().flat_map(|layout| layout.split(','));
        let fields = fields.map(|field| match field.split_once('=') {
            Some((name, value)) => (format!("layout.{}", name.trim()), value.into()),
            None => ("layout".into(), field.into()),
        });
        fields.chain(self.format.clone().map(|format| ("format".into(), format)))
    }

    fn read(&self) -> Result<Codec, Error> {
        Codec::default().with(&self.options().collect::<Options>(), now_ms())
    }
}

fn now_ms() -> u64 {
    jiff::Timestamp::now().as_millisecond().max(0) as u64
}

fn run(command: Command, out: &mut Out) -> Outcome {
    match command {
        Command::Parse { ids, codec, json } => decode::parse(&ids, codec.read()?, json, out),
        Command::Range { from, to, codec, json } => {
            decode::range(&from, to.as_ref().unwrap_or(&from), codec.read()?, json, out)
        }
        Command::Annotate { files, codec } => annotate::run(&files, codec.read()?, out),
        Command::Audit { files, top, codec, json } => audit::run(&files, codec.read()?, top, json, out),
    }
}

fn main() -> ExitCode {
    let mut out = BufWriter::with_capacity(input::BLOCK, io::stdout().lock());
    let outcome = run(Command::parse(), &mut out).and_then(|well| {
        output::unless_closed(out.flush())?;
        Ok(well)
    });
    ExitCode::from(match outcome {
        Ok(well) => u8::from(!well),
        Err(error) if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == ErrorKind::BrokenPipe) => {
            0
        }
        Err(error) => {
            note!("{error}");
            if error.downcast_ref().is_some_and(|e: &Error| e.status == Status::InvalidArgument) {
                2
            } else {
                1
            }
        }
    })
}
