//! A redis-server of our own.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::{free_port, run, scratch, signal, wait_until};

pub struct Redis {
    dir: tempfile::TempDir,
    pub port: u16,
    pub arguments: Vec<String>,
    server: Option<Child>,
}

impl Redis {
    /// Not started yet.
    pub fn new() -> Self {
        Self { dir: scratch(), port: free_port(), arguments: Vec::new(), server: None }
    }

    pub fn started() -> Self {
        let mut redis = Self::new();
        redis.start();
        redis
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// It starts empty, unless SAVE was called.
    pub fn start(&mut self) {
        let mut command = Command::new("redis-server");
        command
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", ""])
            .args(&self.arguments);
        self.server = Some(
            command.current_dir(self.dir.path()).stdout(Stdio::null()).spawn().expect("use `make test`"),
        );
        wait_until("Redis", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().and_then(|()| server.wait()).unwrap();
        }
    }

    pub fn signal(&self, number: i32) {
        self.server.iter().for_each(|server| signal(server.id() as i32, number));
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The `redis` option in Lua, with more fields.
    pub fn option(&self, fields: &str) -> String {
        format!("redis = {{ url = '{}', {fields} }}", self.url())
    }

    pub fn command(&self, words: &[&str]) -> String {
        run(Command::new("redis-cli").args(["-h", "127.0.0.1", "-p", &self.port.to_string()]).args(words))
            .trim()
            .into()
    }

    /// The default pool's record of a machine ID.
    pub fn entry(&self, machine: u64) -> serde_json::Value {
        serde_json::from_str(&self.command(&["HGET", "snowflake:default", &machine.to_string()]))
            .unwrap_or_default()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.crash();
    }
}
