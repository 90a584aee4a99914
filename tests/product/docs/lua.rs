//! Runs each page's Lua blocks in order, in one process, on a machine that has only the default folders.

use super::{Block, REDIS_URL, blocks_to_run, pages, side_by_side};
use crate::lua::interpreter;
use crate::rig::redis::Redis;
use crate::rig::system::System;
use crate::rig::{run, scratch, write};

fn run_page(blocks: &[Block], lua: &str) {
    let (system, dir, redis) = (System::new(), scratch(), Redis::started());
    let mut command = interpreter(&system, lua);
    command.arg("tests/product/docs/examples.lua").env("MACHINE_ID", "3").env("REDIS_URL", redis.url());
    for block in blocks {
        block.assert_names_no_other_server();
        let file = dir.path().join(format!("the block at line {}", block.line));
        write(&file, block.text.replace(REDIS_URL, &redis.url()));
        command.arg(file);
    }
    assert_eq!(run(&mut command), format!("{} blocks\n", blocks.len()));
}

#[test]
fn every_block_runs_and_prints_what_the_page_says() {
    let mut by_page: Vec<_> = pages().iter().map(|page| blocks_to_run(page, "lua")).collect();
    by_page.retain(|blocks| !blocks.is_empty());
    for lua in ["luajit", "lua5.4"] {
        side_by_side(
            &by_page,
            |blocks| format!("{} on {lua}", blocks[0].page),
            |blocks| run_page(blocks, lua),
        );
    }
}
