//! A client request's ID: choosing it once, and keeping it for all that follows.
//!
//! An internal redirect clears a module's context, but no variable. So the pointer to the record lies in the
//! slot of a variable that only the module can name.

use std::cell::{Cell, UnsafeCell};
use std::ptr;

use ngx::ffi::ngx_http_log_handler_pt;
use snowflake::request::{self as rules, LogFields};
use snowflake::{Call, Generator};

use crate::request::Request;
use crate::value::Value;
use crate::{error_log, worker};

const CANNOT_PAUSE: &str = "the next ID needs a short wait, and nginx cannot pause a request at this point";

/// Where a request's ID came from.
#[derive(Clone, Copy)]
pub enum Source {
    /// The generator made it.
    Made(u64),
    /// A trusted peer sent it.
    Inherited,
    /// It is nginx's `$request_id`, as the generator had none.
    Fallback,
}

/// What is kept about one client request.
pub struct Record<'r> {
    pub id: &'r [u8],
    pub source: Source,
    /// Whether the request's own headers have the ID.
    pub is_sent_upstream: Cell<bool>,
    /// What wrote the request's context into the error log before we did.
    pub former_log_handler: ngx_http_log_handler_pt,
    /// The text of an ID that the generator made. Zeroes follow it, as some modules expect of a header.
    digits: [u8; 24],
    /// Empty until a variable needs them.
    fields: UnsafeCell<LogFields>,
}

/// What came of asking for a request's ID.
pub enum Progress<'r> {
    Done(&'r Record<'r>),
    /// Ask again after this many milliseconds.
    Pause(u32),
}

impl<'r> Record<'r> {
    /// The request's record, if it has one yet.
    #[inline]
    pub fn find(request: Request<'r>) -> Option<&'r Self> {
        // SAFETY: the slot is null, or as `create` left it.
        unsafe { (*Self::slot(request)).cast::<Self>().as_ref() }
    }

    #[inline]
    fn slot(request: Request) -> *mut *const u8 {
        // SAFETY: the index was given out when the variables were installed, without which nothing comes here.
        unsafe { &raw mut (*request.variable_slot(request.server.indexes.record)).data }
    }

    /// The request's record, for a caller that cannot pause. None if there is no memory.
    #[inline]
    pub fn get(request: Request<'r>) -> Option<&'r Self> {
        Self::find(request).or_else(|| Self::choose_at_once(request))
    }

    #[inline(never)]
    fn choose_at_once(request: Request<'r>) -> Option<&'r Self> {
        match Self::choose(request)? {
            Progress::Done(record) => Some(record),
            Progress::Pause(_) => Self::fall_back(request, CANNOT_PAUSE),
        }
    }

    /// The request's record. If it has none yet, its ID is a trusted peer's, else a new one, else the fallback.
    /// None if there is no memory.
    pub fn choose(request: Request<'r>) -> Option<Progress<'r>> {
        if let Some(record) = Self::find(request) {
            return Some(Progress::Done(record));
        }
        let (headers, name) = (request.headers_in(), &request.server.header);
        // A request that has paused was here before, and must not be counted again.
        let may_inherit = headers.has_spelling_of(name)
            && waiting_call(request).is_none()
            && request.variable("snowflake_trusted") == b"1";
        if !may_inherit {
            return Self::make(request);
        }
        if let Some(id) = rules::inherit(worker::generator().ok(), headers.lines(), name.text) {
            return Some(Progress::Done(Self::create(request, id, Source::Inherited)?));
        }
        let progress = Self::make(request);
        // Only now, so that the line about the peer's ID names the one that replaces it.
        worker::flush_log(request.log());
        progress
    }

    fn make(request: Request<'r>) -> Option<Progress<'r>> {
        Self::try_make(request).map(Progress::Done).or_else(|| Self::wait_or_fall_back(request))
    }

    /// Gives a request that has no record a new ID, if that needs no waiting.
    #[inline(always)]
    pub fn try_make(request: Request<'r>) -> Option<&'r Self> {
        let generator = worker::generator().ok()?;
        Self::made(request, generator, worker::try_next(generator)?)
    }

    /// One attempt of the library's waiting, which decides how long a request may wait in all.
    #[cold]
    fn wait_or_fall_back(request: Request<'r>) -> Option<Progress<'r>> {
        let generator = match worker::generator() {
            Ok(generator) => generator,
            Err(cause) => return Self::fall_back(request, cause).map(Progress::Done),
        };
        let call = waiting_call(request).or_else(|| begin_waiting(request))?;
        let mut ids = [0];
        let record = match generator.take(call, &mut ids, None) {
            Ok(0) => return Some(Progress::Pause(call.pause_ms)),
            Ok(_) => Self::made(request, generator, ids[0] as u64),
            Err(error) => Self::fall_back(request, &error.message),
        };
        record.map(Progress::Done)
    }

    #[inline(always)]
    fn made(request: Request<'r>, generator: &Generator, id: u64) -> Option<&'r Self> {
        let record = Self::create(request, &[], Source::Made(id))?;
        let length = worker::write_id(generator, id, record.digits.first_chunk_mut()?);
        // SAFETY: the digits are in the request's memory, and never change again.
        record.id = unsafe { &*ptr::from_ref(&record.digits[..length]) };
        // This spares nginx a call to the variable's getter.
        // SAFETY: the index was given out when the variables were installed.
        unsafe { request.variable_slot(request.server.indexes.id).write(Value::new(record.id)) };
        Some(record)
    }

    #[cold]
    fn fall_back(request: Request<'r>, cause: &str) -> Option<&'r Self> {
        let id = request.indexed_variable(request.server.indexes.request_id);
        let record = Self::create(request, id, Source::Fallback)?;
        rules::report_fallback(worker::generator().ok(), cause);
        worker::flush_log(request.log());
        Some(record)
    }

    #[inline(always)]
    fn create(request: Request<'r>, id: &'r [u8], source: Source) -> Option<&'r mut Self> {
        let record = request.keep(Self {
            id,
            source,
            is_sent_upstream: Cell::new(false),
            former_log_handler: None,
            digits: [0; 24],
            fields: UnsafeCell::default(),
        })?;
        // SAFETY: the slot is ours alone.
        unsafe { *Self::slot(request) = ptr::from_mut(record).cast() };
        if request.server.is_on {
            record.former_log_handler = request.replace_log_handler(Some(error_log::add_context));
        }
        Some(record)
    }

    /// The ID's time, node and sequence. They are empty unless it is an ID of the generator's layout and format.
    #[inline(always)]
    pub fn fields(&self) -> &LogFields {
        // SAFETY: no caller keeps the reference, and each call writes the same bytes.
        let fields = unsafe { &mut *self.fields.get() };
        match self.source {
            Source::Made(id) => worker::with_decoder(|decoder| decoder.decode(id, fields)),
            Source::Inherited => worker::with_decoder(|decoder| decoder.decode_text(self.id, fields)),
            Source::Fallback => {}
        }
        fields
    }
}

/// The call of a request that is waiting for its ID.
fn waiting_call(request: Request<'_>) -> Option<&mut Call> {
    // SAFETY: the context is null, or as `begin_waiting` left it. No caller keeps the call.
    unsafe { (*request.context()).cast::<Call>().as_mut() }
}

fn begin_waiting(request: Request<'_>) -> Option<&mut Call> {
    let call = request.keep(Call::new(1))?;
    call.can_yield = true;
    // SAFETY: the context is ours alone.
    unsafe { *request.context() = ptr::from_mut(call).cast() };
    Some(call)
}
