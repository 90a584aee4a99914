//! `annotate`: copies a log, and writes what each ID holds beside it.

mod find;

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use serde::de::IgnoredAny;
use snowflake::id::{Codec, Parts, time};

use crate::Outcome;
use crate::input::{self, Block};
use crate::output::{Out, note};
use find::Finder;

/// What goes before the time, the node and the sequence, and after them.
const AS_TEXT: [&str; 4] = [" [", " node=", " sequence=", "]"];
const AS_MEMBER: [&str; 4] = ["_decoded\":{\"time\":\"", "\",\"node\":", ",\"sequence\":", "}"];

pub fn run(files: &[PathBuf], codec: Codec, out: &mut Out) -> Outcome {
    // A progress bar would garble output that reaches the same screen, as that of `less` or `grep` does.
    let piped = fs::metadata("/dev/stdout").is_ok_and(|stdout| stdout.file_type().is_fifo());
    let progress = !piped && !io::stdout().is_terminal();
    let mut annotator = Annotator { codec, finder: Finder::new(codec), last_length: 0 };
    let mut well = true;
    for path in files {
        let mut skipped = 0;
        well &= input::read(path, progress, |block| {
            match block {
                Block::Lines(lines) => annotator.copy(lines, out)?,
                Block::Overlong(piece) => {
                    skipped += u64::from(piece.ends_with(b"\n"));
                    out.write_all(piece)?;
                }
            }
            out.flush()
        })?;
        if skipped > 0 {
            note!("{}: lines too long to annotate, and copied as they are: {skipped}", input::name(path));
        }
    }
    Ok(well)
}

struct Annotator {
    codec: Codec,
    finder: Finder,
    last_length: usize,
}

impl Annotator {
    fn copy(&mut self, block: &[u8], out: &mut impl Write) -> io::Result<()> {
        for text in input::lines(block) {
            let mut line = Line { text, ..Line::default() };
            let (mut copied, mut from) = (0, 0);
            while let Some((id, place)) = self.finder.next(text, from) {
                let (start, end) = (place.start, place.end);
                // The front of an ID that the end of the file cut off would decode to an earlier time.
                if end == text.len() && place.len() < self.last_length {
                    break;
                }
                (from, self.last_length) = (end, place.len());
                let parts = self.codec.layout.split(id);
                if let Some((name, end)) = line.member(start, end) {
                    write_all(&[&text[copied..end], b",\"", name], out)?;
                    write_parts(&parts, AS_MEMBER, out)?;
                    copied = end;
                } else if !line.is_json_number(start) {
                    out.write_all(&text[copied..end])?;
                    write_parts(&parts, AS_TEXT, out)?;
                    copied = end;
                } else if let [.., b'[' | b','] = text[..start].trim_ascii_end() {
                    // An array has no room for a name, so the number becomes a string.
                    write_all(&[&text[copied..start], b"\"", &text[place]], out)?;
                    write_parts(&parts, AS_TEXT, out)?;
                    out.write_all(b"\"")?;
                    copied = end;
                }
            }
            out.write_all(&text[copied..])?;
        }
        if block.ends_with(b"\n") { Ok(()) } else { out.write_all(b"\n") }
    }
}

/// As much of JSON as it takes to keep a line valid. Places are asked about from left to right.
#[derive(Default)]
struct Line<'a> {
    text: &'a [u8],
    scanned: usize,
    in_string: bool,
    valid: Option<bool>,
}

impl<'a> Line<'a> {
    fn in_string(&mut self, at: usize) -> bool {
        while self.scanned < at {
            let byte = self.text[self.scanned];
            self.in_string ^= byte == b'"';
            self.scanned += if byte == b'\\' { 2 } else { 1 };
        }
        self.in_string
    }

    /// The name and the end of the member whose whole value, a string or a number, is `start..end`.
    fn member(&mut self, start: usize, end: usize) -> Option<(&'a [u8], usize)> {
        let quoted = self.text[..start].ends_with(b"\"") && self.text[end..].starts_with(b"\"");
        let before = self.text[..start - usize::from(quoted)].trim_ascii_end().strip_suffix(b":")?;
        let before = before.trim_ascii_end().strip_suffix(b"\"")?;
        let name = before.rsplit(|&byte| byte == b'"').next()?;
        (self.in_string(start) == quoted).then_some((name, end + usize::from(quoted)))
    }

    fn is_json_number(&mut self, at: usize) -> bool {
        matches!(self.text.trim_ascii_start(), [b'{' | b'[', ..])
            && !self.in_string(at)
            && *self.valid.get_or_insert_with(|| serde_json::from_slice::<IgnoredAny>(self.text).is_ok())
    }
}

#[inline(always)]
fn write_all(pieces: &[&[u8]], out: &mut impl Write) -> io::Result<()> {
    pieces.iter().try_for_each(|piece| out.write_all(piece))
}

#[inline(always)]
fn write_parts(parts: &Parts, around: [&str; 4], out: &mut impl Write) -> io::Result<()> {
    let (time, mut node, mut sequence) =
        (time::format(parts.unix_ms as u64), itoa::Buffer::new(), itoa::Buffer::new());
    let (node, sequence) = (node.format(parts.node), sequence.format(parts.sequence));
    write_all(&[around[0], &time, around[1], node, around[2], sequence, around[3]].map(str::as_bytes), out)
}
