//! A machine ID from a host name such as a StatefulSet gives its pods.

use super::text::unwrap;
use crate::error::{Result, error, quote};

/// 3 for `gateway-3`. Refuses names whose last number other hosts may share.
pub fn ordinal(host_name: &str) -> Result<u32> {
    let name = str::from_utf8(unwrap(host_name.as_bytes())).unwrap_or(host_name);
    let words: Vec<_> = name.split('.').next().unwrap_or(name).split('-').collect();
    let is_number = |word: &&&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
    let numbers = words.iter().rev().take_while(is_number).count();
    let last = words[words.len() - 1];
    let reason = match last.parse() {
        _ if numbers >= 4 || numbers == words.len() => "looks like an address",
        // Deployments and DaemonSets end a pod's name with five random characters, at times all digits.
        _ if last.len() >= 5 && words.len() > 1 && numbers > 0 => {
            "ends in a random suffix, as a Deployment's pods do"
        }
        Ok(ordinal) if numbers > 0 => return Ok(ordinal),
        _ => "does not end in a dash and a number",
    };
    Err(error!(
        InvalidArgument,
        "host name {} has no ordinal: it {reason}. Use a StatefulSet, or set machine_id by hand, or lease one with kubernetes = true",
        quote(name)
    ))
}
