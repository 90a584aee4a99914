//! `status --redis`, against a real server.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use snowflake::{Generator, os::wait_until};

use crate::{folder, shell};

pub struct Redis {
    server: Child,
    pub address: String,
}

impl Redis {
    pub fn start(password: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--requirepass", password, "--port"]);
        let server = command.arg(address.port().to_string()).stdout(Stdio::null()).spawn().unwrap();
        let redis = Self { server, address: address.to_string() };
        assert!(wait_until(30_000, || TcpStream::connect(address).is_ok()));
        redis
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

/// A host called `gateway-7` that holds machine ID 7.
pub fn holder(url: &str, pool: &str, runtime_dir: &Path) -> Generator {
    let options = [
        ("redis.url", url),
        ("redis.pool", pool),
        ("redis.name", "gateway-7"),
        ("redis.range.lo", "7"),
        ("redis.range.hi", "7"),
        ("runtime_dir", runtime_dir.to_str().unwrap()),
    ];
    let generator = Generator::new(&options.into_iter().collect()).unwrap();
    generator.start().unwrap();
    assert!(wait_until(30_000, || generator.ready(None).is_ok()));
    generator
}

#[test]
fn status_shows_the_lease_and_its_holder_and_never_the_password() {
    let (redis, dir, elsewhere) = (Redis::start("hunter2"), folder(&[("secret", b"hunter2\n")]), folder(&[]));
    let address = &redis.address;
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
