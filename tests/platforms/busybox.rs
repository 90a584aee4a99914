//! Installing where, as on Alpine, the shell and every other tool is BusyBox.

use std::process::Command;

use crate::rig::{assert_has, run, tool_setting};
use crate::tarball::Tarball;

pub fn busybox_alone_installs_and_removes_it(tarball: &Tarball) {
    let (tools, stage) = (tarball.folder("tools"), tarball.folder("stage"));
    let busybox = format!("{}/systems/{}/bin/busybox", tool_setting("DEPS"), tarball.target);
    run(Command::new(busybox).args(["--install", "-s", &tools]));
    let install = |arguments: &[&str]| {
        let mut shell = Command::new(format!("{tools}/sh"));
        shell.arg(tarball.path("tools/install.sh")).args(arguments).current_dir(&tools);
        run(shell.env_clear().env("PATH", &tools).env("DESTDIR", "../stage"))
    };
    let files = || run(Command::new("find").args([&stage, "-type", "f"]));

    install(&[]);
    assert_has(&files(), "/usr/local/lib/lua/5.1/libsnowflake.so\n");
    assert_has(&files(), "/usr/local/share/lua/5.1/snowflake/request.lua\n");
    assert_has(
        &run(tarball.snowflake(format!("{stage}/usr/local/bin/snowflake")).arg("--version")),
        "snowflake",
    );

    install(&["uninstall"]);
    assert_eq!(files(), "");
}
