//! `snowflake_request_id on`: the ID goes into the request's headers, and into the response's.
//!
//! Neither hook belongs to a location, so nothing that a location sets can replace it.

use std::ptr::NonNull;

use ngx::core::Status;
use ngx::ffi::{
    NGX_HTTP_INTERNAL_SERVER_ERROR, ngx_array_push, ngx_conf_t, ngx_http_handler_pt,
    ngx_http_output_header_filter_pt, ngx_http_phases, ngx_http_phases_NGX_HTTP_POST_READ_PHASE,
    ngx_http_phases_NGX_HTTP_REWRITE_PHASE, ngx_http_request_t, ngx_http_top_header_filter, ngx_int_t,
};
use ngx::http::{HttpModuleMainConf, NgxHttpCoreModule};

use crate::config::main_config;
use crate::record::{Progress, Record};
use crate::request::Request;
use crate::{ERROR, guard};

/// What a phase handler answers: go on to the next handler, the request is paused, or there is no memory.
const GO_ON: ngx_int_t = Status::NGX_DECLINED.0;
const PAUSED: ngx_int_t = Status::NGX_DONE.0;
const FAILED: ngx_int_t = NGX_HTTP_INTERNAL_SERVER_ERROR as ngx_int_t;

static mut NEXT_HEADER_FILTER: ngx_http_output_header_filter_pt = None;

/// Puts the hooks in place, once the http block has been read. None if there is no memory.
pub fn install(cf: &mut ngx_conf_t) -> Option<()> {
    // The chain of filters is global, and outlives a reload that fails. So every configuration has ours.
    // SAFETY: only the thread that reads the configuration is running.
    unsafe {
        NEXT_HEADER_FILTER = ngx_http_top_header_filter;
        ngx_http_top_header_filter = Some(filter_response);
    }
    if main_config(cf).tags_requests {
        // Last in the first phase, so that `$snowflake_trusted` sees the address that the realip module sets.
        add_handler(cf, ngx_http_phases_NGX_HTTP_POST_READ_PHASE, Some(on_request))?.rotate_right(1);
        add_handler(cf, ngx_http_phases_NGX_HTTP_REWRITE_PHASE, Some(on_location))?;
    }
    Some(())
}

/// Returns the phase's handlers, which nginx runs from the last to the first.
fn add_handler(
    cf: &mut ngx_conf_t,
    phase: ngx_http_phases,
    handler: ngx_http_handler_pt,
) -> Option<&mut [ngx_http_handler_pt]> {
    let handlers = &mut NgxHttpCoreModule::main_conf_mut(cf)?.phases[phase as usize].handlers;
    // SAFETY: it is an array of handlers.
    unsafe {
        NonNull::new(ngx_array_push(handlers))?.cast().write(handler);
        Some(handlers.as_slice_mut())
    }
}

/// Runs once nginx has read a request's headers.
unsafe extern "C" fn on_request(raw: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let request = unsafe { Request::of_client(raw) };
    if !request.server.is_on {
        return GO_ON;
    }
    send_upstream(request)
}

/// Runs in each location. A request that nginx has refused skips the first phase, yet an `error_page` may
/// still send it upstream.
unsafe extern "C" fn on_location(raw: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let request = unsafe { Request::of_client(raw) };
    let is_done = || Record::find(request).is_some_and(|record| record.is_sent_upstream.get());
    if !request.server.is_on || is_done() || !request.is(raw) {
        return GO_ON;
    }
    send_upstream(request)
}

/// Makes the ID the only value of its header in the request. Subrequests get their headers from there.
#[inline(never)]
fn send_upstream(request: Request) -> ngx_int_t {
    let answer = guard(Some(GO_ON), || {
        let (headers, name) = (request.headers_in(), &request.server.header);
        let has_header = headers.has_spelling_of(name);
        let record = match Record::find(request) {
            Some(record) => record,
            None => match Record::choose(request, has_header)? {
                Progress::Done(record) => record,
                Progress::Pause(ms) => {
                    request.pause(ms);
                    return Some(PAUSED);
                }
            },
        };
        if has_header {
            headers.replace(name, record.id)?;
        } else {
            headers.add(name, record.id)?;
        }
        record.is_sent_upstream.set(true);
        Some(GO_ON)
    });
    answer.unwrap_or(FAILED)
}

/// Runs on every response, after each filter that may set a header.
unsafe extern "C" fn filter_response(raw: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let request = unsafe { Request::of_client(raw) };
    if request.server.is_on && request.is(raw) && guard(Some(()), || send_to_client(request)).is_none() {
        return ERROR;
    }
    // SAFETY: `install` has set it, and it takes what we were given.
    unsafe { NEXT_HEADER_FILTER.map_or(ERROR, |next| next(raw)) }
}

/// Makes the ID the only value of its header in the response, whatever an upstream or the cache had there.
#[inline]
fn send_to_client(request: Request) -> Option<()> {
    let record = Record::get(request)?;
    let (headers, name) = (request.headers_out(), &request.server.header);
    headers.hide(name);
    headers.add(name, record.id)
}
