//! The directives, and what they set.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use ngx::core::NGX_CONF_ERROR;
use ngx::ffi::{
    NGX_CONF_1MORE, NGX_CONF_NOARGS, NGX_CONF_TAKE1, NGX_HTTP_LOC_CONF, NGX_HTTP_MAIN_CONF,
    NGX_HTTP_MAIN_CONF_OFFSET, NGX_HTTP_SRV_CONF, NGX_LOG_EMERG, ngx_command_t, ngx_conf_t,
    ngx_http_core_srv_conf_t, ngx_http_handler_pt, ngx_str_t,
};
use ngx::http::{HttpModuleLocationConf, HttpModuleMainConf, HttpModuleServerConf, NgxHttpCoreModule};
use ngx::{ngx_conf_log_error, ngx_log_error};
use snowflake::error::quote;

use crate::headers::HeaderName;
use crate::options::Options;
use crate::variables::Indexes;
use crate::{Module, guard, ngx_text, status};

const DEFAULT_HEADER: &[u8] = b"X-Request-Id";

/// What the http block sets once.
#[derive(Default)]
pub struct MainConfig {
    /// Those of the `snowflake` directive. Without that directive, the module does nothing.
    pub options: Option<Options>,
    /// The first directive that needs a generator, with its file and line.
    first_use: Option<String>,
}

/// What a server block sets, or inherits from the http block.
#[derive(Default)]
pub struct ServerConfig {
    /// `snowflake_request_id`.
    pub is_on: bool,
    /// `snowflake_header`.
    pub header: HeaderName,
    /// The same in every server, where a request reaches them soonest.
    pub indexes: Indexes,
    /// What this very block says. The first two fields are filled from these once the configuration is read.
    given_is_on: Option<bool>,
    given_header: Option<&'static [u8]>,
}

// SAFETY: `create_main_conf` makes a value of this type.
unsafe impl HttpModuleMainConf for Module {
    type MainConf = MainConfig;
}

// SAFETY: `create_srv_conf` makes a value of this type.
unsafe impl HttpModuleServerConf for Module {
    type ServerConf = ServerConfig;
}

/// The table of directives, which ends in an empty one.
pub static mut DIRECTIVES: [ngx_command_t; 6] = [
    directive(c"snowflake", NGX_HTTP_MAIN_CONF | NGX_CONF_1MORE, &(set_options as Setter)),
    directive(c"snowflake_request_id", HTTP_OR_SERVER | NGX_CONF_TAKE1, &(set_request_id as Setter)),
    directive(c"snowflake_header", HTTP_OR_SERVER | NGX_CONF_TAKE1, &(set_header as Setter)),
    directive(c"snowflake_ready", NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS, &(set_ready as Setter)),
    directive(c"snowflake_metrics", NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS, &(set_metrics as Setter)),
    ngx_command_t::empty(),
];

const HTTP_OR_SERVER: u32 = NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF;

/// Applies a directive's arguments, or says what is wrong with them.
type Setter = fn(&mut ngx_conf_t, &[&'static [u8]]) -> Result<(), String>;

const fn directive(name: &'static CStr, kind: u32, setter: &'static Setter) -> ngx_command_t {
    ngx_command_t {
        name: ngx_text(name.to_bytes()),
        type_: kind as _,
        set: Some(read_directive),
        conf: NGX_HTTP_MAIN_CONF_OFFSET,
        offset: 0,
        post: ptr::from_ref(setter).cast_mut().cast(),
    }
}

/// Calls a directive's [`Setter`]. nginx adds the file and the line to its complaint.
unsafe extern "C" fn read_directive(
    cf: *mut ngx_conf_t,
    command: *mut ngx_command_t,
    _: *mut c_void,
) -> *mut c_char {
    // SAFETY: the command is one of `DIRECTIVES`. Its words are in the configuration's pool, which lasts
    // as long as whatever we keep them in.
    let (cf, setter, words) =
        unsafe { (&mut *cf, *(*command).post.cast::<Setter>(), (*(*cf).args).as_slice::<ngx_str_t>()) };
    guard(NGX_CONF_ERROR, || {
        let arguments: Vec<&[u8]> = words[1..].iter().map(|&word| word.into()).collect();
        let Err(complaint) = setter(cf, &arguments) else { return ptr::null_mut() };
        ngx_conf_log_error!(NGX_LOG_EMERG, cf, "{}: {complaint}", words[0]);
        NGX_CONF_ERROR
    })
}

/// The http block's settings, while nginx reads it.
pub fn main_config(cf: &ngx_conf_t) -> &'static mut MainConfig {
    Module::main_conf_mut(cf).expect("the http block has settings for each module")
}

fn server_config(cf: &ngx_conf_t) -> &'static mut ServerConfig {
    Module::server_conf_mut(cf).expect("each block has settings for each module")
}

/// nginx's own settings and ours, for each server of an http block that has been read.
pub fn servers(cf: &ngx_conf_t) -> Vec<(&'static ngx_http_core_srv_conf_t, &'static mut ServerConfig)> {
    let Some(http) = NgxHttpCoreModule::main_conf(cf) else { return Vec::new() };
    // SAFETY: it is an array of pointers to the servers' settings.
    let servers: &[&ngx_http_core_srv_conf_t] = unsafe { http.servers.as_slice() };
    servers.iter().filter_map(|&server| Some((server, Module::server_conf_mut(server)?))).collect()
}

fn set_once<T>(setting: &mut Option<T>, value: T) -> Result<(), String> {
    match setting.replace(value) {
        None => Ok(()),
        Some(_) => Err("the directive is duplicate".into()),
    }
}

/// Notes where a directive needs the `snowflake` directive, which may still follow.
fn note_use(cf: &ngx_conf_t, directive: &str) {
    // SAFETY: nginx is reading a file.
    let source = unsafe { &*cf.conf_file };
    let place = format!("\"{directive}\" in {}:{}", source.file.name, source.line);
    main_config(cf).first_use.get_or_insert(place);
}

fn set_options(cf: &mut ngx_conf_t, arguments: &[&[u8]]) -> Result<(), String> {
    let options = Options::read(cf, arguments)?;
    set_once(&mut main_config(cf).options, options)
}

fn set_request_id(cf: &mut ngx_conf_t, arguments: &[&[u8]]) -> Result<(), String> {
    let is_on = match arguments[0].to_ascii_lowercase().as_slice() {
        b"on" => true,
        b"off" => false,
        _ => return Err(format!("it must be \"on\" or \"off\", not {}", quote(arguments[0]))),
    };
    if is_on {
        note_use(cf, "snowflake_request_id");
    }
    set_once(&mut server_config(cf).given_is_on, is_on)
}

fn set_header(cf: &mut ngx_conf_t, arguments: &[&'static [u8]]) -> Result<(), String> {
    snowflake::request::check_header_name(arguments[0]).map_err(|error| error.message)?;
    set_once(&mut server_config(cf).given_header, arguments[0])
}

fn set_ready(cf: &mut ngx_conf_t, _: &[&[u8]]) -> Result<(), String> {
    set_content(cf, "snowflake_ready", Some(status::ready))
}

fn set_metrics(cf: &mut ngx_conf_t, _: &[&[u8]]) -> Result<(), String> {
    set_content(cf, "snowflake_metrics", Some(status::metrics))
}

fn set_content(cf: &mut ngx_conf_t, directive: &str, handler: ngx_http_handler_pt) -> Result<(), String> {
    note_use(cf, directive);
    let location = NgxHttpCoreModule::location_conf_mut(cf).expect("a location has nginx's own settings");
    if location.handler.is_some() {
        return Err("another directive already answers in this location".into());
    }
    location.handler = handler;
    Ok(())
}

/// Checks the http block once it has been read.
pub unsafe extern "C" fn check(cf: *mut ngx_conf_t, _: *mut c_void) -> *mut c_char {
    // SAFETY: nginx passes the configuration that it is reading.
    let cf = unsafe { &*cf };
    guard(NGX_CONF_ERROR, || {
        let MainConfig { options: None, first_use: Some(place), .. } = main_config(cf) else {
            return ptr::null_mut();
        };
        ngx_log_error!(
            NGX_LOG_EMERG,
            cf.log,
            "{place} needs a line such as \"snowflake machine_id=0;\" in the http block"
        );
        NGX_CONF_ERROR
    })
}

/// Fills a server's settings from its own block, else from the http block, else with the defaults.
pub unsafe extern "C" fn merge_server(
    _: *mut ngx_conf_t,
    http: *mut c_void,
    server: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx passes two values that `create_srv_conf` made.
    let (http, server) = unsafe { (&*http.cast::<ServerConfig>(), &mut *server.cast::<ServerConfig>()) };
    guard(NGX_CONF_ERROR, || {
        server.is_on = server.given_is_on.or(http.given_is_on).unwrap_or(false);
        server.header = HeaderName::new(server.given_header.or(http.given_header).unwrap_or(DEFAULT_HEADER));
        ptr::null_mut()
    })
}
