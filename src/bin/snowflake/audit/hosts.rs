//! Which lines come from the same host.
//!
//! A line's names cannot settle that at once: `shop` is a machine's name, until `www.example.com` in the same
//! field shows that the field holds virtual hosts. So each set of names in each file gets a number, its
//! *origin*, and origins become hosts when every line has been read.

use std::collections::{HashMap, HashSet};

use fnv::FnvBuildHasher;

use super::line::HostNames;
use super::times::Times;
use crate::output::note;

/// The lines of one file that have the same names.
struct Origin {
    file: String,
    names: HostNames,
    times: Times,
}

/// The origins of all the lines so far.
#[derive(Default)]
pub struct Origins {
    all: Vec<Origin>,
    /// The file that is being read, and the number of its first origin.
    file: String,
    first_in_file: usize,
    numbers_in_file: HashMap<HostNames, u32, FnvBuildHasher>,
    /// The senders in this file whose claimed names are virtual hosts.
    virtual_senders: HashSet<Vec<u8>, FnvBuildHasher>,
    /// The first name that showed it.
    first_virtual_name: Option<String>,
    /// The names and the origin of the line before.
    last_names: HostNames,
    last: Option<u32>,
}

impl Origins {
    /// The lines that follow are from the file called `name`.
    pub fn start_file(&mut self, name: &str) {
        name.clone_into(&mut self.file);
        self.first_in_file = self.all.len();
    }

    /// Forgets the claimed names that turned out to be virtual hosts, and says so.
    pub fn finish_file(&mut self) {
        for origin in &mut self.all[self.first_in_file..] {
            if self.virtual_senders.contains(&origin.names.sender) {
                origin.names.claimed.clear();
            }
        }
        if let Some(name) = self.first_virtual_name.take() {
            note!(
                "{}: {name} is taken for a virtual host, and such names are ignored; if they are machines, name \
                 their field with --host-field",
                self.file
            );
        }
        self.numbers_in_file.clear();
        self.virtual_senders.clear();
        self.last = None;
    }

    /// The number of the origin with these names.
    #[inline]
    pub fn number(&mut self, names: &HostNames) -> u32 {
        // Comparing with the last line's names is much cheaper than hashing.
        if let Some(last) = self.last
            && self.last_names == *names
        {
            return last;
        }
        self.last_names.copy_from(names);
        let number = self.look_up(names);
        *self.last.insert(number)
    }

    /// What an origin's lines have said about time so far.
    pub fn times(&mut self, origin: u32) -> &mut Times {
        &mut self.all[origin as usize].times
    }

    fn look_up(&mut self, names: &HostNames) -> u32 {
        if let Some(&number) = self.numbers_in_file.get(names) {
            return number;
        }
        if !names.claimed.is_empty() {
            let claimed = String::from_utf8_lossy(&names.claimed);
            if !self.virtual_senders.contains(&names.sender) && is_virtual_host(&claimed, names.is_our_format)
            {
                self.virtual_senders.insert(names.sender.clone());
                self.first_virtual_name.get_or_insert_with(|| claimed.into_owned());
            }
            // Clients choose virtual host names, so there may be any number of them.
            if self.virtual_senders.contains(&names.sender) {
                return self.look_up(&HostNames { sender: names.sender.clone(), ..HostNames::default() });
            }
        }
        let number = self.all.len() as u32;
        self.all.push(Origin { file: self.file.clone(), names: names.clone(), times: Times::NONE });
        self.numbers_in_file.insert(names.clone(), number);
        number
    }

    /// Joins the origins that are one host.
    pub fn into_hosts(self) -> Hosts {
        let mut hosts = Hosts::default();
        let mut numbers = HashMap::new();
        for origin in &self.all {
            let identity = Identity::of(origin);
            let number = *numbers.entry(identity.clone()).or_insert_with(|| {
                hosts.all.push(Host { name: identity.short_name().to_owned(), identity, times: Times::NONE });
                hosts.all.len() - 1
            });
            hosts.all[number].times.merge(&origin.times);
            hosts.of_origin.push(number as u32);
        }
        hosts.tell_namesakes_apart();
        hosts
    }
}

/// Whether a name is one that clients ask for, and not a machine's. Our format has `$hostname` unless someone
/// changed it, so there only the plainest cases count. Most other formats have `$host`.
fn is_virtual_host(name: &str, is_our_format: bool) -> bool {
    const SERVICES: [&str; 20] = [
        "www", "api", "app", "apps", "shop", "store", "admin", "auth", "login", "account", "static",
        "assets", "cdn", "img", "images", "media", "blog", "docs", "m", "portal",
    ];
    const PUBLIC_SUFFIXES: [&str; 7] = ["com", "org", "net", "io", "dev", "app", "co"];
    let name = name.to_ascii_lowercase();
    let labels: Vec<_> = name.split('.').collect();
    let has_port = name.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    has_port
        || match labels[..] {
            ["_"] | ["localhost", ..] => true,
            [_, suffix] if PUBLIC_SUFFIXES.contains(&suffix) => true,
            [first, _, ..] if SERVICES.contains(&first) => true,
            // The machines of a fleet are numbered or lettered: gw1, gw-a.
            [first, .., suffix] => {
                !is_our_format
                    && PUBLIC_SUFFIXES.contains(&suffix)
                    && first.bytes().all(|byte| byte.is_ascii_alphabetic())
            }
            _ => false,
        }
}

/// What tells one host from another.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity {
    /// A name that means the same in every file.
    Named(String),
    /// A claimed name and another for its sender, such as a container's and its machine's.
    Within { claimed: String, sender: String },
    /// A file whose lines name no host for certain. `claimed` may be empty.
    File { claimed: String, file: String },
}

impl Identity {
    fn of(origin: &Origin) -> Self {
        let mut sender = String::from_utf8_lossy(&origin.names.sender).into_owned();
        if sender.split('.').next() == Some("localhost") {
            sender.clear();
        }
        let claimed = String::from_utf8_lossy(&origin.names.claimed).into_owned();
        if sender.is_empty() {
            if origin.names.is_our_format && !claimed.is_empty() {
                Self::Named(claimed)
            } else {
                Self::File { claimed, file: origin.file.clone() }
            }
        } else if claimed.is_empty() || claimed == sender {
            Self::Named(sender)
        } else {
            Self::Within { claimed, sender }
        }
    }

    fn short_name(&self) -> &str {
        match self {
            Self::File { claimed, file } if claimed.is_empty() => file,
            Self::Named(name) | Self::Within { claimed: name, .. } | Self::File { claimed: name, .. } => name,
        }
    }
}

/// A machine, container or pod that made IDs.
pub struct Host {
    pub name: String,
    pub times: Times,
    identity: Identity,
}

impl Host {
    /// Whether these are one host's log before and after a rotation. Requests that span it mix their IDs.
    pub fn is_rotation_of(&self, other: &Self) -> bool {
        let (Identity::File { claimed, .. }, Identity::File { claimed: other_claimed, .. }) =
            (&self.identity, &other.identity)
        else {
            return false;
        };
        claimed == other_claimed
            && (self.times.is_followed_by(&other.times) || other.times.is_followed_by(&self.times))
    }

    /// Whether the name is from a field that might hold virtual hosts after all.
    pub fn has_doubtful_name(&self) -> bool {
        match &self.identity {
            Identity::File { claimed, .. } => !claimed.is_empty(),
            Identity::Named(name) | Identity::Within { claimed: name, .. } => name.contains('.'),
        }
    }
}

/// Every host, by its number.
#[derive(Default)]
pub struct Hosts {
    pub all: Vec<Host>,
    /// The host of each origin.
    pub of_origin: Vec<u32>,
}

impl Hosts {
    fn tell_namesakes_apart(&mut self) {
        let mut uses: HashMap<String, usize> = HashMap::new();
        for host in &self.all {
            *uses.entry(host.name.clone()).or_default() += 1;
        }
        for host in self.all.iter_mut().filter(|host| uses[&host.name] > 1) {
            if let Identity::Within { sender: place, .. } | Identity::File { file: place, .. } =
                &host.identity
            {
                host.name = format!("{} ({place})", host.name);
            }
        }
    }
}
