//! Times as people read and write them. Always UTC.

use arrayvec::ArrayString;
use jiff::fmt::StdFmtWrite;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::{Timestamp, civil, tz::Offset};

use crate::error::{Result, error, quote};

/// 9999-12-30T00:00:00Z, near the end of what RFC 3339 can write.
pub const MAX_MS: u64 = 253_402_128_000_000;

/// RFC 3339 with milliseconds: `2027-01-02T03:04:05.678Z`.
pub fn format(unix_ms: u64) -> ArrayString<24> {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    let mut text = ArrayString::new();
    Timestamp::from_millisecond(unix_ms.min(MAX_MS) as i64)
        .and_then(|time| PRINTER.print_timestamp(&time, StdFmtWrite(&mut text)))
        .expect("every time from 1970 to MAX_MS has 24 characters");
    text
}

/// Unix milliseconds from a number, RFC 3339 text or a bare date. `name` is the argument, for the message.
pub fn parse(name: &str, text: &str) -> Result<i64> {
    let text = str::from_utf8(super::text::unwrap(text.as_bytes())).unwrap_or(text);
    if let Some(ms) = text.parse::<f64>().ok().filter(|ms| ms.is_finite()) {
        return Ok(whole_ms(ms));
    }
    // A time of day without an offset could be in any zone, so only a bare date is taken as UTC.
    let date = text.parse::<civil::Date>().ok().filter(|_| text.len() == 10);
    let time = date.map_or_else(|| text.parse(), |date| Offset::UTC.to_timestamp(date.into()));
    time.map(Timestamp::as_millisecond).map_err(|_| {
        error!(
            InvalidArgument,
            "{name} must be Unix milliseconds, a date (2024-01-31) or a time with its offset \
             (2024-01-31T12:00:00Z), not {}",
            quote(text)
        )
    })
}

/// Rounds down, but `ngx.now() * 1000` can fall a hair short of the millisecond that it stands for.
pub fn whole_ms(ms: f64) -> i64 {
    (ms + 0.001).floor() as i64
}
