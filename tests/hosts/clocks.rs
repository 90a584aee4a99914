//! A clock that was wrong and is right again, and the cures for one that issued while it was wrong.

use std::fs;

use crate::rig::checker::{node, unix_ms};
use crate::rig::ids::ids;
use crate::rig::nginx::Nginx;
use crate::rig::system::NOBODY;
use crate::rig::{assert_has, attempt, now_ms, run, wait_until};
use crate::steps::{HOUR_MS, host_with_clock, marked_id, reboot};

const YEAR_MS: i64 = 365 * 24 * HOUR_MS;
const RESET: &str = "reset --force --runtime-dir runtime";

#[track_caller]
fn assert_of_now(id: u64) {
    assert!(unix_ms(id).abs_diff(now_ms()) < 60_000, "{id} is not of now");
}

/// A host that has issued a day ahead, and whose clock is right again.
fn corrected_host() -> Nginx {
    let mut nginx = host_with_clock("machine_id = 0");
    nginx.set_clock(24 * HOUR_MS);
    marked_id(&nginx);
    nginx.set_clock(0);
    assert_has(&nginx.next().unwrap_err(), "clock_backwards");
    nginx
}

#[test]
fn a_start_with_the_clock_ahead_costs_nothing_if_no_id_was_made() {
    for options in ["machine_id = 0", "machine_id = 0, state_dir = false"] {
        let mut nginx = Nginx::new(options).with_clock();
        nginx.set_clock(3 * HOUR_MS);
        nginx.start();
        assert_eq!(nginx.stats()["ready"], true);
        nginx.set_clock(0);
        assert_of_now(nginx.next().unwrap());
        reboot(&mut nginx, 0);
        assert_of_now(nginx.await_id());
    }
}

#[test]
fn a_reload_and_a_deletion_with_the_clock_ahead_cost_nothing_then_or_after_a_reboot() {
    let mut nginx = host_with_clock("machine_id = 0");
    marked_id(&nginx);
    nginx.set_clock(YEAR_MS);
    nginx.reload();
    nginx.empty("runtime");
    wait_until("a new state", || nginx.stats()["ready"] == true && nginx.file_in("runtime").is_some());
    nginx.set_clock(0);
    assert_of_now(nginx.await_id());
    nginx.stop();
    reboot(&mut nginx, 0);
    assert_of_now(nginx.await_id());
}

#[test]
fn a_boot_before_ones_own_epoch_starts_and_issues_once_the_clock_is_set() {
    let mut nginx = Nginx::new("machine_id = 0, layout = { epoch = '2026-06-01' }").with_clock();
    nginx.set_clock(HOUR_MS - now_ms() as i64);
    nginx.start();
    assert_has(&nginx.next().unwrap_err(), "clock_out_of_range the clock (1970-");
    nginx.set_clock(0);
    nginx.next().unwrap();
}

#[test]
fn reset_cures_a_host_whose_mark_it_cannot_see() {
    let mut nginx = Nginx::new("machine_id = 0, state_dir = '/var/tmp'").with_clock();
    (nginx.workers, nginx.state_dir) = (1, None);
    nginx.set_clock(24 * HOUR_MS);
    nginx.start();
    marked_id(&nginx);
    nginx.set_clock(0);

    // As under systemd's PrivateTmp, the operator's shell has another /var/tmp.
    let shell = Nginx::new("");
    let runtime_dir = nginx.path("runtime");
    let ran = attempt(
        &mut shell.snowflake(NOBODY, &format!("reset --force --runtime-dir {}", runtime_dir.display())),
    );
    assert_eq!(ran.code, Some(0));
    assert_of_now(nginx.await_id());
    assert_has(&ran.err, "cannot see the mark /var/tmp/");
    marked_id(&nginx);
    reboot(&mut nginx, 0);
    assert_of_now(nginx.await_id());
}

#[test]
fn reset_cures_every_state_dir() {
    let mut nginx = Nginx::new("").with_clock();
    let folders = ["one", "two"].map(|name| nginx.folder(name));
    let next = |nginx: &Nginx, index: usize| {
        let arguments =
            format!("next --node 7 --runtime-dir runtime --state-dir {}", folders[index].display());
        run(&mut nginx.snowflake(NOBODY, &arguments)).trim().parse::<u64>().unwrap()
    };
    nginx.set_clock(24 * HOUR_MS);
    assert!(next(&nginx, 0) < next(&nginx, 1));
    nginx.set_clock(0);
    run(&mut nginx.snowflake(NOBODY, RESET));
    assert_of_now(next(&nginx, 0));
    assert_of_now(next(&nginx, 1));
    nginx.empty("runtime");
    assert_of_now(next(&nginx, 0));
}

#[test]
fn the_mark_guards_again_after_a_reset() {
    let mut nginx = corrected_host();
    run(&mut nginx.snowflake(NOBODY, RESET));
    assert_of_now(nginx.await_id());
    let before = marked_id(&nginx);
    reboot(&mut nginx, -6000);
    assert!(nginx.next().unwrap() > before);
}

#[test]
fn a_move_to_an_unused_machine_id_lasts_and_the_old_one_stays_barred() {
    let mut nginx = corrected_host();
    nginx.options = "machine_id = 1".into();
    nginx.reload();
    assert_of_now(nginx.await_id());
    assert!(nginx.stats()["lead_ms"].as_u64().unwrap() <= 10);

    nginx.empty("runtime");
    wait_until("a new state", || nginx.stats()["state_replacements"].as_u64() >= Some(1));
    assert_of_now(nginx.await_id());
    let before = marked_id(&nginx);
    reboot(&mut nginx, -6000);
    let after = nginx.next().unwrap();
    assert!(after > before && node(after) == 32);
    assert_of_now(after);

    nginx.options = "machine_id = 0".into();
    nginx.reload();
    nginx.await_refusal("clock_backwards");
}

#[test]
fn the_move_also_works_when_the_reboot_comes_first() {
    let mut nginx = corrected_host();
    nginx.options = "machine_id = 1".into();
    reboot(&mut nginx, 0);
    assert_of_now(nginx.next().unwrap());
}

#[test]
fn less_borrowing_after_a_burst_is_not_blamed_on_the_clock() {
    let layout = "machine_id = 0, layout = { sequence_bits = 1 }";
    let mut nginx = host_with_clock(&format!("{layout}, max_borrow_ms = 60000"));
    let last = ids(nginx.port, 1, 118_000, true).unwrap().last().unwrap().unwrap();
    nginx.options = layout.into();
    nginx.reload();
    let refusal = nginx.await_refusal("ms ahead of the clock");
    assert_has(&refusal, "not_ready");
    assert_has(&refusal, "an earlier max_borrow_ms");
    nginx.set_clock(60_000);
    assert!(nginx.next().unwrap() > last);
    assert!(!fs::read_to_string(nginx.path("logs/error.log")).unwrap().contains("backwards"));
}
