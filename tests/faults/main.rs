//! The fault run: real nginx hosts under load, with faults and configuration changes drawn from a seed.
//!
//! `make test` runs one round of each scenario. `make soak` runs them for longer, through these variables:
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `SOAK_SECONDS` | Start new rounds for this long. |
//! | `SOAK_RUNS` | Independent runs of each scenario, side by side. |
//! | `SOAK_SEED` | The first run's seed. The others count up from it. |
//! | `SOAK_RATE` | IDs a second that all runs together ask for, which bounds their use of the processor. |
//! | `SOAK_ONLY` | Only the scenarios whose title has this text. |

#[path = "../rig/mod.rs"]
mod rig;

mod excuses;
mod faults;
mod host;
mod load;
mod module;
mod report;
mod root;
mod run;
mod settings;
mod store;

use std::time::Duration;

use report::Report;
use run::{Plan, Scenario};
use settings::Identity::{HandSet, Leased, Watched};
use store::{ApiServer, Redises};

const SCENARIOS: &[Scenario] = &[
    Scenario { title: "one hand-set host", hosts: 1, identities: &[HandSet], store: None },
    module::SCENARIO,
    Scenario {
        title: "two hosts that Redis watches",
        hosts: 2,
        identities: &[Watched, HandSet],
        store: Some(Redises::behind_one_address),
    },
    Scenario {
        title: "four hosts that lease from Redis",
        hosts: 4,
        identities: &[Leased, Watched, HandSet],
        store: Some(Redises::behind_one_address),
    },
    Scenario {
        title: "four hosts that lease through Sentinels",
        hosts: 4,
        identities: &[Leased, Watched, HandSet],
        store: Some(Redises::under_sentinels),
    },
    Scenario {
        title: "four hosts that lease from a Cluster",
        hosts: 4,
        identities: &[Leased, Watched, HandSet],
        store: Some(Redises::as_a_cluster),
    },
    Scenario {
        title: "four hosts that lease from Kubernetes",
        hosts: 4,
        identities: &[Leased, Watched, HandSet],
        store: Some(ApiServer::start),
    },
];

fn variable(name: &str, default: u64) -> u64 {
    match std::env::var(name) {
        Ok(text) if !text.is_empty() => {
            text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number"))
        }
        _ => default,
    }
}

fn pause(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

#[test]
fn no_fault_repeats_an_id_or_refuses_one_without_a_reason() {
    rig::system::require_root();
    let only = std::env::var("SOAK_ONLY").unwrap_or_default();
    let scenarios: Vec<_> = SCENARIOS.iter().filter(|scenario| scenario.title.contains(&only)).collect();
    let (runs, first_seed) = (variable("SOAK_RUNS", 1), variable("SOAK_SEED", 1));
    assert!(!scenarios.is_empty() && runs > 0, "SOAK_ONLY and SOAK_RUNS leave nothing to run");
    let duration = Duration::from_secs(variable("SOAK_SECONDS", 0));
    let ids_a_second = variable("SOAK_RATE", 500_000) / (runs * scenarios.len() as u64);

    let reports: Vec<Report> = std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for scenario in scenarios {
            for seed in first_seed..first_seed + runs {
                threads.push(scope.spawn(move || run::run(scenario, Plan { seed, duration, ids_a_second })));
            }
        }
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });

    report::print(&reports);
    assert!(reports.iter().all(Report::is_clean), "the fault run failed: see the report above");
}
