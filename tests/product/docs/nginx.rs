//! Runs each nginx block. It may be a whole nginx.conf, or the inside of an http or a server block. Only its
//! paths and addresses are changed, and what it leaves out is added.

use super::{Block, REDIS_URL, blocks_to_run, pages, side_by_side};
use crate::rig::conf::has_directive;
use crate::rig::nginx::Nginx;
use crate::rig::redis::Redis;
use crate::text::{assert_matches, find_all, matches, regex, replace};

/// The header that carries the block's request IDs.
fn header_of(block: &str) -> &str {
    find_all(block, r#"(?:header = |start\()"(.*?)""#).first().unwrap_or(&"X-Request-Id")
}

/// The block as a whole configuration.
fn completed(block: &str) -> String {
    let mut conf = block.to_owned();
    if !matches(&conf, r"^\s*server \{") && !matches(&conf, r"^http \{") {
        // These may stand only in the http block.
        let is_for_http = matches(&conf, r"\binit_(worker_)?by_lua") && !conf.contains("location ");
        conf = if is_for_http { format!("{conf}server {{}}\n") } else { format!("server {{\n{conf}}}\n") };
    }
    if !matches(&conf, r"^http \{") {
        conf = format!("worker_processes 4;\nenv MACHINE_ID;\nevents {{}}\nhttp {{\n{conf}}}\n");
    }

    for (pattern, replacement) in [
        (r"^\s*(pid|error_log|lua_package_c?path) .*;.*$", ""),
        (r"\binclude \S*snowflake\.conf", "include snowflake.conf"),
        (r"\baccess_log [^\s;]+", "access_log logs/access.log"),
        (r"\blisten [^\s;]+", "listen 127.0.0.1:8080"),
        (r"\bproxy_pass [^;]+", "proxy_pass http://127.0.0.1:8081"),
    ] {
        conf = replace(&conf, pattern, replacement);
    }
    if !has_directive(&conf, "listen") {
        conf = conf.replacen("server {", "server { listen 127.0.0.1:8080;", 1);
    }

    let mut added = String::new();
    if !conf.contains("init_worker_by_lua") {
        added += r#"init_worker_by_lua_block { require("snowflake").init { machine_id = 0 } }"#;
    }
    if !conf.contains("include snowflake.conf") {
        added += "include snowflake.conf;";
    }
    if !has_directive(&conf, "access_log") {
        added += "access_log logs/access.log snowflake;";
    }
    conf = regex(r"^http \{").replace(&conf, format!("http {{ {added}")).into_owned();

    // The upstream shows the header that it got, and answers with an ID of its own.
    let header = header_of(block);
    let variable = format!("$http_{}", header.to_lowercase().replace('-', "_"));
    let answer = format!("add_header {header} from-the-upstream; return 200 \"{variable}\";");
    let unclosed = conf.trim_end().strip_suffix('}').expect("the http block comes last");
    format!("{unclosed} server {{ listen 127.0.0.1:8081; access_log off; {answer} }} }}\n")
}

/// Runs a block beside `redis`, which it may name by [`REDIS_URL`] or find in the variable of that name.
fn started(block: &str, redis: &Redis) -> Nginx {
    let mut gateway = Nginx::with_conf(&completed(block).replace(REDIS_URL, &redis.url()));
    gateway.env = vec![("MACHINE_ID", "0".into()), ("REDIS_URL", redis.url())];
    gateway.start();
    gateway
}

fn check_request_ids(gateway: &Nginx, block: &str) {
    let (header, trusts) = (header_of(block), block.contains("$snowflake_trusted"));
    let response = gateway.get("/", &[(header, "from-the-client")]);
    let id = response.header(header);
    assert_matches(id, if trusts { "^from-the-client$" } else { r"^\d{18,19}$" });
    assert_eq!(response.body, id, "the upstream saw another ID than the client");

    let line = gateway.logged(id);
    assert_eq!(line["id_source"], if trusts { "inherited" } else { "made" });
    if block.contains(".log()") && !trusts {
        assert_eq!(line["id_sequence"], (id.parse::<u64>().unwrap() % 4096).to_string());
    }
}

fn check_locations(gateway: &Nginx, block: &str) {
    for groups in regex(r"location (?:= )?(/\S*) \{(.*)").captures_iter(block) {
        let response = gateway.get(&groups[1], &[]);
        assert_eq!(response.status, 200, "{}: {response:?}", &groups[1]);
        if matches(&groups[2], r"next_id|\.id\(\)") {
            assert_matches(&response.body, r"\d{18}");
        }
    }
}

fn check(block: &Block) {
    block.assert_names_no_other_server();
    let (text, redis) = (&block.text, Redis::started());
    let gateway = started(text, &redis);
    if text.contains(".start()") {
        check_request_ids(&gateway, text);
        let locked = text.replacen("location / {", "location / { satisfy any; deny all;", 1);
        assert_eq!(started(&locked, &redis).get("/", &[]).status, 403, "it weakens satisfy any");

        // Each of these replaces or skips a hook that the location would inherit.
        let own = "satisfy any; allow all; rewrite_by_lua_block { } access_by_lua_block { } \
                   header_filter_by_lua_block { } log_by_lua_block { }";
        let with_own_hooks = text.replacen("location / {", &format!("location / {{ {own}"), 1);
        check_request_ids(&started(&with_own_hooks, &redis), text);
    }
    check_locations(&gateway, text);
    assert_eq!(gateway.log(), "");
}

#[test]
fn every_block_serves_and_logs_no_error() {
    assert!(!blocks_to_run("README.md", "nginx").is_empty());
    let blocks: Vec<_> = pages().iter().flat_map(|page| blocks_to_run(page, "nginx")).collect();
    for some in blocks.chunks(4) {
        side_by_side(some, Block::place, check);
    }
}
