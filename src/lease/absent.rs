//! What a build without the `redis` feature has in the lease's place.

use crate::error::{Result, error};
use crate::host::{Host, Task, shared::LeaseSlot};
use crate::id::Layout;
use crate::options::Options;

/// No value of this type exists.
#[derive(PartialEq)]
pub enum Config {}

impl Config {
    pub fn read(_: &Options, _: &Layout, _: u64) -> Result<Self> {
        Err(error!(
            InvalidArgument,
            "redis is set, but this snowflake was built without the Cargo feature \"redis\""
        ))
    }

    pub fn key(&self) -> u64 {
        match *self {}
    }

    pub fn watches(&self) -> bool {
        match *self {}
    }

    pub fn is_settled(&self, _: &LeaseSlot) -> bool {
        match *self {}
    }
}

pub fn run(_: &Host, _: &Task) {}
