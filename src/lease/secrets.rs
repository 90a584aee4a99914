//! Passwords, tokens and certificates for a store. Their files are read at each use, so rotating one needs
//! no reload. No message here repeats what a file holds.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::error::{Error, Result, error};

/// Several times the largest bundle of certificates.
const MAX_BYTES: u64 = 4 << 20;

/// A file, and the option that names it.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedFile {
    pub option: &'static str,
    pub path: PathBuf,
}

impl NamedFile {
    /// The text, without the byte order mark and the blank space that editors leave around it.
    pub fn text(&self) -> Result<String> {
        let text = read(&self.path).map_err(|cause| match cause.kind() {
            io::ErrorKind::PermissionDenied => self.unusable("the workers' user may not read it"),
            _ => self.unusable(cause),
        })?;
        Ok(text.trim_start_matches('\u{feff}').trim().into())
    }

    /// The certificates of a PEM file: at least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let text = self.text()?;
        match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<std::result::Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err(self.unusable("it must hold certificates in PEM form")),
        }
    }

    /// The error for a file that is of no use.
    pub fn unusable(&self, cause: impl std::fmt::Display) -> Error {
        error!(NotReady, "cannot use {} {}: {cause}", self.option, self.path.display())
    }
}

/// The cryptography of every TLS connection.
#[allow(deprecated)] // It has no post-quantum key exchange, but it is small and builds wherever a C compiler does.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read(path: &Path) -> io::Result<String> {
    // Without the flag, a FIFO would block the thread for ever.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let text = io::read_to_string(file.take(MAX_BYTES))?;
    if text.len() as u64 == MAX_BYTES {
        return Err(io::Error::other("it is 4 MiB or larger"));
    }
    Ok(text)
}
