//! Text goes only where the user sent it, and every turn counts.
