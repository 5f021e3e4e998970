//! The spellings of a model id.

use std::borrow::Cow;

use crate::config::NATIVE;

pub(super) struct ModelId<'a> {
    /// `provider/model`, or a bare id or alias.
    pub name: Cow<'a, str>,
    /// It asked for the priority tier.
    pub is_fast: bool,
}

impl<'a> ModelId<'a> {
    pub(super) fn read(written: &'a str) -> Self {
        let id = written.trim().trim_end_matches("[1m]");
        let plain = id.strip_suffix("--fast");
        let name = plain.unwrap_or(id);
        Self { name: from_claude_id(name).map_or(Cow::Borrowed(name), Cow::Owned), is_fast: plain.is_some() }
    }
}

/// The id under which Claude Code, which lists only ids that start with `claude`, knows a model.
pub fn claude_id(provider: &str, model: &str) -> String {
    let provider = if provider == NATIVE { "native" } else { provider };
    if model.contains(['/', '~']) {
        format!("claude-ocx2-{provider}--{}", model.replace('~', "~t").replace('/', "~s"))
    } else {
        format!("claude-ocx-{provider}--{model}")
    }
}

fn from_claude_id(id: &str) -> Option<String> {
    let rest = match id.strip_prefix("claude-ocx2-") {
        Some(escaped) => escaped.replace("~s", "/").replace("~t", "~"),
        None => id.strip_prefix("claude-ocx-")?.to_owned(),
    };
    let (provider, model) = rest.split_once("--")?;
    Some(format!("{}/{model}", if provider == "native" { NATIVE } else { provider }))
}

/// Whether it is one of OpenAI's own ids, with no provider before it.
pub fn is_native_id(id: &str) -> bool {
    let has_prefix = ["gpt-", "o1-", "o3-", "o4-"].iter().any(|prefix| id.starts_with(prefix));
    (has_prefix || id == "codex-auto-review") && !id.contains('/')
}

/// The first word in the name of the provider that a bare id of a well-known family goes to.
pub(super) fn family(id: &str) -> Option<&'static str> {
    match id.split_once('-')?.0 {
        "claude" => Some("anthropic"),
        "llama" | "mixtral" | "gemma" => Some("groq"),
        _ => None,
    }
}

/// Whether `flat` is `id` with each `/` written as `-`.
pub(crate) fn flattens_to(id: &str, flat: &str) -> bool {
    id.len() == flat.len() && id.bytes().map(|byte| if byte == b'/' { b'-' } else { byte }).eq(flat.bytes())
}
