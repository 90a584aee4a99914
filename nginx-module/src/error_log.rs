//! `request_id: "…"` at the end of each line that the error log has about a request.

use ngx::ffi::ngx_http_request_t;

use crate::guard;
use crate::record::Record;
use crate::request::Request;

/// Writes the request's context into the `room` bytes at `start`, and returns where it ends.
pub unsafe extern "C" fn add_context(
    raw: *mut ngx_http_request_t,
    subrequest: *mut ngx_http_request_t,
    start: *mut u8,
    room: usize,
) -> *mut u8 {
    guard(start, || {
        // SAFETY: nginx passes a live request.
        let Some(record) = Record::find(unsafe { Request::of_client(raw) }) else { return start };
        // No ID has a quote, a backslash or a control character, so it needs no escaping.
        let ending = [b", request_id: \"", record.id, b"\""].concat();

        // A long URI must not push the ID off the line, whose last byte nginx needs for the line feed.
        let nginx_room = room.checked_sub(ending.len() + 1);
        // SAFETY: the former handler gets what we got, with no more room, and ends within that.
        unsafe {
            let end = match record.former_log_handler {
                Some(handler) => handler(raw, subrequest, start, nginx_room.unwrap_or(room)),
                None => start,
            };
            // Half an ID would mislead.
            if nginx_room.is_none() {
                return end;
            }
            end.copy_from_nonoverlapping(ending.as_ptr(), ending.len());
            end.add(ending.len())
        }
    })
}
