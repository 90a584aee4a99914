//! The words that syslog, the journal, Kubernetes and Docker's tools put before a line.

use super::{HostNames, is_given, replace};

/// A line of a Kubernetes node's log files, which split long lines into pieces.
pub struct CriPiece<'a> {
    pub text: &'a [u8],
    pub is_last: bool,
}

/// Reads `TIME stdout F TEXT`, where a `P` for the `F` says that more follows.
pub fn cri_piece(line: &[u8]) -> Option<CriPiece<'_>> {
    let [_, _, _, _, b'-', ..] = line else { return None };
    let after_time = &line[memchr::memchr(b' ', line)?..];
    match after_time.strip_prefix(b" stdout ").or_else(|| after_time.strip_prefix(b" stderr "))? {
        [b'F', b' ', text @ ..] => Some(CriPiece { text, is_last: true }),
        [b'P', b' ', text @ ..] => {
            Some(CriPiece { text: text.strip_suffix(b"\n").unwrap_or(text), is_last: false })
        }
        _ => None,
    }
}

/// Puts the host that `prefix` names into `names`. None if the host is known to be on another line.
pub fn read_names(prefix: &[u8], names: &mut HostNames) -> Option<()> {
    // `journalctl -o export` and `-o verbose` give each field a line.
    if prefix.trim_ascii_start().starts_with(b"MESSAGE=") {
        return None;
    }
    let mut words = prefix.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let mut previous: &[u8] = b"";
    // Names that no known prefix explains, such as the pod before a line from `stern`.
    let mut unexplained = Vec::new();
    while let Some(word) = words.next() {
        if matches!(word, [b'<', .., b'>', b'1']) {
            // RFC 5424: "<190>1 TIME HOST PROGRAM ..."
            set_syslog_sender(words.nth(1)?, words.next()?, names);
            return Some(());
        }
        if let Some(pod) = word.strip_prefix(b"[pod/") {
            // kubectl logs --prefix: "[pod/POD/CONTAINER] "
            replace(&mut names.sender, pod.split(|&byte| byte == b'/').next()?);
            return Some(());
        }
        if word == b"|" && is_name(previous) {
            // docker compose logs: "CONTAINER  | ". Another machine's container may have the same name.
            replace(&mut names.claimed, previous);
            return Some(());
        }
        if word.ends_with(b":") && !word.ends_with(b"::") && is_syslog_host(previous) {
            // Older syslog, and the journal: "TIME HOST PROGRAM[PID]: "
            set_syslog_sender(previous, word, names);
            return Some(());
        }
        if let Some(name) = unexplained_name(word) {
            if !unexplained.is_empty() {
                unexplained.push(b' ');
            }
            unexplained.extend_from_slice(name);
        }
        previous = word;
    }
    if !unexplained.is_empty() {
        names.claimed = unexplained;
    }
    Some(())
}

fn set_syslog_sender(host: &[u8], tag: &[u8], names: &mut HostNames) {
    if !is_given(host) {
        return;
    }
    replace(&mut names.sender, host);
    // Docker gives a container's ID as the program.
    let program = tag.split(|byte| matches!(byte, b'[' | b':')).next().unwrap_or(tag);
    let program = program.strip_prefix(b"docker/").unwrap_or(program);
    if is_container_id(program) {
        names.sender.push(b'/');
        names.sender.extend_from_slice(program);
    }
}

/// A relay gives the sender's address if it has no name.
fn is_syslog_host(word: &[u8]) -> bool {
    is_name(word) || is_container_id(word) || is_address(word)
}

/// Whether `word` is an IP address.
pub fn is_address(word: &[u8]) -> bool {
    let is_ipv6 = || str::from_utf8(word).is_ok_and(|word| word.parse::<std::net::Ipv6Addr>().is_ok());
    if word.contains(&b':') {
        is_ipv6()
    } else {
        looks_like_ipv4(word) && word.iter().filter(|&&byte| byte == b'.').count() == 3
    }
}

/// Whether `word` has the length and the symbols of an IPv4 address.
#[inline(always)]
pub fn looks_like_ipv4(word: &[u8]) -> bool {
    word.len() <= "255.255.255.255".len() && word.iter().all(|byte| matches!(byte, b'.'..=b'9'))
}

fn is_container_id(word: &[u8]) -> bool {
    word.len() == 12 && word.iter().all(u8::is_ascii_hexdigit)
}

/// Whether `word` could name a host, and is no number, time or random ID.
fn is_name(word: &[u8]) -> bool {
    let is_name_symbol =
        |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b'/');
    let is_random = word.len() >= 16 && word.iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b'-');
    word.iter().any(u8::is_ascii_alphabetic) && word.iter().all(is_name_symbol) && !is_random
}

/// The name in a word such as `gw-a`, `[gw-a]`, `example.com:443`, or grep's `gw-a/access.log:192.0.2.1`.
fn unexplained_name(word: &[u8]) -> Option<&[u8]> {
    const NO_HOSTS: [&[u8]; 24] = [
        b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec",
        b"Mon", b"Tue", b"Wed", b"Thu", b"Fri", b"Sat", b"Sun", b"http", b"https", b"stdout", b"stderr",
        b"unknown",
    ];
    let word = match word {
        [b'[', inner @ .., b']'] | [b'"', inner @ .., b'"'] => inner,
        _ => word,
    };
    let name = word.split(|&byte| byte == b':').next()?;
    // Time zones, methods, cache results, log levels, base32 IDs and the T of a time are in capitals.
    let could_be_host = name.iter().any(u8::is_ascii_lowercase)
        && is_name(name)
        && !NO_HOSTS.contains(&name)
        && !name.starts_with(b"TLSv")
        && super::Source::read(name).is_none()
        && !is_address(word.strip_suffix(b",").unwrap_or(word));
    // nginx's usual name for a default server.
    let is_default_server = name == b"_";
    let has_port = word[name.len()..]
        .strip_prefix(b":")
        .is_some_and(|port| !port.is_empty() && port.iter().all(u8::is_ascii_digit));
    (could_be_host || is_default_server).then_some(if has_port { word } else { name })
}
