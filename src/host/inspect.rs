//! Looking at a host's state from outside, for `snowflake status` and `snowflake reset`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use super::state::{self, State};
use super::{file, mark};
use crate::error::{Result, error};
use crate::id::Layout;
use crate::os;
use crate::stats::Stats;

/// One user's state file for one ID space.
pub struct Found {
    pub path: PathBuf,
    pub uid: u32,
    /// The file does not say how its node is split, so this has it all as machine bits.
    pub layout: Layout,
}

/// The state files in `runtime_dir` that this user may open: all of them, for root.
pub fn find(runtime_dir: &Path) -> Result<Vec<Found>> {
    let entries = runtime_dir.read_dir().map_err(|cause| state::unusable(runtime_dir, cause))?;
    let mut found: Vec<_> = entries.filter_map(|entry| Found::named(entry.ok()?.path())).collect();
    found.retain(|found| [0, found.uid].contains(&os::uid()));
    found.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(found)
}

impl Found {
    fn named(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_str()?.strip_prefix("snowflake-")?.strip_suffix(".state")?;
        let (uid, space) = name.split_once('-')?;
        let (uid, layout) = (uid.parse().ok()?, Layout::from_space(space)?);
        Some(Self { path, uid, layout })
    }

    fn open(&self) -> Result<State> {
        let stale =
            || io::Error::other("it is damaged or from an earlier boot, and the next start replaces it");
        file::open(&self.path, self.uid)
            .and_then(|file| State::trust(file, &self.path, &self.layout)?.ok_or_else(stale))
            .map_err(|cause| state::unusable(&self.path, cause))
    }

    /// The host's figures, then those of each lease that it has held or asked for.
    pub fn stats(&self) -> Result<(Stats, Vec<Stats>)> {
        let state = self.open()?;
        let used = state.shared().leases.iter().filter(|slot| slot.key.load(SeqCst) != 0);
        Ok((Stats::of_host(&state, &self.layout, os::now_ms()), used.map(Stats::of_lease).collect()))
    }

    /// The span of Unix milliseconds, from now on, that may hold IDs already. A reset puts it at risk.
    pub fn ahead(&self) -> Result<Option<(u64, u64)>> {
        let (now, end) = (os::now_ms(), self.open()?.shared().bounds.seal());
        Ok((end > now).then_some((now, end)))
    }

    /// Forgets the counters and the mark. Running processes start anew from the clock.
    pub fn reset(&self) -> Result<()> {
        let state = self.open()?;
        let dir = state.shared().mark.dir.get();
        if !dir.is_empty() {
            let path = mark::path(Path::new(&dir), &state::name(self.uid, &self.layout));
            // The workers wrote that path and we may be root, so the file must be theirs.
            match file::open(&path, self.uid).and_then(|_| std::fs::remove_file(&path)) {
                Err(cause) if cause.kind() != ErrorKind::NotFound => {
                    return Err(error!(StateDirUnusable, "cannot remove {}: {cause}", path.display()));
                }
                _ => {}
            }
        }
        state.shared().magic.store(0, SeqCst);
        // Running workers replace a void file by themselves, and may have done so already.
        if state.is_at_its_path() {
            let _ = std::fs::remove_file(&self.path);
        }
        Ok(())
    }
}
