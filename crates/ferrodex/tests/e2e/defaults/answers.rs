//! An answer is complete only if the provider said so, and the request is the one that the client made.
