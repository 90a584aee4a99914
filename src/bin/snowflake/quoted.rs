//! The ends of quoted strings, in which a backslash escapes the next byte.

/// How many bytes are tested at once.
const CHUNK: usize = 16;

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
    let is_wanted = |byte: u8| (byte == b'"') | (byte == b'\\');
    while let Some(chunk) = text.get(at..)?.first_chunk::<CHUNK>() {
        // The compiler turns this into a few vector instructions.
        let marks = u128::from_le_bytes(chunk.map(|byte| if is_wanted(byte) { 0xff } else { 0 }));
        if marks != 0 {
            return Some(at + marks.trailing_zeros() as usize / 8);
        }
        at += CHUNK;
    }
    Some(at + text[at..].iter().position(|&byte| is_wanted(byte))?)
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
