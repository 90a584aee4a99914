//! Follows the JSON in a log, to tell what kind of note keeps it valid.
//!
//! JSON may start anywhere in a line, run over many lines, and sit in a string of other JSON. A parser that
//! wants whole documents cannot stream such a log, so this one reads token by token: a bracket starts JSON,
//! and the first token that breaks the grammar ends it.

use std::ops::Range;

use super::quote::Quote;

/// Deeper nesting is taken for text, which keeps memory constant.
const MAX_DEPTH: usize = 10_000;

/// Where an ID stands.
#[derive(Debug, PartialEq)]
pub enum Place {
    /// In text, or in a string with other text.
    Text,
    /// It is the whole value of the member called `name`, which ends at `end`.
    Member { name: Range<usize>, end: usize, quote: Quote },
    /// It is a bare number with no name on its line, as in an array.
    Element { quote: Quote },
    /// It is a part of a JSON number, such as its exponent.
    PartOfNumber,
}

#[derive(Clone, Copy, PartialEq)]
enum Container {
    Object,
    Array,
}

/// What the grammar allows next, besides a closing bracket.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Name,
    Colon,
    Value,
    Comma,
}

/// The token that was read last.
enum Token {
    /// A number, `true`, `false` or `null`.
    Scalar(Range<usize>),
    /// What is between a string's quotes.
    String(Range<usize>),
    /// Punctuation, or text outside JSON.
    Other,
}

/// Reads lines from left to right, only as far as it is asked about.
pub struct Scanner {
    /// The containers that are open, outermost first. Empty outside JSON.
    open: Vec<Container>,
    expect: Expect,
    /// The spelling of quotes here, until the JSON shows its own.
    usual_quote: Quote,
    seen_quote: Option<Quote>,

    // The rest is about the present line.
    began_in_json: bool,
    at: usize,
    token: Token,
    /// The name of the member that is being read.
    name: Option<Range<usize>>,
    /// Follows the JSON inside `token`, if that is a string.
    nested: Option<Box<Scanner>>,
    /// How far the quotes in the text around the JSON were counted, and whether one is open there.
    counted_to: usize,
    in_quoted_text: bool,
}

impl Scanner {
    /// A scanner for the start of a file, or of a string.
    pub fn new(usual_quote: Quote) -> Self {
        Self {
            open: Vec::new(),
            expect: Expect::Value,
            usual_quote,
            seen_quote: None,
            began_in_json: false,
            at: 0,
            token: Token::Other,
            name: None,
            nested: None,
            counted_to: 0,
            in_quoted_text: false,
        }
    }

    /// Where the ID at `id` stands. It must lie to the right of those asked about before.
    pub fn place(&mut self, line: &[u8], id: Range<usize>) -> Place {
        while self.at <= id.start {
            self.step(line, id.end);
        }
        match &self.token {
            Token::Scalar(number) if *number == id => self.place_of_number(line, id),
            Token::Scalar(number) if ends_value(&line[number.end..]) => Place::PartOfNumber,
            Token::String(content) => self.place_in_string(line, content.clone(), id),
            Token::Scalar(_) | Token::Other => member_of_fragment(line, id).unwrap_or(Place::Text),
        }
    }

    /// Reads the rest of the line, to know what is open at the start of the next.
    pub fn finish_line(&mut self, line: &[u8]) {
        let rest = &line[self.at..];
        // The usual line of JSON. Even if an object stays open, its members are known by their names.
        let needs_no_reading = !self.began_in_json
            && rest.trim_ascii_end().ends_with(b"}")
            && !self.open.contains(&Container::Array)
            && memchr::memchr(b'[', rest).is_none();
        if needs_no_reading {
            self.open.clear();
        } else {
            while self.at < line.len() {
                self.step(line, line.len());
            }
        }
        self.began_in_json = !self.open.is_empty();
        self.at = 0;
        self.name = None;
        self.counted_to = 0;
        self.in_quoted_text = false;
    }

    fn place_of_number(&mut self, line: &[u8], id: Range<usize>) -> Place {
        let after = &line[id.end..];
        if !ends_value(after) {
            return Place::Text;
        }
        if let (Some(name), Some(quote)) = (self.name.clone(), self.seen_quote) {
            return Place::Member { name, end: id.end, quote };
        }
        // In "[ID] message", the brackets are the log's own.
        let is_tag = self.open.len() == 1
            && line[..id.start].ends_with(b"[")
            && after.strip_prefix(b"]").is_some_and(|rest| !is_blank(rest) && !rest.starts_with(b"\""));
        if is_tag {
            return Place::Text;
        }
        Place::Element { quote: self.seen_quote.unwrap_or_else(|| self.guess_quote(line, id.start)) }
    }

    fn place_in_string(&mut self, line: &[u8], content: Range<usize>, id: Range<usize>) -> Place {
        let quote = self.seen_quote.unwrap_or(self.usual_quote);
        let is_closed_value = self.expect == Expect::Comma && !self.open.is_empty();
        if content == id {
            return match self.name.clone() {
                Some(name) if is_closed_value => Place::Member { name, end: self.at, quote },
                _ => Place::Text,
            };
        }
        let is_inside = content.start <= id.start && id.end <= content.end;
        let Some(inner_quote) = quote.inside().filter(|_| is_inside) else { return Place::Text };
        let nested = self.nested.get_or_insert_with(|| Box::new(Self::new(inner_quote)));
        let offset = content.start;
        match nested.place(&line[content], id.start - offset..id.end - offset) {
            Place::Member { name, end, quote } => {
                Place::Member { name: name.start + offset..name.end + offset, end: end + offset, quote }
            }
            place => place,
        }
    }

    /// The spelling of quotes for an array that has shown none, which may be in quoted text: `ids="[1,2]"`.
    fn guess_quote(&mut self, line: &[u8], at: usize) -> Quote {
        for _ in memchr::memchr_iter(b'"', &line[self.counted_to..at]) {
            self.in_quoted_text = !self.in_quoted_text;
        }
        self.counted_to = at;
        match self.usual_quote.inside() {
            Some(inner_quote) if self.in_quoted_text => inner_quote,
            _ => self.usual_quote,
        }
    }

    /// Reads one token. Outside JSON, it passes over the text up to the next bracket or to `limit`.
    fn step(&mut self, line: &[u8], limit: usize) {
        self.token = Token::Other;
        self.nested = None;
        if self.open.is_empty() {
            let Some(offset) = memchr::memchr2(b'{', b'[', &line[self.at..limit]) else {
                self.at = limit;
                return;
            };
            self.at += offset;
            self.expect = Expect::Value;
            self.seen_quote = None;
        }
        let rest = &line[self.at..];
        match self.read_token(rest) {
            Some(length) => self.at += length,
            None => self.open.clear(),
        }
    }

    /// The length of the token that `rest` starts with. None if the grammar does not allow it here.
    fn read_token(&mut self, rest: &[u8]) -> Option<usize> {
        let innermost = self.open.last().copied();
        match (rest[0], self.expect) {
            (b'{', Expect::Value) => self.enter(Container::Object, Expect::Name)?,
            (b'[', Expect::Value) => self.enter(Container::Array, Expect::Value)?,
            (b'}', Expect::Name | Expect::Comma) if innermost == Some(Container::Object) => self.leave(),
            (b']', Expect::Value | Expect::Comma) if innermost == Some(Container::Array) => self.leave(),
            (b':', Expect::Colon) => self.expect = Expect::Value,
            (b',', Expect::Comma) => {
                self.name = None;
                self.expect = if innermost == Some(Container::Object) { Expect::Name } else { Expect::Value };
            }
            (b'"' | b'\\', Expect::Name | Expect::Value) if space_length(rest) == 0 => {
                return self.read_string(rest);
            }
            _ => {
                return match space_length(rest) {
                    0 if self.expect == Expect::Value => self.read_scalar(rest),
                    0 => None,
                    length => Some(length),
                };
            }
        }
        Some(1)
    }

    fn enter(&mut self, container: Container, expect: Expect) -> Option<()> {
        if self.open.len() == MAX_DEPTH {
            return None;
        }
        self.open.push(container);
        self.expect = expect;
        self.name = None;
        Some(())
    }

    fn leave(&mut self) {
        self.open.pop();
        self.expect = Expect::Comma;
    }

    fn read_string(&mut self, rest: &[u8]) -> Option<usize> {
        let quote = self.seen_quote.or_else(|| Quote::opening(rest))?;
        let after_quote = rest.strip_prefix(quote.text)?;
        self.seen_quote = Some(quote);
        let start = self.at + quote.text.len();
        let Some(length) = quote.content_length(after_quote) else {
            // The line was cut off, and takes the JSON with it.
            self.token = Token::String(start..start + after_quote.len());
            self.open.clear();
            return Some(rest.len());
        };
        self.token = Token::String(start..start + length);
        if self.expect == Expect::Name {
            self.name = Some(start..start + length);
            self.expect = Expect::Colon;
        } else {
            self.expect = Expect::Comma;
        }
        Some(length + 2 * quote.text.len())
    }

    fn read_scalar(&mut self, rest: &[u8]) -> Option<usize> {
        // Python writes the last three, and reads them back.
        const WORDS: [&str; 6] = ["true", "false", "null", "NaN", "Infinity", "-Infinity"];
        let length = match WORDS.iter().find(|word| rest.starts_with(word.as_bytes())) {
            Some(word) => word.len(),
            None if matches!(rest[0], b'0'..=b'9' | b'-') => rest
                .iter()
                .take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'))
                .count(),
            None => return None,
        };
        self.token = Token::Scalar(self.at..self.at + length);
        self.expect = Expect::Comma;
        Some(length)
    }
}

/// The member whose value is the ID, where its object's start was not seen: `grep` left it out, or each line
/// has a prefix.
fn member_of_fragment(line: &[u8], id: Range<usize>) -> Option<Place> {
    let mut before = &line[..id.start];
    let mut end = id.end;
    if let Some(quote) = Quote::closing(before) {
        line[end..].strip_prefix(quote.text)?;
        before = &before[..before.len() - quote.text.len()];
        end += quote.text.len();
    }
    let before = before.trim_ascii_end().strip_suffix(b":")?.trim_ascii_end();
    let quote = Quote::closing(before)?;
    let name_end = before.len() - quote.text.len();
    let name_start = memchr::memrchr(b'"', &line[..name_end])? + 1;
    let is_member = Quote::closing(&line[..name_start]) == Some(quote)
        && !line[name_start..name_end].ends_with(br"\")
        && ends_value(&line[end..]);
    is_member.then_some(Place::Member { name: name_start..name_end, end, quote })
}

/// The length of the white space character that `text` starts with. In a string, it is an escape.
fn space_length(text: &[u8]) -> usize {
    match text {
        [b' ' | b'\t' | b'\r' | b'\n', ..] => 1,
        [b'\\', b'n' | b'r' | b't', ..] => 2,
        [b'\\', b'\\', b'n' | b'r' | b't', ..] => 3,
        [b'\\', b'\\', b'\\', b'\\', b'n' | b'r' | b't', ..] => 5,
        [b'\\', b'x', b'0', b'A' | b'D' | b'9', ..] => 4,
        _ => 0,
    }
}

fn skip_spaces(mut text: &[u8]) -> &[u8] {
    while let length @ 1.. = space_length(text) {
        text = &text[length..];
    }
    text
}

fn is_blank(text: &[u8]) -> bool {
    skip_spaces(text).is_empty()
}

/// Whether JSON could go on with `after`, following a value.
fn ends_value(after: &[u8]) -> bool {
    matches!(skip_spaces(after), [] | [b',' | b']' | b'}', ..])
}
