//! Results go to standard output, as JSON or as text made from the same value. Notes go to standard error.

use std::io::{self, BufWriter, StdoutLock, Write};

use serde_json::Value;
use snowflake::id::time;

pub type Out = BufWriter<StdoutLock<'static>>;

/// As `eprintln!`, which would panic on a closed pipe.
macro_rules! note {
    ($($message:tt)+) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), "snowflake: {}", format_args!($($message)+));
    }};
}
pub(crate) use note;

/// For output after the exit status is known, which stands even if nobody reads on.
pub fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// A time as a JSON value.
pub fn when(unix_ms: u64) -> Value {
    time::format(unix_ms).as_str().into()
}

/// A value as plain text. Names come from logs and from Redis, so they may not steer the terminal.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.replace(char::is_control, "\u{fffd}"),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        value => value.to_string(),
    }
}

/// An object on one line: its JSON, or `name=value` pairs.
pub fn line(object: &Value, json: bool, out: &mut Out) -> io::Result<()> {
    let pairs = fields(object).map(|(name, value)| format!("{name}={}", plain(value)));
    writeln!(out, "{}", if json { object.to_string() } else { pairs.collect::<Vec<_>>().join(" ") })
}

/// An object as JSON, or as a line for each field and a table for each array of objects.
pub fn report(object: &Value, json: bool, out: &mut Out) -> io::Result<()> {
    if json {
        return writeln!(out, "{object}");
    }
    for (name, value) in fields(object) {
        match value.as_array() {
            Some(rows) if rows.is_empty() => writeln!(out, "{name}: none")?,
            Some(rows) if rows[0].is_object() => write!(out, "{name}:\n{}", table(rows))?,
            _ => writeln!(out, "{name}: {}", plain(value))?,
        }
    }
    Ok(())
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn table(rows: &[Value]) -> String {
    let mut lines = vec![String::new(); rows.len() + 1];
    let fullest = rows.iter().max_by_key(|row| fields(row).count());
    for (name, first) in fullest.into_iter().flat_map(fields) {
        let mut cells = vec![name.clone()];
        cells.extend(rows.iter().map(|row| plain(&row[name])));
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0).min(200);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line +=
                &if first.is_number() { format!("  {cell:>width$}") } else { format!("  {cell:width$}") };
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}
