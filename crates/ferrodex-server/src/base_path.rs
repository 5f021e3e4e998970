//! The options that a client's base URL can carry in its path, before `/v1`.
//!
//! Codex's built-in provider can be given a URL, but no header. So a secret goes in the path, as in
//! `http://127.0.0.1:10100/k/SECRET/v1`. It is a client key, or the token of the proxy's own user.

use std::io;
use std::path::Path;

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::secrets::persistent_secret;

const SECRET_PREFIX: &str = "/k/";
const NO_NATIVE_SEGMENT: &str = "/no-native";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
const OWNER_TOKEN_FILE: &str = "owner-token";

#[derive(Clone, Default, PartialEq, Eq)]
pub struct BasePath {
    pub secret: Option<String>,
    /// The client's own settings name another endpoint than its vendor's, so nothing may go to that vendor.
    pub closes_native_route: bool,
}

impl BasePath {
    /// Splits a path into its options and the route that follows them.
    pub fn parse(path: &str) -> (Self, &str) {
        let (secret, rest) = match path.strip_prefix(SECRET_PREFIX) {
            Some(after) => {
                let (secret, rest) = after.split_at(after.find('/').unwrap_or(after.len()));
                (Some(percent_decode_str(secret).decode_utf8_lossy().into_owned()), rest)
            }
            None => (None, path),
        };
        let route = rest.strip_prefix(NO_NATIVE_SEGMENT).filter(|route| route.is_empty() || route.starts_with('/'));
        (Self { secret, closes_native_route: route.is_some() }, route.unwrap_or(rest))
    }

    /// The base URL of the server at `root` with these options, without `/v1`.
    pub fn url(&self, root: &str) -> String {
        let mut url = root.to_owned();
        if let Some(secret) = &self.secret {
            url.push_str(SECRET_PREFIX);
            url.extend(utf8_percent_encode(secret, ESCAPED));
        }
        if self.closes_native_route {
            url.push_str(NO_NATIVE_SEGMENT);
        }
        url
    }

    /// Undoes [`Self::url`], and returns the root and the options.
    pub fn split_url(url: &str) -> (&str, Self) {
        let start = url.rfind(SECRET_PREFIX).or_else(|| url.rfind(NO_NATIVE_SEGMENT)).unwrap_or(url.len());
        match Self::parse(&url[start..]) {
            (options, "") => (&url[..start], options),
            _ => (url, Self::default()),
        }
    }

    /// Removes the options from a request's URI, so that no route, error or log can show the secret.
    pub(crate) fn take_from(uri: &mut Uri) -> Self {
        let (options, route) = Self::parse(uri.path());
        if options != Self::default() {
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            *uri = format!("{route}{query}").parse().unwrap_or_default();
        }
        options
    }
}

/// The token that shows that a client was set up by the proxy's own user. It is created at its first use, and outlasts
/// a restart, so that a running client goes on working.
pub fn owner_token(data_dir: &Path) -> io::Result<String> {
    persistent_secret(&data_dir.join(OWNER_TOKEN_FILE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_survive_a_url_and_leave_the_route() {
        for secret in [None, Some("fdx_1"), Some("a/b c?d")] {
            for closes_native_route in [false, true] {
                let options = BasePath { secret: secret.map(str::to_owned), closes_native_route };
                let url = options.url("https://gateway.example/team");
                assert!(BasePath::split_url(&url) == ("https://gateway.example/team", options.clone()), "{url}");

                let mut uri = format!("{}/v1/models?a=1", options.url("")).parse().unwrap();
                assert!(BasePath::take_from(&mut uri) == options);
                assert_eq!(uri, "/v1/models?a=1");
            }
        }
    }
}
