//! One line of an access log, in the `snowflake` format or the combined one.
//!
//! nginx escapes every quote that a client sends, so quotes show the structure and no client can forge it.

use memchr::memmem::Finder;

/// What a line says. Times are Unix milliseconds.
#[derive(Debug)]
pub struct Entry<'a> {
    pub id: &'a [u8],
    /// `made`, `inherited` or `fallback`.
    pub source: Option<&'a [u8]>,
    pub host: Option<&'a [u8]>,
    pub began: Option<i64>,
    pub ended: Option<i64>,
}

pub struct Parser {
    fields: [Finder<'static>; 5],
    /// The last `$time_local` and its value: lines share it, and it is slow to read.
    last_time: (Vec<u8>, i64),
}

impl Parser {
    pub fn new() -> Self {
        let names = [r#""id":"#, r#""id_source":"#, r#""msec":"#, r#""request_time":"#, r#""host":"#];
        Self { fields: names.map(Finder::new), last_time: Default::default() }
    }

    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Option<Entry<'a>> {
        let line = line.trim_ascii_end();
        if line.ends_with(b"}") { self.json(line) } else { self.combined(line) }
    }

    fn json<'a>(&self, line: &'a [u8]) -> Option<Entry<'a>> {
        // Where a cut-off line has the next one joined to it, the fields of the two would mix.
        if self.fields[1].find_iter(line).nth(1).is_some() {
            return None;
        }
        let mut value = line;
        let [id, source, ended, lasted, host] = self.fields.each_ref().map(|name| {
            // In our own order, each field comes soon after the last.
            let after = |text: &'a [u8]| Some(&text[name.find(text)? + name.needle().len()..]);
            value = after(value).or_else(|| after(line))?.trim_ascii_start();
            match value.strip_prefix(b"\"") {
                Some(string) => Some(&string[..memchr::memchr(b'"', string)?]),
                None => value.split(|byte| b",} ".contains(byte)).next(),
            }
        });
        let ended = ended.and_then(milliseconds);
        let began = ended.zip(lasted.and_then(milliseconds)).map(|(ended, lasted)| ended - lasted);
        Some(Entry { id: id?, source, host, began, ended })
    }

    /// `... [time] "request" status bytes "referer" "agent" ... ID [source]`
    fn combined<'a>(&mut self, line: &'a [u8]) -> Option<Entry<'a>> {
        let mut quotes = memchr::memchr_iter(b'"', line);
        let (before, request) = line.split_at(quotes.next()?);
        let time: &[u8; 26] = before.strip_suffix(b"] ")?.last_chunk()?;
        let appended = &line[quotes.nth(4)? + 1..];
        // Two lines joined, again.
        if quotes.next().is_some() && memchr::memmem::find(request, b"] \"").is_some() {
            return None;
        }
        if self.last_time.0 != time {
            let parsed = jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time).ok()?;
            self.last_time = (time.to_vec(), parsed.as_millisecond());
        }
        let (id, source) = match last_value(appended) {
            (rest, source @ (b"made" | b"inherited" | b"fallback")) => (last_value(rest).1, Some(source)),
            (_, id) => (id, None),
        };
        Some(Entry { id, source, host: None, began: None, ended: Some(self.last_time.1) })
    }
}

/// Splits off the last word, without its quotes or its `name=`.
fn last_value(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.strip_suffix(b"\"").unwrap_or(text);
    let (rest, word) = text.split_at(memchr::memrchr2(b' ', b'\t', text).unwrap_or(0));
    (rest, word[memchr::memrchr2(b'"', b'=', word).map_or(0, |before| before + 1)..].trim_ascii_start())
}

/// From seconds. nginx writes three decimals, but a log shipper may drop the zeros at the end.
fn milliseconds(seconds: &[u8]) -> Option<i64> {
    let (whole, length) = atoi_simd::parse_prefix_pos::<u32>(seconds).ok()?;
    let decimals = seconds.iter().skip(length + 1).zip([100, 10, 1]);
    Some(decimals.fold(i64::from(whole) * 1000, |ms, (digit, unit)| ms + i64::from(digit & 15) * unit))
}
