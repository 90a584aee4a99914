//! Our own files, in folders that every user may write.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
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
