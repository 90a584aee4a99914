//! Faults that only a program of its own can bring about. Each is a C file in `c/`, which says what it does.

use std::process::Command;

use crate::rig::system::System;
use crate::rig::{TOP, run, scratch};

/// Compiles and runs `c/NAME.c` in an empty folder.
fn passes(name: &str) {
    let (dir, library) = (scratch(), format!("{TOP}/target/release"));
    let compile = |source: &str, output: &str, flags: &[&str]| {
        let mut command = Command::new("cc");
        command.args(["-Wall", "-Werror", "-o", output, &format!("{TOP}/tests/hosts/c/{source}.c")]);
        run(command.args(flags).current_dir(dir.path()));
    };
    let paths = [format!("-I{TOP}/include"), format!("-L{library}"), format!("-Wl,-rpath,{library}")];
    compile(name, "program", &[&paths[0], &paths[1], &paths[2], "-lsnowflake", "-pthread", "-rdynamic"]);
    // Laid out as the kernel lays out its own: headers and code in one segment, with nothing to relocate.
    compile("vdso", "vdso.so", &["-shared", "-fPIC", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro"]);
    assert_eq!(run(System::new().command(dir.path().join("program")).current_dir(dir.path())), "ok\n");
}

#[test]
fn the_fast_path_notices_a_step_of_the_clock_by_itself() {
    passes("coarse_clock");
}

#[test]
fn a_fork_while_another_thread_starts_generators_does_not_hang_the_child() {
    passes("fork");
}

#[test]
fn a_background_thread_that_panics_starts_again() {
    passes("panic");
}

#[test]
fn a_volume_that_forces_the_owner_of_its_files_keeps_the_mark() {
    passes("forced_owner");
}
