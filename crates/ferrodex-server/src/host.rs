//! Host names.

use std::net::IpAddr;

use http::uri::Authority;

/// Whether `host`, which may have a port, is `localhost` or a loopback address.
pub(crate) fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
