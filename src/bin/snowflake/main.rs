//! The `snowflake` command: its arguments and its exit status.
#![forbid(unsafe_code)]

mod annotate;
mod audit;
mod decode;
mod host;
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
    Next {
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
    },
    /// Show this host's state, mark and leases; as root, those of every user
    Status {
        #[command(flatten)]
        runtime: Runtime,
        /// Also show who holds each machine ID in this Redis
        #[arg(long, value_name = "URL")]
        redis: Option<String>,
        /// The pool in Redis [default: default]
        #[arg(long, value_name = "NAME", requires = "redis")]
        pool: Option<String>,
        /// A file that holds Redis's password
        #[arg(long, value_name = "FILE", requires = "redis")]
        password_file: Option<String>,
        /// The certificates that vouch for a rediss:// server
        #[arg(long, value_name = "FILE", requires = "redis")]
        ca_file: Option<String>,
        /// Print one JSON object for each state file, then one for Redis
        #[arg(long)]
        json: bool,
    },
    /// Forget the last IDs and the mark, after a clock that ran far ahead was corrected
    Reset {
        /// Do it, although IDs may then repeat. Without this, only show the time at risk
        #[arg(long)]
        force: bool,
        /// Only the state of this layout [default: all]
        #[arg(long)]
        layout: Option<String>,
        #[command(flatten)]
        runtime: Runtime,
    },
}

#[derive(Args)]
struct Logs {
    /// Plain or gzipped; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    codec: CodecArgs,
}

#[derive(Args)]
struct Runtime {
    /// The folder of the shared state
    #[arg(long = "runtime-dir", value_name = "DIR", default_value = snowflake::host::RUNTIME_DIR)]
    dir: String,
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
        Command::Next { node, count, codec, runtime: Runtime { dir }, state_dir } => {
            let more = [
                ("node_id", Some(node.to_string())),
                ("runtime_dir", Some(dir.clone())),
                ("state_dir", state_dir),
            ];
            host::next(&codec.options(more), dir.as_ref(), count, out)
        }
        Command::Status { runtime, redis: None, json, .. } => host::status(runtime.dir.as_ref(), json, out),
        Command::Status { runtime, redis, pool, password_file, ca_file, json } => {
            // A pool can be asked about from a host that has no state.
            host::status(runtime.dir.as_ref(), json, out)?;
            let more = [
                ("redis", redis),
                ("redis.pool", pool),
                ("redis.password_file", password_file),
                ("redis.ca_file", ca_file),
            ];
            host::holders(&CodecArgs::default().options(more), json, out)
        }
        Command::Reset { force, layout, runtime } => {
            let only = layout.is_some().then(|| CodecArgs { layout, format: None }.read()).transpose()?;
            host::reset(runtime.dir.as_ref(), only.map(|codec| codec.layout), force, out)
        }
    }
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
