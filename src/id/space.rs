//! An ID space: the parts of a layout that decide an ID's value.

use super::Layout;

/// Two layouts of one space give the same ID for the same time, node and sequence. They may still split the
/// node differently, or end at different times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub epoch: u64,
    pub tick_ms: u64,
    pub node_bits: u32,
    pub sequence_bits: u32,
}

impl Space {
    /// The space that `layout` belongs to.
    pub fn of(layout: &Layout) -> Self {
        Self {
            epoch: layout.epoch,
            tick_ms: layout.tick_ms,
            node_bits: layout.node_bits(),
            sequence_bits: layout.sequence_bits,
        }
    }
}
