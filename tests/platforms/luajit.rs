//! LuaJIT and nginx for another target, on the files of that target's tarball.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use crate::rig::checker::node;
use crate::rig::nginx::Nginx;
use crate::rig::{TOP, files_below, read, run, tool_setting, wait_until};
use crate::tarball::Tarball;
use crate::text::assert_matches;

/// Where `tools/deps.sh` has put the target's programs.
fn debian(tarball: &Tarball) -> PathBuf {
    format!("{}/systems/{}", tool_setting("DEPS"), tarball.target).into()
}

pub fn the_behaviour_suite_passes(tarball: &Tarball) {
    let lua_path = [tarball.path("lua/?.lua"), debian(tarball).join("lualib/?.lua")];
    let files = files_below("t/behaviour", "lua");
    assert!(!files.is_empty());
    for (index, file) in files.iter().enumerate() {
        let mut luajit = tarball.command(debian(tarball).join("usr/bin/luajit"));
        luajit.args(["t/lib/suite.lua", file, &tarball.folder(&index.to_string())]).current_dir(TOP);
        luajit.env("LUA_PATH", lua_path.each_ref().map(|path| path.display().to_string()).join(";"));
        luajit.env("LUA_CPATH", tarball.path("target/release/?.so"));
        // The suite's status says whether a test failed, and its last line how many ran.
        assert_matches(&run(&mut luajit), r"^1\.\.[1-9]");
    }
}

pub fn the_example_gateway_gives_request_ids(tarball: &Tarball) {
    let mut gateway = Nginx::with_conf(&read(tarball.path("nginx-conf/nginx.conf")));
    gateway.stage(tarball.path(""));
    run(Command::new("cp").arg("-R").arg(debian(tarball).join("lualib")).arg(gateway.path("")));
    let path = format!("{}:{}", debian(tarball).join("bin").display(), tool_setting("PATH"));
    gateway.env = vec![("PATH", path), ("MACHINE_ID", "0".into())];
    // Under qemu the workers have no titles, so only their answers tell that they are up.
    gateway.launch();

    let (mut ids, mut nodes) = (BTreeSet::new(), BTreeSet::new());
    wait_until("all four workers", || {
        let response = gateway.get("/", &[("X-Request-Id", "forged")]);
        let text = response.header("X-Request-Id");
        assert_eq!(response.body, format!("upstream saw {text}\n"));
        let id = text.parse().unwrap();
        assert!(ids.insert(id), "{id} came twice");
        assert_eq!(gateway.logged(text)["id_node"], node(id).to_string());
        nodes.insert(node(id));
        nodes.len() == 4
    });
    assert_eq!(gateway.log(), "");
}
