//! What the tests need of either gateway: a folder with the plugin installed, and its running processes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::rig::http::{self, Response};
use crate::rig::system::System;
use crate::rig::{TOP, chmod, free_port, read, run, scratch, signal, wait_for, wait_until};
use crate::upstream;

pub const WORKERS: u64 = 2;

pub struct Gateway {
    pub port: u16,
    /// The gateway's own /dev/shm, /var/lib and /var/tmp.
    pub system: System,
    /// Where the gateway's logger plugin writes.
    pub plugin_log: PathBuf,
    upstream_port: u16,
    dir: tempfile::TempDir,
}

/// The fenced blocks under a heading of docs/gateways.md.
fn examples_under(heading: &str) -> Vec<String> {
    let page = read("docs/gateways.md");
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let blocks = section.split("```").skip(1).step_by(2);
    blocks.map(|block| block.split_once('\n').unwrap().1.into()).collect()
}

impl Gateway {
    /// Installs the library and the plugins into `lualib`, as `make install` does. Nothing runs yet.
    pub fn new() -> Self {
        let gateway = Self {
            port: free_port(),
            system: System::new(),
            plugin_log: PathBuf::new(),
            upstream_port: upstream::start(),
            dir: scratch(),
        };
        let mut install = gateway.system.command(format!("{TOP}/tools/install.sh"));
        run(install.env("PREFIX", gateway.path("installed")).env("LUA_LIB_DIR", gateway.path("lualib")));
        fs::create_dir(gateway.path("logs")).unwrap();
        chmod(&gateway.path("logs"), 0o777);
        gateway
    }

    /// A path in the gateway's folder, which is nginx's prefix.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The two examples of a gateway in the manual, with the address of this test's upstream.
    pub fn examples(&self, heading: &str) -> [String; 2] {
        let upstream = format!("127.0.0.1:{}", self.upstream_port);
        let examples =
            examples_under(heading).into_iter().map(|text| text.replace("127.0.0.1:8081", &upstream));
        examples.collect::<Vec<_>>().try_into().unwrap()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = self.system.command(program);
        command.current_dir(self.dir.path());
        command
    }

    #[track_caller]
    pub fn get(&self, path: &str, headers: &[(&str, &str)]) -> Response {
        wait_for("an answer", || http::get(self.port, path, headers, Duration::from_secs(60)))
    }

    /// Waits until the gateway has loaded its routes.
    pub fn await_routes(&self) {
        wait_until("the routes", || {
            let status = self.get("/", &[]).status;
            assert_ne!(status, 500, "the gateway is broken");
            status == 200
        });
    }

    pub fn error_log(&self) -> String {
        fs::read_to_string(self.path("logs/error.log")).unwrap_or_default()
    }

    /// The fields that the logger plugin wrote for the request with this ID.
    #[track_caller]
    pub fn logged(&self, id: &str) -> Value {
        wait_for("the logger plugin's line", || {
            let text = fs::read_to_string(&self.plugin_log).ok()?;
            let entries = text.lines().filter_map(|line| line.parse::<Value>().ok());
            // Kong has the fields in an object of their own.
            let mut fields = entries.map(|entry| entry.get("snowflake").cloned().unwrap_or(entry));
            fields.find(|fields| fields["id"] == id)
        })
    }

    /// None if the gateway is not running. APISIX and Kong keep the pid in different files.
    pub fn master(&self) -> Option<i32> {
        let read_pid = |file| fs::read_to_string(self.path(file)).ok()?.trim().parse().ok();
        read_pid("logs/nginx.pid").or_else(|| read_pid("pids/nginx.pid"))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // The first error is the cause of most others.
            let log = self.error_log();
            let errors = log.lines().filter(|line| !line.starts_with('\t') && !line.contains("[notice]"));
            eprintln!("{}", errors.take(30).collect::<Vec<_>>().join("\n"));
        }
        // The master leads a process group of its own.
        if let Some(master) = self.master() {
            signal(-master, libc::SIGKILL);
        }
    }
}
