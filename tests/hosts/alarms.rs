//! Each alarm of docs/operations.md is silent on a healthy host, and fires in its fault.

use std::fs;

use serde_json::Value;

use crate::rig::ids::ids;
use crate::rig::nginx::Nginx;
use crate::rig::redis::Redis;
use crate::rig::{now_ms, read, wait_until};
use crate::steps::HOUR_MS;

const TTL_MS: i64 = 8000;

/// A field of `stats()`, and whether it calls for action, given an earlier reading and the present one.
type Alarm = (&'static str, fn(&Value, &Value) -> bool);

const ALARMS: [Alarm; 12] = [
    ("ready", |_, now| *now == false),
    ("lead_ms", |_, now| number(now) > 10),
    ("waits", grows),
    ("rollbacks", grows),
    ("errors", |before, now| before != now),
    ("request_fallbacks", grows),
    ("inbound_ids_dropped", grows),
    ("state_replacements", grows),
    ("mark_ahead_ms", |_, now| number(now) < 0),
    ("mark_failures", grows),
    ("lease_failures", grows),
    ("lease", |_, now| !now.is_null() && number(&now["remaining_ms"]) < TTL_MS / 2),
];

#[track_caller]
fn number(figure: &Value) -> i64 {
    figure.as_i64().unwrap_or_else(|| panic!("{figure} is not a number"))
}

fn grows(before: &Value, now: &Value) -> bool {
    number(now) > number(before)
}

/// A host whose `/scrape` is a traced request like any other, so it makes an ID just before its figures.
fn monitored(mut nginx: Nginx) -> Nginx {
    nginx.workers = 1;
    nginx.http = "include snowflake.conf; map $arg_peer $snowflake_trusted { 1 1; }".into();
    nginx.server = r#"location = /scrape { content_by_lua_block {
        require("snowflake.request").start()
        require("server").stats()
    } }"#
        .into();
    nginx.start();
    nginx
}

fn scrape(nginx: &Nginx) -> Value {
    serde_json::from_str(&nginx.get("/scrape", &[]).body).unwrap()
}

fn firing(before: &Value, now: &Value) -> Vec<&'static str> {
    ALARMS
        .iter()
        .filter(|(field, fires)| fires(&before[field], &now[field]))
        .map(|(field, _)| *field)
        .collect()
}

/// The alarms of `fields` are silent, fire after `fault`, and may be joined by others.
#[track_caller]
fn assert_fire(nginx: &mut Nginx, fields: &[&str], fault: impl FnOnce(&mut Nginx)) {
    let before = scrape(nginx);
    assert!(fields.iter().all(|field| !firing(&before, &before).contains(field)));
    fault(nginx);
    wait_until(&format!("the alarms {fields:?}"), || {
        let firing = firing(&before, &scrape(nginx));
        fields.iter().all(|field| firing.contains(field))
    });
}

#[test]
fn these_are_the_alarms_of_the_manual() {
    let page = read("docs/operations.md");
    let table = page.split("| Field | Act when |").nth(1).unwrap().split("\n\n").next().unwrap();
    let documented: Vec<_> = table.lines().filter_map(|row| row.split('`').nth(1)).collect();
    assert_eq!(documented, ALARMS.map(|(field, _)| field));
}

#[test]
fn all_are_silent_on_a_quiet_host_and_through_a_reload() {
    let redis = Redis::started();
    // The default TTL, since a loaded machine may well renew late.
    let mut nginx = monitored(Nginx::new(&format!("machine_id = 0, {}", redis.option(""))));
    wait_until("the registration", || nginx.stats()["lease"]["held"] == true);
    let first = scrape(&nginx);
    for round in 0..3 {
        // Each scrape comes when the clock has passed the mark of the one before.
        let due = now_ms() + 2100;
        wait_until("a quiet spell", || now_ms() > due);
        assert_eq!(firing(&first, &scrape(&nginx)), [""; 0]);
        if round == 0 {
            nginx.reload();
        }
    }
}

#[test]
fn a_clock_that_steps_back_fires_its_alarms() {
    let mut nginx = monitored(Nginx::new("machine_id = 0").with_clock());
    assert_fire(&mut nginx, &["lead_ms", "rollbacks"], |nginx| nginx.set_clock(-9000));
    assert_fire(&mut nginx, &["ready", "errors", "request_fallbacks"], |nginx| nginx.set_clock(-HOUR_MS));
}

#[test]
fn overload_a_bad_peer_and_a_cleaner_fire_theirs() {
    let mut nginx = monitored(Nginx::new("machine_id = 0, layout = { sequence_bits = 1 }"));
    assert_fire(&mut nginx, &["waits"], |nginx| _ = ids(nginx.port, 1, 500, true).unwrap().count());
    assert_fire(&mut nginx, &["inbound_ids_dropped"], |nginx| {
        nginx.get("/scrape?peer=1", &[("X-Request-Id", "two \"words\"")]);
    });
    assert_fire(&mut nginx, &["state_replacements"], |nginx| nginx.empty("runtime"));
}

#[test]
fn a_failing_disk_fires_its_alarms_and_they_stop_when_it_is_mended() {
    for fault in ["disk.stall", "disk.full"] {
        let mut nginx = monitored(Nginx::new("machine_id = 0").with_disk());
        let fields = ["mark_ahead_ms", "mark_failures"];
        assert_fire(&mut nginx, &fields, |nginx| fs::write(nginx.path(fault), "").unwrap());
        fs::remove_file(nginx.path(fault)).unwrap();
        wait_until("the mark", || number(&scrape(&nginx)["mark_ahead_ms"]) > 0);
    }
}

#[test]
fn a_dead_store_fires_its_alarms() {
    let mut redis = Redis::started();
    let store = redis.option(&format!("ttl_ms = {TTL_MS}"));
    let mut nginx = monitored(Nginx::new(&format!("machine_id = 0, {store}")));
    wait_until("a fresh lease", || nginx.stats()["lease"]["remaining_ms"].as_i64() > Some(TTL_MS * 3 / 4));
    assert_fire(&mut nginx, &["lease_failures", "lease"], |_| redis.crash());
}
