//! One host: an nginx with unprivileged workers, its own folders and its own clock.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use super::{TOP, chmod, free_port, run, scratch, signal, wait_for, wait_until};

pub struct Nginx {
    dir: tempfile::TempDir,
    pub port: u16,
    /// Fields for `snowflake.init`.
    pub options: String,
    pub workers: usize,
    /// Every process stays in the first master's group.
    group: Option<i32>,
    launchers: Vec<u32>,
    preload: Option<PathBuf>,
    pub offset_ms: i64,
}

#[derive(Debug)]
pub struct Process {
    pub pid: i32,
    pub title: String,
}

/// A line of an answer: an ID, or a refusal's code and message.
pub type Line = Result<u64, String>;

/// An answer being read.
pub struct Ids {
    pub pid: i32,
    reader: BufReader<TcpStream>,
    line: String,
}

impl Iterator for Ids {
    type Item = Line;

    fn next(&mut self) -> Option<Line> {
        self.line.clear();
        self.reader.read_line(&mut self.line).ok()?;
        // A worker that is killed leaves half a line.
        let line = self.line.strip_suffix('\n')?;
        Some(line.strip_prefix("! ").map_or_else(|| Ok(line.parse().unwrap()), |refusal| Err(refusal.into())))
    }
}

fn get(port: u16, path: &str, timeout: Duration) -> Option<BufReader<TcpStream>> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.set_read_timeout(Some(timeout)).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let mut reader = BufReader::with_capacity(1 << 16, stream);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    head.first()?.contains(" 200 ").then_some(reader)
}

/// Asks for `bursts` times `count` IDs. None if nobody answers.
pub fn ids(port: u16, bursts: u64, count: u64, batch: bool) -> Option<Ids> {
    let path = format!("/ids?bursts={bursts}&count={count}&batch={batch}");
    let (mut reader, mut line) = (get(port, &path, Duration::from_secs(60))?, String::new());
    reader.read_line(&mut line).ok()?;
    Some(Ids { pid: line.strip_prefix("pid ")?.trim().parse().ok()?, reader, line })
}

impl Nginx {
    /// Not started yet.
    pub fn new(options: &str) -> Self {
        let dir = scratch();
        run(Command::new(format!("{TOP}/tools/stage.sh")).arg(dir.path()));
        fs::write(dir.path().join("lualib/server.lua"), include_str!("server.lua")).unwrap();
        chmod(&dir.path().join("lualib/server.lua"), 0o644);
        for folder in ["runtime", "state", "logs"] {
            fs::create_dir(dir.path().join(folder)).unwrap();
            chmod(&dir.path().join(folder), 0o777);
        }
        Self {
            dir,
            port: free_port(),
            options: options.into(),
            workers: 2,
            group: None,
            launchers: Vec::new(),
            preload: None,
            offset_ms: 0,
        }
    }

    pub fn started(options: &str) -> Self {
        let mut nginx = Self::new(options);
        nginx.start();
        nginx
    }

    /// Lets [`Self::set_clock`] step the real clock that the processes see.
    pub fn with_clock(mut self) -> Self {
        self.preload = Some(std::env::var_os("FAKETIME_LIB").expect("use `make test`").into());
        self.set_clock(0);
        self
    }

    /// Lets the files `disk.stall` and `disk.full` break the mark's disk.
    pub fn with_disk(mut self) -> Self {
        let library = self.path("disk.so");
        run(Command::new("cc")
            .args(["-shared", "-fPIC", &format!("{TOP}/tests/rig/disk.c"), "-o"])
            .arg(&library));
        self.preload = Some(library);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The one file in `runtime` or `state`.
    pub fn file_in(&self, folder: &str) -> Option<PathBuf> {
        let mut files = fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().path());
        files.find(|path| path.extension().is_some())
    }

    pub fn empty(&self, folder: &str) {
        self.file_in(folder).map(fs::remove_file);
    }

    pub fn set_clock(&mut self, offset_ms: i64) {
        self.offset_ms = offset_ms;
        fs::write(self.path("clock.new"), format!("{:+.3}\n", offset_ms as f64 / 1000.0)).unwrap();
        chmod(&self.path("clock.new"), 0o644);
        fs::rename(self.path("clock.new"), self.path("clock")).unwrap();
    }

    fn write_configuration(&self) {
        let Self { port, options, workers, .. } = self;
        let dir = self.dir.path().display();
        let user = match snowflake::os::uid() {
            0 => format!("user nobody {};", run(Command::new("id").args(["-gn", "nobody"])).trim()),
            _ => String::new(),
        };
        let text = format!(
            r#"{user} worker_processes {workers}; pid logs/nginx.pid; error_log logs/error.log notice;
            env LD_PRELOAD; env DISK_FAULT; env FAKETIME_TIMESTAMP_FILE; env FAKETIME_NO_CACHE;
            env FAKETIME_DONT_FAKE_MONOTONIC; env FAKETIME_SHARED; env NO_FAKE_STAT;
            events {{}}
            http {{
                access_log off; client_body_temp_path logs; proxy_temp_path logs; fastcgi_temp_path logs;
                uwsgi_temp_path logs; scgi_temp_path logs; lua_http10_buffering off;
                lua_package_path "{dir}/lualib/?.lua;;"; lua_package_cpath "{dir}/lualib/?.so;;";
                init_by_lua_block {{
                    require("snowflake").init {{ runtime_dir = "{dir}/runtime", state_dir = "{dir}/state", {options} }}
                }}
                init_worker_by_lua_block {{
                    require("snowflake").init()
                    ngx.log(ngx.NOTICE, "serving")
                }}
                server {{
                    listen 127.0.0.1:{port};
                    location = /ids {{ content_by_lua_block {{ require("server").ids() }} }}
                    location = /stats {{ content_by_lua_block {{ require("server").stats() }} }}
                }}
            }}"#
        );
        fs::write(self.path("nginx.conf"), text).unwrap();
    }

    /// Starts the master, and does not wait for the workers.
    pub fn launch(&mut self) {
        self.write_configuration();
        let _ = fs::remove_file(self.path("logs/nginx.pid"));
        let mut command = Command::new("nginx");
        command
            .arg("-p")
            .arg(self.dir.path())
            .args(["-c", "nginx.conf", "-e"])
            .arg(self.path("logs/error.log"));
        if let Some(library) = &self.preload {
            command.env("LD_PRELOAD", library).env("DISK_FAULT", self.path("disk"));
            command.env("FAKETIME_TIMESTAMP_FILE", self.path("clock"));
            command.envs(
                ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"].map(|name| (name, "1")),
            );
        }
        let mut launcher = command.stderr(Stdio::null()).spawn().expect("use `make test`");
        self.launchers.push(launcher.id());
        assert!(launcher.wait().unwrap().success());
        self.group = Some(self.master());
    }

    /// Does `change`, and waits for a whole new set of workers to finish `init`.
    fn renew_workers(&mut self, change: impl FnOnce(&mut Self)) {
        let before = self.processes();
        change(self);
        wait_until("new workers", || {
            let log = self.log();
            let serving = |pid| {
                log.lines().rev().any(|line| line.contains("serving") && line.contains(&format!(" {pid}#")))
            };
            let new = self.worker_pids().into_iter().filter(|pid| before.iter().all(|old| old.pid != *pid));
            new.filter(|&pid| serving(pid)).count() >= self.workers
        });
    }

    pub fn start(&mut self) {
        self.renew_workers(Self::launch);
    }

    /// HUP, with the present `options` and `workers`.
    pub fn reload(&mut self) {
        self.write_configuration();
        let old = self.worker_pids();
        self.renew_workers(|this| signal(this.master(), libc::SIGHUP));
        wait_until("old workers to stop accepting", || {
            self.worker_pids().iter().all(|pid| !old.contains(pid))
        });
    }

    /// USR2, then QUIT to the old master.
    pub fn upgrade(&mut self) {
        // nginx ignores USR2 while the master before this one is still there.
        wait_until("one master", || {
            self.processes().iter().filter(|it| it.title.contains("master")).count() == 1
        });
        let (master, old) = (self.master(), self.worker_pids());
        self.renew_workers(|_| signal(master, libc::SIGUSR2));
        signal(master, libc::SIGQUIT);
        wait_until("old workers to stop accepting", || {
            self.worker_pids().iter().all(|pid| !old.contains(pid))
        });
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
        self.group.iter().for_each(|group| signal(-group, number));
    }

    pub fn master(&self) -> i32 {
        wait_for("the pid file", || fs::read_to_string(self.path("logs/nginx.pid")).ok()?.trim().parse().ok())
    }

    pub fn processes(&self) -> Vec<Process> {
        let read = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
            // A zombie's other threads may still hold its sockets.
            let gone = fields[0] == "Z" && fields[17] == "1";
            let ours = !gone && Some(fields[2].parse().ok()?) == self.group;
            ours.then(|| Process {
                pid,
                title: fs::read_to_string(entry.path().join("cmdline")).unwrap_or_default(),
            })
        };
        fs::read_dir("/proc").unwrap().filter_map(|entry| read(entry.ok()?)).collect()
    }

    /// The workers that accept connections.
    pub fn worker_pids(&self) -> Vec<i32> {
        let accepts =
            |process: &Process| process.title.contains("worker") && !process.title.contains("shutting");
        self.processes().into_iter().filter(accepts).map(|process| process.pid).collect()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("logs/error.log")).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        wait_until(&format!("{part:?} in the log"), || self.log().contains(part));
    }

    /// `stats()`, with `metrics()` as "metrics" and the message of `ready()` as "why".
    pub fn stats(&self) -> Value {
        wait_for("stats", || {
            let mut text = String::new();
            get(self.port, "/stats", Duration::from_millis(500))?.read_to_string(&mut text).ok()?;
            serde_json::from_str(&text).ok()
        })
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
        // libfaketime leaves these behind a process that does not exit by itself.
        for pid in self.launchers.iter().filter(|_| self.preload.is_some()) {
            let _ = ["faketime_shm", "sem.faketime_sem"]
                .map(|name| fs::remove_file(format!("/dev/shm/{name}_{pid}")));
        }
    }
}
