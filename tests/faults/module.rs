//! The native module in the fault run: a host where it gives each request an ID while Lua makes IDs too.
//!
//! The two have a generator each, on the same nodes, and one checker reads the IDs of both.

use std::sync::Arc;

use crate::load::{Issuer, Load};
use crate::pause;
use crate::rig::nginx::module::request_ids;
use crate::run::Scenario;
use crate::settings::Identity::HandSet;

pub const SCENARIO: Scenario =
    Scenario { title: "one host with the native module", hosts: 1, identities: &[HandSet], store: None };

pub fn is_in(scenario: &Scenario) -> bool {
    scenario.title == SCENARIO.title
}

/// Keeps asking the host for its requests' IDs, until the load stops.
pub fn start_client(load: &Arc<Load>, host: u16) {
    load.spawn(move |load| {
        while !load.is_stopped() {
            load.read_answer(host, Issuer::Module, || request_ids(host, 100));
            pause(40);
        }
    });
}
