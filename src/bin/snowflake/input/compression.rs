//! What a file's first bytes say it is. Compressed files are unpacked, and other binary files are refused.

use std::io::{self, BufReader, Cursor, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;

use super::BLOCK;
use super::frames::{Lz4Frames, ZstdFrames};

type Stream = Box<dyn Read>;

/// logrotate can compress a file that is compressed already. A file that unpacks to itself must still end.
const MAX_LAYERS: usize = 4;

#[derive(Clone, Copy)]
enum Kind {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
    Lz4,
    /// What it is, and how to get text from it.
    Unreadable(&'static str),
}

/// The bytes that each kind of file starts with.
const SIGNATURES: [(&[u8], Kind); 15] = [
    (b"\x1f\x8b\x08", Kind::Gzip),
    (b"\x28\xb5\x2f\xfd", Kind::Zstd),
    // pzstd starts with a frame that holds no text.
    (b"\x50\x2a\x4d\x18", Kind::Zstd),
    (b"\xfd7zXZ\0", Kind::Xz),
    (b"\x04\x22\x4d\x18", Kind::Lz4),
    (b"\x02\x21\x4c\x18", Kind::Lz4),
    (b"PK\x03\x04", Kind::Unreadable("a zip archive: pipe it through `unzip -p`")),
    (b"7z\xbc\xaf\x27\x1c", Kind::Unreadable("a 7-Zip archive: pipe it through `7z x -so`")),
    (b"\x1f\x9d", Kind::Unreadable("compressed with `compress`: pipe it through `zcat`")),
    (b"\x5d\0\0", Kind::Unreadable("compressed with lzma: pipe it through `xzcat`")),
    (b"LZIP\x01", Kind::Unreadable("compressed with lzip: pipe it through `lzip -dc`")),
    (b"\x89LZO\0", Kind::Unreadable("compressed with lzop: pipe it through `lzop -dc`")),
    (b"\xff\x06\0\0sNaPpY", Kind::Unreadable("compressed with Snappy: unpack it first")),
    (b"LPKSHHRH", Kind::Unreadable("a systemd journal: pipe it through `journalctl --file`")),
    (b"PAR1\x15", Kind::Unreadable("a Parquet table: export it as JSON lines first")),
];

/// `stream` without its layers of compression.
pub fn decompressed(mut stream: Stream) -> io::Result<Stream> {
    for _ in 0..=MAX_LAYERS {
        let head = read_head(&mut stream)?;
        let kind = signature(&head).or_else(|| unsigned_binary(&head));
        let whole = Cursor::new(head).chain(stream);
        let Some(kind) = kind else { return Ok(Box::new(whole)) };
        let packed = BufReader::with_capacity(BLOCK, whole);
        stream = match kind {
            Kind::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Kind::Zstd => Box::new(ZstdFrames::new(packed)),
            Kind::Xz => Box::new(XzReader::new(packed, true)),
            Kind::Bzip2 => Box::new(MultiBzDecoder::new(packed)),
            Kind::Lz4 => Box::new(Lz4Frames::new(packed)),
            Kind::Unreadable(what) => return Err(io::Error::other(format!("it is {what}"))),
        };
    }
    Err(io::Error::other(format!("it is compressed more than {MAX_LAYERS} times over")))
}

/// Fails if a line in the middle of some text is the start of a compressed file.
pub fn refuse_joined_file(line: &[u8]) -> io::Result<()> {
    match signature(line) {
        None => Ok(()),
        Some(_) => Err(io::Error::other(
            "a compressed file follows its text: name the files as arguments, and do not join them",
        )),
    }
}

/// The first bytes. It waits for more only while they may be the front of a signature, so `tail -f` flows.
fn read_head(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let is_front =
        |head: &[u8], signature: &[u8]| head.len() < signature.len() && signature.starts_with(head);
    let mut head = Vec::new();
    let mut chunk = [0; 4096];
    while is_front(&head, b"BZh9") || SIGNATURES.iter().any(|(signature, _)| is_front(&head, signature)) {
        let length = stream.read(&mut chunk)?;
        if length == 0 {
            break;
        }
        head.extend_from_slice(&chunk[..length]);
    }
    Ok(head)
}

fn signature(head: &[u8]) -> Option<Kind> {
    if let [b'B', b'Z', b'h', b'1'..=b'9', ..] = head {
        return Some(Kind::Bzip2);
    }
    SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)).map(|(_, kind)| *kind)
}

/// Binary files that start with no signature, such as tar, Brotli and zlib.
fn unsigned_binary(head: &[u8]) -> Option<Kind> {
    if let Some(b"ustar\0" | b"ustar ") = head.get(257..263) {
        return Some(Kind::Unreadable("a tar archive: unpack it, and name its files"));
    }
    if head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff") {
        return None;
    }
    // A crash, or logrotate's copytruncate, leaves long runs of NULs in a good log. UTF-16 has single ones.
    let single_nuls = head.windows(3).filter(|bytes| matches!(bytes, [1..=255, 0, 1..=255])).count();
    if single_nuls > head.len() / 3 {
        return Some(Kind::Unreadable("UTF-16 with no byte-order mark: pipe it through `iconv`"));
    }
    // One byte in ten of compressed or encrypted data is a control character that text has no use for.
    let controls = head.iter().filter(|byte| matches!(byte, 1..=8 | 14..=26 | 28..=31)).count();
    let is_utf8 = str::from_utf8(head).err().is_none_or(|error| error.error_len().is_none());
    (controls > head.len() / 32 && !is_utf8)
        .then_some(Kind::Unreadable("not text, nor compressed with gzip, zstd, xz, bzip2 or lz4"))
}
