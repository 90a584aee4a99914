//! `parse`: decodes IDs from arguments, or from a column on standard input.

use std::io::{self, Write};

use serde_json::json;
use snowflake::error::quote;
use snowflake::id::{Codec, Description, Format, time};

use crate::Outcome;
use crate::find::{plausible_ids, suffix_length};
use crate::input::{self, Block, Progress};
use crate::output::{self, Out, note};

/// What spreadsheets and databases put between cells.
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

/// A spreadsheet keeps this many digits of a number, and writes zeros for the rest.
const SPREADSHEET_DIGITS: usize = 15;

/// Prints each ID's fields. Junk is reported, and the other IDs are still decoded.
pub fn run(ids: &[String], codec: Codec, json: bool, out: &mut Out) -> Outcome {
    note!("assuming layout {}, which counts from {}", codec.layout, time::format(codec.layout.epoch));
    let latest_id = Some(*plausible_ids(&codec.layout).end());
    let mut parser = Parser { codec, json, latest_id, decoded: 0, maybe_rounded: 0, junk: 0, headings: 0 };
    let mut read_to_end = true;
    if ids.is_empty() || ids == ["-"] {
        read_to_end = input::read("-".as_ref(), Progress::Hidden, |block| {
            let (Block::Lines(text) | Block::Overlong(text)) = block;
            // A spreadsheet on a Mac may end its rows with a carriage return alone.
            for row in String::from_utf8_lossy(text).split(['\n', '\r']) {
                parser.row(row, out)?;
            }
            out.flush()
        })?;
    } else {
        for id in ids {
            parser.decode(cell_text(id), out)?;
        }
    }

    if parser.decoded > 1 && parser.maybe_rounded == parser.decoded {
        note!(
            "every ID has only zeros after its first {SPREADSHEET_DIGITS} digits, as when a spreadsheet has rounded \
             them: the node and the sequence are then wrong"
        );
    }
    if parser.decoded == 0 && parser.headings > 0 {
        return Err("standard input holds no ID".into());
    }
    Ok(read_to_end && parser.junk == 0)
}

struct Parser {
    codec: Codec,
    json: bool,
    /// A higher ID lies in the future. None once that has been said.
    latest_id: Option<u64>,
    decoded: u64,
    /// How many of the decoded IDs look as if a spreadsheet had rounded them.
    maybe_rounded: u64,
    junk: u64,
    headings: u64,
}

impl Parser {
    /// Reads one row of a column.
    fn row(&mut self, row: &str, out: &mut Out) -> io::Result<()> {
        let text = cell_text(row);
        // psql and MySQL rule a line under a heading.
        if text.chars().all(|symbol| matches!(symbol, '-' | '+')) {
            return Ok(());
        }
        // In base32 an ID may start with the letter O, but a heading such as "Order-numbers" has no digit.
        let is_id = text.contains(|symbol: char| symbol.is_ascii_digit())
            && self.codec.parse(text.as_bytes()).is_ok();
        if self.decoded == 0 && !is_id && is_heading(text) {
            self.headings += 1;
            note!("skipping the heading {}", quote(text));
            return Ok(());
        }
        self.decode(text, out)
    }

    fn decode(&mut self, text: &str, out: &mut Out) -> io::Result<()> {
        let number = if self.codec.format == Format::Decimal { without_suffix(text) } else { text };
        let id = match self.codec.parse(number.as_bytes()) {
            Ok(id) => id,
            Err(error) => {
                self.junk += 1;
                // The note should appear after the results for the rows before it.
                out.flush()?;
                let holds_id =
                    |cell| self.codec.read(cell_text(cell).as_bytes()).is_some() && cell.len() > 12;
                if text.contains(SEPARATORS) && text.split(SEPARATORS).any(holds_id) {
                    note!(
                        "{} has several cells: give the column of IDs alone, as `cut -d, -f1` does",
                        quote(text)
                    );
                } else {
                    note!("{error}");
                }
                return Ok(());
            }
        };
        if self.latest_id.take_if(|latest_id| id > *latest_id).is_some() {
            note!("{} lies in the future: does it need another --layout?", self.codec.text(id));
        }
        self.decoded += 1;
        if self.codec.format == Format::Decimal
            && number.len() >= SPREADSHEET_DIGITS + 3
            && number.trim_end_matches('0').len() <= SPREADSHEET_DIGITS
        {
            self.maybe_rounded += 1;
        }

        let description = Description::new(&self.codec, id);
        let mut fields = json!({ "id": description.id, "time": description.time.as_str() });
        for (name, value) in description.numbers() {
            fields[name] = value.into();
        }
        output::line(&fields, self.json, out)
    }
}

/// A cell without the empty cells around it, and without what keeps it text: `"…"`, `="…"` or a leading `'`.
fn cell_text(row: &str) -> &str {
    row.trim_matches(|symbol: char| {
        symbol.is_whitespace()
            || SEPARATORS.contains(&symbol)
            || matches!(symbol, '"' | '\'' | '=' | '\u{feff}')
    })
}

/// `text` without a suffix such as `LL` or `.0`.
fn without_suffix(text: &str) -> &str {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    if !digits.is_empty() && suffix_length(rest.as_bytes()) == rest.len() { digits } else { text }
}

/// Whether a row above the first ID is a title or a column's name, and not a damaged ID.
fn is_heading(text: &str) -> bool {
    let longest_number = text.split(|symbol: char| !symbol.is_ascii_digit()).map(str::len).max().unwrap_or(0);
    !text.starts_with(|symbol: char| symbol.is_ascii_digit() || symbol == '-') && longest_number < 12
}
