//! What must hold on each target: above all where the library leans on the C library or the processor.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::rig::checker::{node, unix_ms};
use crate::rig::redis::Redis;
use crate::rig::system::{NOBODY, require_root, uid};
use crate::rig::tls::make_certificates;
use crate::rig::{assert_has, attempt, free_port, now_ms, run};
use crate::tarball::{Program, Tarball};
use crate::text::{assert_matches, find_all, matches};

const ISSUE_C: &str = "tests/platforms/issue.c";

/// A process of issue.c, with a working generator.
struct Issuer {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Issuer {
    fn start(program: &Program, mode: &str, options: &[&str]) -> Self {
        let mut command = program.command();
        command.arg(mode).args(options).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let (mut output, mut line) = (BufReader::new(process.stdout.take().unwrap()), String::new());
        output.read_line(&mut line).unwrap();
        assert!(line == "ready\n", "{:?}", process.wait_with_output());
        Self { process, output }
    }

    /// Has it make `count` IDs and exit. Returns them, and what it logged.
    fn finish(mut self, count: usize) -> (Vec<u64>, String) {
        let (mut input, mut printed) = (self.process.stdin.take().unwrap(), String::new());
        std::thread::scope(|scope| {
            scope.spawn(move || input.write_all(&vec![0; count]));
            self.output.read_to_string(&mut printed).unwrap();
        });
        let ended = self.process.wait_with_output().unwrap();
        let log = String::from_utf8_lossy(&ended.stderr).into_owned();
        let ids: Vec<u64> = printed.lines().map(|line| line.parse().unwrap()).collect();
        assert!(ended.status.success() && ids.len() == count, "{}: {log}", ended.status);
        (ids, log)
    }
}

pub fn it_needs_only_the_c_library_and_cannot_be_unloaded(tarball: &Tarball) {
    let dynamic_section = |file| run(Command::new("readelf").arg("-d").arg(tarball.path(file)));
    let library = dynamic_section("target/release/libsnowflake.so");
    assert_has(&library, "NODELETE");
    let both = library + &dynamic_section("target/release/snowflake");
    let needed = find_all(&both, r"NEEDED.*\[(.*)\]");
    let is_libc = |name: &&str| matches(name, r"^(lib(c|m|dl|pthread|rt|util)\.so|ld-linux)");
    assert!(!needed.is_empty() && needed.iter().all(is_libc), "{needed:?}");
}

pub fn it_installs_only_where_it_can_run(tarball: &Tarball) {
    let prefix = tarball.folder("prefix");
    let mut install = tarball.system.command(tarball.path("tools/install.sh"));
    let ran = attempt(install.env_clear().env("PATH", "/usr/bin:/bin").env("PREFIX", &prefix));
    if tarball.target == "x86_64-unknown-linux-gnu" {
        assert_eq!(ran.code, Some(0), "{ran:?}");
    } else {
        assert_has(&ran.err, "does not run here");
        assert_eq!(run(Command::new("find").args([&prefix, "-type", "f"])), "");
    }
}

pub fn the_command_makes_an_id(tarball: &Tarball) {
    let mut command = tarball.snowflake(tarball.path("target/release/snowflake"));
    let id = run(command.args(["next", "--node", "7"])).trim().parse().unwrap();
    assert!(node(id) == 7 && unix_ms(id).abs_diff(now_ms()) < 600_000, "{id}");
}

pub fn the_c_client_passes_under_dlopen(tarball: &Tarball) {
    let (client, dir) = (tarball.compile("t/client.c"), tarball.folder("files"));
    let state = format!("{dir}/snowflake-{}-1577836800000-1-41-10-12.state", uid());
    assert_eq!(run(client.command().args([dir, state])), "ok\n");
}

pub fn processes_of_one_node_repeat_nothing(tarball: &Tarball) {
    const EACH: usize = 200_000;
    let program = tarball.compile(ISSUE_C);
    let issuers = [(); 4].map(|()| Issuer::start(&program, "foreground", &["machine_id", "3"]));
    let lists = std::thread::scope(|scope| {
        issuers.map(|issuer| scope.spawn(|| issuer.finish(EACH).0)).map(|thread| thread.join().unwrap())
    });
    assert!(lists.iter().all(|ids| ids.is_sorted() && ids.iter().all(|&id| node(id) == 3 << 5)));
    assert_eq!(BTreeSet::from_iter(lists.concat()).len(), lists.len() * EACH);
}

/// The two see each other only by their locks on `state_dir`.
pub fn a_node_is_refused_while_another_runtime_dir_serves_it(tarball: &Tarball) {
    let (program, other_dir) = (tarball.compile(ISSUE_C), tarball.folder("other"));
    let first = Issuer::start(&program, "foreground", &["machine_id", "3"]);
    let options = ["machine_id", "3", "runtime_dir", &other_dir];
    assert_matches(&attempt(program.command().arg("foreground").args(options)).err, "^machine_id_in_use: ");

    let (before, _) = first.finish(1);
    let (after, _) = Issuer::start(&program, "foreground", &options).finish(1);
    assert!(after > before);
}

pub fn root_can_keep_its_files_as_a_user_that_it_names(tarball: &Tarball) {
    require_root();
    let (program, dir) = (tarball.compile(ISSUE_C), tarball.folder("files"));
    let options = ["machine_id", "3", "user", NOBODY, "runtime_dir", &dir, "state_dir", &dir];
    Issuer::start(&program, "foreground", &options).finish(1);

    let number = |flag| run(Command::new("id").args([flag, NOBODY])).trim().parse().unwrap();
    let files = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().metadata().unwrap());
    let owners = BTreeSet::from_iter(files.map(|file| (file.uid(), file.gid())));
    assert_eq!(owners, [(number("-u"), number("-g"))].into());
}

fn lease_and_exit(tarball: &Tarball, mode: &str) {
    let port = free_port();
    let mut redis = Redis::with_arguments(&format!(
        "--tls-port {port} --tls-cert-file server.pem --tls-key-file server.key --tls-auth-clients no"
    ));
    make_certificates(&redis.path(""), "DNS:localhost");
    redis.start();

    // The library's thread must look the name up, and TLS has code of its own for each processor.
    let (url, ca) = (format!("rediss://localhost:{port}"), redis.path("ca.pem").display().to_string());
    let options = ["redis.url", &url, "redis.ca_file", &ca, "redis.range.lo", "700", "redis.range.hi", "700"];
    let issuer = Issuer::start(&tarball.compile(ISSUE_C), mode, &options);
    let held = redis.entry(700);

    let (ids, log) = issuer.finish(1);
    assert_eq!(node(ids[0]), 700);
    assert_matches(&log, "(?s)machine ID 700 granted.*machine ID 700 released");
    assert!(held.is_object() && redis.entry(700) != held, "{held}");
}

pub fn a_lease_from_a_named_host_is_given_back_at_exit(tarball: &Tarball) {
    lease_and_exit(tarball, "foreground");
}

/// Not for qemu, which lacks the `MADV_DONTFORK` by which the library tells that the parent has gone.
pub fn a_forked_child_gives_back_the_lease_that_it_inherited(tarball: &Tarball) {
    lease_and_exit(tarball, "daemon");
}
