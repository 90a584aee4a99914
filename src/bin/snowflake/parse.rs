//! `parse`: decodes IDs from arguments, or from a column on standard input.

use std::io::{self, Write};
use std::ops::RangeInclusive;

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
    let mut parser = Parser::new(codec, json);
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
            "every ID has only zeros after its first {SPREADSHEET_DIGITS} digits, as when a spreadsheet has \
             rounded them: the node and the sequence are then wrong"
        );
    }
    if parser.decoded == 0 && parser.junk == 0 && parser.headings > 0 {
        return Err("standard input holds no ID".into());
    }
    Ok(read_to_end && parser.junk == 0)
}

struct Parser {
    codec: Codec,
    json: bool,
    plausible: RangeInclusive<u64>,
    has_warned_of_future: bool,
    /// In a table with other columns too, the one that has the IDs.
    column: Option<usize>,
    decoded: u64,
    /// How many of the decoded IDs look as if a spreadsheet had rounded them.
    maybe_rounded: u64,
    junk: u64,
    headings: u64,
}

impl Parser {
    fn new(codec: Codec, json: bool) -> Self {
        Self {
            codec,
            json,
            plausible: plausible_ids(&codec.layout),
            has_warned_of_future: false,
            column: None,
            decoded: 0,
            maybe_rounded: 0,
            junk: 0,
            headings: 0,
        }
    }

    /// Reads one row of a column, or of a table that has one column of IDs.
    fn row(&mut self, row: &str, out: &mut Out) -> io::Result<()> {
        let text = cell_text(row);
        // psql and MySQL rule a line under a heading, and Markdown has fences.
        if text.chars().all(|symbol| matches!(symbol, '-' | '+' | '`')) {
            return Ok(());
        }
        // In base32 an ID may start with the letter O, but a heading such as "Order-numbers" has no digit.
        let is_id = text.contains(|symbol: char| symbol.is_ascii_digit()) && self.read(text).is_some();
        // Where the IDs have a column of their own, a row's one number may be another column's.
        if is_id && self.column.is_none() {
            return self.decode(text, out);
        }

        let is_plausible = |cell: &str| self.read(cell).is_some_and(|id| self.plausible.contains(&id));
        let ids: Vec<_> = cells(row).enumerate().filter(|(_, cell)| is_plausible(cell)).collect();
        match ids[..] {
            [(column, id)] if *self.column.get_or_insert(column) == column => self.decode(id, out),
            [_, ..] => self.report_junk(
                &format!(
                    "{} has IDs in another column: give one column alone, as `cut -d, -f1` does",
                    quote(text)
                ),
                out,
            ),
            [] if self.decoded == 0 && is_heading(text) => {
                self.headings += 1;
                note!("skipping the heading {}", quote(text));
                Ok(())
            }
            [] if is_id => self.report_junk(&format!("{} has no ID in its column", quote(row)), out),
            // The message should be about the cell that was an ID, if there is one.
            [] => self.decode(
                cells(row).find(|cell| cell.contains('.') && cell.contains("E+")).unwrap_or(text),
                out,
            ),
        }
    }

    fn read(&self, cell: &str) -> Option<u64> {
        self.codec.parse(self.without_suffix(cell).as_bytes()).ok()
    }

    fn decode(&mut self, cell: &str, out: &mut Out) -> io::Result<()> {
        let number = self.without_suffix(cell);
        let id = match self.codec.parse(number.as_bytes()) {
            Ok(id) => id,
            Err(error) => return self.report_junk(&error.message, out),
        };
        if id > *self.plausible.end() && !self.has_warned_of_future {
            self.has_warned_of_future = true;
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

    fn report_junk(&mut self, message: &str, out: &mut Out) -> io::Result<()> {
        self.junk += 1;
        // The note should appear after the results for the rows before it.
        out.flush()?;
        note!("{message}");
        Ok(())
    }

    /// A decimal number without a suffix such as `LL` or `.0`.
    fn without_suffix<'a>(&self, text: &'a str) -> &'a str {
        let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let is_number = self.codec.format == Format::Decimal && !digits.is_empty();
        if is_number && suffix_length(rest.as_bytes()) == rest.len() { digits } else { text }
    }
}

/// The cells of a row. A separator in quotes belongs to its cell.
fn cells(row: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let ends_cell = move |symbol: char| {
        is_quoted ^= symbol == '"';
        !is_quoted && SEPARATORS.contains(&symbol)
    };
    row.split(ends_cell).map(cell_text)
}

/// A cell without the empty cells around it, and without what keeps it text: `"…"`, `="…"` or a leading `'`.
fn cell_text(row: &str) -> &str {
    row.trim_matches(|symbol: char| {
        symbol.is_whitespace()
            || SEPARATORS.contains(&symbol)
            || matches!(symbol, '"' | '\'' | '=' | '\u{feff}')
    })
}

/// Whether a row above the first ID is a title or a column's name, and not a damaged ID.
fn is_heading(text: &str) -> bool {
    let longest_number = text.split(|symbol: char| !symbol.is_ascii_digit()).map(str::len).max().unwrap_or(0);
    let starts_as_number = text.starts_with(|symbol: char| symbol.is_ascii_digit() || symbol == '-');
    !starts_as_number && longest_number < 12 && !text.contains("E+")
}
