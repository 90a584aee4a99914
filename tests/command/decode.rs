use serde_json::json;

use crate::{NOON, id, run};

const TWEET: &str = "1888944671579078978";

#[test]
fn parse_gives_the_fields_of_describe_and_names_its_layout() {
    let id = id(NOON + 7, 35, 9).to_string();
    let ran = run(&format!("parse --json {id}"), "");
    ran.assert(0, "assuming layout default");
    let fields = json!({
        "id": id, "time": "2025-03-01T12:00:00.007Z", "unix_ms": NOON + 7,
        "node": 35, "machine": 1, "worker": 3, "sequence": 9,
    });
    assert_eq!(ran.json(), fields);
}

#[test]
fn a_layout_is_a_name_or_fields_and_reads_back_as_it_is_printed() {
    let ran =
        run(&format!("parse --json --layout base=twitter,datacenter_bits=5,machine_bits=5 {TWEET}"), "");
    let parts = ran.json();
    assert_eq!(parts["time"], "2025-02-10T13:34:39.256Z");
    assert_eq!([&parts["node"], &parts["datacenter"], &parts["machine"]], [360, 11, 8]);

    let printed = ran.err.split(' ').find(|word| word.starts_with("epoch=")).unwrap().trim_end_matches(',');
    for layout in [printed, "Twitter,datacenter_bits=5,machine_bits=5"] {
        assert_eq!(run(&format!("parse --json --layout {layout} {TWEET}"), "").json(), parts);
    }
}

#[test]
fn parse_reads_other_formats() {
    let ran = run("parse --json --layout sonyflake --format hex 0x045EEC4A4600041B", "");
    assert_eq!([&ran.json()["id"], &ran.json()["time"]], ["045eec4a4600041b", "2020-08-12T17:35:29.980Z"]);
    assert_eq!(run("parse --json --format base32 o123-4567-89abc", "").json()["id"], "0123456789ABC");
}

#[test]
fn parse_reads_standard_input_as_people_save_it() {
    let [a, b] = [id(NOON, 1, 0), id(NOON, 2, 0)];
    let ran = run("parse", format!("\u{feff}{a}\r\n\r\n  \"{b}\" "));
    assert_eq!((ran.code, ran.out), (0, run(&format!("parse {a} {b}"), "").out));
}

#[test]
fn junk_is_reported_and_the_rest_is_parsed() {
    for junk in ["abc", "-5", "9223372036854775808", "9.27e17", "927,440,123"] {
        let ran = run(&format!("parse {junk} {}", id(NOON, 1, 0)), "");
        ran.assert(1, &format!("invalid ID \"{junk}\""));
        assert_eq!(ran.out.lines().count(), 1);
    }
}

#[test]
fn an_id_from_the_future_suggests_another_layout() {
    run("parse 9000000000000000000", "").assert(0, "another --layout");
}

#[test]
fn range_keeps_standard_output_for_the_bounds() {
    let ran = run("range --layout twitter 2024-01-01", "");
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
