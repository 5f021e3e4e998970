//! Only the owner, or a key that the owner gave, spends or reads.
