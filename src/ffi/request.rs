//! The private interface of `lua/snowflake/request/`. Like `binding`, it may change in any release.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use super::binding::{CachedTime, sf_try_next};
use super::{guard, required, string};
use crate::Generator;
use crate::error::Status;
use crate::id::Codec;
use crate::request::{self, Header, LogDecoder, LogFields};

/// Text without a final NUL, laid out as in ngx_lua's `ngx_http_lua_ffi_str_t`.
#[repr(C)]
pub struct Bytes {
    length: c_int,
    data: *const c_char,
}

/// A request's header, laid out as in ngx_lua's `ngx_http_lua_ffi_table_elt_t`.
#[repr(C)]
pub struct HeaderLine {
    name: Bytes,
    value: Bytes,
}

/// What `sf_survey_headers` found.
#[repr(C)]
pub struct Survey {
    /// Whether the request has the ID's header.
    has_header: bool,
    /// Whether it has another spelling of that header.
    has_other_spelling: bool,
    /// The trace ID inside a valid `traceparent`. Without one, its length is 0.
    trace_id: Bytes,
}

impl Default for Bytes {
    fn default() -> Self {
        "".as_bytes().into()
    }
}

impl From<&[u8]> for Bytes {
    fn from(text: &[u8]) -> Self {
        Self { length: text.len() as c_int, data: text.as_ptr().cast() }
    }
}

/// # Safety
/// `start` is null, or points to `length` items that last for `'a`.
#[inline]
unsafe fn items<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { ptr::slice_from_raw_parts(start, length).as_ref() }.unwrap_or_default()
}

/// # Safety
/// `lines` is null, or points to `count` lines. They and their texts last for `'a`.
#[inline]
unsafe fn headers<'a>(lines: *const HeaderLine, count: usize) -> impl Iterator<Item = Header<'a>> + Clone {
    // SAFETY: the caller's promise.
    let text = |bytes: &Bytes| unsafe { items(bytes.data.cast(), bytes.length as usize) };
    // SAFETY: the caller's promise.
    let lines: &[HeaderLine] = unsafe { items(lines, count) };
    lines.iter().map(move |line| Header { name: text(&line.name), value: text(&line.value) })
}

/// Checks a name for the header that carries a request's ID.
///
/// # Safety
/// `name` has `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_check_header_name(name: *const c_char, length: usize) -> Status {
    // SAFETY: the caller's promise.
    guard(|| request::check_header_name(unsafe { items(name.cast(), length) }))
}

/// Looks through a request's headers for the header `name`, and for a trace ID.
///
/// # Safety
/// `lines` has `count` valid lines, and `name` has `name_length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_survey_headers(
    lines: *const HeaderLine,
    count: usize,
    name: *const c_char,
    name_length: usize,
    survey: Option<&mut Survey>,
) -> Status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (headers, name) = unsafe { (headers(lines, count), items(name.cast(), name_length)) };
        let survey = required("survey", survey)?;
        (survey.has_header, survey.has_other_spelling) = (false, false);
        for header in headers.clone() {
            survey.has_header |= header.name.eq_ignore_ascii_case(name);
            survey.has_other_spelling |= request::is_other_spelling(header.name, name);
        }
        survey.trace_id = request::trace_id(headers).unwrap_or_default().into();
        Ok(())
    })
}

/// The trace ID alone of `sf_survey_headers`.
///
/// # Safety
/// `lines` has `count` valid lines.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_trace_id(
    lines: *const HeaderLine,
    count: usize,
    id: Option<&mut Bytes>,
) -> Status {
    guard(|| {
        // SAFETY: the caller's promise.
        *required("id", id)? = request::trace_id(unsafe { headers(lines, count) }).unwrap_or_default().into();
        Ok(())
    })
}

/// Whether this header is another spelling of the header `name`.
///
/// # Safety
/// `line` is null or valid, and `name` has `name_length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_is_other_spelling(
    line: *const HeaderLine,
    name: *const c_char,
    name_length: usize,
) -> bool {
    // SAFETY: the caller's promise.
    let (mut header, name) = unsafe { (headers(line, 1), items(name.cast(), name_length)) };
    header.any(|header| request::is_other_spelling(header.name, name))
}

/// Points `id` to the ID to keep from a trusted peer's header `name`. Without one, its length is 0.
/// `generator`, which counts those that cannot be kept, may be NULL.
///
/// # Safety
/// `lines` has `count` valid lines, and `name` has `name_length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_inherit(
    generator: Option<&Generator>,
    lines: *const HeaderLine,
    count: usize,
    name: *const c_char,
    name_length: usize,
    id: Option<&mut Bytes>,
) -> Status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (headers, name) = unsafe { (headers(lines, count), items(name.cast(), name_length)) };
        *required("id", id)? = request::inherit(generator, headers, name).unwrap_or_default().into();
        Ok(())
    })
}

/// Counts and logs a request that had to do without an ID. `generator` may be NULL.
///
/// # Safety
/// `cause` ends in NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_fell_back(generator: Option<&Generator>, cause: *const c_char) {
    guard(|| {
        // SAFETY: the caller's promise.
        request::report_fallback(generator, unsafe { string("cause", cause) }?);
        Ok(())
    });
}

/// Decodes a request's ID for the log. All fields are empty if it is not an ID of `codec`.
///
/// # Safety
/// `id` has `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_log_fields(
    codec: Option<&Codec>,
    id: *const c_char,
    length: usize,
    fields: Option<&mut LogFields>,
) -> Status {
    guard(|| {
        let (codec, fields) = (required("codec", codec)?, required("fields", fields)?);
        // SAFETY: the caller's promise.
        let id = unsafe { items(id.cast(), length) };
        with_decoder(codec, |decoder| decoder.decode_text(id, fields));
        Ok(())
    })
}

/// Gives `work` this thread's decoder, which is made anew if Lua has changed its generator's layout or format.
fn with_decoder(codec: &Codec, work: impl FnOnce(&mut LogDecoder)) {
    thread_local! {
        static DECODER: RefCell<Option<LogDecoder>> = const { RefCell::new(None) };
    }
    DECODER.with_borrow_mut(|decoder| {
        decoder.take_if(|decoder| decoder.codec() != codec);
        work(decoder.get_or_insert_with(|| LogDecoder::new(*codec)));
    });
}

/// What is kept about one client request. A text that is not set has a length of 0.
#[repr(C)]
#[derive(Default)]
pub struct Record {
    id: Bytes,
    /// "made", "inherited" or "fallback".
    source: Bytes,
    /// The name of the ID's header, if this request has one of its own.
    header: Bytes,
    fields: LogFields,
    /// Where `id` points, if `sf_try_record_id` made it.
    made: [u8; 20],
}

/// An entry in a request's list of cleanups, laid out as nginx's `ngx_http_cleanup_t`.
#[repr(C)]
pub struct Cleanup {
    handler: Option<extern "C" fn(*mut c_void)>,
    data: *mut c_void,
    /// The next `Cleanup`, or NULL.
    next: *mut c_void,
}

/// The handler that marks an entry as the one with the record. The request's memory needs no cleanup.
static RECORD_HANDLER: extern "C" fn(*mut c_void) = {
    #[inline(never)]
    extern "C" fn do_nothing(_record: *mut c_void) {}
    do_nothing
};

/// The record in the list that starts at `front`. That is a new entry, whose `data` has room for a record,
/// and it gets a blank one if the list has none. Returns NULL only if `front` is NULL.
///
/// # Safety
/// `front` comes from `ngx_http_cleanup_add`, called with the size of a record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sf_find_record(front: Option<&mut Cleanup>) -> *mut Record {
    let Some(front) = front else { return ptr::null_mut() };
    let mut next = front.next;
    // SAFETY: the list is nginx's, in which each `next` is an entry or null.
    while let Some(entry) = unsafe { next.cast::<Cleanup>().as_ref() } {
        if entry.handler.is_some_and(|handler| ptr::fn_addr_eq(handler, RECORD_HANDLER)) {
            return entry.data.cast();
        }
        next = entry.next;
    }
    front.handler = Some(RECORD_HANDLER);
    let record = front.data.cast::<Record>();
    // SAFETY: the caller promises the room, and nginx aligns what it allocates.
    unsafe { record.write(Record::default()) };
    record
}

/// Puts a new ID and its fields into `record`, unless `sf_try_next` has none.
#[unsafe(no_mangle)]
pub extern "C" fn sf_try_record_id(
    generator: Option<&Generator>,
    cached: Option<&&CachedTime>,
    record: Option<&mut Record>,
) -> bool {
    let Some((generator, record)) = generator.zip(record) else { return false };
    let Ok(id) = u64::try_from(sf_try_next(Some(generator), cached)) else { return false };
    let status = guard(|| {
        let codec = generator.codec();
        with_decoder(codec, |decoder| decoder.decode(id, &mut record.fields));
        let length = codec.format.write(id, &mut record.made);
        record.id = record.made[..length].into();
        record.source = "made".as_bytes().into();
        Ok(())
    });
    status == Status::Ok
}
