//! Asks the operating system which user owns the other end of a TCP connection on this machine.

use std::net::SocketAddr;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SocketOwner {
    /// The user that this process runs as.
    ThisUser,
    /// Another user, another machine, or a process that has closed its end already.
    Other,
    /// This system cannot tell.
    Unknown,
}

/// The owner of the socket at `peer`, which is connected to our socket at `local`.
#[cfg(target_os = "linux")]
pub(crate) fn of_peer(peer: SocketAddr, local: SocketAddr) -> SocketOwner {
    match linux::look_up(peer, local) {
        // A socket that its process has closed has no inode, and is reported as root's.
        Ok(Some(socket)) if socket.inode != 0 && !socket.is_listening && socket.uid == linux::our_uid() => {
            SocketOwner::ThisUser
        }
        Ok(_) => SocketOwner::Other,
        Err(_) => SocketOwner::Unknown,
    }
}

/// Whether this system can tell who owns a socket, judged by asking it about our own listener.
#[cfg(target_os = "linux")]
pub(crate) fn is_supported(listener: SocketAddr) -> bool {
    let mut unconnected = listener;
    unconnected.set_port(0);
    matches!(linux::look_up(listener, unconnected), Ok(Some(_)))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn of_peer(_peer: SocketAddr, _local: SocketAddr) -> SocketOwner {
    SocketOwner::Unknown
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_supported(_listener: SocketAddr) -> bool {
    false
}

/// One exact lookup through `sock_diag(7)`. Reading `/proc/net/tcp` would take time in proportion to all the sockets.
#[cfg(target_os = "linux")]
mod linux {
    use std::io;
    use std::net::{IpAddr, SocketAddr};

    use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

    const HEADER_BYTES: usize = 16;
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const IPPROTO_TCP: u8 = 6;
    const TCP_LISTEN: u8 = 10;
    /// The offsets of three fields of `struct inet_diag_msg`.
    const STATE_OFFSET: usize = 1;
    const UID_OFFSET: usize = 64;
    const INODE_OFFSET: usize = 68;

    pub(super) struct SocketInfo {
        pub(super) uid: u32,
        pub(super) inode: u32,
        pub(super) is_listening: bool,
    }

    pub(super) fn our_uid() -> u32 {
        rustix::process::geteuid().as_raw()
    }

    /// Finds the socket that is bound to `source` and connected to `destination`.
    pub(super) fn look_up(source: SocketAddr, destination: SocketAddr) -> io::Result<Option<SocketInfo>> {
        let kernel = rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            Some(netlink::SOCK_DIAG),
        )?;
        rustix::net::send(&kernel, &request(source, destination), SendFlags::empty())?;
        // The kernel answers during the send, so this never has to wait.
        let mut reply = [0; 512];
        rustix::net::recv(&kernel, &mut reply[..], RecvFlags::DONTWAIT)?;

        // Any other type of message is an error, which says that there is no such socket.
        if reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
            return Ok(None);
        }
        let message = &reply[HEADER_BYTES..];
        let number_at = |offset: usize| u32::from_ne_bytes(std::array::from_fn(|index| message[offset + index]));
        let is_listening = message[STATE_OFFSET] == TCP_LISTEN;
        Ok(Some(SocketInfo { uid: number_at(UID_OFFSET), inode: number_at(INODE_OFFSET), is_listening }))
    }

    /// A `struct nlmsghdr` and a `struct inet_diag_req_v2`.
    fn request(source: SocketAddr, destination: SocketAddr) -> Vec<u8> {
        let family = if source.ip().to_canonical().is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let any_state = u32::MAX;
        let any_interface = 0_u32;
        let no_cookie = u64::MAX;
        let body = [
            &[family.as_raw() as u8, IPPROTO_TCP, 0, 0][..],
            &any_state.to_ne_bytes(),
            &source.port().to_be_bytes(),
            &destination.port().to_be_bytes(),
            &address_bytes(source.ip()),
            &address_bytes(destination.ip()),
            &any_interface.to_ne_bytes(),
            &no_cookie.to_ne_bytes(),
        ]
        .concat();
        let length = (HEADER_BYTES + body.len()) as u32;
        let sequence_and_port = [0; 8];
        [
            &length.to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &NLM_F_REQUEST.to_ne_bytes(),
            &sequence_and_port,
            &body,
        ]
        .concat()
    }

    fn address_bytes(ip: IpAddr) -> [u8; 16] {
        match ip.to_canonical() {
            IpAddr::V4(ip) => std::array::from_fn(|index| ip.octets().get(index).copied().unwrap_or(0)),
            IpAddr::V6(ip) => ip.octets(),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn our_own_connection_is_ours_only_while_it_is_open() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        assert!(is_supported(local));
        let client = TcpStream::connect(local).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        assert_eq!(of_peer(peer, local), SocketOwner::ThisUser);
        drop(client);
        assert_eq!(of_peer(peer, local), SocketOwner::Other);
    }
}
