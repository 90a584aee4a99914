//! The native nginx module: one ID for each client request. `docs/nginx-module.md` is the reference.
//!
//! The library has every rule. This crate has only what is particular to nginx.
//!
//! | File | Job |
//! | --- | --- |
//! | `config`, `options` | The directives |
//! | `hooks` | Sending the ID upstream and to the client |
//! | `variables`, `status` | `$snowflake_id` and its kin; readiness and metrics |
//! | `record`, `error_log` | Choosing and keeping a request's ID, and naming it in the error log |
//! | `worker` | The worker's generator |
//! | `request`, `headers`, `value` | Access to nginx's request, its lists of headers and its variables |
//!
//! nginx calls all of this on one thread. Each function that it calls requires what nginx's API promises for
//! that kind of callback, and runs its body in [`guard`].

mod config;
mod error_log;
mod headers;
mod hooks;
mod options;
mod record;
mod request;
mod status;
mod value;
mod variables;
mod worker;

use std::panic::{AssertUnwindSafe, catch_unwind};

use ngx::core::Status;
use ngx::ffi::{NGX_HTTP_MODULE, ngx_conf_t, ngx_http_module_t, ngx_int_t, ngx_module_t, ngx_str_t};
use ngx::http::HttpModule;

const OK: ngx_int_t = Status::NGX_OK.0;
const ERROR: ngx_int_t = Status::NGX_ERROR.0;

/// The module, for the traits of the `ngx` crate.
struct Module;

impl HttpModule for Module {
    fn module() -> &'static ngx_module_t {
        let module = &raw const ngx_http_snowflake_module;
        // SAFETY: nginx writes it only as it loads the module, while none of our code runs.
        unsafe { &*module }
    }

    unsafe extern "C" fn postconfiguration(cf: *mut ngx_conf_t) -> ngx_int_t {
        // SAFETY: nginx passes the configuration that it is reading.
        let cf = unsafe { &mut *cf };
        guard(ERROR, || variables::install(cf).and_then(|()| hooks::install(cf)).map_or(ERROR, |()| OK))
    }
}

static CONTEXT: ngx_http_module_t = ngx_http_module_t {
    preconfiguration: None,
    postconfiguration: Some(Module::postconfiguration),
    create_main_conf: Some(Module::create_main_conf),
    init_main_conf: Some(config::check),
    create_srv_conf: Some(Module::create_srv_conf),
    merge_srv_conf: Some(config::merge_server),
    create_loc_conf: None,
    merge_loc_conf: None,
};

/// What nginx loads.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub static mut ngx_http_snowflake_module: ngx_module_t = ngx_module_t {
    ctx: (&raw const CONTEXT).cast_mut().cast(),
    commands: (&raw mut config::DIRECTIVES).cast(),
    type_: NGX_HTTP_MODULE as _,
    init_module: Some(worker::prepare_in_master),
    init_process: Some(worker::start),
    ..ngx_module_t::default()
};

/// Runs the body of a callback, so that no panic reaches nginx. Rust prints a panic to standard error, which is
/// nginx's main error log.
#[inline(always)]
fn guard<T>(after_panic: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(after_panic)
}

/// `text` as nginx's kind of string, which does not copy it. nginx never writes to those that we give it.
const fn ngx_text(text: &[u8]) -> ngx_str_t {
    ngx_str_t { len: text.len(), data: text.as_ptr().cast_mut() }
}
