//! Runs, finds and stops proxies on this machine.

pub(crate) mod background;
pub(crate) mod instance;
pub(crate) mod proxy;
pub(crate) mod service;
