//! The mark: a time on disk that is ahead of every ID, so that the next boot can start above it.
//!
//! The file has several records, a sector each, and the mark is the highest. A writer locks and replaces a
//! low one. So a write that is cut short spoils nothing, and a writer that is stopped blocks nobody.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{file, lock};
use crate::error::{Error, Result, error};
use crate::os;

const RECORDS: usize = 8;
const SECTOR: usize = 512;
const PREFIX: &str = "snowflake mark ";
const VERSION: u32 = 1;

pub struct Mark<'a> {
    file: File,
    path: &'a Path,
}

pub fn path(state_dir: &Path, name: &str) -> PathBuf {
    state_dir.join(format!("{name}.mark"))
}

fn record(ms: u64) -> Vec<u8> {
    let text = format!("{PREFIX}{VERSION} {ms}");
    format!("{:1$}\n", format!("{text} {:016x}", os::hash(&text)), SECTOR - 1).into_bytes()
}

/// The time in a record, or None if it is spoilt.
fn read_record(bytes: &[u8]) -> io::Result<Option<u64>> {
    let mut words =
        str::from_utf8(bytes).ok().and_then(|text| text.strip_prefix(PREFIX)).unwrap_or("").split(' ');
    match (words.next().and_then(|version| version.parse().ok()), words.next()) {
        (Some(VERSION), Some(ms)) => Ok(ms.parse().ok().filter(|&ms| record(ms) == bytes)),
        (Some(version), _) if version > VERSION => Err(io::Error::other(format!(
            "it has format {version}, from a newer snowflake; upgrade this one"
        ))),
        _ => Ok(None),
    }
}

fn unusable(path: &Path, cause: io::Error) -> Error {
    error!(
        StateDirUnusable,
        "cannot keep the mark in {}: {cause}. Mend that, or set state_dir to a folder that user {} can write \
         (state_dir = false does without)",
        path.display(),
        os::uid()
    )
}

impl<'a> Mark<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let file = file::open_or_create(path, || record(0).repeat(RECORDS)).map_err(|e| unusable(path, e))?;
        Ok(Self { file, path })
    }

    fn records(&self) -> io::Result<Vec<Option<u64>>> {
        let mut bytes = [0; RECORDS * SECTOR];
        let length = self.file.read_at(&mut bytes, 0)?;
        let records: Vec<_> = bytes.chunks(SECTOR).map(read_record).collect::<io::Result<_>>()?;
        // A crash spoils only the records being written. Anything worse may have taken the highest.
        if length < bytes.len() || records.iter().flatten().count() <= RECORDS / 2 {
            return Err(io::Error::other(
                "it is damaged; check that the clock is right, then delete the file",
            ));
        }
        Ok(records)
    }

    pub fn read(&self) -> Result<u64> {
        let records = self.records().map_err(|cause| unusable(self.path, cause))?;
        Ok(records.into_iter().flatten().max().unwrap_or(0))
    }

    /// Records `ms`. A higher mark stays.
    pub fn write(&self, ms: u64) -> Result<()> {
        let write = || {
            let (records, mut order) = (self.records()?, Vec::from_iter(0..RECORDS));
            order.sort_by_key(|&index| records[index]);
            let free = order[..RECORDS - 1].iter().find(|&&index| lock::take(&self.file, index));
            let &index = free.ok_or_else(|| io::Error::other("no record of it can be locked"))?;
            let highest = self.records()?[index].unwrap_or(0).max(ms);
            self.file.write_all_at(&record(highest), (index * SECTOR) as u64)?;
            lock::free(&self.file, index);
            Ok(())
        };
        write().map_err(|cause| unusable(self.path, cause))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|cause| unusable(self.path, cause))
    }
}
