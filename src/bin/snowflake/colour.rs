//! A line as a reader sees it, without its colour codes. A code can stand between a number and its label,
//! or in the middle of a number that `grep --color` matched a part of.

use std::ops::Range;

use crate::find::split_tail;

/// The escape character as logs spell it after one or more backslashes.
const BACKSLASHED_ESCAPES: [&[u8]; 6] = [b"u001b", b"u001B", b"x1b", b"x1B", b"033", b"e"];

/// The escape character itself, and as rsyslog and `cat -v` spell it.
const OTHER_ESCAPES: [&[u8]; 3] = [b"\x1b", b"#033", b"^["];

/// Takes the colour codes out of one line after another.
#[derive(Default)]
pub struct Uncoloured {
    visible: Vec<u8>,
    codes: Vec<RemovedCode>,
}

struct RemovedCode {
    /// Where it stood in the visible text.
    at: usize,
    /// How many bytes this code and those before it had.
    removed: usize,
}

impl Uncoloured {
    /// Takes in a line, for the other methods to answer about.
    pub fn set(&mut self, line: &[u8]) {
        self.visible.clear();
        self.codes.clear();
        let mut copied = 0;
        for bracket in memchr::memchr_iter(b'[', line) {
            if let Some(code) = code_around(&line[copied..], bracket - copied) {
                self.visible.extend_from_slice(&line[copied..copied + code.start]);
                copied += code.end;
                self.codes.push(RemovedCode { at: self.visible.len(), removed: copied - self.visible.len() });
            }
        }
        if !self.codes.is_empty() {
            self.visible.extend_from_slice(&line[copied..]);
        }
    }

    /// The visible text of `line`, which is the one that was set.
    pub fn visible<'a>(&'a self, line: &'a [u8]) -> &'a [u8] {
        if self.codes.is_empty() { line } else { &self.visible }
    }

    /// Where in the line the first `length` visible bytes end.
    pub fn end_in_line(&self, length: usize) -> usize {
        let earlier = self.codes.partition_point(|code| code.at < length);
        length + self.codes[..earlier].last().map_or(0, |code| code.removed)
    }
}

/// The code that the `[` at `bracket` belongs to: an escape, `[`, numbers, and `m` or `K`.
fn code_around(text: &[u8], bracket: usize) -> Option<Range<usize>> {
    let after = &text[bracket + 1..];
    let numbers = after.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b';' | b':')).count();
    if !matches!(after.get(numbers), Some(b'm' | b'K')) {
        return None;
    }
    let before = without_escape(&text[..bracket])?;
    // `tput sgr0` also resets the character set.
    let before = before.strip_suffix(b"(B").and_then(without_escape).unwrap_or(before);
    Some(before.len()..bracket + numbers + 2)
}

/// `text` without the escape character that it ends in.
fn without_escape(text: &[u8]) -> Option<&[u8]> {
    if let Some(rest) = OTHER_ESCAPES.iter().find_map(|escape| text.strip_suffix(*escape)) {
        return Some(rest);
    }
    let rest = BACKSLASHED_ESCAPES.iter().find_map(|escape| text.strip_suffix(*escape))?;
    let (rest, backslashes) = split_tail(rest, |&byte| byte == b'\\');
    (!backslashes.is_empty()).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_code_is_taken_out() {
        for code in ["\x1b[01;31m\x1b[K", "\x1b(B\x1b[m", r"\u001b[0m", r"\\x1B[0m", "#033[38:5:1m", "^[[m"] {
            let (line, mut uncoloured) = (format!("[a]{code}b{code}"), Uncoloured::default());
            uncoloured.set(line.as_bytes());
            assert_eq!(uncoloured.visible(line.as_bytes()), b"[a]b", "{line}");
            assert_eq!([3, 4].map(|length| uncoloured.end_in_line(length)), [3, 4 + code.len()]);
        }
    }
}
