//! One process's mapping of a state file.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::{ptr, slice};

use super::file::{self, Durability};
use super::header::{Header, MAGIC, VERSION};
use crate::error::{Error, Result, error};
use crate::id::Layout;
use crate::os;
use crate::protocol::Counter;

/// How often an opening tries again when it finds a file that it has to remove.
const OPEN_ATTEMPTS: usize = 4;

const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// What has become of a mapped file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    /// It is the host's state file.
    Sound,
    /// Deleted or moved, and still true about the past.
    Unlinked,
    /// Cut short, overwritten or reset. Its memory must not be touched.
    Void,
}

/// A mapped state file, or the same words in private memory for an injected clock.
pub struct State {
    base: *mut libc::c_void,
    layout: Layout,
    file: Option<(File, PathBuf)>,
    /// The uptime at which an issuer of this process last found the file sound.
    pub sound_at: AtomicU64,
    /// Set when generators outlive this mapping.
    pub replaced: AtomicBool,
}

// SAFETY: the mapping is reached only as atomics, and lives as long as the value.
unsafe impl Send for State {}
// SAFETY: as above.
unsafe impl Sync for State {}

/// The error for a state file, or its folder, that cannot be used.
pub fn unusable(path: &Path, cause: io::Error) -> Error {
    error!(
        RuntimeDirUnusable,
        "cannot use the shared state in {}: {cause}. Mend that, or set runtime_dir to a folder in memory that \
         user {} can write",
        path.display(),
        os::uid()
    )
}

/// How many counters a state file of `layout` has.
pub fn node_count(layout: &Layout) -> usize {
    1 << layout.node_bits()
}

fn file_size(layout: &Layout) -> usize {
    Header::counter_offset(node_count(layout))
}

/// The last Unix millisecond of the tick of `id`, if it is an ID that `node` can have made.
pub fn time_of(id: u64, node: u64, layout: &Layout) -> Option<u64> {
    let tick = layout.tick_of(id);
    let is_plausible = id != 0 && tick <= layout.max_tick() && layout.split(id).node as u64 == node;
    is_plausible.then(|| layout.span(tick).1)
}

impl State {
    /// Opens the file at `path`. One that is missing or cannot be trusted is made anew.
    pub fn open(path: &Path, layout: &Layout) -> Result<Self> {
        for _ in 0..OPEN_ATTEMPTS {
            match Self::open_or_remove(path, layout) {
                Ok(Some(state)) => return Ok(state),
                Ok(None) => {}
                // Another process removed the file at that moment, unless it is the folder that is missing.
                Err(cause)
                    if cause.kind() == ErrorKind::NotFound && path.parent().is_some_and(Path::exists) => {}
                Err(cause) => return Err(unusable(path, cause)),
            }
        }
        Err(unusable(path, io::Error::other("it keeps being replaced")))
    }

    fn open_or_remove(path: &Path, layout: &Layout) -> io::Result<Option<Self>> {
        let content = || Header::new_file(node_count(layout), 0);
        let file = file::open_or_create(path, Durability::UntilReboot, content)?;
        let found = file.metadata()?;
        let state = Self::map_if_sound(file, path, layout)?;
        if state.is_none() {
            // Should this remove a good file that has just come, that is a deletion like any other.
            file::remove(&found, path)?;
        }
        Ok(state)
    }

    /// Maps `file`, unless it is damaged, superseded or from another boot.
    pub fn map_if_sound(file: File, path: &Path, layout: &Layout) -> io::Result<Option<Self>> {
        let mut words = [[0; 8]; 3];
        file.read_at(words.as_flattened_mut(), 0)?;
        let [magic, version, boot] = words.map(u64::from_ne_bytes);
        if magic == MAGIC && version > VERSION {
            let cause = format!("it has format {version}, from a newer snowflake; upgrade this one");
            return Err(io::Error::other(cause));
        }
        let this_boot = os::boot();
        if boot != this_boot && boot != 0 && this_boot != 0 {
            return Ok(None);
        }
        let state = Self::map(Some((file, path.into())), layout)?;
        let is_plausible = |(counter, node): (&Counter, u64)| {
            let last = counter.last.load(SeqCst);
            last == 0 || time_of(last, node, layout).is_some()
        };
        let is_sound = state.health() == Health::Sound && state.counters().iter().zip(0..).all(is_plausible);
        Ok(is_sound.then_some(state))
    }

    /// Counters that no other process sees.
    pub fn private(layout: &Layout) -> Result<Self> {
        Self::map(None, layout).map_err(|cause| error!(Internal, "cannot allocate the state: {cause}"))
    }

    fn map(file: Option<(File, PathBuf)>, layout: &Layout) -> io::Result<Self> {
        let (flags, fd) = match &file {
            Some((file, _)) => (libc::MAP_SHARED, file.as_raw_fd()),
            None => (ANONYMOUS, -1),
        };
        // SAFETY: the kernel picks an unused address.
        let base = unsafe { libc::mmap(ptr::null_mut(), file_size(layout), READ_WRITE, flags, fd, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            base,
            layout: *layout,
            file,
            sound_at: AtomicU64::new(0),
            replaced: AtomicBool::new(false),
        })
    }

    /// The words that belong to no single node.
    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and large enough, and any bytes are a valid `Header`.
        unsafe { &*self.base.cast() }
    }

    /// Each node's words, by node.
    pub fn counters(&self) -> &[Counter] {
        // SAFETY: as above; the header's size is a multiple of a counter's alignment.
        unsafe {
            slice::from_raw_parts(self.base.byte_add(size_of::<Header>()).cast(), node_count(&self.layout))
        }
    }

    /// The words of one node of the layout.
    pub fn counter(&self, node: u64) -> &Counter {
        &self.counters()[node as usize]
    }

    /// The last Unix millisecond of the tick of a node's last ID, if it has one.
    pub fn last_time(&self, node: u64) -> Option<u64> {
        time_of(self.counter(node).last_id()?, node, &self.layout)
    }

    /// Looks at the file, in two system calls.
    pub fn health(&self) -> Health {
        let Some((file, path)) = &self.file else { return Health::Sound };
        let Ok(found) = file.metadata() else { return Health::Void };
        // The length comes first: reading past the end of a mapped file is SIGBUS.
        if found.len() != file_size(&self.layout) as u64 || !self.header().is_intact() {
            Health::Void
        } else if file::is_at(&found, path) && self.header().successor.load(SeqCst) == 0 {
            Health::Sound
        } else {
            Health::Unlinked
        }
    }

    /// The file opened once more, for a lock of its own. None if it is no longer in its place.
    pub fn reopen(&self) -> Option<File> {
        let (_, path) = self.file.as_ref()?;
        let file = file::open(path, os::uid()).ok()?;
        (self.health() == Health::Sound).then_some(file)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let size = file_size(&self.layout);
        if *self.replaced.get_mut() {
            // A generator's fast path may still point here. So the addresses stay, with zeros that match no tick.
            // SAFETY: the range is ours.
            unsafe { libc::mmap(self.base, size, READ_WRITE, ANONYMOUS | libc::MAP_FIXED, -1, 0) };
        } else {
            // SAFETY: the range is ours, and nothing points into it any more.
            unsafe { libc::munmap(self.base, size) };
        }
    }
}
