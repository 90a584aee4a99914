//! Background threads that take no signals and that nobody waits for without a deadline.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;
use std::{mem, process, ptr};

use crate::error::{Result, error};
use crate::{log, os};

/// How long exit waits for the last mark and the release of a lease.
const EXIT_MS: u64 = 1000;

static TASKS: Mutex<Vec<(Task, JoinHandle<()>)>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Task {
    thread: Thread,
    stopping: Arc<AtomicBool>,
    /// A forked child inherits this value, but not the thread.
    pid: u32,
}

impl Task {
    pub fn spawn(name: &str, work: impl FnOnce(&Self) + Send + 'static) -> Result<Self> {
        static EXIT_HOOK: Once = Once::new();
        EXIT_HOOK.call_once(|| {
            // SAFETY: the library is never unloaded, so `finish` is still there at exit.
            unsafe { libc::atexit(finish) };
        });

        let (stopping, pid) = (Arc::new(AtomicBool::new(false)), process::id());
        let flag = stopping.clone();
        let run = move || work(&Self { thread: thread::current(), stopping: flag, pid });
        let handle =
            without_signals(|| thread::Builder::new().name(name.into()).spawn(run)).map_err(|cause| {
                error!(Internal, "cannot start a thread ({cause}): raise the limit on processes")
            })?;
        let task = Self { thread: handle.thread().clone(), stopping, pid };

        let mut tasks = TASKS.lock().unwrap_or_else(PoisonError::into_inner);
        tasks.retain(|(task, handle)| task.pid != pid || !handle.is_finished());
        tasks.push((task.clone(), handle));
        Ok(task)
    }

    pub fn wake(&self) {
        self.thread.unpark();
    }

    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.wake();
    }

    /// Sleeps until woken or for `ms`. False once the task should wind up.
    pub fn pause(&self, ms: u64) -> bool {
        if !self.stopping.load(SeqCst) {
            thread::park_timeout(Duration::from_millis(ms));
        }
        !self.stopping.load(SeqCst)
    }
}

/// A thread inherits its creator's signal mask, and would otherwise swallow signals meant for nginx.
fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: a signal set is plain data, and each pointer is to one that lives here.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}

extern "C" fn finish() {
    let Ok(mut tasks) = TASKS.try_lock() else { return };
    let ours: Vec<_> = tasks.extract_if(.., |(task, _)| task.pid == process::id()).collect();
    ours.iter().for_each(|(task, _)| task.stop());
    if os::wait_until(EXIT_MS, || ours.iter().all(|(_, handle)| handle.is_finished())) {
        ours.into_iter().for_each(|(_, handle)| drop(handle.join()));
    }
    log::flush();
}
