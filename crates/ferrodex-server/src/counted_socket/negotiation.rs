//! Agrees on `permessage-deflate` (RFC 7692) in a WebSocket's upgrade.

use http::{HeaderMap, HeaderValue, header};

const EXTENSION: &str = "permessage-deflate";
/// The same as Codex's own offer, which the ChatGPT backend is known to take.
pub(crate) const DEFLATE_OFFER: HeaderValue = HeaderValue::from_static("permessage-deflate; client_max_window_bits");
const MAX_WINDOW_BITS: u8 = 15;
/// The RFC allows 8, which zlib cannot compress with.
const MIN_COMPRESSION_WINDOW_BITS: u8 = 9;

/// What two ends have agreed. With any terms, the other end may send compressed messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeflateTerms {
    /// The window with which this end compresses. With `None`, it sends its messages as they are.
    pub(super) window_bits: Option<u8>,
    /// Whether a message from this end may refer to its earlier ones.
    pub(super) keeps_context: bool,
}

/// An upstream has answered with an extension or a parameter that was not offered.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct UnknownExtension;

impl DeflateTerms {
    /// Reads an upstream's answer to [`DEFLATE_OFFER`]. Returns `None` if it has declined.
    pub(crate) fn from_answer(headers: &HeaderMap) -> Result<Option<Self>, UnknownExtension> {
        let extensions: Vec<&str> = extensions(headers).collect();
        let answer = match extensions[..] {
            [] => return Ok(None),
            [answer] => Parameters::parse(answer).ok_or(UnknownExtension)?,
            _ => return Err(UnknownExtension),
        };
        let window_bits = answer.client_window_bits.unwrap_or(MAX_WINDOW_BITS);
        Ok(Some(Self {
            window_bits: (window_bits >= MIN_COMPRESSION_WINDOW_BITS).then_some(window_bits),
            keeps_context: !answer.client_resets_context,
        }))
    }

    /// Takes the first of a client's offers that is valid, and returns the terms with the header that answers it.
    ///
    /// Replies are sent as they are. Their events are small, and a compressor would cost each socket 400 KB.
    pub(crate) fn accept_offer(headers: &HeaderMap) -> Option<(Self, HeaderValue)> {
        let offer = extensions(headers).find_map(Parameters::parse)?;
        let mut answer = EXTENSION.to_owned();
        if offer.server_resets_context {
            answer += "; server_no_context_takeover";
        }
        if let Some(bits) = offer.server_window_bits {
            answer += &format!("; server_max_window_bits={bits}");
        }
        Some((Self { window_bits: None, keeps_context: false }, answer.try_into().ok()?))
    }
}

fn extensions(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(header::SEC_WEBSOCKET_EXTENSIONS).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).filter(|extension| !extension.trim().is_empty())
}

#[derive(Default)]
struct Parameters {
    client_resets_context: bool,
    server_resets_context: bool,
    client_window_bits: Option<u8>,
    server_window_bits: Option<u8>,
}

impl Parameters {
    /// Returns `None` for another extension, and for a parameter that the RFC does not allow.
    fn parse(extension: &str) -> Option<Self> {
        let mut words = extension.split(';').map(str::trim);
        if !words.next()?.eq_ignore_ascii_case(EXTENSION) {
            return None;
        }
        let mut parameters = Self::default();
        for word in words {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            let value = value.trim().trim_matches('"');
            let bits = || value.parse().ok().filter(|bits| (8..=MAX_WINDOW_BITS).contains(bits));
            match (name.trim(), value) {
                ("client_no_context_takeover", "") => parameters.client_resets_context = true,
                ("server_no_context_takeover", "") => parameters.server_resets_context = true,
                ("client_max_window_bits", "") => {}
                ("client_max_window_bits", _) => parameters.client_window_bits = Some(bits()?),
                ("server_max_window_bits", _) => parameters.server_window_bits = Some(bits()?),
                _ => return None,
            }
        }
        Some(parameters)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(extensions: &'static str) -> HeaderMap {
        HeaderMap::from_iter([(header::SEC_WEBSOCKET_EXTENSIONS, HeaderValue::from_static(extensions))])
    }

    #[test]
    fn an_upstreams_answer_limits_how_messages_are_compressed() {
        let terms = |window_bits, keeps_context| Ok(Some(DeflateTerms { window_bits, keeps_context }));
        for (answer, expected) in [
            ("", Ok(None)),
            ("permessage-deflate", terms(Some(15), true)),
            ("permessage-deflate; server_no_context_takeover; server_max_window_bits=9", terms(Some(15), true)),
            ("permessage-deflate;client_no_context_takeover; client_max_window_bits=\"12\"", terms(Some(12), false)),
            ("permessage-deflate; client_max_window_bits=8", terms(None, true)),
            ("permessage-deflate; client_max_window_bits=16", Err(UnknownExtension)),
            ("permessage-deflate, permessage-bzip2", Err(UnknownExtension)),
            ("x-webkit-deflate-frame", Err(UnknownExtension)),
        ] {
            assert_eq!(DeflateTerms::from_answer(&headers(answer)), expected, "{answer}");
        }
    }

    #[test]
    fn a_clients_first_valid_offer_is_answered_with_what_it_demands() {
        let answer = |offers| DeflateTerms::accept_offer(&headers(offers)).map(|(_, answer)| answer);
        assert_eq!(answer("permessage-deflate; client_max_window_bits").unwrap(), "permessage-deflate");
        assert_eq!(
            answer(
                "permessage-deflate; new, permessage-deflate; server_max_window_bits=10; server_no_context_takeover"
            )
            .unwrap(),
            "permessage-deflate; server_no_context_takeover; server_max_window_bits=10"
        );
        assert_eq!(answer("permessage-deflate; server_max_window_bits, other"), None);
    }
}
