//! Our own files, in folders that every user may write.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Opens a regular file of `uid` to read and write.
pub fn open(path: &Path, uid: u32) -> io::Result<File> {
    let opened =
        File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    let found = opened.as_ref().map_or_else(|_| path.symlink_metadata(), File::metadata)?;
    if found.is_symlink() {
        Err(io::Error::other("it is a symbolic link"))
    } else if !found.is_file() {
        Err(io::Error::other("it is not a regular file"))
    } else if found.uid() != uid {
        Err(io::Error::other(format!("it belongs to user {}", found.uid())))
    } else {
        opened
    }
}

/// As [`open`]. A missing file appears whole, with mode 0600, or not at all.
///
/// Every byte is written, which allocates it: touching a hole of a mapped file on a full tmpfs is SIGBUS.
pub fn open_or_create(path: &Path, content: impl FnOnce() -> Vec<u8>) -> io::Result<File> {
    match open(path, crate::os::uid()) {
        Err(missing) if missing.kind() == ErrorKind::NotFound => {}
        opened => return opened,
    }
    let folder = path.parent().unwrap_or(path);
    let mut draft =
        tempfile::Builder::new().prefix(".snowflake-").tempfile_in(folder).map_err(|e| e.kind())?;
    draft.as_file_mut().write_all(&content())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Ok(file) => File::open(folder).and_then(|folder| folder.sync_all()).map(|()| file),
        Err(lost) if lost.error.kind() == ErrorKind::AlreadyExists => open(path, crate::os::uid()),
        Err(failed) => Err(failed.error),
    }
}

/// Whether `path` still leads to `file`.
pub fn is_at(file: &std::fs::Metadata, path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| (found.dev(), found.ino()) == (file.dev(), file.ino()))
}

#[derive(Clone, Copy)]
pub enum Lock {
    #[cfg(feature = "redis")]
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
    None = libc::F_UNLCK as isize,
}

/// Locks one byte without waiting, until `file` is closed or its process dies. False if another holds it.
pub fn lock(file: &File, byte: usize, lock: Lock) -> bool {
    control(file, libc::F_OFD_SETLK, byte, lock).is_some()
}

/// Whether any other opening of the file has a lock on the byte.
#[cfg(feature = "redis")]
pub fn is_locked(file: &File, byte: usize) -> bool {
    control(file, libc::F_OFD_GETLK, byte, Lock::Exclusive)
        .is_none_or(|found| found.l_type != Lock::None as libc::c_short)
}

fn control(file: &File, command: libc::c_int, byte: usize, lock: Lock) -> Option<libc::flock> {
    let mut range = libc::flock { l_type: lock as _, l_whence: 0, l_start: byte as _, l_len: 1, l_pid: 0 };
    // SAFETY: both commands take a pointer to one `flock`, and the descriptor is open.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &mut range) } == 0).then_some(range)
}
