//! The decisions that ferrodex makes, with no I/O.
