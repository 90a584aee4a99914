//! Finding the IDs in any text, and telling them from other numbers.

use std::ops::{Range, RangeInclusive};

use snowflake::id::{Codec, Format};

use crate::decode::plausible;

/// How many bytes are tested at once.
const WINDOW: usize = 8;

pub struct Finder {
    codec: Codec,
    plausible: RangeInclusive<u64>,
    /// With windows this far apart, one lies wholly inside even the shortest ID.
    stride: usize,
}

impl Finder {
    pub fn new(codec: Codec) -> Self {
        let plausible = plausible(&codec.layout);
        let stride = codec.text(*plausible.start()).len().saturating_sub(WINDOW) + 1;
        Self { codec, plausible, stride }
    }

    /// The first ID after `from`, which is not inside a word, and where it stands.
    pub fn next(&self, text: &[u8], mut from: usize) -> Option<(u64, Range<usize>)> {
        let edge = |byte: &u8| !byte.is_ascii_alphanumeric();
        loop {
            let inside = match self.codec.format {
                Format::Decimal => self.probe(text, from, |byte| byte.is_ascii_digit()),
                _ => self.probe(text, from, |byte| byte.is_ascii_alphanumeric()),
            }?;
            let start = text[..inside].iter().rposition(edge).map_or(0, |edge| edge + 1);
            let end = text[inside..].iter().position(edge).map_or(text.len(), |edge| inside + edge);
            // An escape is no part of the word that follows it.
            let escape = match (text[..start].last(), &text[start..end]) {
                (Some(b'\\'), [b'u', ..]) => 5,
                (Some(b'\\'), [b'x', ..]) => 3,
                (Some(b'\\'), _) => 1,
                (_, [b'0', b'x', ..]) if self.codec.format == Format::Hex => 2,
                (Some(b'%'), _) => 2,
                _ => 0,
            };
            let start = start + escape;
            let id = self.read(&text[start..end]);
            if let Some(id) = id.filter(|_| !is_quantity(&text[..start], &text[end..])) {
                return Some((id, start..end));
            }
            from = end;
        }
    }

    /// The start of a window that holds only symbols of an ID. Most of a log is passed over here.
    fn probe(&self, text: &[u8], mut at: usize, symbol: impl Fn(u8) -> bool) -> Option<usize> {
        while !text.get(at..at + WINDOW)?.iter().fold(true, |all, &byte| all & symbol(byte)) {
            at += self.stride;
        }
        Some(at)
    }

    fn read(&self, word: &[u8]) -> Option<u64> {
        let id = self.codec.read(word).filter(|id| self.plausible.contains(id))?;
        let written_so = match self.codec.format {
            Format::Decimal => word[0] != b'0',
            Format::Hex => true,
            // "Organizations" and Unix milliseconds are thirteen symbols of base32 too.
            Format::Base32 => word[0].is_ascii_digit() && !word.iter().all(u8::is_ascii_digit),
        };
        written_so.then_some(id)
    }
}

/// Whether what surrounds a number shows it to be a fraction, a negative number, a time or a size.
fn is_quantity(before: &[u8], after: &[u8]) -> bool {
    match (before, after) {
        ([.., b'0'..=b'9', b'.'], _) | (_, [b'.', b'0'..=b'9', ..]) => return true,
        ([.., b' ' | b'=' | b':' | b'"', b'-'] | [b'-'], _) => return true,
        _ => {}
    }
    let (rest, gap) = split_tail(before, |byte| b"\"'\\ :=".contains(byte));
    let (_, label) = split_tail(rest, u8::is_ascii_alphabetic);
    let ends_in =
        |end: &&str| label[label.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes());
    gap.iter().any(|byte| b":=".contains(byte))
        && (["time", "timestamp", "nano", "nanos", "bytes"].iter().any(ends_in)
            || label.len() == 2 && ["ts", "ns", "at"].iter().any(ends_in))
}

fn split_tail(text: &[u8], in_tail: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().rposition(|byte| !in_tail(byte)).map_or(0, |last| last + 1))
}
