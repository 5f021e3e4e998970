//! The operator's routes.

pub(crate) mod dashboard;
pub(crate) mod health;
pub(crate) mod metrics;
pub(crate) mod status;
pub(crate) mod steering;
