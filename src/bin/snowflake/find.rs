//! Finding the IDs in any text, and telling them from other numbers.

use std::ops::{Range, RangeInclusive};

use snowflake::id::time::DAY_MS;
use snowflake::id::{Codec, Format, Layout};
use snowflake::os::now_ms;

/// How many bytes are tested at once.
const WINDOW: usize = 8;

/// What programs write after a whole number: LuaJIT, C, Java and Python 2, then JavaScript, InfluxDB and Rust.
const INTEGER_SUFFIXES: [&str; 12] =
    ["LL", "ULL", "L", "UL", "LU", "U", "n", "i", "i64", "u64", "_i64", "_u64"];

/// A number is a time or a size if its label ends in one of these, or is one of the short ones.
const QUANTITY_ENDINGS: [&str; 5] = ["time", "timestamp", "nano", "nanos", "bytes"];
const QUANTITY_WORDS: [&str; 3] = ["ts", "ns", "at"];

/// The IDs that a log can hold by now. Byte counts, and Unix times up to microseconds, would decode to the
/// layout's first days, or to before 2010, when nobody made such IDs. Nanoseconds would decode to the future.
pub fn plausible_ids(layout: &Layout) -> RangeInclusive<u64> {
    const YEAR_2010: u64 = 1_262_304_000_000;
    let now = now_ms();
    let ids_at = |ms| layout.ids_of(layout.tick_at(ms).unwrap_or(0).min(layout.max_tick()));
    let first_days = (now.saturating_sub(layout.epoch) / 10).clamp(60_000, 30 * DAY_MS);
    let (lowest, _) = ids_at((layout.epoch + first_days).max(YEAR_2010));
    let (_, highest) = ids_at(now + DAY_MS);
    lowest..=highest
}

/// The length of the suffix that `after` starts with, if it leaves the number before it whole: `LL`, `.0`.
pub fn suffix_length(after: &[u8]) -> usize {
    let length = match after {
        [b'.', b'0', rest @ ..] => 2 + rest.iter().take_while(|&&byte| byte == b'0').count(),
        [b'_' | b'A'..=b'Z' | b'a'..=b'z', rest @ ..] => {
            let word = &after[..1 + word_length(rest)];
            let known = INTEGER_SUFFIXES.iter().any(|suffix| word.eq_ignore_ascii_case(suffix.as_bytes()));
            if known { word.len() } else { 0 }
        }
        _ => 0,
    };
    if after.get(length).is_some_and(u8::is_ascii_alphanumeric) { 0 } else { length }
}

/// An ID, and where it stands with its suffix.
pub struct Found {
    pub id: u64,
    pub place: Range<usize>,
}

/// Finds the IDs of one layout and format.
pub struct Finder {
    codec: Codec,
    plausible: RangeInclusive<u64>,
    /// The length of the shortest plausible ID.
    shortest: usize,
}

impl Finder {
    /// A finder for the IDs that can have been made by now.
    pub fn new(codec: Codec) -> Self {
        let plausible = plausible_ids(&codec.layout);
        Self { codec, shortest: codec.text(*plausible.start()).len(), plausible }
    }

    /// The lowest number that can be an ID.
    pub fn lowest(&self) -> u64 {
        *self.plausible.start()
    }

    /// The length of that number as text.
    pub fn shortest(&self) -> usize {
        self.shortest
    }

    /// The first ID after `from`, which must not be inside a word.
    pub fn next(&self, text: &[u8], mut from: usize) -> Option<Found> {
        loop {
            let inside = match self.codec.format {
                Format::Decimal => self.probe(text, from, |byte| byte.is_ascii_digit()),
                Format::Hex | Format::Base32 => self.probe(text, from, |byte| byte.is_ascii_alphanumeric()),
            }?;
            let (before, _) = split_tail(&text[..inside], is_in_word);
            let word = before.len()..inside + WINDOW + word_length(&text[inside + WINDOW..]);
            from = word.end;
            if word.len() >= self.shortest
                && let Some(found) = self.in_word(text, word)
            {
                return Some(found);
            }
        }
    }

    /// The ID that `word` is, if it is written as we write IDs and has a plausible time.
    #[inline]
    fn read(&self, word: &[u8]) -> Option<u64> {
        if word.len() < self.shortest {
            return None;
        }
        let id = self.codec.read(word).filter(|id| self.plausible.contains(id))?;
        let is_our_spelling = match self.codec.format {
            Format::Decimal => word[0] != b'0',
            Format::Hex => true,
            // "Organizations" and Unix milliseconds are thirteen symbols of base32 too.
            Format::Base32 => word[0].is_ascii_digit() && !word.iter().all(u8::is_ascii_digit),
        };
        is_our_spelling.then_some(id)
    }

    /// The start of a window that holds only symbols of an ID. Most of a log is passed over here.
    fn probe(&self, text: &[u8], mut at: usize, is_symbol: impl Fn(u8) -> bool) -> Option<usize> {
        // With windows this far apart, one lies wholly inside even the shortest ID.
        let stride = self.shortest.saturating_sub(WINDOW) + 1;
        loop {
            let window = text.get(at..at + WINDOW)?;
            // `&` has no branch, unlike `all`, so the compiler tests the whole window at once.
            if window.iter().fold(true, |all, &byte| all & is_symbol(byte)) {
                return Some(at);
            }
            at += stride;
        }
    }

    /// The ID in a run of letters and digits, which may start with an escape and end with a suffix.
    fn in_word(&self, text: &[u8], word: Range<usize>) -> Option<Found> {
        let start = word.start + self.escape_length(&text[..word.start], &text[word.clone()]);
        let mut symbols = &text[start..word.end];
        let id = self.read(symbols).or_else(|| {
            symbols = self.without_suffix(symbols)?;
            self.read(symbols)
        })?;
        let mut end = start + symbols.len();
        if self.codec.format == Format::Decimal || end < word.end {
            end += suffix_length(&text[end..]);
        }
        let is_id = end >= word.end && !is_quantity(&text[..start], &text[end..]);
        is_id.then_some(Found { id, place: start..end })
    }

    /// The digits that `word` starts with, if something else follows them.
    fn without_suffix<'a>(&self, word: &'a [u8]) -> Option<&'a [u8]> {
        let length = match self.codec.format {
            Format::Decimal => word.iter().position(|byte| !byte.is_ascii_digit())?,
            Format::Hex => word.iter().position(|byte| !byte.is_ascii_hexdigit())?,
            Format::Base32 => return None,
        };
        Some(&word[..length])
    }

    /// How many bytes at the start of `word` belong to an escape, as in `\n`, `\x22`, `\u0022` and `%2F`.
    fn escape_length(&self, before: &[u8], word: &[u8]) -> usize {
        // Where the escape's hex digits are.
        let code = match (before.last(), word) {
            (_, [b'0', b'x' | b'X', ..]) if self.codec.format == Format::Hex => return 2,
            (Some(b'\\'), [b'n' | b'r' | b't' | b'b' | b'f' | b'v', ..]) => return 1,
            (Some(b'\\'), [b'u', ..]) => 1..5,
            (Some(b'\\'), [b'x', ..]) => 1..3,
            (Some(b'%'), _) => 0..2,
            _ => return 0,
        };
        // In `LIKE '%683644713504485377'` and `C:\x683644713504485377`, the digits are all the number's.
        let whole = &word[code.start..];
        let digits = whole.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let number = if self.codec.format == Format::Decimal { &whole[..digits] } else { whole };
        let has_padding = self.codec.format == Format::Decimal && number.starts_with(b"0");
        if number.len() > code.len() && !has_padding && self.codec.read(number).is_some() {
            return 0;
        }
        let Some(value) = word.get(code.clone()).and_then(read_hex) else { return 0 };
        let separates_words = match u8::try_from(value) {
            Ok(byte) if byte.is_ascii() => byte.is_ascii_whitespace() || byte.is_ascii_punctuation(),
            // Any other byte ends a character of several, so another escape comes just before it.
            Ok(_) if code.len() == 2 => matches!(before, [.., b'%', _, _, b'%'] | [.., b'x', _, _, b'\\']),
            _ => true,
        };
        if separates_words { code.end } else { 0 }
    }
}

fn read_hex(digits: &[u8]) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// How many letters and digits `text` starts with.
fn word_length(text: &[u8]) -> usize {
    text.iter().position(|byte| !is_in_word(byte)).unwrap_or(text.len())
}

/// As `is_ascii_alphanumeric`, but quicker for a digit.
fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_digit() || byte.is_ascii_alphabetic()
}

/// Whether what surrounds a number shows it to be a fraction, a negative number, a time or a size.
fn is_quantity(before: &[u8], after: &[u8]) -> bool {
    let is_fraction = matches!(before, [.., b'0'..=b'9', b'.']) || matches!(after, [b'.', b'0'..=b'9', ..]);
    let is_negative =
        matches!(before, [b'-'] | [.., b' ' | b'\t' | b'=' | b':' | b'"' | b'[' | b'(' | b',', b'-']);
    is_fraction || is_negative || label(before).is_some_and(names_a_quantity)
}

/// The last word of the name in `name=`, `name: ` or `"name":"`, where `before` ends so.
fn label(before: &[u8]) -> Option<&[u8]> {
    let (rest, gap) = split_tail(before, |byte| matches!(byte, b'"' | b'\'' | b'\\' | b' ' | b':' | b'='));
    let is_labelled = gap.iter().any(|byte| matches!(byte, b':' | b'='));
    is_labelled.then(|| split_tail(rest, u8::is_ascii_alphabetic).1)
}

fn names_a_quantity(label: &[u8]) -> bool {
    let is = |word: &str, text: &[u8]| text.eq_ignore_ascii_case(word.as_bytes());
    QUANTITY_WORDS.iter().any(|word| is(word, label))
        || QUANTITY_ENDINGS
            .iter()
            .any(|ending| is(ending, &label[label.len().saturating_sub(ending.len())..]))
}

/// Splits off the bytes at the end of `text` that pass `in_tail`.
pub fn split_tail(text: &[u8], in_tail: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    let tail_length = text.iter().rev().take_while(|byte| in_tail(byte)).count();
    text.split_at(text.len() - tail_length)
}
