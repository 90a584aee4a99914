//! The rows for C: the shared library through its C functions, beside Rust crates that are compiled in.
//!
//!     snowflake-bench calls FOLDER

use std::ffi::{CString, c_char, c_void};
use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use ferroid::generator::AtomicSnowflakeGenerator;
use ferroid::id::SnowflakeTwitterId;
use ferroid::time::{CachedClock, TWITTER_EPOCH};

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Generator(*const c_void);

// SAFETY: the header says that every function is thread-safe.
unsafe impl Send for Generator {}
// SAFETY: as above.
unsafe impl Sync for Generator {}

unsafe extern "C" {
    fn sf_new(options: *const *const c_char, generator: &mut Generator) -> i32;
    safe fn sf_next(generator: Generator, id: &mut i64) -> i32;
    fn sf_next_many(generator: Generator, ids: *mut i64, count: usize) -> i32;
}

fn generator(options: &[&str]) -> Generator {
    let strings: Vec<_> = options.iter().map(|text| CString::new(*text).unwrap()).collect();
    let list: Vec<_> = strings.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
    let mut generator = Generator(ptr::null());
    // SAFETY: the list ends in a null, and its strings outlive the call.
    assert_eq!(unsafe { sf_new(list.as_ptr(), &mut generator) }, 0);
    generator
}

type Fill<'a> = &'a (dyn Fn(&mut [i64]) + Sync);

/// The median time of an ID, over bursts of 2,000 in all that start together, two milliseconds apart.
fn time(threads: usize, fill: Fill) -> f64 {
    let arrived = AtomicUsize::new(0);
    let run = || {
        let mut ids = vec![0; 2000 / threads];
        let burst = |count| {
            let rested = Instant::now() + Duration::from_millis(2);
            while Instant::now() < rested {}
            arrived.fetch_add(1, SeqCst);
            while arrived.load(SeqCst) < count * threads {
                spin_loop();
            }
            let began = Instant::now();
            fill(black_box(&mut ids));
            began.elapsed().as_nanos() as f64 / ids.len() as f64
        };
        median((1..=30).map(burst).collect())
    };
    thread::scope(|scope| {
        (1..threads).for_each(|_| drop(scope.spawn(run)));
        run()
    })
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn race(work: &str, threads: usize, ours: Fill, peer_name: &str, peer: Fill) {
    let (ours, peer): (Vec<_>, Vec<_>) = (0..9).map(|_| (time(threads, ours), time(threads, peer))).unzip();
    println!("{work}\t{:.2}\t{peer_name}\t{:.2}", median(ours), median(peer));
}

fn calls(dir: &str) {
    let ours = generator(&["machine_id", "5", "runtime_dir", dir, "state_dir", dir]);
    let snowid = snowid::SnowID::new(1).unwrap();
    let ferroid = AtomicSnowflakeGenerator::<SnowflakeTwitterId, _>::new(
        1,
        CachedClock::<1>::with_epoch(TWITTER_EPOCH),
    );

    let each: Fill = &|ids| ids.iter_mut().for_each(|id| assert_eq!(sf_next(ours, id), 0));
    // SAFETY: the pointer and the length are one slice's.
    let many: Fill = &|ids| assert_eq!(unsafe { sf_next_many(ours, ids.as_mut_ptr(), ids.len()) }, 0);
    let snowid: Fill = &|ids| ids.fill_with(|| snowid.generate() as i64);
    let ferroid: Fill = &|ids| ids.fill_with(|| ferroid.next_id(|_| spin_loop()).to_raw() as i64);
    for (threads, work) in [(1, "`sf_next`, one thread"), (2, "`sf_next`, two threads")] {
        race(work, threads, each, "`snowid`", snowid);
        race(work, threads, each, "`ferroid`, atomic", ferroid);
    }
    // What two processes have in common is the mapped word, as these two generators do.
    let pair =
        [ours, generator(&["machine_id", "5", "runtime_dir", dir, "state_dir", dir, "max_borrow_ms", "9"])];
    let shared: Fill = &|ids| {
        let own = pair[usize::from(thread::current().name().is_some())];
        ids.iter_mut().for_each(|id| assert_eq!(sf_next(own, id), 0));
    };
    println!("Two workers that share a node, both flat out, from C\t{:.0} ns", time(2, shared));
    race("`sf_next_many`, per ID", 1, many, "`ferroid`, atomic", ferroid);
}

fn main() {
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [mode, dir] if mode == "calls" => calls(dir),
        _ => panic!("run bench/run.sh"),
    }
}
