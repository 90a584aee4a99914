//! The released build, for tests that run it beside this one.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use super::{TOP, run};

/// A built checkout of the release, for [`Nginx::stage`](super::nginx::Nginx::stage). None in a clone that
/// lacks its commit, where tests go by the files that the release once wrote.
pub fn build() -> Option<&'static PathBuf> {
    static BUILD: OnceLock<Option<PathBuf>> = OnceLock::new();
    let build = || {
        let folder = run(&mut Command::new(format!("{TOP}/tools/release.sh")));
        folder.lines().next().map(PathBuf::from)
    };
    BUILD.get_or_init(build).as_ref()
}
