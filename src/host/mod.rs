//! What the processes of one host share, and one process's handle on it.
//!
//! | File | Job |
//! | --- | --- |
//! | `handle` | What a process's generators hold. It has the two threads below. |
//! | `keeper` | The thread that opens the state file, and claims nodes for the generators. |
//! | `mark_writer` | The thread that keeps the mark ahead of the IDs. |
//! | `state`, `header`, `lease_slot`, `tally` | The state file: its mapping, and its format. |
//! | `succession` | Going on in a new state file after the old one was lost. |
//! | `claim`, `node_locks`, `history` | Making sure that no other state file serves a node, or has IDs ahead. |
//! | `mark` | The mark's file. |
//! | `names`, `file`, `lock` | Finding, opening and locking files. |

mod claim;
mod figures;
pub(crate) mod file;
mod handle;
pub(crate) mod header;
mod history;
mod keeper;
pub(crate) mod lease_slot;
pub(crate) mod lock;
pub(crate) mod mark;
mod mark_writer;
pub(crate) mod names;
mod node_locks;
pub(crate) mod state;
mod succession;
pub(crate) mod tally;

pub(crate) use claim::Claim;
pub(crate) use figures::figures;
pub(crate) use handle::{HostConfig, HostHandle, Unavailable};

/// The default `runtime_dir`.
pub const RUNTIME_DIR: &str = "/dev/shm";
