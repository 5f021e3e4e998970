//! Asks the operating system which user owns the other end of a TCP connection on this machine.

#[cfg(unix)]
mod lsof;
#[cfg(target_os = "linux")]
mod netlink;

use std::net::SocketAddr;

/// A way to find out who owns a socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OwnerLookup {
    #[cfg(target_os = "linux")]
    Netlink,
    #[cfg(unix)]
    Lsof,
    Unavailable,
}

#[cfg_attr(not(unix), expect(unused_variables, reason = "only Unix has a lookup"))]
impl OwnerLookup {
    /// Picks the first way that can see our own listener.
    pub(crate) async fn detect(listener: SocketAddr) -> Self {
        #[cfg(target_os = "linux")]
        if netlink::works(listener) {
            return Self::Netlink;
        }
        #[cfg(unix)]
        if lsof::works(listener).await {
            return Self::Lsof;
        }
        Self::Unavailable
    }

    /// Whether it is cheap enough to run for any caller. Otherwise it runs only for one that has the owner token.
    pub(crate) fn is_cheap(self) -> bool {
        #[cfg(target_os = "linux")]
        return self == Self::Netlink;
        #[cfg(not(target_os = "linux"))]
        false
    }

    /// Whether the socket at `peer`, which is connected to our socket at `local`, is known to be this user's.
    pub(crate) async fn is_ours(self, peer: SocketAddr, local: SocketAddr) -> bool {
        match self {
            #[cfg(target_os = "linux")]
            Self::Netlink => netlink::is_ours(peer, local),
            #[cfg(unix)]
            Self::Lsof => lsof::is_ours(peer, local).await,
            Self::Unavailable => false,
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[tokio::test]
    async fn our_own_connection_is_ours_only_while_it_is_open() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let lookup = OwnerLookup::detect(local).await;
        assert_eq!(lookup, OwnerLookup::Netlink);
        let client = TcpStream::connect(local).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        assert!(lookup.is_ours(peer, local).await);
        drop(client);
        assert!(!lookup.is_ours(peer, local).await);
    }
}
