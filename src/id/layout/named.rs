//! The layouts that have names. Stored IDs depend on them, so they never change.

use super::Layout;

impl Layout {
    /// 32 hosts with 32 workers each, from 2020-01-01.
    pub const DEFAULT: Self = Self {
        epoch: 1_577_836_800_000,
        tick_ms: 1,
        time_bits: 41,
        datacenter_bits: 0,
        machine_bits: 5,
        worker_bits: 5,
        sequence_bits: 12,
        node_last: false,
    };

    /// The default layout with the whole node as the machine, for 1,024 hosts.
    pub const FLEET: Self = Self { machine_bits: 10, worker_bits: 0, ..Self::DEFAULT };

    const JS53: Self = Self { worker_bits: 0, sequence_bits: 7, ..Self::DEFAULT };
    const TWITTER: Self = Self { epoch: 1_288_834_974_657, ..Self::DEFAULT };

    // The next three use all 64 bits. Their top bit stays 0 until 2084, 2046 and 6429.
    const DISCORD: Self = Self { epoch: 1_420_070_400_000, ..Self::DEFAULT };
    const INSTAGRAM: Self =
        Self { epoch: 1_314_220_021_721, time_bits: 40, machine_bits: 13, sequence_bits: 10, ..Self::FLEET };
    pub(super) const MASTODON: Self =
        Self { epoch: 0, time_bits: 47, machine_bits: 0, sequence_bits: 16, ..Self::FLEET };

    /// Version 1 counts from 2014-09-01.
    const SONYFLAKE: Self = Self {
        epoch: 1_409_529_600_000,
        tick_ms: 10,
        time_bits: 39,
        machine_bits: 16,
        sequence_bits: 8,
        node_last: true,
        ..Self::FLEET
    };
    /// Version 2 counts from 2025-01-01.
    const SONYFLAKE2: Self = Self { epoch: 1_735_689_600_000, ..Self::SONYFLAKE };

    /// Each name that the option `layout` takes.
    pub const NAMED: [(&str, Self); 9] = [
        ("default", Self::DEFAULT),
        ("fleet", Self::FLEET),
        ("js53", Self::JS53),
        ("twitter", Self::TWITTER),
        ("discord", Self::DISCORD),
        ("instagram", Self::INSTAGRAM),
        ("mastodon", Self::MASTODON),
        ("sonyflake", Self::SONYFLAKE),
        ("sonyflake2", Self::SONYFLAKE2),
    ];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_named_layouts_never_change() {
        let described = Layout::NAMED.map(|(name, layout)| {
            let purpose = if layout.check_can_issue().is_ok() { "issues" } else { "decodes" };
            format!("{name} {} {} {purpose}", layout.space(), layout.worker_bits)
        });
        let expected = [
            "default 1577836800000-1-41-10-12 5 issues",
            "fleet 1577836800000-1-41-10-12 0 issues",
            "js53 1577836800000-1-41-5-7 0 issues",
            "twitter 1288834974657-1-41-10-12 5 issues",
            "discord 1420070400000-1-41-10-12 5 issues",
            "instagram 1314220021721-1-40-13-10 0 issues",
            "mastodon 0-1-47-0-16 0 decodes",
            "sonyflake 1409529600000-10-39-16-8 0 decodes",
            "sonyflake2 1735689600000-10-39-16-8 0 decodes",
        ];
        assert_eq!(described, expected);
    }
}
