//! The command beside a real nginx. Run as root, its workers are another user.

use serde_json::{Value, json};

use crate::{TOP, shell};

/// Runs `script` while the example gateway, changed by the `sed` script `edit`, serves `$url`. Returns the
/// JSON lines that it prints.
fn beside_nginx(before: &str, edit: &str, script: &str) -> Vec<Value> {
    let ran = shell(
        TOP,
        &format!(
            r#"set -eu; command=$(command -v snowflake); . tools/server.sh; cd "$prefix"
            snowflake() {{ "$command" "$@"; }}
            get() {{ curl -s --noproxy '*' -m 10 "$@"; }}
            port=$(free_port); url=http://127.0.0.1:$port
            sed -e '{edit}' -e "s/:8080\b/:$port/; t; s/:8081\b/:$(free_port)/" "$top/nginx-conf/nginx.conf" >edited
            {before} start_nginx "$url/ready" <edited
            {script}"#
        ),
    );
    ran.assert(0, "");
    ran.out.lines().map(|line| serde_json::from_str(line).expect(&ran.out)).collect()
}

#[test]
fn audit_reads_what_nginx_writes() {
    let edit = r#"/access_log logs/a\
        log_format appended \x27$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent \x27\
            \x27"$http_referer" "$http_user_agent" $snowflake_id $snowflake_source\x27;\
        access_log logs/combined.log appended;\
        map $arg_hop $snowflake_trusted { 1 1; }"#;
    let script = r#"
        id=$(get -o /dev/null -w '%header{x-request-id}' "$url/")
        get -H "X-Request-Id: $id" "$url/?hop=1" >/dev/null
        forged="\",\"id\":\"$id\",\"id_source\":\"made\",\"host\":\"evil\"} ] \" $id "$'\xff\\'
        get -H 'Connection: close' -A "$forged" -e "$forged" -u "a] \"$id [b:c" "$url/$id?[1-100]" >/dev/null
        kill -QUIT "$master"; wait "$master"; master=
        snowflake audit --json logs/access.log
        snowflake audit --json logs/combined.log
        snowflake audit --json logs/access.log logs/combined.log || true
        snowflake annotate logs/access.log"#;
    let lines = beside_nginx("", edit, script);
    let (reports, annotated) = lines.split_at(3);

    // The start makes some requests of its own.
    let made = annotated.len() - 1;
    assert!(made > 101);
    for report in &reports[..2] {
        assert_eq!(["ids", "inherited", "skipped_lines"].map(|name| &report[name]), [made, 1, 0]);
    }
    assert_eq!(reports[0]["nodes"][0]["hosts"], json!([snowflake::os::host_name()]));
    assert_eq!(reports[2]["duplicate_ids"], made);
    for line in annotated {
        assert_eq!(line["id_decoded"]["time"], line["id_time"]);
    }
}

#[test]
fn reset_cures_a_corrected_clock_with_no_restart() {
    let faked = "echo +1d >clock; FAKETIME_TIMESTAMP_FILE=$prefix/clock FAKETIME_NO_CACHE=1 \
                 FAKETIME_DONT_FAKE_MONOTONIC=1 LD_PRELOAD=$FAKETIME_LIB";
    let edit = "1i env LD_PRELOAD; env FAKETIME_TIMESTAMP_FILE; env FAKETIME_NO_CACHE; \
                env FAKETIME_DONT_FAKE_MONOTONIC;";
    let script = r#"
        get "$url/id?[1-20]" -H 'Connection: close' | tail -n 1 | snowflake parse --json
        echo +0 >next; mv next clock
        echo "\"$(get "$url/id")\""
        snowflake status --json --runtime-dir state
        echo "\"$(snowflake reset --force --runtime-dir state)\""
        until get -f "$url/id" >id; do ((SECONDS < 60)); done
        snowflake parse --json <id
        echo "\"$(snowflake next --node 9 --runtime-dir state --state-dir false 2>&1 >/dev/null)\"""#;
    let [ahead, refusal, status, reset, cured, warning] = &beside_nginx(faked, edit, script)[..] else {
        panic!()
    };
    let text = |value: &Value| value.as_str().unwrap().to_owned();

    assert!(text(refusal).starts_with("clock moved backwards"), "{refusal}");
    assert!(
        status["lead_ms"].as_u64() > Some(86_000_000) && status["errors.clock_backwards"] != 0,
        "{status}"
    );
    let risk: Vec<_> = text(reset).split(' ').filter(|word| word.ends_with('Z')).map(String::from).collect();
    assert!(risk[0] <= text(&cured["time"]) && text(&ahead["time"]) <= risk[1], "{reset}");
    assert!(cured["unix_ms"].as_u64() < Some(snowflake::os::now_ms() + 1000), "{cured}");
    assert_eq!(text(warning).contains("counters of its own"), status["uid"] != snowflake::os::uid());
}
