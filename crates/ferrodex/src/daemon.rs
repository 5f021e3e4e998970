//! Runs, finds and stops proxies on this machine. It knows nothing about the clients that use them.
//!
//! - [`proxy`] runs a proxy in this process.
//! - [`background`] starts one in a detached process, and [`service`] has the system start one at login.
//! - [`instance`] lets any command find and stop the proxies that are running.
//! - [`api`] sends HTTP requests to them.

pub(crate) mod api;
pub(crate) mod background;
pub(crate) mod instance;
pub(crate) mod proxy;
pub(crate) mod service;
