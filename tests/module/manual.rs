//! Runs the blocks of the manual that use the module.

use crate::rig::nginx::Nginx;
use crate::rig::redis::Redis;
use crate::rig::{read, wait_until};

/// The blocks of a page that are marked as run by this file.
fn blocks_of(page: &str) -> Vec<String> {
    let text = read(page);
    let marked = text.split("<!-- run by tests/module/manual.rs -->\n```nginx\n").skip(1);
    let blocks: Vec<_> = marked.map(|rest| rest.split("```").next().unwrap().to_owned()).collect();
    assert!(!blocks.is_empty(), "{page}");
    blocks
}

/// The block as a whole configuration. Only what it leaves out is added.
fn completed(block: &str) -> String {
    let mut conf = block.replace("/path/to/snowflake/nginx-conf/", "");
    conf = conf.replace("/path/to/snowflake/target/nginx/", "modules/");
    if !conf.contains("http {") {
        conf = format!("load_module modules/ngx_http_snowflake_module.so;\nhttp {{\n{conf}}}\n");
    }
    let mut added = String::new();
    for (sign, line) in [
        (" snowflake ", "snowflake machine_id=0;"),
        ("snowflake_request_id", "snowflake_request_id on;"),
        ("server {", "server { listen 127.0.0.1:8080; location / { proxy_pass http://127.0.0.1:8081; } }"),
    ] {
        if !conf.replace('\n', " ").contains(sign) {
            added += line;
        }
    }
    let upstream =
        "server { listen 127.0.0.1:8081; snowflake_request_id off; return 200 $http_x_request_id; }";
    let events = if conf.contains("events {") { "" } else { "events {}" };
    format!("{} {added} {upstream} }}\n{events}\n", conf.trim_end().strip_suffix('}').unwrap())
}

fn check(block: &str) {
    let redis = Redis::started();
    let conf = completed(block);
    let mut nginx = if block.contains("_by_lua") {
        Nginx::with_conf(&conf).with_module()
    } else {
        Nginx::without_lua(&conf)
    };
    nginx.env = vec![("MACHINE_ID", "0".into()), ("REDIS_URL", redis.url())];
    nginx.start();
    wait_until("an ID", || nginx.get("/", &[]).body.parse::<u64>().is_ok());

    let response = nginx.get("/", &[("X-Request-Id", "edge-7")]);
    assert_eq!(response.header("X-Request-Id"), response.body);
    assert_eq!(response.body == "edge-7", block.contains("$snowflake_trusted"), "{block}");
    if block.contains("access_log") {
        nginx.logged(&response.body);
    }
    for location in block.split("location = ").skip(1) {
        assert_eq!(nginx.get(location.split(' ').next().unwrap(), &[]).status, 200, "{location}");
    }
}

#[test]
fn each_block_of_the_modules_page_gives_a_request_its_id() {
    blocks_of("docs/nginx-module.md").iter().for_each(|block| check(block));
}

#[test]
fn the_readmes_block_does_too() {
    blocks_of("README.md").iter().for_each(|block| check(block));
}
