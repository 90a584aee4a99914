//! Regular expressions, for the tests that read pages and output.

use regex_lite::Regex;

/// In `pattern`, `^` and `$` match at each line.
pub fn regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?m){pattern}")).unwrap()
}

pub fn matches(text: &str, pattern: &str) -> bool {
    regex(pattern).is_match(text)
}

#[track_caller]
pub fn assert_matches(text: &str, pattern: &str) {
    assert!(matches(text, pattern), "expected /{pattern}/ in:\n{text}");
}

/// The first group of each match.
pub fn find_all<'a>(text: &'a str, pattern: &str) -> Vec<&'a str> {
    regex(pattern).captures_iter(text).map(|groups| groups.get(1).unwrap().as_str()).collect()
}

/// The first group of the first match.
#[track_caller]
pub fn find<'a>(text: &'a str, pattern: &str) -> &'a str {
    assert_matches(text, pattern);
    find_all(text, pattern)[0]
}

/// Replaces every match. In `replacement`, `${1}` is the first group.
pub fn replace(text: &str, pattern: &str, replacement: &str) -> String {
    regex(pattern).replace_all(text, replacement).into_owned()
}
