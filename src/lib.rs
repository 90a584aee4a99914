//! 64-bit, time-ordered IDs that never repeat.
//!
//! The modules are in layers, and each uses only those below it. `tools/layers.sh` checks that.
//!
//! | Layer | Modules |
//! | --- | --- |
//! | Adapters | `ffi`, `lua`, and the command |
//! | Uses of a generator or its files | `request`, `inspect` |
//! | One node's IDs | `generator` |
//! | Machine IDs from a store | `lease` |
//! | What a host's processes share | `host` |
//! | The lock-free protocol | `protocol` |
//! | The operating system | `background`, `log`, `os`, `user` |
//! | The pure core | `id`, `options`, `stats`, `error` |
//!
//! The interfaces that users can rely on are those of Lua, C and the command. This one serves them and the tests.

mod background;
pub mod error;
mod ffi;
mod generator;
pub mod host;
pub mod id;
pub mod inspect;
pub mod lease;
pub mod log;
#[cfg(any(feature = "lua53", feature = "lua54"))]
mod lua;
pub mod options;
pub mod os;
pub mod protocol;
pub mod request;
pub mod stats;
mod user;

// The protocol takes its atomics from here, so that a test can give it loom's.
use std::sync::atomic;

pub use generator::{Call, Generator, Start};
