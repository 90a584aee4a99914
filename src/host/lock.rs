//! Locks on single bytes of a file or a folder.
//!
//! They belong to one opening of the file ("OFD locks"). Nobody waits for one, and the kernel drops it when
//! the last process with that opening has closed it or died.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use nix::fcntl::{FcntlArg, fcntl};

fn describe(kind: i32, bytes: Range<u64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    }
}

fn set(file: &File, kind: i32, byte: u64) -> io::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&describe(kind, byte..byte + 1)))?;
    Ok(())
}

/// Takes the only lock on a byte. Fails with `WouldBlock` if another opening has one there.
pub fn take_exclusive(file: &File, byte: u64) -> io::Result<()> {
    set(file, libc::F_WRLCK, byte)
}

/// Takes a lock that any number of openings may have. Being able to read the file or folder is enough.
pub fn take_shared(file: &File, byte: u64) -> io::Result<()> {
    set(file, libc::F_RDLCK, byte)
}

/// Gives up this opening's lock on a byte, if it has one.
pub fn free(file: &File, byte: u64) {
    let _ = set(file, libc::F_UNLCK, byte);
}

/// One of `bytes` that another opening has a lock on.
pub fn find_other(file: &File, bytes: Range<u64>) -> io::Result<Option<u64>> {
    // To the kernel, a length of 0 means "to the end of the file".
    if bytes.is_empty() {
        return Ok(None);
    }
    let mut found = describe(libc::F_WRLCK, bytes.clone());
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut found))?;
    let is_locked = i32::from(found.l_type) != libc::F_UNLCK;
    Ok(is_locked.then_some(bytes.start.max(found.l_start as u64)))
}

/// A shared lock that says "this process is here", as no count could after a crash.
///
/// A forked child would inherit a descriptor, and with it the lock. So the descriptor is closed, and a
/// mapping that the child does not get keeps the file open instead.
pub struct Presence(*mut libc::c_void);

impl Presence {
    /// Locks a byte of `file` for as long as the value lives.
    pub fn new(file: File, byte: usize) -> Option<Self> {
        take_shared(&file, byte as u64).ok()?;
        let (anywhere, fd) = (std::ptr::null_mut(), file.as_raw_fd());
        // SAFETY: the kernel picks an unused address, and nothing reads it.
        let page = unsafe { libc::mmap(anywhere, 1, libc::PROT_NONE, libc::MAP_SHARED, fd, 0) };
        if page == libc::MAP_FAILED {
            return None;
        }
        // SAFETY: the page is ours.
        unsafe { libc::madvise(page, 1, libc::MADV_DONTFORK) };
        Some(Self(page))
    }

    /// Whether any process is present on that byte. In doubt, one is.
    pub fn is_anyone(file: &File, byte: usize) -> bool {
        let byte = byte as u64;
        !matches!(find_other(file, byte..byte + 1), Ok(None))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        // SAFETY: the page is ours.
        unsafe { libc::munmap(self.0, 1) };
    }
}
