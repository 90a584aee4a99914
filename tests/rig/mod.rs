//! Real servers for the tests that need several of them, or signals, or another clock.
#![allow(dead_code)] // Each test file uses a part.

pub mod checker;
pub mod nginx;
pub mod redis;

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

pub const TOP: &str = env!("CARGO_MANIFEST_DIR");

/// The first result of `condition`.
#[track_caller]
pub fn wait_for<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(result) = condition() {
            return result;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// A port that is free now, and below those that the kernel hands to clients, so that it stays free while
/// its server restarts.
pub fn free_port() -> u16 {
    let port = || 12_000 + (snowflake::os::random() >> 1) as u16 % 20_000;
    std::iter::repeat_with(port).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

pub fn scratch() -> tempfile::TempDir {
    let dir = tempfile::Builder::new().prefix("snowflake-").tempdir().unwrap();
    chmod(dir.path(), 0o755);
    dir
}

pub fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}; use `make test`"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A negative pid is a process group.
pub fn signal(pid: i32, signal: i32) {
    assert!(pid.abs() > 1);
    // SAFETY: no memory is involved.
    unsafe { libc::kill(pid, signal) };
}

/// SIGSTOP, and the wait for it: a worker that is still running may take a connection with it.
pub fn freeze(pid: i32) {
    signal(pid, libc::SIGSTOP);
    wait_until("the process to stop", || {
        fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
    });
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
