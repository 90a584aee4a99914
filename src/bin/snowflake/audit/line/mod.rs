//! What one line of a log says: its ID, its time and its host.
//!
//! On its way from nginx a line gains wrappers: a prefix from syslog or Kubernetes, a JSON envelope from
//! Docker or a shipper, or several of them. They are taken off one by one, down to the request's own record
//! in JSON or in the combined format. Each wrapper may name the host.

mod clock;
mod combined;
mod field;
mod json;
mod names;
mod prefix;
mod record;
mod role;

use clap::Args;
use snowflake::id::Codec;

use crate::colour::Uncoloured;
use crate::find::Finder;
use crate::input::MAX_LINE;
use clock::Clock;
use json::Document;
pub use names::HostNames;

/// How many JSON envelopes may be around a record.
const MAX_ENVELOPES: usize = 4;

/// The fields that the user named. In JSON a name is a path, with dots. In the combined format it is the
/// name in `name=value`, or a position: 1 is the first field and -1 the last.
#[derive(Args, Default)]
pub struct FieldNames {
    /// The field with the ID: a JSON path such as request.id; in the combined format, a name or a position
    #[arg(long = "id-field", value_name = "FIELD", allow_negative_numbers = true)]
    pub id: Option<String>,
    /// The field with the name of the machine or pod
    #[arg(long = "host-field", value_name = "FIELD", allow_negative_numbers = true)]
    pub host: Option<String>,
    /// The field with a time of the request: RFC 3339, nginx's $time_local, or Unix time in any unit
    #[arg(long = "time-field", value_name = "FIELD", allow_negative_numbers = true)]
    pub time: Option<String>,
    /// The field that says made, inherited or fallback
    #[arg(long = "source-field", value_name = "FIELD", allow_negative_numbers = true)]
    pub source: Option<String>,
}

/// What a line turned out to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// A request whose ID its host made.
    Made { id: u64, time: RequestTime },
    /// A request whose ID came from a trusted peer.
    Inherited,
    /// A request that got a random ID, because none could be made.
    Fallback,
    /// A request with no ID, or a line that is no request.
    NoId,
    /// The front of a line that the next one continues.
    Unfinished,
    /// A request that could not be checked, and why.
    Unchecked(&'static str),
}

/// What a line says about when its request was, in Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestTime {
    Unknown,
    Lasted {
        began: i64,
        ended: i64,
    },
    Ended(i64),
    /// Its start, its end, or a time between them.
    Around(i64),
}

/// Reads the lines of one file.
pub struct LineReader<'a> {
    /// The names in the line that was read last.
    pub names: HostNames,
    codec: Codec,
    finder: Finder,
    fields: &'a FieldNames,
    clock: Clock,
    /// The values of the fields that the user named, which may be in any wrapper.
    named_host: Option<Vec<u8>>,
    named_time: Option<i64>,
    /// The pieces so far of a line that a container runtime split, or of JSON that spans lines.
    pieces: Vec<u8>,
    indented_json: Vec<u8>,
    /// Buffers to use again, since allocating them for each line would be slow.
    spare_documents: Vec<Document>,
    spare_messages: Vec<Vec<u8>>,
}

impl<'a> LineReader<'a> {
    /// A reader for the start of a file.
    pub fn new(codec: Codec, fields: &'a FieldNames) -> Self {
        Self {
            names: HostNames::default(),
            codec,
            finder: Finder::new(codec),
            fields,
            clock: Clock::default(),
            named_host: None,
            named_time: None,
            pieces: Vec::new(),
            indented_json: Vec::new(),
            spare_documents: Vec::new(),
            spare_messages: Vec::new(),
        }
    }

    /// Reads the next line, which has its newline unless the file ends in it.
    pub fn read(&mut self, line: &[u8]) -> Reading {
        if self.indented_json.is_empty() && line.trim_ascii() != b"{" {
            return self.read_whole(line);
        }
        self.indented_json.extend_from_slice(line);
        let indent = |text: &[u8]| text.len() - text.trim_ascii_start().len();
        let is_closed =
            line.trim_ascii_start().starts_with(b"}") && indent(line) <= indent(&self.indented_json);
        if !is_closed && self.indented_json.len() < MAX_LINE {
            return Reading::Unfinished;
        }
        let document = std::mem::take(&mut self.indented_json);
        self.read_whole(&document)
    }

    /// What is left over at the end of the file, if anything.
    pub fn finish(&mut self) -> Option<Reading> {
        let mut rest = std::mem::take(&mut self.indented_json);
        rest.append(&mut self.pieces);
        (!rest.is_empty()).then(|| self.explain_unread(&rest))
    }

    /// What a line that no format fits is: harmless, unless it looks like a request and holds an ID.
    pub fn explain_unread(&self, line: &[u8]) -> Reading {
        const REQUEST_MARKS: [&str; 8] =
            ["id_source", "HTTP/", "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"];
        // Containers mix nginx's error log into the access log. Its lines name IDs that have lines of their own.
        const ERROR_LEVELS: [&str; 8] =
            ["[debug] ", "[info] ", "[notice] ", "[warn] ", "[error] ", "[crit] ", "[alert] ", "[emerg] "];

        let holds = |mark: &str| memchr::memmem::find(line, mark.as_bytes()).is_some();
        let is_unchecked_request = self.finder.next(line, 0).is_some()
            && REQUEST_MARKS.into_iter().chain(self.fields.id.as_deref()).any(holds)
            && !(ERROR_LEVELS.into_iter().any(holds) && holds(": *"));
        if is_unchecked_request {
            Reading::Unchecked("it is damaged, or in a format that needs --id-field")
        } else {
            Reading::NoId
        }
    }

    fn read_whole(&mut self, line: &[u8]) -> Reading {
        self.names.clear();
        self.named_host = None;
        self.named_time = None;

        match self.read_message(line, 0) {
            Some(Reading::Made { id, time }) if line.ends_with(b"\n") || !self.is_cut_off(line, id, time) => {
                self.with_named_fields(id, time)
            }
            Some(Reading::Made { .. }) => Reading::NoId,
            // nginx may be writing the last line at this moment.
            None | Some(Reading::Unchecked(_)) if !line.ends_with(b"\n") && !line.contains(&b'\r') => {
                Reading::NoId
            }
            None => self.explain_unread(line),
            Some(reading) => reading,
        }
    }

    /// Whether a file's last line stops short. The front of an ID decodes to a time long before its request.
    fn is_cut_off(&self, line: &[u8], id: u64, time: RequestTime) -> bool {
        let made = self.codec.layout.time_of(id) as i64;
        let is_old =
            matches!(time, RequestTime::Ended(ended) if ended - made > snowflake::id::time::DAY_MS as i64);
        is_old && line.last().is_some_and(u8::is_ascii_alphanumeric)
    }

    /// A field that the user named must be there: going on without it could hide a finding.
    fn with_named_fields(&mut self, id: u64, mut time: RequestTime) -> Reading {
        if self.fields.host.is_some() {
            let Some(host) = self.named_host.take().filter(|host| is_given(host)) else {
                return Reading::Unchecked("it has no field that --host-field names");
            };
            self.names = HostNames { sender: host, ..HostNames::default() };
        }
        if self.fields.time.is_some() {
            let Some(named_time) = self.named_time else {
                return Reading::Unchecked(
                    "--time-field names no Unix time in it, nor a time with its offset",
                );
            };
            if !matches!(time, RequestTime::Lasted { ended, .. } if ended == named_time) {
                time = RequestTime::Around(named_time);
            }
        }
        Reading::Made { id, time }
    }

    /// Reads a line, or the message inside `envelopes` JSON envelopes. None if no format fits.
    fn read_message(&mut self, text: &[u8], envelopes: usize) -> Option<Reading> {
        if let [b'{', b'"', ..] = text {
            return self.read_json(text, envelopes);
        }
        let text = without_debris(text);
        if let Some(piece) = prefix::cri_piece(text) {
            return self.join(piece.text, piece.is_last, envelopes);
        }
        // `docker compose logs` and `stern` colour the name at the start of each line.
        if text.starts_with(b"\x1b") {
            let mut uncoloured = Uncoloured::default();
            uncoloured.set(text);
            return self.read_prefixed(uncoloured.visible(text), envelopes);
        }
        self.read_prefixed(text, envelopes)
    }

    fn read_prefixed(&mut self, text: &[u8], envelopes: usize) -> Option<Reading> {
        match json_start(text) {
            Some(start) => {
                prefix::read_names(&text[..start], &mut self.names)?;
                self.read_json(&text[start..], envelopes)
            }
            None => self.read_combined(text),
        }
    }

    /// Gathers the pieces of a line that was too long for a container runtime, and reads it at the last.
    fn join(&mut self, piece: &[u8], is_last: bool, envelopes: usize) -> Option<Reading> {
        if envelopes >= MAX_ENVELOPES {
            return None;
        }
        if is_last && self.pieces.is_empty() {
            return self.read_message(piece, envelopes + 1);
        }
        self.pieces.extend_from_slice(piece);
        if !is_last && self.pieces.len() < MAX_LINE {
            return Some(Reading::Unfinished);
        }
        let whole = std::mem::take(&mut self.pieces);
        Some(self.read_message(&whole, envelopes + 1).unwrap_or_else(|| self.explain_unread(&whole)))
    }

    /// What a record says, given the text of its ID and of `$snowflake_source`. None if that is no record.
    fn reading_of(&self, id: &[u8], source: Option<Source>, time: RequestTime) -> Option<Reading> {
        let id = match source {
            Some(Source::Inherited) => return Some(Reading::Inherited),
            Some(Source::Fallback) => return Some(Reading::Fallback),
            Some(Source::Made) if !is_given(id) => return Some(Reading::NoId),
            Some(Source::Made) => self.codec.read(id),
            None => Some(self.unvouched_id(id)?),
        };
        Some(match id {
            Some(id) => Reading::Made { id, time },
            None => {
                Reading::Unchecked("its ID does not fit --layout and --format, or a shipper has rounded it")
            }
        })
    }

    /// The ID in a field that no source vouches for. A small number is a size; one from the future is a finding.
    #[inline(always)]
    fn unvouched_id(&self, text: &[u8]) -> Option<u64> {
        if text.len() < self.finder.shortest() {
            return None;
        }
        self.codec.read(text).filter(|&id| id >= self.finder.lowest())
    }
}

/// The values of `$snowflake_source`.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Made,
    Inherited,
    Fallback,
}

impl Source {
    fn read(text: &[u8]) -> Option<Self> {
        match text {
            b"made" => Some(Self::Made),
            b"inherited" => Some(Self::Inherited),
            b"fallback" => Some(Self::Fallback),
            _ => None,
        }
    }
}

/// nginx and syslog write a hyphen for a value that is missing.
fn is_given(value: &[u8]) -> bool {
    !matches!(value, b"" | b"-")
}

fn replace(buffer: &mut Vec<u8>, text: &[u8]) {
    buffer.clear();
    buffer.extend_from_slice(text);
}

/// `text` without the NULs that logrotate's copytruncate leaves, or the byte-order mark of a joined file.
fn without_debris(text: &[u8]) -> &[u8] {
    let nuls = text.iter().take_while(|&&byte| byte == 0).count();
    text[nuls..].strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text[nuls..])
}

/// Where the JSON object in `text` starts. Its first name must be the line's first quoted text, apart from
/// the `name="value"` pairs of a prefix, so that nothing which a client sent can pass for the record.
fn json_start(text: &[u8]) -> Option<usize> {
    let mut quotes = memchr::memchr_iter(b'"', text);
    loop {
        match text[..quotes.next()?].trim_ascii_end() {
            [before @ .., b'{'] => return Some(before.len()),
            [.., b'='] => quotes.next()?,
            _ => return None,
        };
    }
}
