//! Machine IDs leased from Redis, each for a range of timestamps.

#[cfg(not(feature = "redis"))]
mod absent;
#[cfg(feature = "redis")]
mod config;
#[cfg(feature = "redis")]
mod holder;
#[cfg(feature = "redis")]
pub mod pool;

#[cfg(not(feature = "redis"))]
pub(crate) use absent::{Config, run};
#[cfg(feature = "redis")]
pub use config::Config;
#[cfg(feature = "redis")]
pub(crate) use holder::run;

pub(crate) const OPTIONS: &[&str] = &[
    "redis",
    "redis.url",
    "redis.password_file",
    "redis.ca_file",
    "redis.pool",
    "redis.name",
    "redis.ttl_ms",
    "redis.range",
    "redis.range.1",
    "redis.range.2",
    "redis.range.lo",
    "redis.range.hi",
];
