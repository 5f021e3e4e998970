//! The named ways in which a provider departs from the plainest form of its protocol.

use crate::model::signature::ReasoningFormat;

/// The quirks of one provider. The default is the plainest form of the protocol, which an unknown provider gets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Quirks {
    /// `openai-backed`: OpenAI is behind this provider, so it accepts Codex's extensions and may be able to read
    /// OpenAI's ciphertext.
    pub openai_backed: bool,
    /// `replay=F`: the Chat field in which to send reasoning that did not arrive in a Chat field.
    pub replay: Option<ReasoningFormat>,
    /// `replay-required`: an assistant message with calls must have reasoning.
    pub replay_required: bool,
    /// `think=K+K`: the fields that turn reasoning on and off.
    pub think: Vec<ThinkSwitch>,
    /// `no-stream-options`: leaves out `stream_options`.
    pub no_stream_options: bool,
    /// `no-sampling`: leaves out `temperature` and `top_p`.
    pub no_sampling: bool,
    /// `no-parallel`: leaves out `parallel_tool_calls: true`.
    pub no_parallel: bool,
    /// `no-json-schema`: asks for an output schema in the prompt.
    pub no_json_schema: bool,
    /// `no-forced-tool`: leaves a forced tool choice to the model.
    pub no_forced_tool: bool,
    /// `string-tool-choice`: forces a named tool by declaring only that one.
    pub string_tool_choice: bool,
    /// `ref-alone`: removes the keywords beside a `$ref` in a schema.
    pub ref_alone: bool,
    /// `id9`: makes every call id nine letters and digits.
    pub id9: bool,
    /// `no-user-after-tool`: puts a short assistant message between a tool result and a user message.
    pub no_user_after_tool: bool,
    /// `alternate-roles`: makes user and assistant messages alternate, not counting calls and their results.
    pub alternate_roles: bool,
    /// `null-content`: a message with calls and no text has a `content` of null, and not an empty one.
    pub null_content: bool,
    /// `cache-control`: asks a gateway to cache the prompt of a Claude model, which caches nothing unasked.
    pub cache_control: bool,
    /// `opencode-session`: names the conversation in the header `x-opencode-session`.
    pub opencode_session: bool,
    /// `max-completion-tokens`: uses that name for the output limit.
    pub max_completion_tokens: bool,
    /// `needs-output-limit`: sends an output limit even if the client set none, because the default is too low.
    pub needs_output_limit: bool,
    /// `cache-key`: sends the client's `prompt_cache_key`.
    pub cache_key: bool,
    /// `reasoning-split`: sends `reasoning_split`, and reads details that repeat all the text so far.
    pub reasoning_split: bool,
    /// `reasoning-extra`: adds reasoning tokens to the output count, which leaves them out.
    pub reasoning_extra: bool,
    /// `eof-ok`: treats a clean end of the stream as the end of a text answer.
    pub eof_ok: bool,
    /// `partial-usage`: the provider reports only some of the input tokens, so a low count is no sign of a cut prompt.
    pub partial_usage: bool,
    /// `key-optional`: the provider works with no key.
    pub key_optional: bool,
    /// `public-models`: the provider lists its models to anyone. This only describes the provider.
    pub public_models: bool,
    /// `mixed-wire`: the protocol differs from one model to another.
    pub mixed_wire: bool,
    /// `max-tools=N`: declares at most N tools.
    pub max_tools: Option<usize>,
    /// `max-images=N`: sends at most the newest N images.
    pub max_images: Option<usize>,
    /// `cached=P`: a field of Chat's `usage` with the cached token count, besides the known ones.
    pub cached: Option<String>,
    /// `auth=H`: the header that carries the key; `bearer` means `Authorization`.
    pub auth: Option<String>,
    /// `also=W+W`: other protocols that the provider serves.
    pub also: Vec<String>,
}

/// A request field with which a Chat provider controls reasoning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ThinkSwitch {
    /// `reasoning_effort`.
    Effort,
    /// `thinking.type`, `enabled` or `disabled`.
    Type,
    /// `thinking.type`, `adaptive` or `disabled`.
    Adaptive,
    /// `enable_thinking`.
    Enable,
    /// `thinking_budget`.
    Budget,
    /// `reasoning: {…}`.
    Object,
    /// `chat_template_kwargs`.
    Kwargs,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a quirk; docs/providers.md lists them")]
pub struct UnknownQuirk(pub String);

impl Quirks {
    /// Turns on one quirk, written as in a preset or a provider's `quirks` list.
    pub fn add(&mut self, quirk: &str) -> Result<(), UnknownQuirk> {
        let unknown = || UnknownQuirk(quirk.to_owned());
        match quirk.split_once('=') {
            Some(("replay", field)) => self.replay = Some(replay_form(field).ok_or_else(unknown)?),
            Some(("think", switches)) => {
                self.think = switches.split('+').map(think_switch).collect::<Option<_>>().ok_or_else(unknown)?;
            }
            Some(("max-tools", count)) => self.max_tools = Some(count.parse().map_err(|_| unknown())?),
            Some(("max-images", count)) => self.max_images = Some(count.parse().map_err(|_| unknown())?),
            Some(("cached", field)) => self.cached = Some(field.to_owned()),
            Some(("auth", header)) => self.auth = Some(header.to_owned()),
            Some(("also", protocols)) => self.also = protocols.split('+').map(str::to_owned).collect(),
            // This needs no setting, because every known shape of model list is read from every provider.
            Some(("list", _)) => {}
            Some(_) => return Err(unknown()),
            None if NEEDING_NO_SETTING.contains(&quirk) => {}
            None => *self.flag(quirk).ok_or_else(unknown)? = true,
        }
        Ok(())
    }

    /// Returns the flag for a quirk that has no value.
    fn flag(&mut self, name: &str) -> Option<&mut bool> {
        Some(match name {
            "openai-backed" => &mut self.openai_backed,
            "replay-required" => &mut self.replay_required,
            "no-stream-options" => &mut self.no_stream_options,
            "no-sampling" => &mut self.no_sampling,
            "no-parallel" => &mut self.no_parallel,
            "no-json-schema" => &mut self.no_json_schema,
            "no-forced-tool" => &mut self.no_forced_tool,
            "string-tool-choice" => &mut self.string_tool_choice,
            "ref-alone" => &mut self.ref_alone,
            "id9" => &mut self.id9,
            "no-user-after-tool" => &mut self.no_user_after_tool,
            "max-completion-tokens" => &mut self.max_completion_tokens,
            "needs-output-limit" => &mut self.needs_output_limit,
            "alternate-roles" => &mut self.alternate_roles,
            "null-content" => &mut self.null_content,
            "cache-control" => &mut self.cache_control,
            "opencode-session" => &mut self.opencode_session,
            "cache-key" => &mut self.cache_key,
            "reasoning-split" => &mut self.reasoning_split,
            "reasoning-extra" => &mut self.reasoning_extra,
            "eof-ok" => &mut self.eof_ok,
            "partial-usage" => &mut self.partial_usage,
            "key-optional" => &mut self.key_optional,
            "public-models" => &mut self.public_models,
            "mixed-wire" => &mut self.mixed_wire,
            _ => return None,
        })
    }
}

/// Quirks that are accepted but need no setting, because the encoders and decoders meet them for every provider.
const NEEDING_NO_SETTING: [&str; 5] = ["no-developer", "system-first", "strict-keys", "think-tags", "error-in-200"];

fn replay_form(field: &str) -> Option<ReasoningFormat> {
    Some(match field {
        "reasoning_content" => ReasoningFormat::ReasoningContent,
        "reasoning" => ReasoningFormat::Reasoning,
        "reasoning_details" => ReasoningFormat::ReasoningDetails,
        "thinking-chunk" => ReasoningFormat::ThinkingChunk,
        _ => return None,
    })
}

fn think_switch(name: &str) -> Option<ThinkSwitch> {
    Some(match name {
        "effort" => ThinkSwitch::Effort,
        "type" => ThinkSwitch::Type,
        "adaptive" => ThinkSwitch::Adaptive,
        "enable" => ThinkSwitch::Enable,
        "budget" => ThinkSwitch::Budget,
        "object" => ThinkSwitch::Object,
        "kwargs" => ThinkSwitch::Kwargs,
        _ => return None,
    })
}
