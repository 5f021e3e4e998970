//! History is never dropped in silence.
