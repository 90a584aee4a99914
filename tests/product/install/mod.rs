//! Every way to install, by the shell blocks of docs/install.md.

mod checks;
mod docker;
mod machine;
mod make;
mod packages;

use std::collections::BTreeSet;

use crate::docs::blocks_to_run;

/// The sections of the page whose blocks these tests run.
const SECTIONS: [&str; 7] = [
    "From source",
    "Lua 5.3 and 5.4",
    "Upgrading and removing",
    "Tarballs",
    "LuaRocks",
    "The command alone",
    "C",
];

/// The shell blocks of one section, which must have just that many.
#[track_caller]
fn documented<const N: usize>(section: &str) -> [String; N] {
    assert!(SECTIONS.contains(&section));
    let blocks = blocks_to_run("docs/install.md", "sh").into_iter().filter(|block| block.section == section);
    let texts: Vec<_> = blocks.map(|block| block.text).collect();
    texts.try_into().unwrap_or_else(|texts| panic!("expected {N} blocks under {section:?}: {texts:#?}"))
}

#[test]
fn no_section_has_shell_blocks_that_nothing_runs() {
    let blocks = blocks_to_run("docs/install.md", "sh");
    assert_eq!(BTreeSet::from_iter(blocks.iter().map(|block| block.section.as_str())), SECTIONS.into());
}
