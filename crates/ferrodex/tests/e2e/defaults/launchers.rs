//! The commands that wire a client respect its settings, and leave it able to work.
