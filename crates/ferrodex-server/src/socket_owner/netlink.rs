//! One exact lookup through `sock_diag(7)`. Reading `/proc/net/tcp` would take time in proportion to all the sockets.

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

struct SocketInfo {
    uid: u32,
    inode: u32,
    is_listening: bool,
}

/// Whether the kernel answers, judged by asking it about our own listener.
pub(super) fn works(listener: SocketAddr) -> bool {
    let mut unconnected = listener;
    unconnected.set_port(0);
    matches!(look_up(listener, unconnected), Ok(Some(_)))
}

pub(super) fn is_ours(peer: SocketAddr, local: SocketAddr) -> bool {
    let Ok(Some(socket)) = look_up(peer, local) else { return false };
    // A socket that its process has closed has no inode, and is reported as root's.
    socket.inode != 0 && !socket.is_listening && socket.uid == rustix::process::geteuid().as_raw()
}

/// Finds the socket that is bound to `source` and connected to `destination`.
fn look_up(source: SocketAddr, destination: SocketAddr) -> io::Result<Option<SocketInfo>> {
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
