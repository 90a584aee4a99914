//! The plugins on real gateways, set up from the examples in docs/gateways.md.
//!
//! `make test-apisix` and `make test-kong` run these. Each names its gateway in `GATEWAY`, and runs the
//! tests of `both` and those of that gateway.

#[path = "../rig/mod.rs"]
mod rig;

mod apisix;
mod both;
mod gateway;
mod kong;
mod upstream;
