//! Files and standard input, plain or gzipped, as blocks of lines in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::note;

pub const BLOCK: usize = 128 << 10;
const MAX_LINE: usize = 4 << 20;

pub enum Block<'a> {
    /// Whole lines. Only the last one of a file may lack its newline.
    Lines(&'a [u8]),
    /// A piece of a line that is longer than [`MAX_LINE`]. The last piece ends in a newline.
    Overlong(&'a [u8]),
}

/// Hands `visit` each block as soon as it arrives, and returns the errors of `visit` alone. A file that
/// cannot be read to its end is reported here and gives false, so that the other files still count.
pub fn read(path: &Path, progress: bool, mut visit: impl FnMut(Block) -> io::Result<()>) -> io::Result<bool> {
    let bar = if progress { ProgressBar::no_length() } else { ProgressBar::hidden() };
    let outcome = open(path, &bar).and_then(|reader| split(reader, &mut visit));
    bar.finish_and_clear();
    match outcome {
        Ok(visited) => visited.map(|()| true),
        Err(error) => {
            note!("cannot read all of {}: {error}", name(path));
            Ok(false)
        }
    }
}

pub fn name(path: &Path) -> String {
    if path == "-" { "(standard input)".into() } else { path.display().to_string() }
}

/// The lines of a block, each with its newline.
pub fn lines(mut block: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = memchr::memchr(b'\n', block).map_or(block.len(), |newline| newline + 1);
        block.split_off(..length).filter(|line| !line.is_empty())
    })
}

fn open(path: &Path, bar: &ProgressBar) -> io::Result<impl BufRead> {
    let file = if path == "-" { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
    let size = file.metadata()?.len();
    let template = if size > 0 { "{wide_bar} {bytes} of {total_bytes}  {msg}" } else { "{bytes}  {msg}" };
    bar.set_style(ProgressStyle::with_template(template).map_err(io::Error::other)?);
    bar.set_length(size);
    bar.set_message(name(path));

    let mut raw = BufReader::with_capacity(BLOCK, bar.wrap_read(file));
    let bytes: Box<dyn Read> = match raw.fill_buf()? {
        [0x1f] | [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(raw)),
        _ => Box::new(raw),
    };
    // Only a byte-order mark is acted on: other bytes pass as they are, UTF-8 or not.
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(BufReader::with_capacity(BLOCK, text))
}

/// The outer error is the reader's, the inner one the visitor's.
fn split(
    mut reader: impl BufRead,
    mut visit: impl FnMut(Block) -> io::Result<()>,
) -> io::Result<io::Result<()>> {
    let (mut line, mut overlong) = (Vec::new(), false);
    loop {
        let buffer = reader.fill_buf()?;
        let visited = match memchr::memrchr(b'\n', buffer) {
            _ if buffer.is_empty() => {
                return Ok(if overlong { visit(Block::Overlong(b"\n")) } else { Ok(()) });
            }
            Some(end) if !overlong => {
                let visited = visit(Block::Lines(&buffer[..=end]));
                reader.consume(end + 1);
                visited
            }
            _ => {
                line.clear();
                reader.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut line)?;
                let ended = line.ends_with(b"\n");
                let piece = overlong || line.len() == MAX_LINE && !ended;
                overlong = piece && !ended;
                visit(if piece { Block::Overlong(&line) } else { Block::Lines(&line) })
            }
        };
        if visited.is_err() {
            return Ok(visited);
        }
    }
}
