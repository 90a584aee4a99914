//! From options to a generator's settings.

use std::path::{Path, PathBuf};

use crate::error::{Result, ensure, error};
use crate::host::{self, Place};
use crate::id::step::Policy;
use crate::id::{Codec, Layout};
use crate::log::{self, Level};
use crate::options::Options;
use crate::protocol::Issuer;
use crate::{lease, os};

const OPTIONS: &[&str] = &[
    "machine_id",
    "datacenter_id",
    "worker_id",
    "node_id",
    "format",
    "after_id",
    "spread_sequence",
    "now",
    "max_borrow_ms",
    "max_rollback_ms",
    "runtime_dir",
    "state_dir",
];

/// Made by a system-wide install. `/var/tmp` is second best: systemd's `PrivateTmp` wipes it.
const STATE_DIRS: [&str; 2] = ["/var/lib/snowflake", "/var/tmp"];

pub struct Config {
    pub codec: Codec,
    pub issuer: Issuer,
    /// None under an injected clock.
    pub place: Option<Place>,
}

pub fn read(options: &Options) -> Result<Config> {
    options.allow(&[OPTIONS, Layout::OPTIONS, lease::OPTIONS])?;
    let leased = options.has("redis") && !options.has("machine_id");
    let codec =
        Codec::from_options(options, if leased { Layout::FLEET } else { Layout::DEFAULT }, os::now_ms())?;
    let layout = codec.layout;
    ensure!(
        !layout.decodes_only(),
        InvalidArgument,
        "layout {layout} is only for decoding other systems' IDs"
    );

    let borrow_ms = options.number("max_borrow_ms", 0..=60_000)?.unwrap_or(10);
    let rollback_ms = options.number("max_rollback_ms", 0..=86_400_000)?.unwrap_or(10_000);
    let after = options.text("after_id").map(|id| codec.parse(id.as_bytes())).transpose();
    let after = after.map_err(|cause| error!(InvalidArgument, "after_id: {cause}"))?;
    let issuer = Issuer {
        layout,
        policy: Policy { borrow: borrow_ms / layout.tick_ms, rollback: rollback_ms / layout.tick_ms },
        node: read_node(options, &layout)?,
        after: after.map_or(0, |id| layout.span(layout.tick_of(id)).1),
        spread: options.flag("spread_sequence")?.unwrap_or(false),
    };

    if options.choice("now", &[("injected", ())])?.is_some() {
        ensure!(!options.has("redis"), InvalidArgument, "now and redis cannot be used together");
        return Ok(Config { codec, issuer, place: None });
    }
    let state_dir = match options.text("state_dir") {
        // A lease does the mark's work.
        _ if leased => None,
        Some("false") => None,
        Some(dir) => Some(folder("state_dir", dir)?),
        None => Some(STATE_DIRS[usize::from(!Path::new(STATE_DIRS[0]).is_dir())].into()),
    };
    let lease = options
        .has("redis")
        .then(|| lease::Config::read(options, &layout, issuer.node >> layout.worker_bits));
    let place = Place {
        layout,
        name: host::state::name(os::uid(), &layout),
        runtime_dir: folder("runtime_dir", options.text("runtime_dir").unwrap_or(host::RUNTIME_DIR))?,
        state_dir,
        lease: lease.transpose()?,
        borrow_ms,
    };
    Ok(Config { codec, issuer, place: Some(place) })
}

fn folder(name: &str, path: &str) -> Result<PathBuf> {
    let absolute = std::path::absolute(path).ok().filter(|_| !["true", "false"].contains(&path));
    absolute.filter(|path| path.as_os_str().len() < 1024).ok_or_else(|| {
        error!(InvalidArgument, "{name} must be the path of a folder, in fewer than 1024 bytes")
    })
}

/// The node, with 0 for a machine ID that Redis will pick.
fn read_node(options: &Options, layout: &Layout) -> Result<u64> {
    let field = |name, bits: u32| options.number(name, 0..=(1 << bits) - 1);
    if let Some(node) = field("node_id", layout.node_bits())? {
        for other in ["machine_id", "datacenter_id", "worker_id", "redis"] {
            ensure!(
                !options.has(other),
                InvalidArgument,
                "node_id is the whole node, so {other} cannot be set too"
            );
        }
        return Ok(node);
    }

    match (layout.datacenter_bits > 0, options.has("datacenter_id")) {
        (true, false) => {
            return Err(error!(InvalidArgument, "datacenter_id is not set, and the layout has one"));
        }
        (false, true) => {
            return Err(error!(InvalidArgument, "datacenter_id needs a layout with datacenter_bits"));
        }
        _ => {}
    }
    let datacenter = field("datacenter_id", layout.datacenter_bits)?.unwrap_or(0);
    let machine = field("machine_id", layout.machine_bits)?;
    ensure!(
        machine.is_some() || options.has("redis") || layout.machine_bits == 0,
        InvalidArgument,
        "machine_id is not set: give each host its own, from 0 to {}, or set redis to lease one. If it comes \
         from os.getenv, name the variable in nginx's env directive",
        (1u64 << layout.machine_bits) - 1
    );

    let (worker, workers) =
        (options.number("worker_id", 0..=u32::MAX.into())?.unwrap_or(0), 1 << layout.worker_bits);
    if worker == workers && workers > 1 {
        let message =
            format!("the layout has {workers} worker IDs, so further workers share them; IDs stay unique");
        log::write(Level::Notice, &message);
    }
    Ok((datacenter << layout.machine_bits | machine.unwrap_or(0)) << layout.worker_bits | (worker % workers))
}
