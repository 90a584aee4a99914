//! Machine IDs from a real Redis, for several real nginx hosts.

mod rig;

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use libc::{SIGCONT, SIGSTOP};
use rig::checker::{Follower, node, unix_ms};
use rig::nginx::Nginx;
use rig::redis::Redis;
use rig::{assert_has, chmod, wait_until};
use snowflake::os;

fn host(redis: &Redis, name: &str, fields: &str) -> Nginx {
    Nginx::new(&redis.option(&format!("name = '{name}', {fields}")))
}

fn started(redis: &Redis, name: &str, fields: &str) -> Nginx {
    let mut nginx = host(redis, name, fields);
    nginx.start();
    nginx
}

fn bound(redis: &Redis, machine: u64, end: &str) -> u64 {
    redis.entry(machine)[end].as_u64().unwrap()
}

#[test]
fn a_url_is_the_whole_configuration_and_hosts_that_start_together_get_distinct_ids() {
    let redis = Redis::started();
    let mut hosts: Vec<_> = (0..6).map(|_| Nginx::new(&format!("redis = '{}'", redis.url()))).collect();
    hosts.iter().for_each(|host| chmod(&host.path("state"), 0o555));
    hosts.iter_mut().for_each(Nginx::launch);
    // The very first request is served: init has waited for the lease.
    let machines: BTreeSet<_> = hosts.iter().map(|host| node(host.next().unwrap())).collect();
    assert_eq!(machines.len(), 6);

    let (stats, machine) = (hosts[0].stats(), node(hosts[0].await_id()));
    assert!(
        stats["layout"] == "fleet" && stats["machine_id"] == machine && stats["lease"]["held"] == true,
        "{stats}"
    );
    assert!((500_000..=600_000).contains(&stats["lease"]["remaining_ms"].as_u64().unwrap()));
    assert_has(stats["metrics"].as_str().unwrap(), "\nsnowflake_lease_remaining_seconds ");
    hosts[0].await_log(&format!("machine ID {machine} granted to \"{}\"", os::host_name()));
    assert_eq!(redis.command(&["TTL", "snowflake:default"]), "-1");
}

#[test]
fn a_full_pool_refuses_by_name_until_a_graceful_stop_frees_an_id() {
    let redis = Redis::started();
    let mut first = started(&redis, "first", "pool = 'edge', range = { 7, 7 }");
    let second = started(&redis, "second", "pool = 'edge', range = { 7, 7 }");
    let refusal = second.await_refusal("is full (machine IDs 7 to 7)");
    ["not_ready", "pool \"edge\"", "\"second\""].iter().for_each(|part| assert_has(&refusal, part));
    assert!(second.stats()["ready"] == false);

    let last = first.await_id();
    first.stop();
    first.await_log("machine ID 7 released by \"first\"");
    let next = second.await_id();
    assert!(next > last && node(next) == 7);
}

#[test]
fn a_crash_frees_the_id_after_the_ttl_and_a_restarted_host_gets_its_own_back() {
    let redis = Redis::started();
    let mut roomy = started(&redis, "roomy", "range = { 10, 1000 }");
    let machine = node(roomy.await_id());
    for _ in 0..3 {
        roomy.stop();
        assert!(redis.entry(machine)["token"].is_null() && redis.entry(machine)["name"] == "roomy");
        roomy.empty("runtime");
        roomy.start();
        assert_eq!(node(roomy.next().unwrap()), machine);
    }

    let mut first = started(&redis, "first", "ttl_ms = 3000, range = { 1, 1 }");
    let second = started(&redis, "second", "range = { 1, 1 }");
    first.crash();
    let ends = bound(&redis, 1, "ends");
    assert!(unix_ms(second.await_id()) > ends);
}

#[test]
fn a_reload_an_upgrade_and_a_deletion_keep_the_lease_without_redis() {
    let (redis, checker) = (Redis::started(), Arc::default());
    let mut nginx = started(&redis, "a", "");
    let machine = node(nginx.await_id());
    redis.signal(SIGSTOP);
    let mut followers = Follower::each_worker(&checker, &nginx);
    for change in [Nginx::reload, Nginx::upgrade, |nginx: &mut Nginx| nginx.empty("runtime")] {
        change(&mut nginx);
        followers.extend(Follower::each_worker(&checker, &nginx));
        followers.iter().for_each(|follower| assert_eq!(node(follower.outlast(100)), machine));
    }
    drop(followers);
    checker.assert_flawless();
}

#[test]
fn a_worker_that_drains_for_longer_than_the_ttl_still_issues_and_then_releases() {
    let (redis, checker) = (Redis::started(), Arc::default());
    let nginx = started(&redis, "a", "ttl_ms = 3000");
    let follower = Follower::new(&checker, &nginx);
    rig::signal(nginx.master(), libc::SIGQUIT);
    let machine = node(follower.outlast(5000));
    drop(follower);
    checker.assert_flawless();
    nginx.await_log(&format!("machine ID {machine} released"));
}

#[test]
fn a_paused_holder_issues_nothing_outside_its_range_even_with_its_clock_behind() {
    let (redis, checker) = (Redis::started(), Arc::default());
    let mut first = host(&redis, "first", "ttl_ms = 2000, range = { 3, 3 }").with_clock();
    first.start();
    let second = started(&redis, "second", "range = { 3, 3 }");
    let paused = Follower::new(&checker, &first);
    first.signal_all(SIGSTOP);
    second.await_id();
    let after = bound(&redis, 3, "after");
    let taker = Follower::new(&checker, &second);

    // It cannot hear from Redis, so only its range holds it back.
    redis.signal(SIGSTOP);
    first.signal_all(SIGCONT);
    first.await_refusal("lease_expired");
    first.set_clock(after as i64 - os::now_ms() as i64 - 1000);
    assert!(unix_ms(first.await_id()) <= after);
    first.await_refusal("lease_expired");

    redis.signal(SIGCONT);
    first.await_log("machine ID 3 of \"first\" is lost to \"second\"");
    first.await_refusal("not_ready");
    taker.outlast(0);
    drop((paused, taker));
    checker.assert_unique_and_increasing();
}

#[test]
fn a_clock_that_is_off_gets_no_lease_or_no_id_and_recovers_when_set() {
    let redis = Redis::started();
    let mut nginx = host(&redis, "a", "").with_clock();
    for offset in [3_600_000, -3_600_000] {
        nginx.set_clock(offset);
        nginx.start();
        assert_has(&nginx.await_refusal("ms off its own"), "not_ready");
        nginx.set_clock(0);
        nginx.await_id();
        nginx.stop();
    }
    nginx.start();
    nginx.set_clock(3_600_000);
    assert_has(&nginx.await_refusal("lease_expired"), "clock is ahead");
    nginx.set_clock(0);
    assert!(unix_ms(nginx.next().unwrap()) <= os::now_ms() + 11);
}

#[test]
fn a_newcomer_whose_clock_is_a_little_behind_waits_for_its_range_and_stays_truthful() {
    let redis = Redis::started();
    let mut nginx = host(&redis, "a", "").with_clock();
    nginx.set_clock(-2700);
    nginx.start();
    assert!(unix_ms(nginx.await_id()) <= os::now_ms() - 2700 + 11);
}

#[test]
fn hosts_ride_out_their_ttl_without_redis_then_refuse_and_recover() {
    type Change = fn(&mut Redis);
    let outages: [(Change, Change, &str); 3] = [
        (Redis::crash, Redis::start, "Connection refused"),
        (|redis| redis.signal(SIGSTOP), |redis| redis.signal(SIGCONT), "timed out"),
        // Slow: it accepts and answers, but holds back scripts.
        (
            |it| _ = it.command(&["CLIENT", "PAUSE", "600000", "WRITE"]),
            |it| _ = it.command(&["CLIENT", "UNPAUSE"]),
            "timed out",
        ),
    ];
    for (fail, mend, cause) in outages {
        let (mut redis, checker) = (Redis::started(), Arc::default());
        let mut nginx = started(&redis, "a", "ttl_ms = 5000");
        let follower = Follower::new(&checker, &nginx);
        fail(&mut redis);
        let began = os::uptime_ms();
        follower.outlast(1500);
        drop(follower);
        checker.assert_flawless();

        assert_has(&nginx.await_refusal("lease_expired"), cause);
        let (stats, seconds) = (nginx.stats(), (os::uptime_ms() - began) / 1000);
        assert!(stats["ready"] == false && stats["lease_failures"].as_u64() <= Some(seconds + 2), "{stats}");
        assert!(nginx.log().matches("snowflake: cannot reach").count() as u64 <= 1 + seconds / 10);
        nginx.reload();
        nginx.stop();
        nginx.start();
        mend(&mut redis);
        nginx.await_id();
    }
}

#[test]
fn living_holders_reclaim_their_ids_before_any_newcomer_when_redis_forgets() {
    let losses: [fn(&mut Redis); 3] = [
        |redis| _ = redis.command(&["FLUSHALL"]),
        |redis| {
            redis.crash();
            redis.start();
        },
        // From a snapshot that has the pool, but not the holder.
        |redis| {
            redis.command(&["HDEL", "snowflake:default", "4"]);
            redis.command(&["SAVE"]);
            redis.crash();
            redis.start();
        },
    ];
    for lose in losses {
        let (mut redis, checker) = (Redis::started(), Arc::default());
        let holder = started(&redis, "holder", "range = { 4, 4 }");
        let mut newcomer = host(&redis, "newcomer", "range = { 4, 4 }");
        let follower = Follower::new(&checker, &holder);
        holder.signal_all(SIGSTOP);
        lose(&mut redis);
        newcomer.launch();
        wait_until("the newcomer to ask first", || {
            redis.command(&["INFO", "memory"]).contains("cached_scripts:1")
                && redis.command(&["HEXISTS", "snowflake:default", "opens"]) == "1"
        });
        holder.signal_all(SIGCONT);
        newcomer.await_refusal("is full");
        assert!(node(follower.outlast(0)) == 4 && redis.entry(4)["name"] == "holder");
        drop(follower);
        checker.assert_flawless();
    }
}

#[test]
fn reloads_that_change_the_source_of_the_machine_id_repeat_nothing() {
    let (one, two, checker) = (Redis::started(), Redis::started(), Arc::default());
    let mut nginx = Nginx::started("layout = 'fleet', machine_id = 2");
    let mut followers = vec![Follower::new(&checker, &nginx)];
    let changes = [
        (one.option("range = { 2, 2 }"), 2),
        (one.option("range = { 2, 2 }, pool = 'other'"), 2),
        (two.option("range = { 2, 2 }"), 2),
        (format!("layout = 'fleet', machine_id = 2, {}", one.option("")), 2),
        (format!("layout = 'fleet', machine_id = 3, {}", one.option("")), 3),
        (one.option("range = { 3, 4 }"), 4),
    ];
    for (options, machine) in changes {
        nginx.options = options;
        nginx.reload();
        followers.push(Follower::new(&checker, &nginx));
        assert_eq!(node(followers[followers.len() - 1].outlast(100)), machine);
    }
    followers.iter().for_each(|follower| _ = follower.outlast(100));
    drop(followers);
    checker.assert_flawless();
}

#[test]
fn redis_watches_a_hand_set_id_and_its_outage_stops_nothing() {
    let mut redis = Redis::started();
    let options = |name| {
        format!(
            "layout = 'fleet', machine_id = 5, {}",
            redis.option(&format!("name = '{name}', ttl_ms = 1000"))
        )
    };
    let (mut first, mut second) = (Nginx::started(&options("first")), Nginx::started(&options("second")));
    assert!(node(first.next().unwrap()) == 5 && first.file_in("state").is_some());
    assert_has(&second.next().unwrap_err(), "machine_id_in_use machine_id 5 is in use by \"first\"");
    second.stop();

    // Leases avoid it even after its TTL, since its host goes on without Redis.
    first.signal_all(SIGSTOP);
    let leased = started(&redis, "leased", "range = { 5, 5 }");
    wait_until("the TTL", || bound(&redis, 5, "ends") < os::now_ms());
    let calls = leased.stats()["lease_failures"].as_u64();
    wait_until("two more refusals", || {
        leased.stats()["lease_failures"].as_u64() > calls.map(|calls| calls + 1)
    });
    leased.await_refusal("is full");
    drop(leased);

    // After a crash the old record is no rival.
    first.crash();
    first.empty("runtime");
    first.start();
    first.next().unwrap();

    redis.crash();
    wait_until("the registration to lapse", || first.stats()["lease"]["held"] == false);
    first.next().unwrap();
    first.crash();
    first.empty("runtime");
    first.start();
    first.next().unwrap();
}

#[test]
fn leases_stay_inside_a_hand_set_datacenter() {
    let redis = Redis::started();
    let layout = "layout = { datacenter_bits = 5, machine_bits = 5 }, datacenter_id = 9";
    let nginx = Nginx::started(&format!("{layout}, {}", redis.option("range = { 6, 6 }")));
    assert_eq!(node(nginx.await_id()), 9 << 5 | 6);
}

#[test]
fn a_pool_of_another_layout_or_a_newer_format_is_refused() {
    let redis = Redis::started();
    let _first = started(&redis, "a", "");
    for layout in ["twitter", "default"] {
        let other = Nginx::started(&format!("layout = '{layout}', {}", redis.option("")));
        assert_has(&other.await_refusal("has another layout"), "machine_bits=10");
    }
    redis.command(&["HSET", "snowflake:next", "format", "2"]);
    started(&redis, "b", "pool = 'next'").await_refusal("has format 2, from a newer snowflake");
}

#[test]
fn a_pool_in_format_1_is_read_whole() {
    let (redis, now) = (Redis::started(), os::now_ms());
    let layout = "epoch=1577836800000,tick_ms=1,time_bits=41,datacenter_bits=0,machine_bits=10,worker_bits=0,sequence_bits=12";
    let entry = |name, token, ends| {
        format!(
            r#"{{"name":"{name}","host":"1f",{token}"manual":false,"after":0,"ends":{ends},"seen":{now}}}"#
        )
    };
    let (held, released) = (entry("b", r#""token":"2f","#, now + 600_000), entry("a", "", now));
    redis.command(&[
        "HSET",
        "snowflake:default",
        "format",
        "1",
        "layout",
        layout,
        "opens",
        "0",
        "0",
        &held,
        "900",
        &released,
    ]);
    assert_eq!(node(started(&redis, "a", "").await_id()), 900);
    started(&redis, "c", "range = { 0, 0 }").await_refusal("is full");
}

#[test]
fn credentials_reach_redis_and_nothing_else() {
    let mut redis = Redis::new();
    let acl = "--requirepass other --user gateway on >s3cr@t/pw ~snowflake:* -@all +eval +evalsha +select +time +hget \
               +hmget +hgetall +hset --unixsocket redis.sock --unixsocketperm 777";
    redis.arguments = acl.split_whitespace().map(String::from).collect();
    redis.start();
    let (file, socket, port) = (redis.path("password"), redis.path("redis.sock"), redis.port);
    fs::write(&file, "s3cr@t/pw\r\n").unwrap();
    chmod(&file, 0o644);
    let (file, socket) = (file.display(), socket.display());

    let cases = [
        (format!("'redis://gateway:s3cr%40t%2Fpw@localhost:{port}/3'"), ""),
        (format!("{{ url = 'redis://gateway@127.0.0.1:{port}/3', password_file = '{file}' }}"), ""),
        (format!("{{ url = 'unix://{socket}?db=3&user=gateway', password_file = '{file}' }}"), ""),
        (format!("'redis://gateway:s3cr-wrong@127.0.0.1:{port}'"), "authentication failed"),
        (format!("'redis://127.0.0.1:{port}'"), "authentication failed"),
        (
            format!("{{ url = 'redis://127.0.0.1:{port}', password_file = '{file}.missing' }}"),
            "redis.password_file",
        ),
        // No resolver sends a label of more than 63 bytes anywhere.
        (format!("'redis://:s3cr-wrong@{}.invalid'", "x".repeat(64)), "failed to lookup address"),
    ];
    for (option, cause) in cases {
        let mut nginx = Nginx::started(&format!("redis = {option}"));
        let said = if cause.is_empty() { nginx.await_id().to_string() } else { nginx.await_refusal(cause) };
        let stats = nginx.stats().to_string();
        nginx.stop();
        let state =
            String::from_utf8_lossy(&fs::read(nginx.file_in("runtime").unwrap()).unwrap()).into_owned();
        assert!([said, stats, state, nginx.log()].iter().all(|text| !text.contains("s3cr")), "{option}");
    }
    let holders =
        redis.command(&["--no-auth-warning", "-a", "other", "-n", "3", "EXISTS", "snowflake:default"]);
    assert_eq!(holders, "1");
}

#[test]
fn tls_is_verified_and_a_ca_can_be_named() {
    let (mut redis, port) = (Redis::new(), rig::free_port());
    let openssl = |arguments: &str| {
        let key = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
        let words = key.split(' ').chain(arguments.split_whitespace());
        rig::run(std::process::Command::new("openssl").args(words).current_dir(redis.path("")))
    };
    openssl("-subj /CN=ca -keyout ca.key -out ca.pem");
    openssl(
        "-subj /CN=redis -keyout redis.key -out redis.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    );
    chmod(&redis.path("ca.pem"), 0o644);
    let tls =
        format!("--tls-port {port} --tls-cert-file redis.pem --tls-key-file redis.key --tls-auth-clients no");
    redis.arguments = tls.split(' ').map(String::from).collect();
    redis.start();

    let ca = format!("ca_file = '{}'", redis.path("ca.pem").display());
    let host = |name, ca| Nginx::started(&format!("redis = {{ url = 'rediss://{name}:{port}', {ca} }}"));
    host("localhost", ca.as_str()).await_id();
    host("localhost", "").await_refusal("invalid peer certificate");
    host("127.0.0.1", ca.as_str()).await_refusal("not valid for name");
}
