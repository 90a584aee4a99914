//! The variables that `snowflake.conf` names. Each is computed when it is first read.

use ngx::ffi::{
    NGX_HTTP_VAR_CHANGEABLE, NGX_HTTP_VAR_NOHASH, ngx_conf_t, ngx_http_add_variable,
    ngx_http_get_variable_index, ngx_http_get_variable_pt, ngx_http_request_t, ngx_int_t,
    ngx_variable_value_t,
};
use snowflake::request as rules;

use crate::config::{main_config, servers};
use crate::record::{Record, Source};
use crate::request::Request;
use crate::value::Value;
use crate::{ERROR, OK, guard, ngx_text};

/// No configuration can refer to a name with a space.
const RECORD: &str = "snowflake record";

/// The places of variables in each request's array of values.
#[derive(Clone, Copy, Default)]
pub struct Indexes {
    /// The slot that holds the request's [`Record`].
    pub record: usize,
    /// nginx's own `$request_id`.
    pub request_id: usize,
    /// `$snowflake_id`. The others are named likewise.
    pub id: usize,
    source: usize,
    time: usize,
    node: usize,
    sequence: usize,
    trace_id: usize,
}

/// Defines the variables, once the http block has been read. None if nginx refuses, which logs the reason.
///
/// Coming last, they take over from the `geo` blocks of `snowflake.conf`. Those stay in force for Lua's hooks
/// if the configuration has no `snowflake` directive.
pub fn install(cf: &mut ngx_conf_t) -> Option<()> {
    if main_config(cf).options.is_none() {
        return Some(());
    }
    let indexes = Indexes {
        // Nothing ever reads it, but nginx insists on a function.
        record: define(cf, RECORD, NGX_HTTP_VAR_NOHASH, Some(get_id))?,
        request_id: index(cf, "request_id")?,
        id: define(cf, "snowflake_id", 0, Some(get_id))?,
        source: define(cf, "snowflake_source", 0, Some(get_all))?,
        time: define(cf, "snowflake_time", 0, Some(get_all))?,
        node: define(cf, "snowflake_node", 0, Some(get_all))?,
        sequence: define(cf, "snowflake_sequence", 0, Some(get_all))?,
        trace_id: define(cf, "snowflake_trace_id", 0, Some(get_trace_id))?,
    };
    for (_, server) in servers(cf) {
        server.indexes = indexes;
    }
    Some(())
}

/// Returns the variable's index. As it has one, nginx always asks `getter` to fill that very slot.
fn define(cf: &mut ngx_conf_t, name: &str, flags: u32, getter: ngx_http_get_variable_pt) -> Option<usize> {
    let flags = (flags | NGX_HTTP_VAR_CHANGEABLE) as usize;
    // SAFETY: nginx copies the name, and gives null or a variable.
    let variable = unsafe { ngx_http_add_variable(cf, &mut ngx_text(name.as_bytes()), flags).as_mut() }?;
    variable.get_handler = getter;
    index(cf, name)
}

fn index(cf: &mut ngx_conf_t, name: &str) -> Option<usize> {
    // SAFETY: nginx copies the name.
    unsafe { ngx_http_get_variable_index(cf, &mut ngx_text(name.as_bytes())) }.try_into().ok()
}

/// Runs the body of a getter, which is given the client's request and a function that sets a variable by its
/// index. The body gives None if there is no memory.
///
/// # Safety
/// `raw` is a live request.
#[inline(always)]
unsafe fn fill(
    raw: *mut ngx_http_request_t,
    body: impl FnOnce(Request, &dyn Fn(usize, Value)) -> Option<()>,
) -> ngx_int_t {
    // SAFETY: the caller's promise. A subrequest from Lua has an array of its own.
    let (request, values) = unsafe { (Request::of_client(raw), (*raw).variables.cast::<Value>()) };
    // SAFETY: the bodies use only the indexes that nginx gave out.
    let set = |index, value| unsafe { values.add(index).write(value) };
    guard(None, || body(request, &set)).map_or(ERROR, |()| OK)
}

unsafe extern "C" fn get_id(
    raw: *mut ngx_http_request_t,
    _: *mut ngx_variable_value_t,
    _: usize,
) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    unsafe {
        fill(raw, |request, set| {
            set(request.server.indexes.id, Value::new(Record::get(request)?.id));
            Some(())
        })
    }
}

/// Whoever reads one of these mostly reads the others too, and one call for all costs half as much.
unsafe extern "C" fn get_all(
    raw: *mut ngx_http_request_t,
    _: *mut ngx_variable_value_t,
    _: usize,
) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    unsafe {
        fill(raw, |request, set| {
            let (record, indexes) = (Record::get(request)?, &request.server.indexes);
            let fields = record.fields();
            set(indexes.source, Value::new(source_name(record.source).as_bytes()));
            set(indexes.time, Value::new(fields.time()));
            set(indexes.node, Value::new(fields.node()));
            set(indexes.sequence, Value::new(fields.sequence()));
            set(indexes.trace_id, trace_id(request));
            Some(())
        })
    }
}

unsafe extern "C" fn get_trace_id(
    raw: *mut ngx_http_request_t,
    _: *mut ngx_variable_value_t,
    _: usize,
) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    unsafe {
        fill(raw, |request, set| {
            set(request.server.indexes.trace_id, trace_id(request));
            Some(())
        })
    }
}

/// It is read again at each use, as a tracer may set the header later.
#[inline(always)]
fn trace_id(request: Request) -> Value {
    let headers = request.headers_in();
    let id =
        if headers.has_name_as_long_as(b"traceparent") { rules::trace_id(headers.lines()) } else { None };
    id.map_or(Value::MISSING, Value::new).until_next_use()
}

fn source_name(source: Source) -> &'static str {
    match source {
        Source::Made(_) => "made",
        Source::Inherited => "inherited",
        Source::Fallback => "fallback",
    }
}
