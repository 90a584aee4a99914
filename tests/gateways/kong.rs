//! Kong without a database, and what is particular to its plugin.

use std::fs;

use crate::gateway::{Gateway, WORKERS};
use crate::rig::system::{NOBODY, group_to_become};
use crate::rig::{Ran, assert_has, attempt, free_port, wait_until, write};

const MORE_ROUTES: &str = r#"
      - { paths: [/locked], plugins: [{ name: key-auth }] }
      - { paths: [/quiet], plugins: [{ name: snowflake, config: { include_in_response: false } }] }
      - { paths: [/far], plugins: [{ name: snowflake, config: { trusted_addresses: [10.0.0.0/8] } }] }
"#;

/// Loopback only, no database and no reports. Kong would also listen for TLS, its APIs and its Manager.
fn test_settings(gateway: &Gateway) -> String {
    let (port, prefix) = (gateway.port, gateway.path("").display().to_string());
    let user =
        group_to_become(NOBODY).map(|group| format!("nginx_user = {NOBODY} {group}")).unwrap_or_default();
    format!(
        "prefix = {prefix}
        database = off
        declarative_config = {prefix}kong.yml
        anonymous_reports = off
        proxy_listen = 127.0.0.1:{port} reuseport
        admin_listen = off
        admin_gui_listen = off
        status_listen = off
        trusted_ips = 127.0.0.1
        lua_package_path = {prefix}lualib/?.lua;
        lua_package_cpath = {prefix}lualib/?.so;
        nginx_worker_processes = {WORKERS}
        {user}
        "
    )
}

/// Runs `kong start` on the manual's Kong, with `options` in place of its own, and more `settings` and `routes`.
fn start(options: &str, settings: &str, routes: &str) -> (Gateway, Ran) {
    let mut gateway = Gateway::new();
    gateway.plugin_log = gateway.system.path("/var/tmp/requests.log");
    let [exports, rules] = gateway.examples("Kong");
    write(&gateway.path("kong.conf"), test_settings(&gateway) + settings);
    write(&gateway.path("kong.yml"), rules + MORE_ROUTES + routes);
    // Only the bundled plugins that the tests use.
    let exports = exports.replace("bundled", "file-log,key-auth,pre-function,post-function");
    let script = exports.replace("{machine_id: 0}", options) + "kong start -c kong.conf";
    let ran = attempt(gateway.command("sh").args(["-ec", &script]));
    (gateway, ran)
}

fn started_with(options: &str, settings: &str, routes: &str) -> Gateway {
    let (gateway, ran) = start(&format!("{{ {options} }}"), settings, routes);
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    gateway.await_routes();
    gateway
}

pub fn started(options: &str) -> Gateway {
    started_with(options, "", "")
}

#[test]
fn the_access_log_can_show_the_id() {
    let settings = "nginx_http_log_format = ids $http_x_request_id\nproxy_access_log = logs/access.log ids\n";
    let gateway = started_with("machine_id: 0", settings, "");
    let response = gateway.get("/", &[("X-Request-Id", "forged")]);
    let id = response.header("X-Request-Id");
    wait_until("the access log", || {
        fs::read_to_string(gateway.path("logs/access.log")).unwrap().contains(id)
    });
}

#[test]
fn a_request_that_an_earlier_plugin_ends_has_an_id_and_a_later_plugin_can_read_it() {
    let routes = r#"
      - { paths: [/early], plugins: [{ name: pre-function, config: { access: ["kong.response.exit(403)"] } }] }
      - paths: [/later]
        plugins: [{ name: post-function, config: { access: ["kong.response.exit(200, kong.ctx.shared.snowflake_id)"] } }]"#;
    let gateway = started_with("machine_id: 0", "", routes);
    let response = gateway.get("/early", &[("X-Request-Id", "forged")]);
    assert_eq!(response.status, 403);
    assert_eq!(gateway.logged(response.header("X-Request-Id"))["id_source"], "made");

    let response = gateway.get("/later", &[]);
    assert_eq!(response.body, response.header("X-Request-Id"));
}

#[test]
fn it_starts_beside_a_tcp_proxy_and_takes_json() {
    let settings = format!("stream_listen = 127.0.0.1:{}\n", free_port());
    let gateway = started_with(r#""machine_id": 0, "format": "hex""#, &settings, "");
    assert_eq!(gateway.get("/", &[]).header("X-Request-Id").len(), 16);
    assert!(!gateway.error_log().contains("[error]"), "{}", gateway.error_log());
}

#[test]
fn a_bad_option_or_setting_stops_the_start_and_is_named() {
    let bad_header = "      - { paths: [/a], plugins: [{ name: snowflake, config: { header_name: X_Id } }] }";
    for (options, routes, fault) in [
        ("", "", "set SNOWFLAKE_OPTIONS"),
        ("machine_id=0", "", "set SNOWFLAKE_OPTIONS"),
        ("{machin_id: 0}", "", "machin_id"),
        ("{machine_id: 0}", bad_header, "header must be a name"),
    ] {
        let (_gateway, ran) = start(options, "", routes);
        assert_ne!(ran.code, Some(0), "{options}");
        assert_has(&ran.err, fault);
    }
}
