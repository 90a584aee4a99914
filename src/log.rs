//! Lines for the operator. They go to standard error, unless an adapter collects them for a better place.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, OnceLock};

/// How grave a line is, in nginx's numbers.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    Error = 4,
    Warn = 5,
    Notice = 6,
}

type Line = (Level, String);

static QUEUE: OnceLock<(SyncSender<Line>, Mutex<Receiver<Line>>)> = OnceLock::new();

/// Logs one line. It never waits: if too many are waiting to be taken, it is dropped.
pub(crate) fn write(level: Level, message: &str) {
    // Names and paths come from users and from Redis, and must not start a line of their own.
    let line = (level, format!("snowflake: {}", message.replace(char::is_control, " ")));
    match QUEUE.get() {
        Some((sender, _)) => drop(sender.try_send(line)),
        None => print(line),
    }
}

fn print((level, text): Line) {
    let (time, pid) = (crate::id::time::format(crate::os::now_ms()), std::process::id());
    let level = format!("{level:?}").to_lowercase();
    // The standard library's handle has a lock, which a fork could leave held.
    let _ =
        rustix::io::write(rustix::stdio::stderr(), format!("{time} [{level}] {pid}: {text}\n").as_bytes());
}

/// The oldest line not yet taken. From the first call on, lines wait for this function.
pub fn take() -> Option<Line> {
    let (_, receiver) = QUEUE.get_or_init(|| {
        let (sender, receiver) = sync_channel(64);
        (sender, Mutex::new(receiver))
    });
    receiver.try_lock().ok()?.try_recv().ok()
}

/// Whether an adapter takes the lines, which means that we run in a server.
pub(crate) fn is_collected() -> bool {
    QUEUE.get().is_some()
}

/// Prints what is left at exit. In nginx, standard error is the main error log.
pub(crate) fn flush() {
    if is_collected() {
        std::iter::from_fn(take).for_each(print);
    }
}
