//! One process's mapping of a shared state file.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::{ptr, slice};

use super::file;
use super::shared::{MAGIC, Shared, VERSION};
use crate::error::{Error, Result, error};
use crate::id::Layout;
use crate::os;
use crate::protocol::Counter;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Sound,
    /// Deleted or moved, and still true about the past.
    Unlinked,
    /// Cut short, overwritten or reset. Its memory must not be touched.
    Void,
}

pub struct State {
    base: *mut libc::c_void,
    nodes: usize,
    /// None for the private state of an injected clock.
    file: Option<(File, PathBuf)>,
    /// See [`Memory::checked`](crate::protocol::Memory::checked).
    pub checked: AtomicU64,
    /// The uptime at which an issuer last found the file sound.
    pub sound_at: AtomicU64,
    /// The mark as this process last saw it on disk.
    pub marked: AtomicU64,
    /// The index of this host's [`LeaseSlot`](super::shared::LeaseSlot).
    pub lease: Option<usize>,
    /// Set when generators outlive this mapping.
    pub replaced: AtomicBool,
}

// SAFETY: the mapping is reached only as atomics, and lives as long as the value.
unsafe impl Send for State {}
// SAFETY: as above.
unsafe impl Sync for State {}

/// The start of the names of one user's files for one ID space.
pub fn name(uid: u32, layout: &Layout) -> String {
    format!("snowflake-{uid}-{}", layout.space())
}

fn size(nodes: usize) -> usize {
    size_of::<Shared>() + nodes * size_of::<Counter>()
}

pub fn unusable(path: &Path, cause: io::Error) -> Error {
    error!(
        RuntimeDirUnusable,
        "cannot use the shared state in {}: {cause}. Mend that, or set runtime_dir to a folder in memory that \
         user {} can write",
        path.display(),
        os::uid()
    )
}

impl State {
    /// Opens the file at `path`. One that is missing or cannot be trusted is made anew.
    pub fn open(path: &Path, layout: &Layout) -> Result<Self> {
        let content = || {
            let mut bytes = Shared::first_bytes();
            bytes.resize(size(1 << layout.node_bits()), 0);
            bytes
        };
        let attempt = || {
            let file = file::open_or_create(path, content)?;
            let found = file.metadata()?;
            let state = Self::trust(file, path, layout)?;
            // If this removes a rival's good file instead, that is a deletion like any other.
            if state.is_none() && file::is_at(&found, path) {
                fs::remove_file(path)?;
            }
            state.ok_or(io::Error::new(ErrorKind::NotFound, "it keeps being replaced"))
        };
        let mut result = attempt();
        for _ in 0..3 {
            if result.as_ref().is_err_and(|cause: &io::Error| cause.kind() == ErrorKind::NotFound) {
                result = attempt();
            }
        }
        result.map_err(|cause| unusable(path, cause))
    }

    /// Maps `file`, unless it is damaged, superseded or from another boot.
    pub fn trust(file: File, path: &Path, layout: &Layout) -> io::Result<Option<Self>> {
        let mut words = [[0; 8]; 3];
        file.read_at(words.as_flattened_mut(), 0)?;
        let [magic, version, boot] = words.map(u64::from_ne_bytes);
        if magic == MAGIC && version > VERSION {
            let cause = format!("it has format {version}, from a newer snowflake; upgrade this one");
            return Err(io::Error::other(cause));
        }
        let state = Self::map(Some((file, path.into())), layout)?;
        let this_boot = boot == 0 || [0, boot].contains(&os::boot());
        let plausible = |(node, counter): (usize, &Counter)| match counter.last.load(SeqCst) {
            0 => true,
            id => layout.tick_of(id) <= layout.max_tick() && layout.split(id).node as usize == node,
        };
        let sound = this_boot
            && state.health() == Health::Sound
            && state.counters().iter().enumerate().all(plausible);
        Ok(sound.then_some(state))
    }

    pub fn private(layout: &Layout) -> Result<Self> {
        Self::map(None, layout).map_err(|cause| error!(Internal, "cannot allocate the state: {cause}"))
    }

    fn map(file: Option<(File, PathBuf)>, layout: &Layout) -> io::Result<Self> {
        let nodes = 1 << layout.node_bits();
        let (flags, fd) =
            file.as_ref().map_or((ANONYMOUS, -1), |(file, _)| (libc::MAP_SHARED, file.as_raw_fd()));
        // SAFETY: the kernel picks an unused address.
        let base = unsafe { libc::mmap(ptr::null_mut(), size(nodes), READ_WRITE, flags, fd, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let (checked, sound_at, marked, replaced) = Default::default();
        Ok(Self { base, nodes, file, checked, sound_at, marked, lease: None, replaced })
    }

    pub fn shared(&self) -> &Shared {
        // SAFETY: the mapping is page-aligned and large enough, and any bytes are a valid `Shared`.
        unsafe { &*self.base.cast() }
    }

    pub fn counters(&self) -> &[Counter] {
        // SAFETY: as above; the header's size is a multiple of a counter's alignment.
        unsafe { slice::from_raw_parts(self.base.byte_add(size_of::<Shared>()).cast(), self.nodes) }
    }

    pub fn health(&self) -> Health {
        let Some((file, path)) = &self.file else { return Health::Sound };
        // The length comes first: reading past the end of a mapped file is SIGBUS.
        let whole = file.metadata().ok().filter(|found| found.len() == size(self.nodes) as u64);
        let shared = self.shared();
        match whole.filter(|_| shared.is_intact()) {
            None => Health::Void,
            Some(found) if file::is_at(&found, path) && shared.heir.load(SeqCst) == 0 => Health::Sound,
            Some(_) => Health::Unlinked,
        }
    }

    pub fn is_at_its_path(&self) -> bool {
        self.file
            .as_ref()
            .is_some_and(|(file, path)| file.metadata().is_ok_and(|found| file::is_at(&found, path)))
    }

    /// The file opened once more, for a lock of its own. None if it is no longer in its place.
    #[cfg(feature = "redis")]
    pub fn reopen(&self) -> Option<File> {
        file::open(&self.file.as_ref()?.1, os::uid()).ok().filter(|_| self.health() == Health::Sound)
    }
}

const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: the range is ours. A generator's fast path may still point into a replaced file, so there
        // the addresses stay, backed by zeros that match no tick.
        unsafe {
            if *self.replaced.get_mut() {
                libc::mmap(self.base, size(self.nodes), READ_WRITE, ANONYMOUS | libc::MAP_FIXED, -1, 0);
            } else {
                libc::munmap(self.base, size(self.nodes));
            }
        }
    }
}
