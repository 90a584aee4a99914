//! nginx-conf/nginx.conf, and the script that shows it off.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;

use crate::rig::checker::node;
use crate::rig::nginx::Nginx;
use crate::rig::system::System;
use crate::rig::{TOP, assert_has, free_port, http, read, run, signal, wait_until};
use crate::text::{assert_matches, find};

fn example() -> String {
    read("nginx-conf/nginx.conf")
}

fn started(conf: &str) -> Nginx {
    let mut gateway = Nginx::with_conf(conf);
    gateway.env.push(("MACHINE_ID", "0".into()));
    gateway.start();
    gateway
}

/// Runs `test` on the example, which must log no error.
fn with_example(test: impl FnOnce(&Nginx)) {
    let gateway = started(&example());
    test(&gateway);
    assert_eq!(gateway.log(), "");
}

#[test]
fn each_worker_gives_a_request_one_id_whose_node_is_the_worker() {
    with_example(|gateway| {
        let mut node_of_pid = BTreeMap::new();
        wait_until("all four workers", || {
            let response = gateway.get("/", &[("X-Request-Id", "forged")]);
            let text = response.header("X-Request-Id");
            assert_eq!(response.body, format!("upstream saw {text}\n"));

            let id: u64 = text.parse().unwrap();
            let parts: Value = gateway.get(&format!("/decode?id={id}"), &[]).body.parse().unwrap();
            assert!(
                parts["id"] == text && parts["node"] == node(id) && parts["sequence"] == id % 4096,
                "{parts}"
            );

            let line = gateway.logged(text);
            assert_eq!(line["id_source"], "made");
            assert_eq!(line["id_time"], parts["time"]);
            assert_eq!(line["id_node"], parts["node"].to_string());
            assert_eq!(line["id_sequence"], parts["sequence"].to_string());
            node_of_pid.insert(line["pid"].to_string(), node(id));
            node_of_pid.len() == 4
        });
        assert_eq!(BTreeSet::from_iter(node_of_pid.into_values()), [0, 1, 2, 3].into());
    });
}

#[test]
fn the_log_line_has_its_fields_and_keeps_what_the_client_wrote_as_text() {
    with_example(|gateway| {
        let agent = r#""},{"id":"forged \ $pid"#;
        let line = gateway.logged(gateway.get("/", &[("User-Agent", agent)]).header("X-Request-Id"));
        let field = |name: &str| line[name].as_str().unwrap_or_else(|| panic!("no {name} in {line}"));
        assert_eq!(field("user_agent"), agent);
        for name in ["msec", "request_time", "pid", "connection", "status", "bytes_sent"] {
            assert_matches(field(name), r"^\d+(\.\d{3})?$");
        }
        for name in ["time", "id_time"] {
            assert_matches(field(name), r"^\d{4}-\d\d-\d\dT");
        }
        assert_ne!(field("host"), "");
    });
}

#[test]
fn it_serves_one_id_or_many() {
    with_example(|gateway| {
        assert_matches(&gateway.get("/id", &[]).body, r"\A\d{18,19}\n\z");
        assert_eq!(BTreeSet::from_iter(gateway.get("/id?n=10000", &[]).body.lines()).len(), 10_000);
        for count in ["", "0", "-1", "1.5", "abc", "nan", "0x10", "10001", &"9".repeat(400)] {
            assert_eq!(gateway.get(&format!("/id?n={count}"), &[]).status, 400, "n={count}");
        }
    });
}

#[test]
fn decode_explains_junk() {
    with_example(|gateway| {
        for query in ["", "?id=", "?id=-1", "?id=12abc", "?id=9223372036854775808", "?id=%00%22"] {
            let response = gateway.get(&format!("/decode{query}"), &[]);
            assert_eq!(response.status, 400, "{query}");
            assert_ne!(response.body.parse::<Value>().unwrap()["error"].as_str().unwrap(), "");
        }
    });
}

#[test]
fn it_is_ready_and_has_metrics() {
    with_example(|gateway| {
        assert_eq!(gateway.get("/ready", &[]).body, "ready\n");
        assert_matches(&gateway.get("/metrics", &[]).body, r"^snowflake_request_fallbacks\w*(\{.*\})? 0$");
    });
}

#[test]
fn its_hook_does_not_weaken_satisfy_any() {
    let locked = example().replacen("location / {", "location / { satisfy any; deny all;", 1);
    assert_eq!(started(&locked).get("/", &[]).status, 403);
}

#[test]
fn no_forged_header_gets_past_what_a_user_may_add_to_it() {
    let auth = "location = /auth { if ($http_x_request_id ~ forged) { return 403; } return 204; }";
    for added in [
        "auth_request /auth;",
        "satisfy any; allow all;",
        "rewrite_by_lua_block { }",
        "access_by_lua_block { }",
        "header_filter_by_lua_block { }",
        "log_by_lua_block { }",
    ] {
        let conf = example()
            .replacen("location / {", &format!("{auth} location / {{ {added}"), 1)
            .replacen("default_type", "underscores_in_headers on; default_type", 1)
            .replacen("return 200", "add_header X-Request-Id from-the-upstream; return 200", 1);
        let gateway = started(&conf);
        let response = gateway.get("/", &[("X_Request_Id", "forged"), ("X-Request-Id", "forged")]);
        let id = response.header("X-Request-Id");
        assert_eq!(response.body, format!("upstream saw {id}\n"), "{added}");
        assert_eq!(gateway.logged(id)["id_node"], node(id.parse().unwrap()).to_string(), "{added}");
    }
}

#[test]
fn its_hooks_use_the_id_and_decode_it() {
    let failing =
        example().replacen("error.log warn", "error.log info", 1).replacen("return 200", "return 503", 1);
    let gateway = started(&failing);
    let response = gateway.get("/", &[]);
    let id = response.header("X-Request-Id");
    let line = gateway.logged(id);
    let (worker, time) = (line["id_node"].as_str().unwrap(), line["id_time"].as_str().unwrap());
    assert_has(&gateway.log(), &format!("request {id} reached the access phase"));
    assert_has(&gateway.log(), &format!("request {id} failed: worker {worker} took it at {time}"));
}

#[test]
fn it_does_not_start_without_a_machine_id_and_says_what_to_set() {
    assert_matches(&Nginx::with_conf(&example()).try_launch().unwrap_err(), r"(?s)machine_id.*\benv\b");
}

#[test]
fn the_demo_shows_an_id_from_each_worker_and_its_log_line() {
    let system = System::new();
    let output = run(&mut system.command(format!("{TOP}/tools/demo.sh")));
    for worker in 0..4 {
        let id = find(&output, &format!(r"^  worker {worker}: X-Request-Id: (\d+),"));
        assert_has(&output, &format!("X-Request-Id: {id}, upstream saw {id}\n"));
        assert_matches(&output, &format!(r#"^\{{"id":"{id}",.*"id_node":"{worker}""#));
    }
}

#[test]
fn the_demo_can_serve_until_it_is_stopped() {
    let (system, port) = (System::new(), free_port());
    let mut command = system.command(format!("{TOP}/tools/demo.sh"));
    let mut demo = command.arg("run").env("PORT", port.to_string()).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(demo.stdout.take().unwrap()).lines();
    let greeting = output.next();
    let response = http::get(port, "/", &[], Duration::from_secs(60));
    signal(demo.id() as i32, libc::SIGTERM);
    demo.wait().unwrap();

    assert_has(&greeting.unwrap().unwrap(), "is up");
    assert_matches(&response.unwrap().body, r"^upstream saw \d+$");
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err(), "the port is still open");
}
