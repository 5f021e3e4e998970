//! The sockets of ferrodex: listeners, upstream transports and the send loop.
