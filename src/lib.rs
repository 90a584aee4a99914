//! 64-bit, time-ordered IDs that never repeat.
//!
//! Dependencies point inward: the adapters (`ffi`, `lua`, the command) use the [`Generator`], which uses
//! [`host`] and [`lease`], which use [`protocol`] and the pure core in [`id`]. The interfaces that users can
//! rely on are those of Lua, C and the command; this one serves them and the tests.

pub mod error;
mod ffi;
mod generator;
pub mod host;
pub mod id;
pub mod lease;
pub mod log;
#[cfg(any(feature = "lua53", feature = "lua54"))]
mod lua;
pub mod options;
pub mod os;
pub mod protocol;
pub mod stats;

use std::sync::atomic;

pub use generator::{Generator, Wait};
