//! The ways in which a model id can be written.

use std::borrow::Cow;
use std::collections::BTreeMap;

use wildmatch::WildMatch;

/// The name of the provider of Codex's own models.
pub const NATIVE: &str = "openai";

/// The name, in the log and in a client key's scope, of the route to Anthropic with the caller's own credential.
pub const CLAUDE_LOGIN: &str = "claude-login";

/// Added to an id, this asks for the priority tier. `modelCosts` has that tier's price under the same id.
pub const FAST_SUFFIX: &str = "--fast";
/// Claude Code adds this to an id to ask for a context window of a million tokens.
const LONG_CONTEXT_SUFFIX: &str = "[1m]";
/// How an id starts whose rest is another id in hexadecimal.
const HEX_PREFIX: &str = "claude-ocx-0x";

/// A model id from a request, without the suffixes and escapes that clients add.
pub(crate) struct ModelId<'a> {
    /// `provider/model`, or a bare id or alias.
    pub(crate) name: Cow<'a, str>,
    /// The id ended in `--fast`, which asks for the priority tier.
    pub(crate) is_fast: bool,
}

impl<'a> ModelId<'a> {
    pub(crate) fn parse(written: &'a str) -> Self {
        let id = written.trim().trim_end_matches(LONG_CONTEXT_SUFFIX);
        let (name, is_fast) = match id.strip_suffix(FAST_SUFFIX) {
            Some(name) => (name, true),
            None => (id, false),
        };
        let name = from_claude_id(name).map_or(Cow::Borrowed(name), Cow::Owned);
        Self { name, is_fast }
    }
}

/// The id that Claude Code is given for a model. It lists only ids that start with `claude`.
pub(crate) fn claude_id(provider: &str, model: &str) -> String {
    let provider = if provider == NATIVE { "native" } else { provider };
    if model.contains(['/', '~']) {
        let escaped = model.replace('~', "~t").replace('/', "~s");
        format!("claude-ocx2-{provider}--{escaped}")
    } else {
        format!("claude-ocx-{provider}--{model}")
    }
}

/// The id that Claude Desktop is given for a model. It takes only lower-case letters, digits and `-` after `claude-`.
pub fn plain_claude_id(id: &str) -> String {
    format!("{HEX_PREFIX}{}", hex::encode(id))
}

/// Undoes [`claude_id`] or [`plain_claude_id`], and returns `provider/model`.
fn from_claude_id(id: &str) -> Option<String> {
    if let Some(bytes) = id.strip_prefix(HEX_PREFIX).and_then(|digits| hex::decode(digits).ok()) {
        return String::from_utf8(bytes).ok();
    }
    let rest = match id.strip_prefix("claude-ocx2-") {
        Some(escaped) => escaped.replace("~s", "/").replace("~t", "~"),
        None => id.strip_prefix("claude-ocx-")?.to_owned(),
    };
    let (provider, model) = rest.split_once("--")?;
    let provider = if provider == "native" { NATIVE } else { provider };
    Some(format!("{provider}/{model}"))
}

/// Looks `id` up in `claudeCode.modelMap`. An entry such as `claude-haiku-4-5` also matches that id with a date after it.
pub(crate) fn look_up_undated<'a>(map: &'a BTreeMap<String, String>, id: &str) -> Option<&'a str> {
    let id = id.trim_end_matches(LONG_CONTEXT_SUFFIX);
    if let Some(mapped) = map.get(id) {
        return Some(mapped);
    }
    let (undated, suffix) = id.rsplit_once('-')?;
    let is_date = suffix.len() == 8 && suffix.bytes().all(|byte| byte.is_ascii_digit());
    if is_date { map.get(undated).map(String::as_str) } else { None }
}

/// Whether `id` has the form of an id of a model that OpenAI hosts, with no provider before it.
pub fn is_native_id(id: &str) -> bool {
    let mut words = id.split('-');
    let is_version = |word: &str| word.strip_suffix('o').unwrap_or(word).parse::<f32>().is_ok();
    let has_form = match (words.next().unwrap_or_default(), words.next()) {
        ("gpt" | "chatgpt", Some(word)) => is_version(word) || ["image", "audio", "realtime"].contains(&word),
        ("codex", Some(word)) => ["auto", "mini"].contains(&word),
        (series, variant) => {
            let is_variant = |word| is_version(word) || ["mini", "pro", "preview", "deep"].contains(&word);
            matches!(series.as_bytes(), [b'o', b'1'..=b'9']) && variant.is_none_or(is_variant)
        }
    };
    // A `:` starts a local server's tag.
    has_form && !id.contains([':', '/'])
}

/// Whether `provider`, as a target or the log names it, is not one of the clients' own vendors.
pub fn is_routed_provider(provider: &str) -> bool {
    ![NATIVE, CLAUDE_LOGIN].contains(&provider)
}

/// Whether `id` has the form of one of Anthropic's own ids, with no provider before it.
pub fn is_anthropic_id(id: &str) -> bool {
    id.starts_with("claude") && !id.starts_with("claude-ocx") && !id.contains('/')
}

/// Whether `id` is one of the ids that Gemini CLI chooses by itself, with no provider before it.
pub fn is_google_id(id: &str) -> bool {
    id.starts_with("gemini-") && !id.contains('/')
}

/// Whether `id` has the form of an id in Codex's own picker, which starts at GPT-5.
pub(crate) fn is_codex_picker_id(id: &str) -> bool {
    let is_current_gpt = matches!(id.strip_prefix("gpt-").map(str::as_bytes), Some([b'5'..=b'9', ..]));
    is_native_id(id) && (is_current_gpt || id.starts_with("codex-"))
}

/// Whether `written` has a `*`, which in a list of models stands for any text.
pub fn is_pattern(written: &str) -> bool {
    written.contains('*')
}

/// Whether `written` is `id`, or a pattern that matches it.
pub fn matches_pattern(written: &str, id: &str) -> bool {
    written == id || (is_pattern(written) && WildMatch::new(written).matches(id))
}

/// Whether `flat` is `id` with each `/` written as `-`.
pub(crate) fn flattens_to(id: &str, flat: &str) -> bool {
    let flattened = id.bytes().map(|byte| if byte == b'/' { b'-' } else { byte });
    id.len() == flat.len() && flattened.eq(flat.bytes())
}
