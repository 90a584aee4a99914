//! Files and standard input, as blocks of lines in bounded memory.

mod compression;
mod frames;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::{note, printable};

/// How many bytes are read or written at once.
pub const BLOCK: usize = 128 << 10;

/// The longest line that is held in memory.
pub const MAX_LINE: usize = 4 << 20;

/// A part of a file.
pub enum Block<'a> {
    /// Whole lines. Only the last one of a file may lack its newline.
    Lines(&'a [u8]),
    /// A piece of a line that is longer than [`MAX_LINE`]. The last piece ends in a newline.
    Overlong(&'a [u8]),
}

/// Whether to draw a progress bar, if standard error is a terminal.
#[derive(Clone, Copy)]
pub enum Progress {
    Shown,
    Hidden,
}

/// Why the reading of a file stopped early.
enum Failure {
    Reading(io::Error),
    Visiting(io::Error),
}

/// Hands `visit` each block as soon as it arrives, and returns the errors of `visit` alone. A file that
/// cannot be read to its end is reported here and gives false, so that the other files still count.
pub fn read(path: &Path, progress: Progress, visit: impl FnMut(Block) -> io::Result<()>) -> io::Result<bool> {
    let bar = match progress {
        Progress::Shown => ProgressBar::no_length(),
        Progress::Hidden => ProgressBar::hidden(),
    };
    let outcome = open(path, &bar).map_err(Failure::Reading).and_then(|text| split(text, visit));
    bar.finish_and_clear();
    match outcome {
        Ok(()) => Ok(true),
        Err(Failure::Visiting(error)) => Err(error),
        Err(Failure::Reading(error)) => {
            note!("cannot read all of {}: {error}", name(path));
            Ok(false)
        }
    }
}

/// What reports call a file.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "(standard input)".into() } else { path.display().to_string() }
}

/// The lines of a block, each with its newline.
pub fn lines(mut block: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = memchr::memchr(b'\n', block).map_or(block.len(), |newline| newline + 1);
        let (line, rest) = block.split_at(length);
        block = rest;
        (!line.is_empty()).then_some(line)
    })
}

fn open(path: &Path, bar: &ProgressBar) -> io::Result<impl BufRead> {
    let file = if path == Path::new("-") {
        File::from(io::stdin().as_fd().try_clone_to_owned()?)
    } else {
        File::open(path)?
    };
    let size = file.metadata()?.len();
    let template = if size > 0 { "{wide_bar} {bytes} of {total_bytes}  {msg}" } else { "{bytes}  {msg}" };
    bar.set_style(ProgressStyle::with_template(template).map_err(io::Error::other)?);
    bar.set_length(size);
    bar.set_message(printable(&name(path)));

    let bytes = compression::decompressed(Box::new(bar.wrap_read(file)))?;
    // Only a byte-order mark is acted on: other bytes pass as they are, UTF-8 or not.
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(BufReader::with_capacity(BLOCK, text))
}

/// Cuts `text` into blocks.
fn split(mut text: impl BufRead, mut visit: impl FnMut(Block) -> io::Result<()>) -> Result<(), Failure> {
    let mut line = Vec::new();
    loop {
        let buffer = text.fill_buf().map_err(Failure::Reading)?;
        if buffer.is_empty() {
            return Ok(());
        }
        // Most lines are handed over where they lie. One that runs past the buffer's end is copied.
        if let Some(last_newline) = memchr::memrchr(b'\n', buffer) {
            visit_lines(&buffer[..=last_newline], &mut visit)?;
            text.consume(last_newline + 1);
            continue;
        }
        if read_piece(&mut text, &mut line)? == Piece::Last {
            visit_lines(&line, &mut visit)?;
            continue;
        }
        loop {
            visit(Block::Overlong(&line)).map_err(Failure::Visiting)?;
            if read_piece(&mut text, &mut line)? == Piece::Last {
                break;
            }
        }
        if !line.ends_with(b"\n") {
            line.push(b'\n');
        }
        visit(Block::Overlong(&line)).map_err(Failure::Visiting)?;
    }
}

#[derive(PartialEq)]
enum Piece {
    Last,
    MoreFollows,
}

/// Reads up to [`MAX_LINE`] bytes of a line.
fn read_piece(text: &mut impl BufRead, piece: &mut Vec<u8>) -> Result<Piece, Failure> {
    piece.clear();
    text.take(MAX_LINE as u64).read_until(b'\n', piece).map_err(Failure::Reading)?;
    Ok(if piece.len() < MAX_LINE || piece.ends_with(b"\n") { Piece::Last } else { Piece::MoreFollows })
}

/// Visits `block`, but stops where a compressed file was joined on, as by `cat access.log*`.
fn visit_lines(block: &[u8], visit: &mut impl FnMut(Block) -> io::Result<()>) -> Result<(), Failure> {
    // Compressed data is never ASCII, and most logs are.
    if !block.is_ascii() {
        let mut start = 0;
        for line in lines(block) {
            if let Err(error) = compression::refuse_joined_file(line) {
                visit(Block::Lines(&block[..start])).map_err(Failure::Visiting)?;
                return Err(Failure::Reading(error));
            }
            start += line.len();
        }
    }
    visit(Block::Lines(block)).map_err(Failure::Visiting)
}
