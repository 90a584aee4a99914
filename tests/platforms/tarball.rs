//! A tarball of `make dist TARGET=…`, unpacked outside the checkout, and C programs that run on its target.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use crate::rig::system::System;
use crate::rig::{TOP, chmod, run, scratch, tool_setting};

pub struct Tarball {
    pub target: &'static str,
    pub system: System,
    name: String,
    dir: tempfile::TempDir,
}

impl Tarball {
    /// Fails unless it matches its checksum.
    pub fn unpack(target: &'static str) -> Self {
        let (name, dir) = (format!("snowflake-{}-{target}", env!("CARGO_PKG_VERSION")), scratch());
        let script = r#"sha256sum -c "$0.tar.gz.sha256"; tar -xzf "$0.tar.gz" -C "$1""#;
        let dist = format!("{TOP}/target/dist");
        run(Command::new("sh").args(["-ec", script, &name]).arg(dir.path()).current_dir(dist));
        Self { target, system: System::new(), name, dir }
    }

    /// A path in the unpacked tarball.
    pub fn path(&self, path: &str) -> PathBuf {
        self.dir.path().join(&self.name).join(path)
    }

    /// Makes a folder that every user can write.
    pub fn folder(&self, name: &str) -> String {
        let folder = self.dir.path().join(name);
        std::fs::create_dir(&folder).unwrap();
        chmod(&folder, 0o1777);
        folder.display().to_string()
    }

    /// Runs a program of the target with the target's C library, and under qemu if it is for aarch64.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.system.command(format!("on-{}", self.target));
        command.arg(program);
        command
    }

    /// Runs a `snowflake` command of the target.
    pub fn snowflake(&self, program: impl AsRef<OsStr>) -> Command {
        // For musl it is linked statically, so it takes no loader.
        match self.target {
            "x86_64-unknown-linux-musl" => self.system.command(program),
            "aarch64-unknown-linux-musl" => {
                let mut qemu = self.system.command("qemu-aarch64-static");
                qemu.arg(program);
                qemu
            }
            _ => self.command(program),
        }
    }

    /// Compiles a C program of the checkout so that it gets the library by `dlopen`, as LuaJIT does.
    pub fn compile(&self, source: &str) -> Program<'_> {
        let (loader, plugin) = (self.dir.path().join("loader"), self.dir.path().join("program.so"));
        let library = self.path("target/release").display().to_string();
        run(self.compiler().args(["tests/platforms/loader.c", "-dynamic", "-ldl", "-o"]).arg(&loader));
        run(self
            .compiler()
            .args([source, "-shared", "-fPIC", "-pthread", "-lsnowflake"])
            .args([format!("-L{library}"), format!("-Wl,-rpath,{library}")])
            .arg("-I")
            .arg(self.path("include"))
            .arg("-o")
            .arg(&plugin));
        Program { tarball: self, loader, plugin }
    }

    fn compiler(&self) -> Command {
        let deps = tool_setting("DEPS");
        let target = self.target.replace("-unknown", "").replace("-gnu", "-gnu.2.17");
        let mut zig = Command::new(format!("{deps}/cross/bin/zig"));
        // The programs check with `assert`, which Zig turns off when it optimizes.
        zig.args(["cc", "-target", &target, "-O2", "-UNDEBUG"]);
        zig.env("ZIG_GLOBAL_CACHE_DIR", format!("{deps}/cache/zig")).current_dir(TOP);
        zig
    }
}

/// See [`Tarball::compile`].
pub struct Program<'a> {
    tarball: &'a Tarball,
    loader: PathBuf,
    plugin: PathBuf,
}

impl Program<'_> {
    pub fn command(&self) -> Command {
        let mut command = self.tarball.command(&self.loader);
        command.arg(&self.plugin);
        command
    }
}
