//! The `snowflake` command: its arguments and its exit status.
#![forbid(unsafe_code)]

mod annotate;
mod audit;
mod decode;
mod host;
mod input;
mod output;
mod pool;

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
    Annotate(Logs),
    /// Check access logs for duplicate IDs, shared nodes and wrong times, and show their traffic
    #[command(after_help = format!("Reads {}.\n\nExample: snowflake audit */access.log*", audit::FORMATS))]
    Audit {
        #[command(flatten)]
        logs: Logs,
        /// How many duplicates and busy milliseconds to list
        #[arg(long, value_name = "N", default_value_t = 5)]
        top: usize,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Make IDs, for scripts
    #[command(after_help = "Example: snowflake next --node 1023 -n 10")]
    Next(host::Next),
    /// Show this host's state, mark and leases; as root, those of every user
    Status(host::Status),
    /// Forget the last IDs and the mark, after a clock that ran far ahead was corrected
    Reset(host::Reset),
}

#[derive(Args)]
struct Logs {
    /// Plain or gzipped; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    codec: CodecArgs,
}

#[derive(Args, Default)]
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
    /// These arguments and `more`, as the library's options.
    fn options<const N: usize>(self, more: [(&str, Option<String>); N]) -> Options {
        let fields = self.layout.iter().flat_map(|layout| layout.split(','));
        let fields = fields.map(|field| match field.split_once('=') {
            Some((name, value)) => (format!("layout.{}", name.trim()), value.into()),
            None => ("layout".into(), field.into()),
        });
        let more = more.into_iter().chain([("format", self.format)]);
        fields.chain(more.filter_map(|(name, value)| Some((name.into(), value?)))).collect()
    }

    fn read(self) -> Result<Codec, Error> {
        Codec::default().with(&self.options([]), snowflake::os::now_ms())
    }
}

fn run(command: Command, out: &mut Out) -> Outcome {
    match command {
        Command::Parse { ids, codec, json } => decode::parse(&ids, codec.read()?, json, out),
        Command::Range { from, to, codec, json } => {
            decode::range(&from, to.as_ref().unwrap_or(&from), codec.read()?, json, out)
        }
        Command::Annotate(logs) => annotate::run(&logs.files, logs.codec.read()?, out),
        Command::Audit { logs, top, json } => audit::run(&logs.files, logs.codec.read()?, top, json, out),
        Command::Next(next) => next.run(out),
        Command::Status(status) => status.run(out),
        Command::Reset(reset) => reset.run(out),
    }
}

/// An error that ends the command with exit status 2.
fn usage(message: &str) -> Box<dyn std::error::Error> {
    Error { status: Status::InvalidArgument, message: message.into() }.into()
}

fn main() -> ExitCode {
    let mut out = BufWriter::with_capacity(input::BLOCK, io::stdout().lock());
    let outcome = run(Command::parse(), &mut out);
    let flushed = output::unless_closed(out.flush());
    let error = match outcome.and_then(|well| Ok(flushed.map(|()| well)?)) {
        Ok(well) => return u8::from(!well).into(),
        Err(error) => error,
    };
    if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    note!("{error}");
    let misuse = error.downcast_ref().is_some_and(|error: &Error| error.status == Status::InvalidArgument);
    ExitCode::from(if misuse { 2 } else { 1 })
}
