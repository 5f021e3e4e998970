//! With no setting changed, nothing leaks, nothing is lost and no answer is wrong.

mod access;
mod answers;
mod dashboard_changes;
mod history;
#[cfg(unix)]
mod launchers;
mod routing;
