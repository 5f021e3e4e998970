//! The two background tasks of a [`Store`](crate::Store).

pub(crate) mod sync;
pub(crate) mod writer;
