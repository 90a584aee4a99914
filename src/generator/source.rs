//! Where a generator's counter is, and what may stand between the two.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::background::Running;
use crate::error::{Error, Result};
use crate::host::state::State;
use crate::host::tally::Tally;
use crate::host::{Claim, HostConfig, HostHandle, Unavailable};
use crate::lease::{self, Lease};
use crate::protocol::{Issuer, Memory, Refusal};

/// Why a generator has no ID right now.
pub enum Obstacle {
    /// The counter, the clock or the lease does not allow one.
    Refused(Refusal),
    /// The generator cannot get at its counter.
    Unavailable(Unavailable),
}

impl From<Refusal> for Obstacle {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Unavailable> for Obstacle {
    fn from(cause: Unavailable) -> Self {
        Self::Unavailable(cause)
    }
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Unavailable(Unavailable::Failed(error))
    }
}

/// The two places that a counter can be in.
pub enum Source {
    /// In the host's state file.
    Host { host: Arc<Running<HostHandle>>, claim: Arc<Claim>, lease: Option<Arc<Running<Lease>>> },
    /// In this generator's own memory, under an injected clock.
    Private { state: Arc<State>, checked: AtomicU64 },
}

impl Source {
    /// Touches no file and starts no thread.
    pub fn host(config: HostConfig, lease: Option<lease::Config>, issuer: Issuer) -> Self {
        let is_leased = config.leased;
        let host = HostHandle::shared(config);
        let lease = lease.map(|config| Lease::shared(config, &host));
        let claim = match &lease {
            Some(lease) if is_leased => {
                let held_in = lease.reader();
                Claim::new(move |state| Some(issuer.node_under(Some(held_in(state)?))))
            }
            _ => Claim::new(move |_| Some(issuer.node)),
        };
        Self::Host { host, claim, lease }
    }

    /// Counters that nothing else shares.
    pub fn private(issuer: &Issuer) -> Result<Self> {
        Ok(Self::Private { state: Arc::new(State::private(&issuer.layout)?), checked: AtomicU64::new(0) })
    }

    /// The lease, whether it picks the machine ID or only watches it.
    pub fn lease(&self) -> Option<&Arc<Lease>> {
        match self {
            Self::Host { lease: Some(lease), .. } => Some(lease),
            _ => None,
        }
    }

    /// The state that has the counters.
    pub fn state(&self) -> std::result::Result<Arc<State>, Unavailable> {
        match self {
            Self::Host { host, .. } => host.state(),
            Self::Private { state, .. } => Ok(state.clone()),
        }
    }

    /// The generator's node, unless it waits for a lease.
    pub fn node(&self, state: &State, issuer: &Issuer) -> Option<u64> {
        match self {
            Self::Host { claim, .. } => claim.wanted_node(state),
            Self::Private { .. } => Some(issuer.node),
        }
    }

    /// The words of `state` that the issuer may work on.
    pub fn memory<'a>(
        &'a self,
        state: &'a State,
        issuer: &Issuer,
    ) -> std::result::Result<Memory<'a>, Obstacle> {
        let grant = match self.lease() {
            Some(lease) => lease.grant(state)?,
            None => None,
        };
        let node = self.node(state, issuer).ok_or(Refusal::Unleased)?;
        let checked = match self {
            Self::Host { host, claim, .. } => {
                host.require(claim, state, node)?;
                &claim.checked
            }
            Self::Private { checked, .. } => checked,
        };
        Ok(Memory { bounds: &state.header().bounds, node, counter: state.counter(node), grant, checked })
    }

    /// Whether `state` is still the one to issue from.
    pub fn is_in_place(&self, state: &State) -> bool {
        match self {
            Self::Host { host, .. } => host.check(state),
            Self::Private { .. } => true,
        }
    }

    /// Tells the host of an ID of the Unix millisecond `time`, so that the mark can stay ahead.
    pub fn note_issued(&self, time: u64) {
        if let Self::Host { host, claim, .. } = self {
            host.note_issued(claim, time);
        }
    }

    /// Gives `work` the counts that this generator adds to.
    pub fn with_tally(&self, work: impl FnOnce(&Tally)) {
        match self {
            Self::Host { host, .. } => host.with_tally(work),
            Self::Private { state, .. } => work(&state.header().tally),
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Self::Host { claim, .. } = self {
            claim.withdraw();
        }
    }
}
