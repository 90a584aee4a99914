//! The ends of quoted strings, in which a backslash escapes the next byte.

/// How many bytes are tested at once.
const CHUNK: usize = 8;

/// Where the string that is open at `at` has its closing quote.
#[inline(always)]
pub fn closing_quote(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        let found = next_quote_or_backslash(text, at)?;
        if text[found] == b'"' {
            return Some(found);
        }
        at = found + 2;
    }
}

/// The first quote or backslash from `at` on. Most strings in a log are so short that `memchr` would spend
/// longer on being called than on searching.
#[inline(always)]
pub fn next_quote_or_backslash(text: &[u8], mut at: usize) -> Option<usize> {
    while let Some(chunk) = text.get(at..)?.first_chunk::<CHUNK>() {
        let word = u64::from_le_bytes(*chunk);
        let marks = mark_first(word, b'"') | mark_first(word, b'\\');
        if marks != 0 {
            return Some(at + marks.trailing_zeros() as usize / 8);
        }
        at += CHUNK;
    }
    Some(at + text[at..].iter().position(|byte| matches!(byte, b'"' | b'\\'))?)
}

/// Sets the top bit of the lowest byte of `word` that equals `byte`, and of no byte below it.
#[inline(always)]
fn mark_first(word: u64, byte: u8) -> u64 {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let zero_where_equal = word ^ (ONES * u64::from(byte));
    // Taking 1 from a byte sets a top bit that was clear only if the byte was 0.
    zero_where_equal.wrapping_sub(ONES) & !zero_where_equal & (ONES << 7)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closing_quote_is_found_at_any_offset() {
        for length in 0..3 * CHUNK {
            let content = "x".repeat(length) + r#"\"\\"#;
            assert_eq!(closing_quote(format!("{content}\"{content}").as_bytes(), 0), Some(content.len()));
            assert_eq!(closing_quote(format!("{content}\\").as_bytes(), 0), None);
        }
    }
}
