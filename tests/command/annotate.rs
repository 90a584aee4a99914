use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use snowflake::id::{Codec, Format, Layout};

use crate::{NOON, SNOWFLAKE, id, run};

const NOTE: &str = " [2025-03-01T12:00:00.000Z node=35 sequence=9]";
const DECODED: &str = r#"{"time":"2025-03-01T12:00:00.000Z","node":35,"sequence":9}"#;

/// Annotates lines in which `@` is an ID, and writes the notes as `!` and the decoded objects as `$`.
fn annotated(lines: &str) -> String {
    let id = id(NOON, 35, 9).to_string();
    let ran = run("annotate", lines.replace('@', &id) + "\n");
    assert_eq!((ran.code, ran.err.as_str()), (0, ""));
    ran.out.trim_end().replace(&id, "@").replace(NOTE, "!").replace(DECODED, "$")
}

#[test]
fn an_id_in_text_gets_a_note() {
    for line in [
        "@",
        "a=@,b=@ (@). req-@ req_@",
        "GET /orders/@?page=2 \"@\"",
        r"escaped \x22@\x22 \n@ \u0022@ %2F@",
        "[info] [@] is no JSON, nor is {@}",
        "requests: @ tweets=@ at @",
    ] {
        assert_eq!(annotated(line), line.replace('@', "@!"));
    }
}

#[test]
fn an_id_is_found_at_any_offset() {
    let lines: String = (0..40).map(|width| format!("{:width$}@{:width$}.\n", "", "")).collect();
    assert_eq!(annotated(&lines), lines.trim_end().replace('@', "@!"));
}

#[test]
fn json_stays_valid() {
    for (line, expected) in [
        (r#"{"id":"@","a":1}"#, r#"{"id":"@","id_decoded":$,"a":1}"#),
        (r#"{ "a" : { "user" : @ } }"#, r#"{ "a" : { "user" : @,"user_decoded":$ } }"#),
        (r#"{"message":"order @ failed"}"#, r#"{"message":"order @! failed"}"#),
        (r#"{"log":"{\"id\":\"@\",\"n\":@}"}"#, r#"{"log":"{\"id\":\"@!\",\"n\":@!}"}"#),
        (r#"{"a":"\\","b":@}"#, r#"{"a":"\\","b":@,"b_decoded":$}"#),
        (r#"{"a":":@,"}"#, r#"{"a":":@!,"}"#),
        (r#"{"@":[@, "@",@]}"#, r#"{"@!":["@!", "@!","@!"]}"#),
        ("[@]", r#"["@!"]"#),
        ("[-@,@.5,0.@,@e1,1e-@,1e+@]", "[-@,@.5,0.@,@e1,1e-@,1e+@]"),
    ] {
        assert_eq!(annotated(line), expected);
        let real = run("annotate", line.replace('@', &id(NOON, 35, 9).to_string()));
        serde_json::from_str::<serde::de::IgnoredAny>(&real.out).unwrap();
    }
}

#[test]
fn json_after_a_prefix_or_over_several_lines_gets_members_too() {
    assert_eq!(annotated(r#"nginx: {"id":"@"}"#), r#"nginx: {"id":"@","id_decoded":$}"#);
    assert_eq!(
        annotated("{\n  \"id\": @,\n  \"a\": 1\n}"),
        "{\n  \"id\": @,\"id_decoded\":$,\n  \"a\": 1\n}"
    );
}

#[test]
fn other_numbers_are_left_alone() {
    let now = snowflake::os::now_ms();
    for line in [
        "200 512 10995116277760 4111111111111111 9007199254740991 9223372036854775807 18446744073709551615",
        &format!("{} {now} {now}000 time={now}000000 {now}.123456", now / 1000),
        "x@ @x @0 0@ 1.@ @.5 delta=-@",
        r#"{"ts":@,"timeUnixNano":"@","created_at":@,"total_bytes":@} Timestamp: @"#,
        "550e8400-e29b-41d4-a716-446655440000 0123456789012345678901234567890a",
    ] {
        assert_eq!(annotated(line), line);
    }
}

#[test]
fn a_number_that_decodes_to_the_future_is_left_alone() {
    let line = format!("{}\n", id(snowflake::os::now_ms() + 2 * 86_400_000, 0, 0));
    assert_eq!(run("annotate", &line).out, line);
}

#[test]
fn every_layout_and_format_is_found_among_timestamps() {
    let others = format!("Organizations 512 {NOON} {NOON}000");
    for (name, layout) in Layout::NAMED {
        for (_, format) in Format::NAMED {
            let id = Codec::new(layout, format).text(layout.ids_of(layout.tick_at(NOON).unwrap()).0 + 11);
            let ran =
                run(&format!("annotate --layout {name} --format {format}"), format!("{others} {id}.\n"));
            // Sixteen digits are good hex, and only the time that they decode to can tell against them.
            let start = if format == Format::Hex { "" } else { &others };
            assert!(
                ran.out.contains(&format!("{start} {id} [2025-03-01T12:00:00.000Z")),
                "{name}: {}",
                ran.out
            );
        }
    }
}

#[test]
fn a_layout_that_began_an_hour_ago_works() {
    let epoch = snowflake::os::now_ms() - 3_600_000;
    let ran = run(&format!("annotate --layout epoch={epoch}"), format!("512 {}\n", 3_000_000u64 << 22));
    assert!(ran.out.starts_with("512 12582912000000 ["), "{}", ran.out);
}

#[test]
fn each_line_comes_out_as_it_goes_in() {
    let mut command = Command::new(SNOWFLAKE);
    let mut child = command.arg("annotate").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut out = BufReader::new(child.stdout.take().unwrap()).lines();
    for _ in 0..2 {
        writeln!(child.stdin.as_ref().unwrap(), "{}", id(NOON, 35, 9)).unwrap();
        assert!(out.next().unwrap().unwrap().ends_with(NOTE));
    }
    assert!(child.wait().unwrap().success());
}
