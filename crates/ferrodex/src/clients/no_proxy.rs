//! Keeps a client's requests for ferrodex away from the user's HTTP proxy. No client exempts loopback by itself.

use std::env;

const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
/// Programs differ in which of the two they read first.
const EXEMPTION_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
pub(crate) const LOOPBACK_HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "::1"];

fn value_of(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.trim().is_empty())
}

fn exempts(list: &str, host: &str) -> bool {
    list.trim() == "*" || list.split(',').any(|entry| entry.trim() == host)
}

/// Both variables, with the user's own entries and loopback.
pub(crate) fn variables() -> [(&'static str, String); 2] {
    EXEMPTION_VARIABLES.map(|variable| {
        let own = value_of(variable).or_else(|| EXEMPTION_VARIABLES.into_iter().find_map(value_of));
        let missing = LOOPBACK_HOSTS.into_iter().filter(|host| own.as_ref().is_none_or(|own| !exempts(own, host)));
        (variable, own.as_deref().into_iter().chain(missing).collect::<Vec<_>>().join(","))
    })
}

/// The variable that would send the requests of a client from this shell to an HTTP proxy, if there is one.
pub(crate) fn intercepting_variable() -> Option<String> {
    let lists: Vec<String> = EXEMPTION_VARIABLES.into_iter().filter_map(value_of).collect();
    if !lists.is_empty() && lists.iter().all(|list| exempts(list, LOOPBACK_HOSTS[0])) {
        return None;
    }
    let mut spellings = PROXY_VARIABLES.into_iter().flat_map(|name| [name.to_owned(), name.to_lowercase()]);
    spellings.find(|variable| value_of(variable).is_some())
}
