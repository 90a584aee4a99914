//! The request specs, on the nginx and ngx_lua of the Debian release that is to come.

use std::process::Command;

use crate::rig::{TOP, assert_has, attempt, run, tool_setting};
use crate::text::find;

#[test]
fn the_request_specs_pass() {
    // It is laid out as DEPS is, so the specs take nginx and its Lua libraries from there.
    let system = format!("{}/systems/newest", tool_setting("DEPS"));
    let shell = |line: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(TOP).env("DEPS", &system).env_remove("OPENRESTY_IN_USE");
        command.env("PATH", format!("{system}/bin:{}", tool_setting("PATH")));
        command
    };

    let version = attempt(&mut shell("t/lib/nginx.sh -v")).err;
    assert!(find(&version, r"nginx/1\.(\d+)").parse::<u32>().unwrap() >= 30, "{version}");
    assert_has(&run(&mut shell("prove -j2 t/request*.t")), "All tests successful");
}
