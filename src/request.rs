//! The rules for a request's ID that every adapter shares.

use crate::Generator;
use crate::host::tally::{Event, Tally};
use crate::log::Level;

/// Counts and logs, at a bounded rate, a request that had to do without an ID.
pub fn report_fallback(generator: Option<&Generator>, cause: &str) {
    let message = format!("a request got nginx's $request_id instead of an ID: {cause}");
    report(generator, Event::Fallback, Level::Error, &message);
}

/// Counts for the whole host, or for this process alone if it has no generator.
fn report(generator: Option<&Generator>, event: Event, level: Level, message: &str) {
    static WITHOUT_GENERATOR: Tally = Tally::new();
    match generator {
        Some(generator) => generator.with_tally(|tally| tally.report(event, level, message)),
        None => WITHOUT_GENERATOR.report(event, level, message),
    }
}
