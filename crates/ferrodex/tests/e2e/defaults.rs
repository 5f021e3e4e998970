//! With no setting changed, nothing leaks, nothing is lost and no answer is wrong.

mod access;
mod answers;
mod history;
mod launchers;
mod routing;
