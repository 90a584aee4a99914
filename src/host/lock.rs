//! Locks on one byte of a file. Nobody waits for one, and the kernel drops it when its process dies.

use std::fs::File;
use std::os::fd::AsRawFd;

/// False if another opening of the file has a lock on the byte.
pub fn take(file: &File, byte: usize) -> bool {
    control(file, libc::F_OFD_SETLK, byte, libc::F_WRLCK).is_some()
}

pub fn free(file: &File, byte: usize) {
    control(file, libc::F_OFD_SETLK, byte, libc::F_UNLCK);
}

fn control(file: &File, command: i32, byte: usize, kind: i32) -> Option<libc::flock> {
    let mut range = libc::flock { l_type: kind as _, l_whence: 0, l_start: byte as _, l_len: 1, l_pid: 0 };
    // SAFETY: both commands take a pointer to one `flock`, and the descriptor is open.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &mut range) } == 0).then_some(range)
}

/// A shared lock that says "this process is here", as no count could after a crash.
///
/// A forked child would inherit a descriptor and so its lock. So a mapping, which the child does not get,
/// keeps the file open instead.
#[cfg(feature = "redis")]
pub struct Presence(*mut libc::c_void);

#[cfg(feature = "redis")]
impl Presence {
    pub fn new(file: File, byte: usize) -> Option<Self> {
        control(&file, libc::F_OFD_SETLK, byte, libc::F_RDLCK)?;
        // SAFETY: the kernel picks an unused address, and nothing reads it.
        unsafe {
            let page =
                libc::mmap(std::ptr::null_mut(), 1, libc::PROT_NONE, libc::MAP_SHARED, file.as_raw_fd(), 0);
            (page != libc::MAP_FAILED).then(|| {
                libc::madvise(page, 1, libc::MADV_DONTFORK);
                Self(page)
            })
        }
    }

    pub fn is_anyone(file: &File, byte: usize) -> bool {
        control(file, libc::F_OFD_GETLK, byte, libc::F_WRLCK)
            .is_none_or(|found| i32::from(found.l_type) != libc::F_UNLCK)
    }
}

#[cfg(feature = "redis")]
impl Drop for Presence {
    fn drop(&mut self) {
        // SAFETY: the page is ours.
        unsafe { libc::munmap(self.0, 1) };
    }
}
