//! Parses a JSON object into a flat list of its members, without copying.
//!
//! A strict parser would refuse lines that nginx really writes: bytes that are not UTF-8, `\x22` for a quote,
//! a bare `-` for a missing number, and an end that syslog cut off. This one checks the structure alone.

use std::ops::Range;

use super::role::Role;
use crate::quoted::{closing_quote, next_quote_or_backslash};

/// An object within a document: the outermost one, or the value of the member with this index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Object(usize);

impl Object {
    /// The outermost object.
    pub const ROOT: Self = Self(usize::MAX);
}

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    String,
    /// A number, or another word without quotes.
    Bare,
    Array,
    Object,
}

/// A name and its value.
#[derive(Debug)]
pub struct Member {
    pub parent: Object,
    pub role: Role,
    pub kind: Kind,
    /// The place of the value in the parsed text, without a string's quotes.
    pub value: Range<usize>,
    /// The places of the name and of the value in [`Document::model`].
    model_name: Range<usize>,
    model_value: Range<usize>,
}

/// Why a text is not one whole object.
#[derive(Debug, PartialEq)]
pub enum Fault {
    /// All is well up to the end of the text, where the object is still open.
    CutOff,
    Broken,
}

/// The members of an object and of the objects in it, in the order of the text. Arrays are not entered.
#[derive(Default)]
pub struct Document {
    members: Vec<Member>,
    /// The last text that was parsed token by token. The lines of a log mostly differ in their values alone,
    /// and comparing the rest of a line with the model is much faster than parsing it.
    model: Vec<u8>,
    model_is_whole: bool,
    /// The indexes of the members that have a role, and of those that are objects.
    notable: Vec<usize>,
    objects: Vec<usize>,
}

impl Document {
    /// Parses the object that `text` starts with, and returns its length. The members before a fault stay.
    pub fn parse(&mut self, text: &[u8]) -> Result<usize, Fault> {
        if self.model_is_whole
            && let Some(length) = self.parse_like_model(text)
        {
            return Ok(length);
        }
        let parsed = self.parse_tokens(text);
        self.model_is_whole = parsed.is_ok();
        self.model.clear();
        self.model.extend_from_slice(&text[..*parsed.as_ref().unwrap_or(&text.len())]);
        parsed
    }

    /// None unless all between the values is as in the model.
    #[inline(never)]
    fn parse_like_model(&mut self, text: &[u8]) -> Option<usize> {
        let mut cursor = Cursor { text, at: 0 };
        let mut model_at = 0;
        for member in &mut self.members {
            cursor.skip_exactly(&self.model[model_at..member.model_value.start])?;
            let start = cursor.at;
            match member.kind {
                Kind::String => cursor.at = closing_quote(text, start)?,
                Kind::Object => {}
                Kind::Bare | Kind::Array => {
                    let (kind, value) = cursor.value().ok()?;
                    if kind != member.kind || value.start != start {
                        return None;
                    }
                }
            }
            member.value = start..cursor.at;
            model_at = member.model_value.end;
        }
        cursor.skip_exactly(&self.model[model_at..])?;
        Some(cursor.at)
    }

    #[cold]
    fn parse_tokens(&mut self, text: &[u8]) -> Result<usize, Fault> {
        self.members.clear();
        self.notable.clear();
        self.objects.clear();
        let mut cursor = Cursor { text, at: 0 };
        cursor.expect(b'{')?;
        let mut parent = Object::ROOT;
        loop {
            if cursor.peek()? != b'}' {
                let model_name = cursor.string()?;
                cursor.expect(b':')?;
                let (kind, value) = cursor.value()?;
                let parent_name = self.holder(parent).map_or(0..0, |holder| holder.model_name.clone());
                let role = Role::of(&text[parent_name], &text[model_name.clone()]);
                let index = self.members.len();
                if role != Role::Other {
                    self.notable.push(index);
                }
                self.members.push(Member {
                    parent,
                    role,
                    kind,
                    value: value.clone(),
                    model_name,
                    model_value: value,
                });
                if kind == Kind::Object {
                    self.objects.push(index);
                    parent = Object(index);
                    continue;
                }
            }
            while cursor.peek()? == b'}' {
                cursor.at += 1;
                match self.holder(parent) {
                    Some(member) => parent = member.parent,
                    None => return Ok(cursor.at),
                }
            }
            cursor.expect(b',')?;
        }
    }

    /// The name of a member.
    pub fn name(&self, member: &Member) -> &[u8] {
        &self.model[member.model_name.clone()]
    }

    /// The member whose value `object` is. None for the outermost one.
    pub fn holder(&self, object: Object) -> Option<&Member> {
        self.members.get(object.0)
    }

    /// The objects inside the outermost one.
    pub fn inner_objects(&self) -> impl Iterator<Item = Object> {
        self.objects.iter().copied().map(Object)
    }

    /// The members that have a role.
    pub fn notable_members(&self) -> impl Iterator<Item = &Member> {
        self.notable.iter().map(|&index| &self.members[index])
    }

    /// The string or number at `path` in `object`. A dot may part two names or be in one, and case is ignored.
    pub fn find(&self, object: Object, path: &[u8]) -> Option<&Member> {
        let children = self.members.iter().enumerate().filter(|(_, member)| member.parent == object);
        for (index, member) in children {
            let name = self.name(member);
            let Some((front, rest)) = path.split_at_checked(name.len()) else { continue };
            let found = match (member.kind, rest) {
                _ if !front.eq_ignore_ascii_case(name) => None,
                (Kind::String | Kind::Bare, []) => Some(member),
                (Kind::Object, [b'.', inner_path @ ..]) => self.find(Object(index), inner_path),
                _ => None,
            };
            if found.is_some() {
                return found;
            }
        }
        None
    }
}

struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
}

impl Cursor<'_> {
    /// Moves to the next byte that is not white space, and returns it.
    #[inline(always)]
    fn peek(&mut self) -> Result<u8, Fault> {
        loop {
            match *self.text.get(self.at).ok_or(Fault::CutOff)? {
                ..=b' ' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), Fault> {
        if self.text.get(self.at) != Some(&byte) && self.peek()? != byte {
            return Err(Fault::Broken);
        }
        self.at += 1;
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Range<usize>, Fault> {
        self.expect(b'"')?;
        let start = self.at;
        let end = closing_quote(self.text, start).ok_or(Fault::CutOff)?;
        self.at = end + 1;
        Ok(start..end)
    }

    #[inline(always)]
    fn skip_exactly(&mut self, expected: &[u8]) -> Option<()> {
        self.text[self.at..].starts_with(expected).then(|| self.at += expected.len())
    }

    /// Reads a value, or only the opening brace of an object.
    fn value(&mut self) -> Result<(Kind, Range<usize>), Fault> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => Ok((Kind::String, self.string()?)),
            b'{' => {
                self.at += 1;
                Ok((Kind::Object, start..start))
            }
            b'[' => {
                self.skip_array()?;
                Ok((Kind::Array, start..self.at))
            }
            _ => {
                let ends_word = |byte: &u8| matches!(byte, b',' | b'}' | b'{' | b'"' | ..=b' ');
                self.at += self.text[start..].iter().position(ends_word).ok_or(Fault::CutOff)?;
                Ok((Kind::Bare, start..self.at))
            }
        }
    }

    fn skip_array(&mut self) -> Result<(), Fault> {
        let mut depth = 0;
        loop {
            match self.peek()? {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'[' => depth += 1,
                b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Ok(());
            }
        }
    }
}

/// Appends what a string's content stands for. Half of a surrogate pair becomes U+FFFD.
pub fn unescape(mut content: &[u8], out: &mut Vec<u8>) {
    while let Some(backslash) = next_quote_or_backslash(content, 0) {
        out.extend_from_slice(&content[..backslash]);
        let escape = &content[backslash..];
        let mut length = 2;
        match escape.get(1) {
            Some(&itself @ (b'"' | b'\\' | b'/')) => out.push(itself),
            Some(b'n') => out.push(b'\n'),
            Some(b'r') => out.push(b'\r'),
            Some(b't') => out.push(b'\t'),
            Some(b'u') => {
                length = 6;
                let digits = escape.get(2..length).and_then(|digits| str::from_utf8(digits).ok());
                let character =
                    digits.and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
                let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
            Some(&other) => out.extend_from_slice(&[b'\\', other]),
            None => {}
        }
        content = escape.get(length..).unwrap_or_default();
    }
    out.extend_from_slice(content);
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &[u8] =
        br#"{ "a": {"b.c": "x\"}", "d": [1, "]", {"e": 2}], "f": {}}, "G": -, "h": 1.5 } rest"#;

    #[test]
    fn members_are_found_by_path() {
        let mut document = Document::default();
        assert_eq!(document.parse(TEXT), Ok(TEXT.len() - " rest".len()));
        let find = |path: &str| Some(&TEXT[document.find(Object::ROOT, path.as_bytes())?.value.clone()]);
        assert_eq!(["a.b.c", "g", "h"].map(|path| find(path).unwrap()), [&br#"x\"}"#[..], b"-", b"1.5"]);
        assert_eq!(["a", "a.d.e", "b.c", "hh"].map(find), [None; 4]);
    }

    #[test]
    fn the_line_before_changes_no_result() {
        let lines = [
            r#"{"a":"x","b":{"c":1},"d":[1]}"#,
            r#"{"a":"y\"","b":{"c":22},"d":[]}"#,
            r#"{"a":"x","b":{"c":"1"},"d":[1]}"#,
            r#"{"a":"x","b":{"c": 1},"d":2}"#,
            r#"{"a":"x","b":{"c":{}},"e":[1]}"#,
            r#"{"a":"x","b":{"c":1},"d":[1],"e":1}"#,
            r#"{"a":"x","b":{"c":1}"#,
        ];
        let result = |document: &mut Document, line: &str| {
            let parsed = document.parse(line.as_bytes());
            let describe = |member: &Member| {
                format!("{:?}", (member.parent, document.name(member), member.kind, &member.value))
            };
            (parsed, document.members.iter().map(describe).collect::<Vec<_>>())
        };
        for before in lines {
            for line in lines {
                let mut document = Document::default();
                let _ = document.parse(before.as_bytes());
                assert_eq!(
                    result(&mut document, line),
                    result(&mut Document::default(), line),
                    "{before} {line}"
                );
            }
        }
    }

    #[test]
    fn a_cut_is_told_from_damage() {
        for length in 0..TEXT.len() - " rest".len() {
            assert_eq!(Document::default().parse(&TEXT[..length]), Err(Fault::CutOff), "{length}");
        }
        assert_eq!(Document::default().parse(br#"{"a":"x{"a":"y"}"#), Err(Fault::Broken));
    }

    #[test]
    fn escapes_are_undone() {
        let mut text = Vec::new();
        unescape(br#"\"\\\/\n\u003c\u00e9\x22"#, &mut text);
        assert_eq!(text, "\"\\/\n<é\\x22".as_bytes());
    }
}
