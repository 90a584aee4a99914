//! The variables that `snowflake.conf` names. Each is computed when it is first read.

use ngx::ffi::{
    NGX_HTTP_VAR_CHANGEABLE, NGX_HTTP_VAR_NOCACHEABLE, NGX_HTTP_VAR_NOHASH, ngx_conf_t,
    ngx_http_add_variable, ngx_http_get_variable_index, ngx_http_get_variable_pt, ngx_http_request_t,
    ngx_int_t, ngx_variable_value_t,
};

use crate::config::main_config;
use crate::record::{Record, Source};
use crate::request::Request;
use crate::{ERROR, OK, guard, ngx_text};

/// No configuration can refer to a name with a space.
const RECORD: &str = "snowflake record";

/// The places of some variables in each request's array of values.
#[derive(Default)]
pub struct Indexes {
    /// The slot that holds the request's [`Record`].
    pub record: usize,
    /// nginx's own `$request_id`.
    pub request_id: usize,
}

/// Defines the variables, once the http block has been read. None if nginx refuses, which logs the reason.
///
/// Coming last, they take over from the `geo` blocks of `snowflake.conf`. Those stay in force for Lua's hooks
/// if the configuration has no `snowflake` directive.
pub fn install(cf: &mut ngx_conf_t) -> Option<()> {
    if main_config(cf).options.is_none() {
        return Some(());
    }
    define(cf, "snowflake_id", 0, Some(id))?;
    define(cf, "snowflake_source", 0, Some(source))?;
    define(cf, "snowflake_time", 0, Some(time))?;
    define(cf, "snowflake_node", 0, Some(node))?;
    define(cf, "snowflake_sequence", 0, Some(sequence))?;
    // A tracer may set the header after the first reading.
    define(cf, "snowflake_trace_id", NGX_HTTP_VAR_NOCACHEABLE, Some(trace_id))?;
    // Nothing ever reads it, but nginx insists on a function.
    define(cf, RECORD, NGX_HTTP_VAR_NOHASH, Some(id))?;

    // Lua's `request.id()` finds the ID only in a variable that has an index.
    index(cf, "snowflake_id")?;
    main_config(cf).indexes = Indexes { record: index(cf, RECORD)?, request_id: index(cf, "request_id")? };
    Some(())
}

fn define(cf: &mut ngx_conf_t, name: &str, flags: u32, getter: ngx_http_get_variable_pt) -> Option<()> {
    let flags = (flags | NGX_HTTP_VAR_CHANGEABLE) as usize;
    // SAFETY: nginx copies the name, and gives null or a variable.
    let variable = unsafe { ngx_http_add_variable(cf, &mut ngx_text(name.as_bytes()), flags).as_mut() }?;
    variable.get_handler = getter;
    variable.flags = flags;
    Some(())
}

fn index(cf: &mut ngx_conf_t, name: &str) -> Option<usize> {
    // SAFETY: nginx copies the name.
    unsafe { ngx_http_get_variable_index(cf, &mut ngx_text(name.as_bytes())) }.try_into().ok()
}

/// Defines a function that nginx calls for a variable's value. The body gives None if there is no memory.
macro_rules! getter {
    ($name:ident, |$request:ident| $text:expr) => {
        unsafe extern "C" fn $name(
            raw: *mut ngx_http_request_t,
            value: *mut ngx_variable_value_t,
            _: usize,
        ) -> ngx_int_t {
            // SAFETY: nginx passes a live request.
            let $request = unsafe { Request::of_client(raw) };
            let Some(text) = guard(None, || Some($text)) else { return ERROR };
            // SAFETY: nginx passes a place for the value.
            unsafe { value.write(value_of(text)) };
            OK
        }
    };
}

getter!(id, |request| Record::get(request)?.id);
getter!(source, |request| source_name(Record::get(request)?.source).as_bytes());
getter!(time, |request| Record::get(request)?.fields().time());
getter!(node, |request| Record::get(request)?.fields().node());
getter!(sequence, |request| Record::get(request)?.fields().sequence());
getter!(trace_id, |request| snowflake::request::trace_id(request.headers_in().lines()).unwrap_or_default());

fn source_name(source: Source) -> &'static str {
    match source {
        Source::Made(_) => "made",
        Source::Inherited => "inherited",
        Source::Fallback => "fallback",
    }
}

#[inline]
fn value_of(text: &[u8]) -> ngx_variable_value_t {
    // SAFETY: a value has only numbers and a pointer.
    let mut value: ngx_variable_value_t = unsafe { std::mem::zeroed() };
    value.data = text.as_ptr().cast_mut();
    value.set_len(text.len() as u32);
    value.set_valid(1);
    value
}
