//! Whether a caller reads Google's forms of errors and of the model list.

use http::{Extensions, Request};

/// The listener adds this to each request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ApiStyle {
    /// OpenAI's or Anthropic's. One form of error serves the clients of both.
    #[default]
    Usual,
    Gemini,
}

impl ApiStyle {
    /// Google's SDKs also call `/v1/models`, where only their headers tell them from OpenAI's.
    pub(crate) fn detect<B>(request: &Request<B>) -> Self {
        let path = request.uri().path();
        let has_googles_header =
            ["x-goog-api-key", "x-goog-api-client"].iter().any(|name| request.headers().contains_key(*name));
        let has_googles_method =
            [":generateContent", ":streamGenerateContent", ":countTokens"].iter().any(|method| path.ends_with(method));
        let is_gemini = path.starts_with("/v1beta/")
            || (path.starts_with("/v1/models") && (has_googles_header || has_googles_method));
        if is_gemini { Self::Gemini } else { Self::Usual }
    }

    pub(crate) fn of(extensions: &Extensions) -> Self {
        extensions.get().copied().unwrap_or_default()
    }
}
