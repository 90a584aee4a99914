//! 64-bit, time-ordered IDs that never repeat.

pub mod error;
pub mod id;
pub mod options;
