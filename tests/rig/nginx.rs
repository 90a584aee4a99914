//! One host: an nginx with unprivileged workers, its own folders and its own clock.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::http::{self, Response};
pub use super::ids::{Line, ids};
use super::system::{NOBODY, System, group_to_become};
use super::{TOP, chmod, conf, free_port, run, scratch, signal, tool_setting, wait_for, wait_until, write};

/// A change to a public field takes effect at the next start, reload or upgrade.
pub struct Nginx {
    pub port: u16,
    /// A free port, for an upstream or another server.
    pub second_port: u16,
    /// Fields for `snowflake.init`.
    pub options: String,
    pub workers: usize,
    /// The workers' user.
    pub user: &'static str,
    /// At first the host's folders `runtime` and `state`. None leaves the option out, and the default is
    /// then in [`Self::system`].
    pub runtime_dir: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    /// More directives for the main level, the http block and the server block.
    pub main: String,
    pub http: String,
    pub server: String,
    /// More Lua, to run after `snowflake.init` in `init_by_lua` and in `init_worker_by_lua`.
    pub init: String,
    pub init_worker: String,
    /// A whole configuration in place of the rig's: see [`Self::with_conf`].
    pub conf: Option<String>,
    /// Environment variables, which take effect at the next start.
    pub env: Vec<(&'static str, String)>,
    /// How far the host's clock is from the real one: see [`Self::set_clock`].
    pub offset_ms: i64,
    /// The host's own /dev/shm, /var/lib and /var/tmp.
    pub system: Arc<System>,
    /// The variables that load and steer a false clock or disk.
    pub(super) preload_env: Vec<(&'static str, String)>,
    dir: tempfile::TempDir,
    /// The built checkout whose library is staged.
    build: PathBuf,
    /// Every process stays in the first master's group.
    group: Option<i32>,
}

#[derive(Debug)]
pub struct Process {
    pub pid: i32,
    pub title: String,
}

/// Setting a host up.
impl Nginx {
    /// Not started yet.
    pub fn new(options: &str) -> Self {
        let mut nginx = Self {
            port: free_port(),
            second_port: free_port(),
            options: options.into(),
            workers: 2,
            user: NOBODY,
            runtime_dir: None,
            state_dir: None,
            main: String::new(),
            http: String::new(),
            server: String::new(),
            init: String::new(),
            init_worker: String::new(),
            conf: None,
            env: Vec::new(),
            offset_ms: 0,
            system: System::new().into(),
            preload_env: Vec::new(),
            dir: scratch(),
            build: TOP.into(),
            group: None,
        };
        run(Command::new(format!("{TOP}/tools/stage.sh")).arg(nginx.dir.path()));
        write(&nginx.path("lualib/server.lua"), include_str!("server.lua"));
        write(&nginx.path("snowflake.conf"), super::read("nginx-conf/snowflake.conf"));
        nginx.folder("logs");
        nginx.runtime_dir = Some(nginx.folder("runtime"));
        nginx.state_dir = Some(nginx.folder("state"));
        nginx
    }

    pub fn started(options: &str) -> Self {
        let mut nginx = Self::new(options);
        nginx.start();
        nginx
    }

    /// Runs a whole nginx.conf, not started yet. `127.0.0.1:8080` becomes `port` and `127.0.0.1:8081`
    /// `second_port`. It can `include snowflake.conf`, and gets the paths that it does not set itself.
    pub fn with_conf(conf: &str) -> Self {
        let mut nginx = Self::new("");
        nginx.conf = Some(format!("\n{conf}"));
        nginx
    }

    /// Stages the library of another built checkout, such as a release, or of [`TOP`] again. A running nginx
    /// needs [`Self::upgrade`] to take it up.
    pub fn stage(&mut self, build: impl AsRef<Path>) {
        self.build = build.as_ref().into();
        // New files, since one that is written in place changes under the processes that have it loaded.
        let script = r#"rm -rf lualib/snowflake lualib/snowflake.lua lualib/libsnowflake.so
            cp -r "$0/lua/." "$0/target/release/libsnowflake.so" lualib
            chmod -R a+rX lualib"#;
        run(Command::new("sh").args(["-ec", script]).arg(&self.build).current_dir(self.dir.path()));
    }

    /// Lets [`Self::set_clock`] step the real clock that the processes see.
    pub fn with_clock(mut self) -> Self {
        // A copy, which every user can read.
        write(&self.path("faketime.so"), fs::read(tool_setting("FAKETIME_LIB")).unwrap());
        self.preload_env = vec![
            ("LD_PRELOAD", self.path("faketime.so").display().to_string()),
            ("FAKETIME_TIMESTAMP_FILE", self.path("clock").display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("NO_FAKE_STAT", "1".into()),
        ];
        self.set_clock(0);
        self
    }

    /// Lets the files `disk.stall` and `disk.full` break the mark's disk.
    pub fn with_disk(mut self) -> Self {
        let source = format!("{TOP}/tests/rig/disk.c");
        run(Command::new("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(self.path("disk.so")));
        self.preload_env = vec![
            ("LD_PRELOAD", self.path("disk.so").display().to_string()),
            ("DISK_FAULT", self.path("disk").display().to_string()),
        ];
        self
    }

    pub fn set_clock(&mut self, offset_ms: i64) {
        self.offset_ms = offset_ms;
        write(&self.path("clock.new"), format!("{:+.3}\n", offset_ms as f64 / 1000.0));
        fs::rename(self.path("clock.new"), self.path("clock")).unwrap();
    }
}

/// Its files.
impl Nginx {
    /// A path in the host's folder, which is nginx's prefix.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Makes a folder there that every user can write.
    pub fn folder(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name)).unwrap();
        chmod(&self.path(name), 0o777);
        self.path(name)
    }

    /// The library's files in one of the host's folders, such as `runtime` or `state`.
    pub fn files_in(&self, folder: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some()).collect()
    }

    /// The file in a folder that has one.
    pub fn file_in(&self, folder: &str) -> Option<PathBuf> {
        self.files_in(folder).pop()
    }

    pub fn empty(&self, folder: &str) {
        for file in self.files_in(folder) {
            // The library may be replacing it.
            let _ = fs::remove_file(file);
        }
    }

    /// The error log.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("logs/error.log")).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        wait_until(&format!("{part:?} in the log"), || self.log().contains(part));
    }
}

/// Its processes.
impl Nginx {
    fn write_configuration(&self) {
        write(&self.path("nginx.conf"), conf::text(self));
    }

    /// Starts the master, and does not wait for the workers. If nginx refuses, the error is its log.
    pub fn try_launch(&mut self) -> Result<(), String> {
        self.write_configuration();
        let _ = fs::remove_file(self.path("logs/nginx.pid"));
        let mut command = self.system.command("nginx");
        command
            .arg("-p")
            .arg(self.path(""))
            .args(["-c", "nginx.conf", "-e"])
            .arg(self.path("logs/error.log"));
        command.env_remove("MACHINE_ID").envs(self.env.clone()).envs(self.preload_env.clone());
        if !command.stderr(Stdio::null()).status().expect("use `make test`").success() {
            return Err(self.log());
        }
        self.group = Some(self.master());
        Ok(())
    }

    pub fn launch(&mut self) {
        self.try_launch().unwrap_or_else(|log| panic!("nginx did not start:\n{log}"));
    }

    /// Does `change`, and waits for a whole new set of workers to finish `init`. Only the rig's own
    /// configuration tells when they have; with another, this waits for the first new worker to exist.
    fn renew_workers(&mut self, change: impl FnOnce(&mut Self)) {
        let (before, logged_before) = (self.processes(), self.log().len());
        change(self);
        wait_until("new workers", || {
            let mut new = self.worker_pids();
            new.retain(|pid| before.iter().all(|old| old.pid != *pid));
            if self.conf.is_some() {
                return !new.is_empty();
            }
            let log = self.log();
            let lines = || log.get(logged_before..).unwrap_or(&log).lines();
            new.retain(|pid| {
                lines().any(|line| line.contains("serving") && line.contains(&format!(" {pid}#")))
            });
            new.len() >= self.workers
        });
    }

    fn await_retirement(&self, old: &[i32]) {
        wait_until("old workers to stop accepting", || {
            self.worker_pids().iter().all(|pid| !old.contains(pid))
        });
    }

    pub fn start(&mut self) {
        self.renew_workers(Self::launch);
    }

    /// HUP, with the present fields.
    pub fn reload(&mut self) {
        self.write_configuration();
        let old = self.worker_pids();
        self.renew_workers(|this| signal(this.master(), libc::SIGHUP));
        self.await_retirement(&old);
    }

    /// USR2 with the present fields, then QUIT to the old master.
    pub fn upgrade(&mut self) {
        // nginx ignores USR2 while the master before this one is still there.
        wait_until("one master", || self.masters() == 1);
        self.write_configuration();
        let (master, old) = (self.master(), self.worker_pids());
        self.renew_workers(|_| signal(master, libc::SIGUSR2));
        signal(master, libc::SIGQUIT);
        self.await_retirement(&old);
    }

    pub fn stop(&mut self) {
        signal(self.master(), libc::SIGQUIT);
        wait_until("nginx to exit", || self.processes().is_empty());
        self.group = None;
    }

    /// kill -9 of every process.
    pub fn crash(&mut self) {
        self.signal_all(libc::SIGKILL);
        wait_until("nginx to die", || self.processes().is_empty());
        self.group = None;
    }

    pub fn signal_all(&self, number: i32) {
        if let Some(group) = self.group {
            signal(-group, number);
        }
    }

    pub fn master(&self) -> i32 {
        wait_for("the pid file", || fs::read_to_string(self.path("logs/nginx.pid")).ok()?.trim().parse().ok())
    }

    /// More than one after an upgrade, while old workers drain.
    pub fn masters(&self) -> usize {
        self.processes().iter().filter(|process| process.title.contains("master process")).count()
    }

    pub fn processes(&self) -> Vec<Process> {
        let Some(group) = self.group else { return Vec::new() };
        let read = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            // SAFETY: no memory is involved.
            if unsafe { libc::getpgid(pid) } != group || !is_alive(pid) {
                return None;
            }
            Some(Process { pid, title: fs::read_to_string(entry.path().join("cmdline")).unwrap_or_default() })
        };
        fs::read_dir("/proc").unwrap().filter_map(|entry| read(entry.ok()?)).collect()
    }

    /// The workers that accept connections.
    pub fn worker_pids(&self) -> Vec<i32> {
        let accepts = |title: &str| title.contains("worker process") && !title.contains("shutting down");
        self.processes().iter().filter(|process| accepts(&process.title)).map(|process| process.pid).collect()
    }
}

/// Whether a process still holds its files. A zombie does until its last thread has ended.
pub fn is_alive(pid: i32) -> bool {
    let Ok(stat) = fs::read_to_string(format!("/proc/{pid}/stat")) else { return false };
    let Some((_, after_name)) = stat.rsplit_once(") ") else { return false };
    let fields: Vec<_> = after_name.split(' ').collect();
    let (state, threads) = (fields[0], fields[17]);
    state != "Z" || threads != "1"
}

/// Asking it, and running programs beside it.
impl Nginx {
    #[track_caller]
    pub fn get(&self, path: &str, headers: &[(&str, &str)]) -> Response {
        http::get(self.port, path, headers, Duration::from_secs(60)).expect("an answer from nginx")
    }

    /// `stats()`, with `metrics()` as "metrics" and the message of `ready()` as "why".
    pub fn stats(&self) -> Value {
        // A stopped worker may have taken the connection, so ask again soon.
        let ask = || http::get(self.port, "/stats", &[], Duration::from_millis(500));
        wait_for("stats", || serde_json::from_str(&ask()?.body).ok())
    }

    pub fn next(&self) -> Line {
        wait_for("an answer", || ids(self.port, 1, 1, false)?.next())
    }

    #[track_caller]
    pub fn await_id(&self) -> u64 {
        wait_for("an ID", || self.next().ok())
    }

    #[track_caller]
    pub fn await_refusal(&self, part: &str) -> String {
        wait_for(part, || self.next().err().filter(|refusal| refusal.contains(part)))
    }

    /// A program to run as `user` in the host's folder, with the host's clock and system folders. With
    /// `reads_all` it can read every file, as it must if it lies in a checkout that is closed to that user.
    fn command_as(&self, user: &str, reads_all: bool, program: &Path) -> Command {
        let mut command = self.system.command("setpriv");
        if let Some(group) = group_to_become(user) {
            command.args(["--reuid", user, "--regid", &group, "--clear-groups"]);
            if reads_all {
                command.args(["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]);
            }
        }
        // Preloaded only after the change of user, or libfaketime makes files that the user cannot open.
        command.arg("env").args(self.preload_env.iter().map(|(name, value)| format!("{name}={value}")));
        command.arg(program).current_dir(self.dir.path());
        command
    }

    /// The `snowflake` command, as `user`, with arguments that are separated by spaces. It runs in the host's
    /// folder, so `--runtime-dir runtime --state-dir state` are the folders that nginx has at first.
    pub fn snowflake(&self, user: &str, arguments: &str) -> Command {
        let copy = self.path("snowflake");
        run(Command::new("install").arg("-C").arg(self.build.join("target/release/snowflake")).arg(&copy));
        let mut command = self.command_as(user, false, &copy);
        command.args(arguments.split_whitespace());
        command
    }

    /// A script on `luajit`, `lua5.3` or `lua5.4`, as `user`, in the host's folder.
    pub fn lua(&self, user: &str, interpreter: &str, script: &str) -> Command {
        let libraries = match interpreter.strip_prefix("lua5.") {
            Some(minor) => self.build.join(format!("target/lua/5.{minor}/?.so")),
            None => self.path("lualib/?.so"),
        };
        let mut command = self.command_as(user, true, Path::new(interpreter));
        command.args(["-e", script]).env("LUA_PATH", self.path("lualib/?.lua")).env("LUA_CPATH", libraries);
        command
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> =
                log.lines().filter(|line| line.contains("snowflake") || !line.contains("[notice]")).collect();
            eprintln!("{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
        self.crash();
    }
}
