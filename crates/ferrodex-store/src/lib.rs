//! What ferrodex remembers: the custody ledger and the request log.
