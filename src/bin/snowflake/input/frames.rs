//! A zstd or lz4 file is a series of frames, one for each time that a shipper appended to it. The libraries'
//! readers stop after the first, so these go on to the end of the file.

use std::io::{self, BufRead, Read};

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// The text of every frame of a zstd file.
pub struct ZstdFrames<R> {
    packed: R,
    frame: FrameDecoder,
}

impl<R: BufRead> ZstdFrames<R> {
    /// Unpacks `packed` as it is read.
    pub fn new(packed: R) -> Self {
        Self { packed, frame: FrameDecoder::new() }
    }

    fn start_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.packed) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length, ..
            })) => io::copy(&mut self.packed.by_ref().take(length.into()), &mut io::sink()).map(drop),
            started => started.map_err(damaged),
        }
    }

    fn check_finished_frame(&self) -> io::Result<()> {
        match self.frame.get_checksum_from_data() {
            Some(stored) if Some(stored) != self.frame.get_calculated_checksum() => {
                Err(damaged("wrong checksum"))
            }
            _ => Ok(()),
        }
    }
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.packed, one_block).map_err(damaged)?;
                continue;
            }
            self.check_finished_frame()?;
            if self.packed.fill_buf()?.is_empty() {
                return Ok(0);
            }
            self.start_frame()?;
        }
        self.frame.read(out)
    }
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("its zstd data is cut off or damaged: {cause}"))
}

/// The text of every frame of an lz4 file.
pub struct Lz4Frames<R: Read>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Lz4Frames<R> {
    /// Unpacks `packed` as it is read.
    pub fn new(packed: R) -> Self {
        Self(lz4_flex::frame::FrameDecoder::new(packed))
    }
}

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.0.read(out)?;
            if length > 0 || out.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
        }
    }
}
