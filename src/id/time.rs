//! Times as people read and write them. Always UTC.

use arrayvec::ArrayString;
use jiff::fmt::StdFmtWrite;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::{Timestamp, civil};

use super::text::unwrap;
use crate::error::{Result, error, quote};

/// 9999-12-30T00:00:00Z, near the end of what RFC 3339 can write.
pub const MAX_MS: u64 = 253_402_128_000_000;

/// The length of a day.
pub const DAY_MS: u64 = 86_400_000;

/// What a written time covers, in Unix milliseconds: a whole day for a date, or else one millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    /// Its first millisecond.
    pub first: i64,
    /// Its last millisecond.
    pub last: i64,
}

/// RFC 3339 with milliseconds: `2027-01-02T03:04:05.678Z`.
pub fn format(unix_ms: u64) -> ArrayString<24> {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    let mut text = ArrayString::new();
    Timestamp::from_millisecond(unix_ms.min(MAX_MS) as i64)
        .and_then(|time| PRINTER.print_timestamp(&time, StdFmtWrite(&mut text)))
        .expect("every time from 1970 to MAX_MS has 24 characters");
    text
}

/// Reads Unix milliseconds, RFC 3339 or a date. `name` is the argument, for the message.
pub fn parse_period(name: &str, text: &str) -> Result<Period> {
    let text = unwrap(text.as_bytes());
    str::from_utf8(text).ok().and_then(read_period).ok_or_else(|| {
        error!(
            InvalidTime,
            "{name} must be Unix milliseconds, a date (2024-01-31) or a time with its offset \
             (2024-01-31T12:00:00Z), not {}",
            quote(text)
        )
    })
}

/// As [`parse_period`], where one instant is needed: a date gives its first millisecond.
pub fn parse(name: &str, text: &str) -> Result<i64> {
    Ok(parse_period(name, text)?.first)
}

fn read_period(text: &str) -> Option<Period> {
    let instant = |ms| Period { first: ms, last: ms };
    if let Ok(ms) = text.parse::<f64>() {
        return ms.is_finite().then(|| instant(whole_ms(ms)));
    }
    // A time of day without an offset could be in any zone, so only a bare date is taken as UTC.
    if text.len() == "2024-01-31".len() {
        let date: civil::Date = text.parse().ok()?;
        // Not through a `Timestamp`, which cannot hold 9999-12-31, the usual date for "no end".
        let since_1970 = date.duration_since(civil::date(1970, 1, 1));
        let first = since_1970.as_millis() as i64;
        return Some(Period { first, last: first + DAY_MS as i64 - 1 });
    }
    let time: Timestamp = text.parse().ok()?;
    Some(instant(time.as_millisecond()))
}

/// Rounds down, but `ngx.now() * 1000` can fall a hair short of the millisecond that it stands for.
pub fn whole_ms(ms: f64) -> i64 {
    (ms + 0.001).floor() as i64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Status;

    const NEW_YEAR_2024: i64 = 1_704_067_200_000;

    #[test]
    fn a_date_covers_its_day() {
        let day = Period { first: NEW_YEAR_2024, last: NEW_YEAR_2024 + 86_399_999 };
        assert_eq!(parse_period("to", " \"2024-01-01\"\r\n"), Ok(day));
        assert_eq!(parse_period("to", "9999-12-31").unwrap().last, 253_402_300_799_999);
    }

    #[test]
    fn any_other_time_covers_one_millisecond() {
        for text in ["1704067200000", "1.7040672e12", "2024-01-01T00:00:00Z", "2023-12-31 19:00-05:00"] {
            let instant = Period { first: NEW_YEAR_2024, last: NEW_YEAR_2024 };
            assert_eq!(parse_period("to", text), Ok(instant), "{text}");
        }
    }

    #[test]
    fn a_bad_time_has_its_own_status() {
        for text in ["", "nan", "2024-02-30", "01/02/2024", "2024-01-01T12:00:00", "\u{fffd}", "1\0"] {
            assert_eq!(parse_period("to", text).unwrap_err().status, Status::InvalidTime);
        }
    }
}
