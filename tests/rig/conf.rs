//! The text of an nginx.conf. What every configuration needs to run from a temporary folder is here alone.

use std::path::PathBuf;

use super::nginx::Nginx;
use super::system::group_to_become;

/// Directives for the main level and for the http block, each used unless the configuration has its own.
const MAIN_DEFAULTS: &[(&str, &str)] = &[("pid", "logs/nginx.pid"), ("error_log", "logs/error.log warn")];
const HTTP_DEFAULTS: &[(&str, &str)] = &[
    ("access_log", "off"),
    // The built-in folders for these need root.
    ("client_body_temp_path", "temp"),
    ("proxy_temp_path", "temp"),
    ("fastcgi_temp_path", "temp"),
    ("scgi_temp_path", "temp"),
    ("uwsgi_temp_path", "temp"),
];

/// For the http block too, unless the library must be found where it is installed.
const STAGED_PATHS: &[(&str, &str)] =
    &[("lua_package_path", "'${prefix}lualib/?.lua;;'"), ("lua_package_cpath", "'${prefix}lualib/?.so;;'")];

/// Whether a statement of `text` starts with `directive`.
pub fn has_directive(text: &str, directive: &str) -> bool {
    text.split(['\n', ';', '{']).any(|statement| statement.split_whitespace().next() == Some(directive))
}

fn missing(defaults: &[(&str, &str)], text: &str) -> String {
    let lacking = defaults.iter().filter(|(directive, _)| !has_directive(text, directive));
    lacking.map(|(directive, value)| format!("{directive} {value}; ")).collect()
}

/// The configuration that `nginx` stands for at present.
pub fn text(nginx: &Nginx) -> String {
    let mut text = match &nginx.conf {
        Some(given) => given
            .replace("127.0.0.1:8080", &format!("127.0.0.1:{}", nginx.port))
            .replace("127.0.0.1:8081", &format!("127.0.0.1:{}", nginx.second_port)),
        None if nginx.has_module => nginx.add_module(&serving_ids(nginx)),
        None => serving_ids(nginx),
    };
    let mut http = missing(HTTP_DEFAULTS, &text);
    if nginx.path("lualib").exists() {
        http += &missing(STAGED_PATHS, &text);
    }
    text = text.replacen("\nhttp {", &format!("\nhttp {{ {http}"), 1);

    let mut main = missing(MAIN_DEFAULTS, &text);
    if let Some(group) = group_to_become(nginx.user).filter(|_| !has_directive(&text, "user")) {
        main += &format!("user {} {group}; ", nginx.user);
    }
    // nginx hides every variable that is not named, from the workers and from the master after an upgrade.
    for (name, _) in &nginx.preload_env {
        main += &format!("env {name}; ");
    }
    format!("{}\n{main}\n{text}", nginx.main)
}

/// The rig's own configuration, which serves server.lua.
fn serving_ids(nginx: &Nginx) -> String {
    let Nginx { port, options, workers, http, server, init, init_worker, .. } = nginx;
    let folder = |name, path: &Option<PathBuf>| match path {
        Some(path) => format!("{name} = '{}',", path.display()),
        None => String::new(),
    };
    let folders = folder("runtime_dir", &nginx.runtime_dir) + &folder("state_dir", &nginx.state_dir);
    let variables: String = nginx.env.iter().map(|(name, _)| format!("env {name}; ")).collect();
    format!(
        r#"worker_processes {workers};
error_log logs/error.log notice;
{variables}
events {{}}
http {{
    lua_http10_buffering off;
    init_by_lua_block {{
        local options = {{ {folders} {options} }}
        require("server").format = options.format
        require("snowflake").init(options)
        {init}
    }}
    init_worker_by_lua_block {{
        require("snowflake").init()
        do {init_worker}
        end
        ngx.log(ngx.NOTICE, "serving")
    }}
    {http}
    server {{
        listen 127.0.0.1:{port};
        location = /ids {{ content_by_lua_block {{ require("server").ids() }} }}
        location = /stats {{ content_by_lua_block {{ require("server").stats() }} }}
        {server}
    }}
}}
"#
    )
}
