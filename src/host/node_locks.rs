//! Locks that tell every process of the kernel which state file is serving a node.
//!
//! A node is safe only while all its issuers swap the same word. Users, `runtime_dir`s and containers each
//! have their own state file, and need not be able to see the others'. But any of them can lock a byte of a
//! *folder*, and can ask which bytes the others have locked. So each node has a block of bytes, each state
//! file has a tag, and a process locks the byte at its tag in the node's block. A lock anywhere else in the
//! block is a rival's.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::names::{self, Kind};
use super::{HostConfig, file, lock, mark, state};
use crate::error::{Error, Result, error};
use crate::id::{Layout, Space};
use crate::os;

/// The bits of a tag, and those of a block's number. Together they fit a file offset.
const BITS: u32 = 31;
const BLOCK_SIZE: u64 = 1 << BITS;

/// Every release must agree on the numbers that come from this.
fn short_hash(bytes: impl AsRef<[u8]>) -> u64 {
    // The upper bits of the hash hardly depend on the last bytes, so they are mixed with the lower ones.
    let hash = os::hash(bytes);
    (hash ^ (hash >> 32)) % BLOCK_SIZE
}

/// A state file's tag comes from its folder and its name. So its successor after a deletion is no rival, while
/// the same path in another container is one.
fn tag_of(folder: (u64, u64), state_path: &Path) -> u64 {
    let name = state_path.file_name().unwrap_or_default().as_bytes();
    short_hash([&folder.0.to_le_bytes(), &folder.1.to_le_bytes(), name].concat())
}

struct Folder {
    path: PathBuf,
    opened: File,
    unusable: fn(&Path, io::Error) -> Error,
}

/// One process's openings of `runtime_dir` and `state_dir`. Dropping them drops their locks, unless a forked
/// child has inherited them.
pub struct NodeLocks {
    layout: Layout,
    /// `runtime_dir` first.
    folders: Vec<Folder>,
    runtime_identity: (u64, u64),
    tag: u64,
}

impl NodeLocks {
    /// Opens the folders, and locks nothing yet.
    pub fn open(config: &HostConfig) -> Result<Self> {
        let open = |path: &Path, unusable: fn(&Path, io::Error) -> Error| {
            let opened = File::open(path).map_err(|cause| unusable(path, cause))?;
            Ok(Folder { path: path.into(), opened, unusable })
        };
        let runtime = open(&config.runtime_dir, state::unusable)?;
        let found = runtime.opened.metadata().map_err(|cause| state::unusable(&runtime.path, cause))?;
        let runtime_identity = file::identity(&found);
        let mut folders = vec![runtime];
        if let Some(state_dir) = &config.state_dir {
            folders.push(open(state_dir, mark::unusable)?);
        }
        let tag = tag_of(runtime_identity, &config.state_path());
        Ok(Self { layout: config.layout, folders, runtime_identity, tag })
    }

    /// Whether `runtime_dir` is still the folder that was opened.
    pub fn is_current(&self) -> bool {
        self.folders[0].path.metadata().is_ok_and(|found| file::identity(&found) == self.runtime_identity)
    }

    /// Whether these are the locks of the same state file as `other`.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.tag == other.tag
    }

    /// Locks a node that this process does not hold yet, unless another state file serves it.
    pub fn acquire(&self, node: u64) -> Result<()> {
        // One that waits must hold no lock, or it would turn away the next workers of the one that it waits for.
        self.check_for_rival(node)?;
        // Both of two newcomers lock before they look again, so at least one of them sees the other.
        let acquired = self.lock(node).and_then(|()| self.check_for_rival(node));
        if acquired.is_err() {
            for folder in &self.folders {
                lock::free(&folder.opened, self.block_start(node) + self.tag);
            }
        }
        acquired
    }

    /// Locks a node without looking for a rival, because an earlier opening still holds it.
    pub fn lock(&self, node: u64) -> Result<()> {
        for folder in &self.folders {
            lock::take_shared(&folder.opened, self.block_start(node) + self.tag)
                .map_err(|cause| (folder.unusable)(&folder.path, cause))?;
        }
        Ok(())
    }

    /// Whether another state file serves `node`.
    pub fn has_rival(&self, node: u64) -> bool {
        self.check_for_rival(node).is_err()
    }

    fn block_start(&self, node: u64) -> u64 {
        let Space { epoch, tick_ms, node_bits, sequence_bits } = Space::of(&self.layout);
        let first_block = short_hash(format!("{epoch}-{tick_ms}-{node_bits}-{sequence_bits}"));
        (first_block + node) % BLOCK_SIZE * BLOCK_SIZE
    }

    fn check_for_rival(&self, node: u64) -> Result<()> {
        let start = self.block_start(node);
        let ours = start + self.tag;
        for folder in &self.folders {
            for others in [start..ours, ours + 1..start + BLOCK_SIZE] {
                let found = lock::find_other(&folder.opened, others);
                if let Some(byte) = found.map_err(|cause| (folder.unusable)(&folder.path, cause))? {
                    return Err(self.in_use(node, byte - start, &folder.path));
                }
            }
        }
        Ok(())
    }

    /// Says who the rival is, as far as its tag tells, and what to do about it.
    fn in_use(&self, node: u64, rival_tag: u64, seen_in: &Path) -> Error {
        let neighbours = names::list_in_space(&self.folders[0].path, Kind::State, &self.layout);
        let rival = neighbours.into_iter().find(|it| tag_of(self.runtime_identity, &it.path) == rival_tag);
        let (who, cure) = match rival {
            Some(rival) if rival.uid != os::uid() => (
                format!("user {}", rival.uid),
                format!(
                    "run as that user, or as root with user = {0} (--user {0} for the command)",
                    rival.uid
                ),
            ),
            Some(rival) => (
                format!("a process whose layout has {} time_bits", rival.layout.time_bits),
                "give both the same time_bits".into(),
            ),
            None => (
                format!("another container or runtime_dir that shares {}", seen_in.display()),
                "give each its own machine_id, or both one runtime_dir".into(),
            ),
        };
        error!(
            MachineIdInUse,
            "node {node} is in use by {who}, which has counters of its own. IDs resume once it has gone. To \
             issue beside it, {cure}"
        )
    }
}
