//! A line of nginx's combined format, with more fields before, between or after its own:
//!
//! `ADDRESS - USER [TIME] "REQUEST" STATUS BYTES "REFERER" "AGENT"`
//!
//! nginx escapes every quote that a client sends, so quotes show the structure and no client can forge it.

use std::ops::Range;

use super::field::{Field, Fields};
use super::{LineReader, Reading, RequestTime, Source, is_given, prefix, replace};
use crate::find::split_tail;
use crate::quoted::closing_quote;

/// An ID that was made this long before its line is more likely a user's or an order's than the request's.
const RECENT_MS: i64 = 3_600_000;

/// The signs that a field which holds an ID holds the request's. The earlier of them weigh more.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Likelihood {
    source_follows: bool,
    is_named_id: bool,
    is_recent: bool,
    /// Quoted text is often a header that the client sent.
    is_unquoted: bool,
}

/// What the fields of a line have shown so far.
#[derive(Default)]
struct Extras<'a> {
    /// The likeliest ID. Of two that are equally likely, it is the later.
    best_id: Option<(Likelihood, u64)>,
    /// The field before the present one, and the ID that it may be.
    previous_value: &'a [u8],
    previous_id: Option<(Likelihood, u64)>,
    /// The source, and the field before it.
    source: Option<(Source, &'a [u8])>,
    hostname: &'a [u8],
    host: &'a [u8],
}

impl Extras<'_> {
    fn consider(&mut self, likelihood: Likelihood, id: u64) {
        if self.best_id.is_none_or(|(best, _)| likelihood >= best) {
            self.best_id = Some((likelihood, id));
        }
    }
}

impl LineReader<'_> {
    /// None if `line` is not in the combined format.
    pub(super) fn read_combined(&mut self, line: &[u8]) -> Option<Reading> {
        let (time_place, ended) = self.find_time(line)?;
        let (head, tail) = (&line[..time_place.start], &line[time_place.end..]);
        let mut extras = Extras::default();
        if !is_address_alone(head) {
            // The client chooses its user name, so nothing is taken from there.
            let before_user = &head[..user_start(head)];
            prefix::read_names(before_user, &mut self.names)?;
            self.weigh_all(before_user, ended, &mut extras);
        }
        match around_usual_quotes(tail) {
            Some([before_request, before_referer, after_agent]) => {
                self.weigh_all(before_request, ended, &mut extras);
                self.weigh_all(before_referer, ended, &mut extras);
                self.weigh_all(after_agent, ended, &mut extras);
            }
            None if !tail.contains(&b'"') || self.has_joined_line(tail) => return None,
            None => self.weigh_all(tail, ended, &mut extras),
        }

        if is_given(extras.hostname) {
            replace(&mut self.names.sender, extras.hostname);
        } else if is_given(extras.host) {
            replace(&mut self.names.claimed, extras.host);
        }
        let named = |name: &str| named_field(line, time_place.clone(), name);
        if let Some(host) = self.fields.host.as_deref().and_then(named) {
            self.named_host = Some(host.to_vec());
        }
        if let Some(time) = self.fields.time.as_deref().and_then(named) {
            self.named_time = self.clock.any(time);
        }
        let source = match &self.fields.source {
            Some(name) => named(name).and_then(Source::read),
            None => extras.source.map(|(source, _)| source),
        };
        let time = RequestTime::Ended(ended);
        match (&self.fields.id, extras.best_id, extras.source) {
            (Some(name), ..) => self.reading_of(named(name)?, source, time),
            (None, Some((_, id)), _) if matches!(source, None | Some(Source::Made)) => {
                Some(Reading::Made { id, time })
            }
            (None, _, Some((_, id))) => self.reading_of(id, source, time),
            // An ID in the URL or in a header does not make this a request with an ID.
            _ if !self.has_unquoted_id(tail) => Some(Reading::NoId),
            _ => None,
        }
    }

    fn has_unquoted_id(&self, tail: &[u8]) -> bool {
        Fields(tail).any(|field| !field.is_quoted && self.finder.next(field.value, 0).is_some())
    }

    #[inline(always)]
    fn weigh_all<'t>(&self, text: &'t [u8], ended: i64, extras: &mut Extras<'t>) {
        // Most of these stretches hold nothing, or only the status and the size.
        let is_filler = |byte: &u8| matches!(byte, b' ' | b'0'..=b'9');
        if text.len() <= self.finder.shortest() && text.iter().all(is_filler) {
            return;
        }
        // Most others hold only the ID, which is faster to try than to cut into fields.
        let whole = Field { name: b"", value: text.trim_ascii(), is_quoted: false };
        if let Some(id) = self.unvouched_id(whole.value) {
            return self.weigh(whole, Some(id), ended, extras);
        }
        for field in Fields(text).map(Field::unwrapped) {
            self.weigh(field, self.unvouched_id(field.value), ended, extras);
        }
    }

    /// Takes note of what a field may be. `id` is its value, if that is an ID.
    #[inline(always)]
    fn weigh<'t>(&self, field: Field<'t>, id: Option<u64>, ended: i64, extras: &mut Extras<'t>) {
        let previous_id = extras.previous_id.take();
        let previous_value = std::mem::replace(&mut extras.previous_value, field.value);
        if let Some(id) = id {
            let age_ms = ended - self.codec.layout.time_of(id) as i64;
            let likelihood = Likelihood {
                source_follows: false,
                is_named_id: matches!(
                    field.name,
                    b"id" | b"rid" | b"req_id" | b"request_id" | b"snowflake_id"
                ),
                is_recent: age_ms.abs() < RECENT_MS,
                is_unquoted: !field.is_quoted,
            };
            extras.consider(likelihood, id);
            extras.previous_id = Some((likelihood, id));
        } else if let Some(source) = Source::read(field.value) {
            // A client's header can hold the word too. In quotes, it says nothing about an earlier bare ID.
            let follows_unquoted_id =
                extras.best_id.is_some_and(|(best, _)| best.is_unquoted) && previous_id.is_none();
            if field.is_quoted && field.name.is_empty() && follows_unquoted_id {
                return;
            }
            if let Some((likelihood, id)) = previous_id {
                extras.consider(Likelihood { source_follows: true, ..likelihood }, id);
            }
            extras.source = Some((source, previous_value));
        } else {
            match field.name {
                b"hostname" | b"pod" => extras.hostname = field.value,
                b"host" => extras.host = field.value,
                _ => {}
            }
        }
    }

    /// The place of the time, with its brackets, and its value. A user name that looks like one comes before it.
    #[inline(always)]
    fn find_time(&mut self, line: &[u8]) -> Option<(Range<usize>, i64)> {
        let mut time = None;
        let mut request_start = line.len();
        for start in memchr::memchr_iter(b'[', line) {
            if start > request_start {
                break;
            }
            let Some((length, ms)) = self.bracketed_time(&line[start..]) else { continue };
            let end = start + length;
            if line[end..].starts_with(b" \"") {
                return Some((start..end, ms));
            }
            if time.is_none() {
                request_start = memchr::memchr(b'"', &line[end..]).map_or(line.len(), |quote| end + quote);
            }
            time = Some((start..end, ms));
        }
        time
    }

    /// The length and the value of the `[TIME]` that `text` starts with.
    #[inline(always)]
    fn bracketed_time(&mut self, text: &[u8]) -> Option<(usize, i64)> {
        const TIME_LOCAL: usize = "[01/Mar/2025:12:00:00 +0000]".len();
        const TIME_ISO8601: usize = "[2025-03-01T12:00:00+00:00]".len();
        let length =
            [TIME_LOCAL, TIME_ISO8601].into_iter().find(|length| text.get(length - 1) == Some(&b']'))?;
        Some((length, self.clock.written(&text[1..length - 1])?))
    }

    /// Whether another line starts in this one, as when a full disk cut this one off.
    fn has_joined_line(&mut self, tail: &[u8]) -> bool {
        memchr::memchr_iter(b'[', tail).any(|start| {
            let time = self.bracketed_time(&tail[start..]);
            time.is_some_and(|(length, _)| tail[start + length..].starts_with(b" \""))
        })
    }
}

/// The text before the request, before the referer and after the agent, if those three are all that is
/// quoted. They are then known to be the client's text, and need no look.
#[inline(always)]
fn around_usual_quotes(tail: &[u8]) -> Option<[&[u8]; 3]> {
    // A quote that `escape=json` has escaped counts as one more, which leaves the line to the slower way.
    let next_quote = |from: usize| Some(from + memchr::memchr(b'"', &tail[from..])?);
    let request = if tail.starts_with(b" \"") { 1 } else { next_quote(0)? };
    let after_request = closing_quote(tail, request + 1)? + 1;
    let referer = closing_quote(tail, after_request)?;
    let after_referer = closing_quote(tail, referer + 1)? + 1;
    if !tail[after_referer..].starts_with(b" \"") {
        return None;
    }
    let after_agent = next_quote(after_referer + 2)? + 1;
    let is_last = next_quote(after_agent).is_none();
    is_last.then(|| [&tail[..request], &tail[after_request..referer], &tail[after_agent..]])
}

/// Where the user name starts: at the first lone hyphen that follows an address, or else at the first of all.
fn user_start(head: &[u8]) -> usize {
    let is_lone = |&at: &usize| head[at..].starts_with(b" - ");
    let hyphens =
        || memchr::memchr_iter(b'-', head).filter_map(|hyphen| hyphen.checked_sub(1)).filter(is_lone);
    let follows_address =
        |&hyphen: &usize| prefix::is_address(split_tail(&head[..hyphen], |&byte| byte != b' ').1);
    hyphens().find(follows_address).or_else(|| hyphens().next()).unwrap_or(head.len())
}

/// Whether what stands before the time is only a client's IPv4 address and no user, as in most lines.
#[inline(always)]
fn is_address_alone(head: &[u8]) -> bool {
    head.strip_suffix(b" - - ").is_some_and(prefix::looks_like_ipv4)
}

/// The value of the field with this name or position. The time is one field, although it has a space.
fn named_field<'a>(line: &'a [u8], time: Range<usize>, name: &str) -> Option<&'a [u8]> {
    let time_field = Field { name: b"", value: &line[time.clone()], is_quoted: true };
    let fields = || {
        Fields(&line[..time.start]).chain([time_field]).chain(Fields(&line[time.end..])).map(Field::unwrapped)
    };
    let field = match name.parse::<isize>() {
        Ok(position @ 1..) => fields().nth(position.unsigned_abs() - 1),
        Ok(position) => fields().nth(fields().count().checked_sub(position.unsigned_abs())?),
        Err(_) => fields().filter(|field| field.name.eq_ignore_ascii_case(name.as_bytes())).last(),
    };
    Some(field?.value)
}
