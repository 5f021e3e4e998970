//! The protocols that ferrodex speaks, with no I/O.
