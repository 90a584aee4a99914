//! The pool's rules for calls that come in an unlucky order, on a real Redis.

mod rig;

use rig::redis::Redis;
use snowflake::id::Layout;
use snowflake::lease::Config;
use snowflake::lease::pool::{Pool, Reply};
use snowflake::os;
use snowflake::protocol::Term;

/// A client of the default pool in `database`, that wants machine ID 5.
fn client(redis: &Redis, database: u8, by_hand: bool, layout: Layout) -> Pool<'static> {
    let url = format!("{}/{database}", redis.url());
    let fields = [
        ("redis", &*url),
        ("redis.range.lo", "5"),
        ("redis.range.hi", "5"),
        ("machine_id", if by_hand { "5" } else { "" }),
    ];
    let config = Config::read(&fields.into_iter().collect(), &layout, if by_hand { 5 } else { 0 });
    Pool::new(Box::leak(Box::new(config.unwrap())))
}

fn leaser(redis: &Redis, database: u8) -> Pool<'static> {
    client(redis, database, false, Layout::FLEET)
}

/// Asks until the pool is open. The token serves as the host too.
fn first_range(pool: &mut Pool, token: u64) -> Term {
    rig::wait_for("a grant", || match pool.ask(token, token, None).unwrap() {
        Reply::Granted(range, _) => Some(range),
        _ => None,
    })
}

fn used(range: Term) -> Term {
    Term { until: os::now_ms(), ..range }
}

#[test]
fn a_hand_set_id_that_takes_over_from_its_own_hosts_lease_is_never_free_in_between() {
    let redis = Redis::started();
    let (mut draining, mut by_hand) = (leaser(&redis, 0), client(&redis, 0, true, Layout::FLEET));
    let range = first_range(&mut draining, 1);
    assert!(matches!(by_hand.ask(2, 1, None), Ok(Reply::Granted(..))));
    draining.ask(1, 1, Some(range)).unwrap();
    draining.release(1, used(range)).unwrap();

    let mut stranger = leaser(&redis, 0);
    assert!(stranger.ask(3, 3, None).unwrap_err().message.contains("is full"));
    by_hand.release(2, used(range)).unwrap();
    assert_eq!(first_range(&mut stranger, 3).machine, 5);
}

#[test]
fn each_database_notices_a_restart() {
    let mut redis = Redis::started();
    for database in [0, 1] {
        leaser(&redis, database).ask(1, 1, None).unwrap();
        redis.command(&["-n", &database.to_string(), "HSET", "snowflake:default", "opens", "0"]);
    }
    redis.command(&["SAVE"]);
    redis.crash();
    redis.start();
    for database in [0, 1] {
        assert!(matches!(leaser(&redis, database).ask(2, 2, None), Ok(Reply::Wait(_))));
    }
}

#[test]
fn a_host_that_was_refused_gains_nothing_by_calling_first_after_a_flush() {
    let redis = Redis::started();
    let mut holder = leaser(&redis, 0);
    let range = first_range(&mut holder, 1);
    for (by_hand, layout) in [(true, Layout::FLEET), (true, Layout::DEFAULT), (false, Layout::DEFAULT)] {
        let mut stray = client(&redis, 0, by_hand, layout);
        redis.command(&["FLUSHALL"]);
        assert!(matches!(stray.ask(2, 2, None), Ok(Reply::Wait(_))));
        assert!(matches!(holder.ask(1, 1, Some(range)), Ok(Reply::Granted(..))));
        redis.command(&["HSET", "snowflake:default", "opens", "0"]);
        assert!(matches!(stray.ask(2, 2, None), Ok(Reply::Taken(_)) | Err(_)));
    }
}

#[test]
fn a_lost_reply_wastes_no_id_and_a_late_release_ends_no_other_lease() {
    let redis = Redis::started();
    let mut pool = leaser(&redis, 0);
    let range = first_range(&mut pool, 1);
    assert_eq!(first_range(&mut pool, 1).machine, 5);

    let end = Term { until: os::now_ms() + 1000, ..range };
    pool.release(1, end).unwrap();
    assert!(matches!(pool.ask(2, 2, None), Ok(Reply::Granted(_, after)) if after == end.until));
    pool.release(1, end).unwrap();
    assert!(matches!(pool.ask(1, 1, Some(range)), Ok(Reply::Taken(_))));
    assert_eq!(redis.entry(5)["token"], "2");
}
