//! What only the module does for a request: the error log, and the paths that no Lua hook sees.

use crate::rig::{assert_has, read, wait_until};
use crate::{exchange, ids_in, started_gateway};

#[test]
fn each_error_line_names_its_own_request_on_a_kept_connection() {
    let server = "location /missing { root /nonexistent; }
                  location /guarded { auth_request /missing/auth; proxy_pass http://127.0.0.1:8081; }";
    let nginx = started_gateway("", server);
    let long = format!("/missing/{}", "long/".repeat(200));
    let paths = ["/missing/1", "/missing/2", &long, "/guarded"];
    // nginx closes the connection after the last, which ends in a 500.
    let requests = paths.map(|path| format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")).concat();
    let responses = exchange(nginx.port, &requests);

    let (ids, log) = (ids_in(&responses), nginx.log());
    let named: Vec<_> =
        log.lines().map(|line| line.rsplit_once(", request_id: ").expect(line).1.trim_matches('"')).collect();
    // The subrequest's failure has a line, and so has its parent's.
    assert_eq!(named, [ids[0], ids[1], ids[2], ids[3], ids[3]], "{log}");
    assert_has(&log, &format!(r#"request: "GET /missing/1 HTTP/1.1", host: "a", request_id: "{}""#, ids[0]));
}

#[test]
fn a_server_that_is_off_names_no_id_in_the_error_log() {
    let http = "server { listen 127.0.0.1:8080; snowflake_request_id off; root /nonexistent/$snowflake_id; }";
    let nginx = started_gateway(http, "server_name other;");
    assert_eq!(nginx.get("/page", &[]).status, 404);
    assert_has(&nginx.log(), "/page");
    assert!(!nginx.log().contains("request_id"), "{}", nginx.log());
}

#[test]
fn a_refused_request_that_error_page_sends_upstream_has_the_id_there() {
    let forged = "X-Request-Id: forged\r\n";
    for page in ["/", "@app"] {
        let server =
            format!("error_page 400 = {page}; location @app {{ proxy_pass http://127.0.0.1:8081; }}");
        let nginx = started_gateway("", &server);
        let mut requests = vec![format!("GET / HTTP/1.0\r\n{forged}Content-Length: x\r\n\r\n")];
        // nginx cannot go to a named location without a URI.
        if page == "/" {
            requests.push(format!("GET no-slash HTTP/1.0\r\n{forged}\r\n"));
        }
        for request in requests {
            let response = exchange(nginx.port, &request);
            let [id] = ids_in(&response)[..] else { panic!("{response}") };
            assert!(response.ends_with(&format!("\r\n\r\n{id}")), "{response}");
            assert_eq!(nginx.logged(id)["id_source"], "made");
        }
    }
}

#[test]
fn a_request_with_no_headers_at_all_has_an_id() {
    let nginx = started_gateway("", "");
    let id = exchange(nginx.port, "GET /\r\n");
    assert_eq!(nginx.logged(&id)["request"], "GET /");
}

#[test]
fn a_request_that_gets_no_response_is_logged_with_an_id() {
    let nginx = started_gateway("", "location /drop { return 444; }");
    assert_eq!(exchange(nginx.port, "GET /drop HTTP/1.0\r\n\r\n"), "");
    let log = || read(nginx.path("logs/access.log"));
    wait_until("the log line", || log().ends_with('\n'));
    let line: serde_json::Value = log().parse().unwrap();
    assert!(line["id"].as_str().unwrap().parse::<u64>().is_ok(), "{line}");
}

#[test]
fn a_locations_own_header_directives_leave_one_id() {
    let server = "location /own {
        add_header X-Request-Id $snowflake_id always;
        add_header x-request-id another;
        proxy_set_header X-Own 1;
        proxy_pass http://127.0.0.1:8081;
    }";
    let nginx = started_gateway("", server);
    let response = nginx.get("/own", &[("X-Request-Id", "forged")]);
    assert_eq!(response.header("X-Request-Id"), response.body);
    assert_eq!(nginx.logged(&response.body)["id_source"], "made");
}

#[test]
fn trust_goes_by_the_address_that_realip_sets() {
    let http = "set_real_ip_from 127.0.0.1; geo $snowflake_trusted { default 0; 192.0.2.1 1; }";
    let nginx = started_gateway(http, "");
    let upstream_saw = |peer| nginx.get("/", &[("X-Real-IP", peer), ("X-Request-Id", "edge-7")]).body;
    assert_eq!(upstream_saw("192.0.2.1"), "edge-7");
    assert!(upstream_saw("192.0.2.2").parse::<u64>().is_ok());
}

#[test]
fn the_other_headers_survive_wherever_the_forged_ones_stood() {
    let server = "underscores_in_headers on;
                  location /echo { proxy_pass http://127.0.0.1:8080/show; }
                  location /show { return 200 \"$http_a$http_b$http_c $http_user_agent\"; }";
    let nginx = started_gateway("", server);
    // nginx starts a new part of its list after 20 headers.
    for run in [0, 1, 2, 17, 18, 19, 20, 45] {
        let forged = "X_Request_Id: forged\r\n".repeat(run);
        let headers = format!("{forged}A: 1\r\n{forged}B: 2\r\nC: 3\r\n{forged}User-Agent: me\r\n{forged}");
        let response = exchange(nginx.port, &format!("GET /echo HTTP/1.0\r\n{headers}\r\n"));
        assert!(response.ends_with("\r\n\r\n123 me"), "{response}");
        let response = exchange(nginx.port, &format!("GET / HTTP/1.0\r\n{headers}\r\n"));
        assert!(response.ends_with(&format!("\r\n\r\n{}", ids_in(&response)[0])), "{response}");
    }
}
