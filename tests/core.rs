//! The pure core: published IDs, and properties over arbitrary layouts, IDs and clocks.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use snowflake::error::Status;
use snowflake::id::step::{Policy, Position, Step, step};
use snowflake::id::{Codec, Format, Layout, text::Text, time};
use snowflake::{Call, Generator};

const NOW: u64 = 1_800_000_000_000;

fn codec(options: &[(&str, &str)]) -> Codec {
    Codec::DEFAULT.with(&options.iter().copied().collect(), NOW).unwrap()
}

#[test]
fn published_ids_decode_as_their_publishers_say() {
    let rows: Vec<Vec<_>> =
        include_str!("vectors.tsv").lines().skip(2).map(|row| row.split('\t').collect()).collect();
    assert_eq!(rows.len(), 6);
    for row in rows {
        let codec = codec(&[("layout", row[0]), ("format", row[1])]);
        let id = codec.parse(row[2].as_bytes()).unwrap();
        let parts = codec.layout.split(id);
        assert_eq!((&*codec.text(id), &*time::format(parts.unix_ms as u64)), (row[2], row[3]));
        assert!(row[4].is_empty() || row[4] == parts.node.to_string(), "{row:?}");
        assert!(row[5].is_empty() || row[5] == parts.sequence.to_string(), "{row:?}");
    }
}

fn layouts() -> impl Strategy<Value = Layout> {
    let fields = (1..=1000u64, 1..=62u64, 0..=5u64, 0..=6u64, 0..=5u64, 1..=30u64);
    let custom = fields.prop_map(|(tick, time, datacenter, machine, worker, sequence)| {
        let time = time.min(63 - datacenter - machine - worker - sequence);
        let names =
            ["tick_ms", "time_bits", "datacenter_bits", "machine_bits", "worker_bits", "sequence_bits"];
        let values = [tick, time, datacenter, machine, worker, sequence].map(|value| value.to_string());
        let options = names.map(|name| format!("layout.{name}")).into_iter().zip(values).collect();
        Layout::from_options(&options, Layout::DEFAULT, NOW).unwrap()
    });
    prop_oneof![custom, prop::sample::select(Layout::NAMED.map(|(_, layout)| layout).to_vec())]
}

fn formats() -> impl Strategy<Value = Format> {
    prop::sample::select(Format::NAMED.map(|(_, format)| format).to_vec())
}

/// Numbers of every length.
fn numbers() -> impl Strategy<Value = u64> {
    (any::<u64>(), 1..64).prop_map(|(bits, shift)| bits >> shift)
}

/// Mostly a clock that ticks or stands, sometimes one that steps.
fn clock_moves() -> impl Strategy<Value = Vec<i64>> {
    prop::collection::vec(
        prop_oneof![12 => Just(0), 4 => Just(1), 1 => -30..30i64, 1 => -300..300i64],
        1..300,
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(500) })]

    #[test]
    fn text_reads_back_and_sorts_as_the_number(format in formats(), a in numbers(), b in numbers()) {
        let codec = Codec::new(Layout::DEFAULT, format);
        let text = codec.text(a);
        for typed in [text.clone(), text.to_lowercase(), text.to_uppercase(), format!(" \"{text}\"\r\n")] {
            prop_assert_eq!(codec.parse(typed.as_bytes()), Ok(a));
        }
        match format {
            Format::Decimal => prop_assert_eq!(&text, &a.to_string()),
            Format::Hex => prop_assert_eq!(&text, &format!("{a:016x}")),
            Format::Base32 => prop_assert_eq!(text.cmp(&codec.text(b)), a.cmp(&b)),
        }
    }

    #[test]
    fn a_burst_is_written_as_single_ids_are(first in numbers(), formats in prop::collection::vec(formats(), 1..4)) {
        let mut text = Text::default();
        for (id, format) in (first..first + 400).zip(formats.iter().flat_map(|&format| [format; 3]).cycle()) {
            let length = text.write(format, id);
            prop_assert_eq!(&text.bytes[..length], Codec::new(Layout::DEFAULT, format).text(id).into_bytes());
        }
    }

    #[test]
    fn decimal_text_is_an_id_only_if_the_standard_library_agrees(text in "[0-9]{0,21}|[0-9]{0,10}[ -~][0-9]{0,10}") {
        let digits = text.len() <= 20 && text.bytes().all(|byte| byte.is_ascii_digit());
        let expected = text.parse::<i64>().ok().filter(|_| digits).map(|id| id as u64);
        prop_assert_eq!(Codec::DEFAULT.read(text.as_bytes()), expected);
    }

    #[test]
    fn fields_join_and_split_and_the_range_of_a_time_holds_its_ids(layout in layouts(), bits in numbers()) {
        let codec = Codec::new(layout, Format::Decimal);
        let id = bits % (layout.ids_of(layout.max_tick()).1 + 1);
        let parts = layout.split(id);
        let text = time::format(parts.unix_ms as u64);
        prop_assert_eq!(time::parse("time", &text), Ok(parts.unix_ms));
        let (lowest, highest) = codec.range(&text, &parts.unix_ms.to_string()).unwrap();
        prop_assert!((lowest..=highest).contains(&id) && layout.tick_of(lowest) == layout.tick_of(highest));
        let node = (parts.datacenter.max(0) << layout.machine_bits | parts.machine) << layout.worker_bits | parts.worker;
        prop_assert_eq!(node, parts.node);
        if layout.check_can_issue().is_ok() {
            prop_assert_eq!(layout.join(layout.tick_of(id), node as u64, parts.sequence as u64), id);
        }
    }

    #[test]
    fn the_step_keeps_the_time_table(borrow in 0..4u64, rollback in 0..100u64, moves in clock_moves()) {
        let mut now = 1_000_000u64;
        let mut last = Position { tick: 0, spent: false, clock: 0 };
        // How far the clock has gone back in all, and a tick for each step.
        let mut debt = 0;
        for change in moves {
            now = now.wrapping_add_signed(change);
            debt += if change < 0 { change.unsigned_abs() + 1 } else { 0 };
            match step(last, now, Policy { borrow, rollback }) {
                Step::Issue { tick, clock } => {
                    prop_assert!(tick >= now && (tick > last.tick || tick == last.tick && !last.spent));
                    prop_assert!(tick - now <= borrow + debt && tick - now <= borrow.max(rollback) + 1);
                    // Two IDs a tick.
                    last = Position { tick, spent: tick == last.tick, clock };
                }
                Step::Wait => prop_assert!(last.spent && last.tick >= now + borrow),
                Step::Refuse { behind } => prop_assert!(debt > 0 && behind > rollback && behind == last.tick - now),
            }
        }
    }

    #[test]
    fn ids_increase_under_any_clock(spread in any::<bool>(), want in 1..20usize, moves in clock_moves()) {
        let spread = spread.to_string();
        let options = [
            ("node_id", "5"), ("now", "injected"), ("layout.sequence_bits", "3"), ("max_borrow_ms", "2"),
            ("max_rollback_ms", "100"), ("spread_sequence", &spread),
        ];
        let generator = Generator::new(&options.into_iter().collect()).unwrap();
        let (mut now, mut last, mut ids) = (NOW as i64, -1, vec![0; want]);
        for change in moves {
            now += change;
            let mut call = Call::new(want as u64);
            call.can_yield = true;
            match generator.take(&mut call, &mut ids, Some(now as f64)) {
                Ok(made) => for &id in &ids[..made] {
                    let parts = generator.codec().layout.split(id as u64);
                    prop_assert!(id > last && parts.node == 5 && parts.unix_ms >= now);
                    last = id;
                },
                Err(error) => prop_assert!([Status::ClockBackwards, Status::NotReady].contains(&error.status)),
            }
        }
    }
}
