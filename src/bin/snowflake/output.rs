//! Results go to standard output, as JSON or as text made from the same value. Notes go to standard error.

use std::io::{self, BufWriter, StdoutLock, Write};

use serde_json::Value;
use snowflake::id::time;

/// Standard output.
pub type Out = BufWriter<StdoutLock<'static>>;

/// One very long cell does not widen its whole column past this.
const MAX_COLUMN_WIDTH: usize = 200;

/// Writes a line to standard error, from a format string.
macro_rules! note {
    ($($message:tt)+) => {
        $crate::output::write_note(&format!($($message)+))
    };
}
pub(crate) use note;

/// The work of [`note!`].
pub fn write_note(message: &str) {
    // `eprintln!` would panic on a closed pipe.
    let _ = writeln!(io::stderr(), "snowflake: {}", printable(message));
}

/// `text` without the characters that steer a terminal. Names come from logs, file systems and lease stores.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// For output after the exit status is known, which stands even if nobody reads on.
pub fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// A time as a JSON value.
pub fn when(unix_ms: u64) -> Value {
    time::format(unix_ms).as_str().into()
}

/// An object on one line: its JSON, or `name=value` pairs.
pub fn line(object: &Value, json: bool, out: &mut Out) -> io::Result<()> {
    if json {
        return writeln!(out, "{object}");
    }
    let pairs: Vec<_> = fields(object).map(|(name, value)| format!("{name}={}", plain(value))).collect();
    writeln!(out, "{}", pairs.join(" "))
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

/// A value as plain text.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => printable(text),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        value => value.to_string(),
    }
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// A heading and a line for each row. The row with the most fields names the columns.
fn table(rows: &[Value]) -> String {
    let mut lines = vec![String::new(); rows.len() + 1];
    let fullest_row = rows.iter().max_by_key(|row| fields(row).count()).unwrap_or(&Value::Null);
    for (name, sample) in fields(fullest_row) {
        let mut cells = vec![name.clone()];
        cells.extend(rows.iter().map(|row| plain(&row[name])));
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0).min(MAX_COLUMN_WIDTH);
        for (line, cell) in lines.iter_mut().zip(cells) {
            let padded =
                if sample.is_number() { format!("  {cell:>width$}") } else { format!("  {cell:width$}") };
            line.push_str(&padded);
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}
