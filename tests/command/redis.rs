//! `status --redis`, against a real server.

use std::path::Path;

use crate::rig::nginx::Nginx;
use crate::rig::redis::Redis;
use crate::rig::system::{ROOT, is_root};
use crate::{folder, shell};

/// A host called `gateway-7` that holds machine ID 7. Its workers are the tests' own user.
pub fn holder(url: &str, pool: &str, runtime_dir: &Path) -> Nginx {
    let lease = format!("url = '{url}', pool = '{pool}', name = 'gateway-7', range = {{ 7, 7 }}");
    let mut nginx = Nginx::new(&format!("redis = {{ {lease} }}"));
    nginx.runtime_dir = Some(runtime_dir.into());
    if is_root() {
        nginx.user = ROOT;
    }
    nginx.start();
    nginx.await_id();
    nginx
}

#[test]
fn status_shows_the_lease_and_its_holder_and_never_the_password() {
    let mut redis = Redis::new();
    redis.arguments = vec!["--requirepass".into(), "hunter2".into()];
    redis.start();
    let (dir, elsewhere) = (folder(&[("secret", b"hunter2\n")]), folder(&[]));
    let address = format!("127.0.0.1:{}", redis.port);
    let _holder = holder(&format!("redis://:hunter2@{address}"), "edge", dir.path());
    let status = |dir, redis: &str| {
        let ran = shell(dir, &format!("snowflake status --json --runtime-dir . --pool edge --redis {redis}"));
        assert!(!format!("{}{}", ran.out, ran.err).contains("hunter"), "{ran:?}");
        ran
    };

    let ran = status(&dir, &format!("redis://{address} --password-file secret"));
    let lines: Vec<serde_json::Value> = ran.out.lines().map(|line| line.parse().unwrap()).collect();
    for row in [&lines[0]["leases"][0], &lines[1]["holders"][0]] {
        assert!(row["machine_id"] == 7 && row["name"] == "gateway-7" && row["held"] == true, "{row}");
    }

    let ran = status(&elsewhere, &format!("redis://:hunter2@{address}"));
    assert_eq!((ran.code, &ran.json()["holders"][0]["machine_id"]), (0, &7.into()));
    status(&dir, &format!("redis://:hunter3@{address}")).assert(1, "authentication failed");
    status(&dir, &format!("http://:hunter2@{address}")).assert(2, "must be redis://");
}
