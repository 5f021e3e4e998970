//! Turns with scripted upstreams and a simulated clock.

mod compression;
mod driver;
mod failover;
mod limit_wait;
mod timeouts;
mod usage;

pub(super) use driver::client_events;
