//! `snowflake_request_id on`: the ID goes into the request's headers, and into the response's.
//!
//! Neither hook belongs to a location, so nothing that a location sets can replace it.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ngx::core::Status;
use ngx::ffi::{
    NGX_HTTP_INTERNAL_SERVER_ERROR, ngx_array_push, ngx_conf_t, ngx_http_handler_pt,
    ngx_http_output_header_filter_pt, ngx_http_phases, ngx_http_phases_NGX_HTTP_POST_READ_PHASE,
    ngx_http_phases_NGX_HTTP_REWRITE_PHASE, ngx_http_request_t, ngx_http_top_header_filter, ngx_int_t,
};
use ngx::http::{HttpModuleLocationConf, HttpModuleMainConf, NgxHttpCoreModule};

use crate::config::servers;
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
    // Every request pays for a hook, so each is there only if a server needs it.
    let mut servers = servers(cf);
    servers.retain(|(_, ours)| ours.is_on);
    // The chain of filters is global. After a reload that fails, the former configuration has the new chain.
    static HAS_BEEN_ON: AtomicBool = AtomicBool::new(false);
    if HAS_BEEN_ON.fetch_or(!servers.is_empty(), Relaxed) || !servers.is_empty() {
        // SAFETY: only the thread that reads the configuration is running.
        unsafe {
            NEXT_HEADER_FILTER = ngx_http_top_header_filter;
            ngx_http_top_header_filter = Some(filter_response);
        }
    }
    if !servers.is_empty() {
        // Last in the first phase, so that `$snowflake_trusted` sees the address that the realip module sets.
        add_handler(cf, ngx_http_phases_NGX_HTTP_POST_READ_PHASE, Some(on_request))?.rotate_right(1);
    }
    let mut outside_locations =
        servers.iter().filter_map(|&(server, _)| NgxHttpCoreModule::location_conf(server));
    if outside_locations.any(|settings| !settings.error_pages.is_null()) {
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

/// Runs in each location. A request that nginx has refused skips the first phase, yet its server's `error_page` may
/// still send it upstream.
unsafe extern "C" fn on_location(raw: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let request = unsafe { Request::of_client(raw) };
    let is_done = || Record::find(request).is_some_and(|record| record.is_sent_upstream.get());
    if !request.server.is_on || is_done() || !request.is(raw) {
        return GO_ON;
    }
    guard(Some(GO_ON), || choose_and_send_upstream(request)).unwrap_or(FAILED)
}

/// Makes the ID the only value of its header in the request. Subrequests get their headers from there.
#[inline(never)]
fn send_upstream(request: Request) -> ngx_int_t {
    let answer = guard(Some(GO_ON), || {
        let (headers, name) = (request.headers_in(), &request.server.header);
        // Nearly every request comes without the header, and gets an ID at once.
        if Record::find(request).is_none()
            && !headers.has_spelling_of(name)
            && let Some(record) = Record::try_make(request)
        {
            headers.add(name, record.id)?;
            record.is_sent_upstream.set(true);
            return Some(GO_ON);
        }
        choose_and_send_upstream(request)
    });
    answer.unwrap_or(FAILED)
}

#[inline(never)]
fn choose_and_send_upstream(request: Request) -> Option<ngx_int_t> {
    match Record::choose(request)? {
        Progress::Done(record) => {
            request.headers_in().replace(&request.server.header, record.id)?;
            record.is_sent_upstream.set(true);
            Some(GO_ON)
        }
        Progress::Pause(ms) => {
            request.pause(ms);
            Some(PAUSED)
        }
    }
}

/// Runs on every response, after each filter that may set a header.
unsafe extern "C" fn filter_response(raw: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let request = unsafe { Request::of_client(raw) };
    let is_done = !request.server.is_on || !request.is(raw) || try_send_to_client(request);
    // SAFETY: the same request.
    unsafe { if is_done { next_filter(raw) } else { send_to_client(raw, request) } }
}

/// Serves the usual response, which has no such header yet and room for one. It calls nothing, and cannot panic.
#[inline(always)]
fn try_send_to_client(request: Request) -> bool {
    let (headers, name) = (request.headers_out(), &request.server.header);
    let Some(record) = Record::find(request) else { return false };
    !headers.has_name_as_long_as(name.text) && headers.add_if_room(name, record.id)
}

/// Makes the ID the only value of its header in the response, whatever an upstream or the cache had there.
///
/// # Safety
/// `raw` is `request`, whose response is on its way through the filters.
#[inline(never)]
unsafe fn send_to_client(raw: *mut ngx_http_request_t, request: Request) -> ngx_int_t {
    let sent = guard(Some(()), || {
        let record = Record::get(request)?;
        let (headers, name) = (request.headers_out(), &request.server.header);
        headers.hide(name);
        headers.add(name, record.id)
    });
    // SAFETY: the caller's promise.
    sent.map_or(ERROR, |()| unsafe { next_filter(raw) })
}

/// # Safety
/// `raw` is a request whose response is on its way through the filters.
#[inline]
unsafe fn next_filter(raw: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: `install` has set it, and the caller's promise.
    unsafe { NEXT_HEADER_FILTER.map_or(ERROR, |next| next(raw)) }
}
