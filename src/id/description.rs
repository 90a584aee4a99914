//! An ID spelled out in named fields, as `describe` in Lua and `snowflake parse` show it.

use arrayvec::ArrayString;

use super::{Codec, Parts, time};

/// The fields of one ID: two of text, named `id` and `time`, and then [`Self::numbers`].
pub struct Description {
    /// The ID in its codec's format.
    pub id: String,
    /// RFC 3339 in UTC.
    pub time: ArrayString<24>,
    parts: Parts,
}

impl Description {
    /// The names of the numeric fields, in the order of [`Self::values`].
    pub const NUMBER_NAMES: [&str; 6] = ["unix_ms", "node", "datacenter", "machine", "worker", "sequence"];

    /// Describes an ID that `codec` has read.
    pub fn new(codec: &Codec, id: u64) -> Self {
        let parts = codec.layout.split(id);
        Self { id: codec.text(id), time: time::format(parts.unix_ms as u64), parts }
    }

    /// The value of each numeric field, or None where the layout lacks it.
    pub fn values(parts: &Parts) -> [Option<i64>; 6] {
        let field = |value: i32| (value >= 0).then_some(i64::from(value));
        [
            Some(parts.unix_ms),
            field(parts.node),
            field(parts.datacenter),
            field(parts.machine),
            field(parts.worker),
            field(parts.sequence),
        ]
    }

    /// The name and value of each numeric field that the layout has.
    pub fn numbers(&self) -> impl Iterator<Item = (&'static str, i64)> {
        let fields = Self::NUMBER_NAMES.into_iter().zip(Self::values(&self.parts));
        fields.filter_map(|(name, value)| Some((name, value?)))
    }
}
