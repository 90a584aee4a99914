//! `range`.

use serde_json::json;

use crate::{NOON, id, run};

#[test]
fn range_keeps_standard_output_for_the_bounds() {
    let ran = run("range --layout twitter 2024-01-01T00:00:00Z", "");
    assert_eq!(ran.out, "1741610183685046272 1741610183689240575\n");
    ran.assert(0, "from 2024-01-01T00:00:00.000Z to 2024-01-01T00:00:00.000Z");
}

#[test]
fn range_shows_the_span_that_it_was_clamped_to() {
    let expected = json!({
        "lowest": "0", "highest": id(NOON, 1023, 4095).to_string(),
        "from": "2020-01-01T00:00:00.000Z", "to": "2025-03-01T12:00:00.000Z",
    });
    assert_eq!(run("range --json 1999-01-01 2025-03-01T13:00:00+01:00", "").json(), expected);
    run("range 1740830400", "").assert(1, "numbers are Unix milliseconds");
}

#[test]
fn a_date_covers_its_whole_day() {
    let (midnight, day) = (NOON - 43_200_000, 86_400_000);
    for (dates, days) in [("2025-03-01", 1), ("2025-03-01 2025-03-01", 1), ("2025-03-01 2025-03-31", 31)] {
        let bounds = format!("{} {}\n", id(midnight, 0, 0), id(midnight + days * day, 0, 0) - 1);
        assert_eq!(run(&format!("range {dates}"), "").out, bounds);
    }
}
