//! Which lines `audit` takes for one host.

use serde_json::json;

use crate::audit::{audit, combined_line, json_line, quick};
use crate::audit_shapes::two_hosts;
use crate::{NOON, id, run};

/// The lines of [`two_hosts`] as two logs, one for each host.
fn apart(log: &str) -> [String; 2] {
    [0, 1].map(|host| log.split_inclusive('\n').skip(host).step_by(2).collect())
}

#[test]
fn virtual_hosts_are_one_machine() {
    for [a, b] in [["api.example.com", "shop.example.com"], ["203.0.113.5", "example.com"], ["intranet", "_"]]
    {
        let site = |host: &str| if host == "gw-a" { a } else { b };
        for log in [
            two_hosts(|host, id, ms| json_line(id, "made", site(host), ms, 0)),
            two_hosts(|host, id, _| json!({ "id": id, "host": site(host) }).to_string()),
            two_hosts(|host, id, ms| format!("{} {}", site(host), combined_line(id, ms))),
            two_hosts(|host, id, ms| combined_line(format!("{id} host={}", site(host)), ms)),
        ] {
            let ran = run("audit --json", &log);
            assert_eq!((ran.code, &ran.json()["host_count"]), (0, &json!(1)), "{log}");
        }
    }
}

#[test]
fn outside_our_format_any_plain_word_of_a_public_domain_is_a_virtual_host() {
    for (a, b, hosts) in [
        ("jobs.example.com", "b.example.com", 1),
        ("x.corp:443", "y.corp:80", 1),
        ("gw1.example.com", "gw2.example.com", 2),
    ] {
        let name = |host: &str| if host == "gw-a" { a } else { b };
        let nested =
            two_hosts(|host, id, _| json!({ "jsonPayload": { "rid": id, "host": name(host) } }).to_string());
        assert_eq!(run("audit --json --id-field rid", nested).json()["host_count"], hosts, "{a}");
        let combined = two_hosts(|host, id, ms| format!("{} {}", name(host), combined_line(id, ms)));
        assert_eq!(run("audit --json", combined).json()["host_count"], hosts, "{a}");
    }
}

#[test]
fn a_virtual_host_does_not_join_two_machines() {
    for site in ["www.example.com", "localhost"] {
        let log = two_hosts(|_, id, ms| json_line(id, "made", site, ms, 0));
        let [a, b] = apart(&log);
        assert_eq!(audit(&a, &b, 1)["shared_nodes"][0]["hosts"], json!(["a", "b"]));
    }
    let through_syslog = two_hosts(|host, id, ms| {
        format!("Mar  1 12:00:00 {host} nginx: {}", json_line(id, "made", "www.example.com", ms, 0))
    });
    assert_eq!(audit(&through_syslog, "", 1)["shared_nodes"][0]["hosts"], json!(["gw-a", "gw-b"]));
}

#[test]
fn a_name_that_two_machines_may_have_does_not_join_their_files() {
    for prefix in ["orders", "nginx-1  |", "Mar  1 12:00:00 localhost nginx:"] {
        let [a, b] = apart(&two_hosts(|_, id, ms| format!("{prefix} {}", combined_line(id, ms))));
        assert_eq!(audit(&a, &b, 1)["shared_node_count"], 1, "{prefix}");
    }
}

#[test]
fn a_machine_is_one_host_in_all_its_files() {
    audit(&quick("gw-a", &[0, 1000]), &quick("gw-a", &[500, 1500]), 0);
    let [a, b] =
        apart(&two_hosts(|_, id, ms| format!("Mar  1 12:00:00 gw-a nginx: {}", combined_line(id, ms))));
    audit(&a, &b, 0);
}

#[test]
fn a_hostname_settles_what_a_dotted_host_is() {
    let line = |id: u64, host: &str, hostname: &str| {
        json!({ "id": id, "host": host, "hostname": hostname }).to_string()
    };
    audit(&two_hosts(|host, id, _| line(id, &format!("{host}.example.com"), "box")), "", 0);
    audit(&two_hosts(|host, id, _| line(id, "a.example.com", host)), "", 1);
    // Here a shipper has added the name of the node that both pods run on.
    audit(&two_hosts(|host, id, _| line(id, host, "node")), "", 1);
}

#[test]
fn a_name_that_may_be_either_counts_as_a_machine_until_the_user_says() {
    let log = two_hosts(|host, id, ms| json_line(id, "made", &format!("{host}.example.com"), ms, 0));
    run("audit", &log).assert(1, "gw-a.example.com is taken for a machine");
    run("audit --host-per-file", &log).assert(0, "");

    let log = log.replace("gw-a", "api").replace("gw-b", "shop");
    run("audit", &log).assert(0, "api.example.com is taken for a virtual host");
    run("audit --host-field host", &log).assert(1, "");
}

#[test]
fn containers_are_told_apart_by_their_machine_their_id_or_their_namespace() {
    let same_name = two_hosts(|host, id, ms| {
        format!("Mar  1 12:00:00 {host} nginx: {}", json_line(id, "made", "gateway", ms, 0))
    });
    assert_eq!(
        audit(&same_name, "", 1)["shared_nodes"][0]["hosts"],
        json!(["gateway (gw-a)", "gateway (gw-b)"])
    );

    let same_machine = two_hosts(|host, id, ms| {
        format!("Mar  1 12:00:00 node 0123456789a{}[812]: {}", &host[3..], combined_line(id, ms))
    });
    assert_eq!(audit(&same_machine, "", 1)["shared_node_count"], 1);

    let same_pod_name = two_hosts(|host, id, ms| {
        let kubernetes = json!({ "pod_name": "gateway-0", "namespace_name": host });
        json!({ "log": json_line(id, "made", "gateway-0", ms, 0), "kubernetes": kubernetes }).to_string()
    });
    assert_eq!(audit(&same_pod_name, "", 1)["shared_node_count"], 1);
}

#[test]
fn a_client_cannot_name_the_host() {
    let line = |ms, user| {
        let time = "[01/Mar/2025:12:00:00 +0000]";
        format!("192.0.2.1 - {user} {time} \"GET /\" 200 5 \"host={user}\" \"x\" {}\n", id(NOON + ms, 1, 0))
    };
    let log = [line(0, "gw-a nginx: hostname=a"), line(1, "gw-b nginx: hostname=b"), line(2, "-")].concat();
    assert_eq!(audit(&log, "", 0)["host_count"], 1);
}
