//! What a line calls its host.

use std::hash::{Hash, Hasher};

/// The names that a line has for where it was written. Each is empty if there is none.
#[derive(Clone, Default, Eq)]
pub struct HostNames {
    /// Certainly a machine, a container or a pod.
    pub sender: Vec<u8>,
    /// A name that may be a machine's, or a virtual host's.
    pub claimed: Vec<u8>,
    /// Whether `claimed` is from our own format, where it names the same machine in every file.
    pub is_our_format: bool,
}

impl HostNames {
    /// Empties the names, and keeps their memory.
    pub fn clear(&mut self) {
        self.sender.clear();
        self.claimed.clear();
        self.is_our_format = false;
    }

    /// As `clone`, but into this one's memory.
    pub fn copy_from(&mut self, other: &Self) {
        self.sender.clone_from(&other.sender);
        self.claimed.clone_from(&other.claimed);
        self.is_our_format = other.is_our_format;
    }
}

// The derived comparison hands an empty vector's dangling pointer to `memcmp`, which on processors with
// AVX-512 takes longer than all the rest of a line's work.
impl PartialEq for HostNames {
    fn eq(&self, other: &Self) -> bool {
        let same = |a: &[u8], b: &[u8]| if a.is_empty() { b.is_empty() } else { a == b };
        same(&self.sender, &other.sender)
            && same(&self.claimed, &other.claimed)
            && self.is_our_format == other.is_our_format
    }
}

impl Hash for HostNames {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.sender);
        hasher.write(&self.claimed);
    }
}
