//! How JSON's quotes are spelled, which depends on what the JSON is wrapped in.

use crate::quoted::closing_quote;

/// One way to spell JSON's quote and backslash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quote {
    /// The quote.
    pub text: &'static [u8],
    backslash: &'static [u8],
}

impl Quote {
    /// In JSON that stands by itself.
    pub const PLAIN: Self = Self { text: b"\"", backslash: br"\" };

    /// In JSON that is inside three strings, then two, one and none. Each ends in the next.
    const NESTED: [Self; 4] = [
        Self { text: br#"\\\\\\\""#, backslash: br"\\\\\\\\" },
        Self { text: br#"\\\""#, backslash: br"\\\\" },
        Self { text: br#"\""#, backslash: br"\\" },
        Self::PLAIN,
    ];

    /// In a string as .NET writes it.
    const UNICODE: Self = Self { text: br"\u0022", backslash: br"\\" };
    /// In a field of nginx's log.
    const NGINX: Self = Self { text: br"\x22", backslash: br"\x5C" };
    /// In a cell of CSV.
    const DOUBLED: Self = Self { text: b"\"\"", backslash: br"\" };

    /// The spelling of the quote that `text` starts with.
    pub fn opening(text: &[u8]) -> Option<Self> {
        match text {
            // Anything but a word after two quotes makes them an empty string.
            [b'"', b'"', next, ..] if next.is_ascii_alphanumeric() || b"_@$".contains(next) => {
                Some(Self::DOUBLED)
            }
            [b'"', ..] => Some(Self::PLAIN),
            _ => Self::NESTED
                .into_iter()
                .chain([Self::UNICODE, Self::NGINX])
                .find(|quote| text.starts_with(quote.text)),
        }
    }

    /// The spelling of the quote that `text` ends with.
    pub fn closing(text: &[u8]) -> Option<Self> {
        Self::NESTED.into_iter().find(|quote| text.ends_with(quote.text))
    }

    /// The spelling inside a string that this one opens. None where nesting is no longer followed.
    pub fn inside(self) -> Option<Self> {
        let [in_three, in_two, in_one, _] = Self::NESTED;
        match self {
            Self::PLAIN => Some(in_one),
            _ if self == in_one || self == Self::UNICODE => Some(in_two),
            _ if self == in_two => Some(in_three),
            _ => None,
        }
    }

    /// The length of a string's content, given the text after its opening quote. None if it does not close.
    #[inline]
    pub fn content_length(self, text: &[u8]) -> Option<usize> {
        if self.text.len() == 1 {
            return closing_quote(text, 0);
        }
        let last_byte = *self.text.last()?;
        let mut from = 0;
        loop {
            from += memchr::memchr(last_byte, &text[from..])? + 1;
            if let Some(content) = text[..from].strip_suffix(self.text)
                && !self.escapes_what_follows(content)
            {
                return Some(content.len());
            }
        }
    }

    fn escapes_what_follows(self, mut content: &[u8]) -> bool {
        let mut escapes = false;
        while let Some(rest) = content.strip_suffix(self.backslash) {
            content = rest;
            escapes = !escapes;
        }
        escapes
    }
}
