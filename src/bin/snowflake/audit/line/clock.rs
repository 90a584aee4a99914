//! The times in logs, as Unix milliseconds.

use jiff::Timestamp;

/// Reads times, and remembers the last written one: many lines share it, and it is slow to read.
#[derive(Default)]
pub struct Clock {
    last_text: Vec<u8>,
    last_ms: Option<i64>,
}

impl Clock {
    /// From nginx's `$time_local`, or from RFC 3339.
    pub fn written(&mut self, text: &[u8]) -> Option<i64> {
        if text != self.last_text {
            let time = match text {
                [_, _, b'/', ..] => Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).ok()?,
                [_, _, _, _, b'-', ..] => str::from_utf8(text).ok()?.parse().ok()?,
                _ => return None,
            };
            super::replace(&mut self.last_text, text);
            self.last_ms = Some(time.as_millisecond());
        }
        self.last_ms
    }

    /// From a written time, or from Unix time in seconds, milliseconds, microseconds or nanoseconds.
    pub fn any(&mut self, text: &[u8]) -> Option<i64> {
        // 1973 and 5138: between them, a number can be in only one of the units.
        const LIKELY_MS: std::ops::Range<f64> = 1e11..1e14;
        let Some(number) = read_float(text) else { return self.written(text) };
        let in_each_unit = [number * 1e3, number, number / 1e3, number / 1e6];
        in_each_unit.into_iter().find(|ms| LIKELY_MS.contains(ms)).map(|ms| ms.round() as i64)
    }
}

/// From seconds, as in `$msec` and `$request_time`.
pub fn from_seconds(text: &[u8]) -> Option<i64> {
    // nginx writes three decimals. A shipper that takes them for a number may write it in any way.
    if let [whole @ .., b'.', _, _, _] = text
        && whole.len() <= 10
        && let (Some(seconds), Some(ms)) = (read_digits(whole), read_digits(&text[whole.len() + 1..]))
    {
        return Some(seconds * 1000 + ms);
    }
    let seconds = read_float(text).filter(|seconds| (0.0..=f64::from(u32::MAX)).contains(seconds))?;
    Some((seconds * 1000.0).round() as i64)
}

fn read_digits(text: &[u8]) -> Option<i64> {
    text.iter()
        .try_fold(0, |number, byte| byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0')))
}

fn read_float(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_time_gives_the_same() {
        let numbers =
            ["1740830400", "1740830400.0", "1.7408304e+12", "1740830400000000", "1740830400000000000"];
        for text in numbers.into_iter().chain(["01/Mar/2025:13:00:00 +0100", "2025-03-01T07:00:00-05:00"]) {
            assert_eq!(Clock::default().any(text.as_bytes()), Some(1_740_830_400_000), "{text}");
        }
        for text in ["", "200", "nan", "2025-03-01 12:00:00"] {
            assert_eq!(Clock::default().any(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn seconds_may_have_any_number_of_decimals() {
        let read = ["1.250", "1.25", "125e-2", "1", "-"].map(|text| from_seconds(text.as_bytes()));
        assert_eq!(read, [Some(1250), Some(1250), Some(1250), Some(1000), None]);
    }
}
