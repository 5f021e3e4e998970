//! The operator's routes.

pub(crate) mod dashboard;
pub(crate) mod health;
