//! IDs as text.

use std::fmt;

use lexical_write_integer::ToLexical;

/// Crockford's alphabet. Its first sixteen symbols are those of hex.
const SYMBOLS: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";

/// This bit lowers a letter, and is already set in a digit.
const LOWER: u8 = 0x20;

/// Each byte's value as a base32 symbol in either case, or 255.
const VALUES: [u8; 256] = {
    let mut values = [u8::MAX; 256];
    let mut byte = 0;
    while byte < 256 {
        let symbol = match (byte as u8).to_ascii_uppercase() {
            b'O' => b'0',
            b'I' | b'L' => b'1',
            symbol => symbol,
        };
        let mut value = 0;
        while value < 32 {
            if SYMBOLS[value] == symbol {
                values[byte] = value as u8;
            }
            value += 1;
        }
        byte += 1;
    }
    values
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Decimal,
    /// 16 characters, lower case.
    Hex,
    /// 13 characters of Crockford's base32, upper case.
    Base32,
}

impl Format {
    pub const NAMED: [(&str, Self); 3] =
        [("decimal", Self::Decimal), ("hex", Self::Hex), ("base32", Self::Base32)];

    /// Writes `id` at the start of `out` and returns its length.
    #[inline]
    pub fn write(self, id: u64, out: &mut [u8; 20]) -> usize {
        match self {
            Self::Decimal => id.to_lexical(out).len(),
            Self::Hex => write_symbols(id, 4, LOWER, &mut out[..16]),
            Self::Base32 => write_symbols(id, 5, 0, &mut out[..13]),
        }
    }

    /// The number that `text` is, with nothing around it.
    #[inline]
    pub fn read(self, text: &[u8]) -> Option<u64> {
        match self {
            Self::Decimal if text.len() <= 20 => atoi_simd::parse_pos(text).ok(),
            Self::Hex if text.len() == 16 => {
                text.iter().try_fold(0, |id, &byte| Some(id << 4 | u64::from(char::from(byte).to_digit(16)?)))
            }
            // Thirteen symbols hold 65 bits, so the first is at most 15.
            Self::Base32 if text.len() == 13 && VALUES[usize::from(text[0])] < 16 => {
                let mut values = text.iter().map(|&byte| VALUES[usize::from(byte)]);
                values.try_fold(0, |id, value| (value < 32).then_some(id << 5 | u64::from(value)))
            }
            _ => None,
        }
    }

    /// As [`Self::read`], for text as people paste it: spaces, quotes, hex's `0x`, Crockford's hyphens.
    pub fn read_typed(self, text: &[u8]) -> Option<u64> {
        let text = unwrap(text);
        match (self, text) {
            (Self::Hex, [b'0', b'x' | b'X', digits @ ..]) => self.read(digits),
            (Self::Base32, [first, ..]) if *first != b'-' && text.len() < 26 => {
                self.read(&text.iter().copied().filter(|&byte| byte != b'-').collect::<Vec<_>>())
            }
            _ => self.read(text),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAMED[*self as usize].0)
    }
}

/// A buffer for one ID after another. Zero it before its first use.
#[repr(C)]
#[derive(Default)]
pub struct Text {
    /// The ID in `bytes` without its last two symbols, and its format.
    stem: u64,
    length: usize,
    pub bytes: [u8; 20],
}

impl Text {
    /// As [`Format::write`]. In a burst, most IDs differ from the one before in their last two symbols alone.
    #[inline]
    pub fn write(&mut self, format: Format, id: u64) -> usize {
        let split = |radix: u64, case: u8| {
            let (stem, rest) = (id / (radix * radix), id % (radix * radix));
            (
                stem << 2 | format as u64,
                [rest / radix, rest % radix].map(|value| SYMBOLS[value as usize] | case),
            )
        };
        let (stem, symbols) = match format {
            Format::Decimal => split(10, 0),
            Format::Hex => split(16, LOWER),
            Format::Base32 => split(32, 0),
        };
        match self.bytes.get_mut(..self.length).and_then(|text| text.last_chunk_mut()) {
            // Below 100, decimals differ in length.
            Some(tail) if stem == self.stem && stem != 0 => *tail = symbols,
            _ => (self.stem, self.length) = (stem, format.write(id, &mut self.bytes)),
        }
        self.length
    }
}

#[inline]
fn write_symbols(id: u64, bits: usize, case: u8, out: &mut [u8]) -> usize {
    for (place, byte) in out.iter_mut().rev().enumerate() {
        *byte = SYMBOLS[(id >> (place * bits)) as usize & ((1 << bits) - 1)] | case;
    }
    out.len()
}

/// `text` without the white space and the pair of quotes around it.
pub fn unwrap(text: &[u8]) -> &[u8] {
    match text.trim_ascii() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner.trim_ascii(),
        text => text,
    }
}
