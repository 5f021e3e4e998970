//! Runs, finds and stops proxies on this machine. It knows nothing about the clients that use them.
//!
//! - [`proxy`] runs a proxy in this process.
//! - [`background`] starts one in a detached process, and [`service`] has the system start one at login.
//! - [`registration`] and [`instance`] let any command find and stop the proxies that are running.
//! - [`stopping`] tells a proxy when to stop, and [`last_exit`] keeps how the last one ended.
//! - [`api`] sends HTTP requests to them, and [`environment`] compares their variables with this shell's.

pub(crate) mod api;
pub(crate) mod background;
pub(crate) mod environment;
pub(crate) mod instance;
pub(crate) mod last_exit;
pub(crate) mod proxy;
pub(crate) mod registration;
pub(crate) mod service;
pub(crate) mod stopping;
