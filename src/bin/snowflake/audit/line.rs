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
        let names = [r#""id":"#, r#""id_source":"#, r#""host":"#, r#""msec":"#, r#""request_time":"#];
        Self { fields: names.map(Finder::new), last_time: Default::default() }
    }

    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Option<Entry<'a>> {
        let line = line.trim_ascii_end();
        if line.ends_with(b"}") { self.json(line) } else { self.combined(line) }
    }

    fn json<'a>(&self, line: &'a [u8]) -> Option<Entry<'a>> {
        let [id, source, host, ended, lasted] = self.fields.each_ref().map(|name| {
            let value = line[name.find(line)? + name.needle().len()..].trim_ascii_start();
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
        let time: &[u8; 26] = line[..quotes.next()?].strip_suffix(b"] ")?.last_chunk()?;
        let appended = &line[quotes.nth(4)? + 1..];
        if self.last_time.0 != time {
            let parsed = jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time).ok()?;
            self.last_time = (time.to_vec(), parsed.as_millisecond());
        }
        let words = appended.rsplit(|byte| matches!(byte, b' ' | b'\t' | b'"'));
        let mut values = words.filter(|word| !word.is_empty()).map(|word| match memchr::memchr(b'=', word) {
            Some(label) => &word[label + 1..],
            None => word,
        });
        let (id, source) = match values.next()? {
            source @ (b"made" | b"inherited" | b"fallback") => {
                (values.find(|id| !id.is_empty())?, Some(source))
            }
            id => (id, None),
        };
        Some(Entry { id, source, host: None, began: None, ended: Some(self.last_time.1) })
    }
}

/// Seconds, as nginx writes them.
fn milliseconds(seconds: &[u8]) -> Option<i64> {
    let seconds: f64 = str::from_utf8(seconds).ok()?.parse().ok()?;
    (0.0..1e12).contains(&seconds).then_some((seconds * 1000.0 + 0.5) as i64)
}
