//! The fields of a line of text, as in the combined format.

use crate::quoted::closing_quote;

/// A word, or quoted text, perhaps after `name=`.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// Empty if it has none.
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub is_quoted: bool,
}

impl Field<'_> {
    /// The field without its brackets, and with a name that is in the word itself split off: `[id=…]`, `rid:…`.
    #[inline(always)]
    pub fn unwrapped(mut self) -> Self {
        if let [value @ .., b',' | b';'] = self.value {
            self.value = value;
        }
        if let [b'[', value @ .., b']'] | [b'(', value @ .., b')'] | [b'{', value @ .., b'}'] = self.value {
            self.value = value;
        }
        if !self.is_quoted
            && self.value.first().is_some_and(u8::is_ascii_alphabetic)
            && let Some(sign) = self.value.iter().position(|byte| matches!(byte, b'=' | b':'))
        {
            (self.name, self.value) = (&self.value[..sign], &self.value[sign + 1..]);
        }
        self
    }
}

/// The fields of some text, which are parted by white space or by bars.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        let is_gap = |byte: u8| byte <= b' ' || byte == b'|';
        let text = &self.0[self.0.iter().position(|&byte| !is_gap(byte))?..];
        let word_end = text.iter().position(|&byte| is_gap(byte) || byte == b'"').unwrap_or(text.len());
        let (word, rest) = text.split_at(word_end);
        let [b'"', quoted @ ..] = rest else {
            self.0 = rest;
            return Some(Field { name: b"", value: word, is_quoted: false });
        };
        let length = closing_quote(quoted, 0).unwrap_or(quoted.len());
        self.0 = quoted.get(length + 1..).unwrap_or_default();
        let name = word.strip_suffix(b"=").or(word.strip_suffix(b":")).unwrap_or_default();
        Some(Field { name, value: &quoted[..length], is_quoted: true })
    }
}
