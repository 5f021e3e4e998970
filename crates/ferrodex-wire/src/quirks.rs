//! The named ways in which a provider departs from the plainest form of its protocol.

use crate::model::signature::ReasoningFormat;

/// The default is the plainest form, which an unknown provider gets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Quirks {
    /// `openai-backed`: OpenAI serves it, so it takes Codex's extensions and may read OpenAI's ciphertext.
    pub openai_backed: bool,
    /// `replay=F`: the Chat field for reasoning that the model did not stream itself.
    pub replay: Option<ReasoningFormat>,
    /// `replay-required`: an assistant message with calls must have reasoning.
    pub replay_required: bool,
    /// `think=K+K`: how reasoning is switched on.
    pub think: Vec<ThinkSwitch>,
    pub no_stream_options: bool,
    pub no_sampling: bool,
    pub no_parallel: bool,
    pub no_json_schema: bool,
    pub no_forced_tool: bool,
    pub string_tool_choice: bool,
    pub ref_alone: bool,
    pub id9: bool,
    pub no_user_after_tool: bool,
    pub max_completion_tokens: bool,
    pub cache_key: bool,
    pub reasoning_split: bool,
    pub reasoning_extra: bool,
    pub eof_ok: bool,
    pub key_optional: bool,
    pub public_models: bool,
    pub mixed_wire: bool,
    /// `max-tools=N`.
    pub max_tools: Option<usize>,
    /// `cached=P`: a member of Chat's `usage` with the cached token count, besides the known ones.
    pub cached: Option<String>,
    /// `auth=H`: the header that carries the key; `bearer` means `Authorization`.
    pub auth: Option<String>,
    /// `also=W+W`: other protocols that the provider serves.
    pub also: Vec<String>,
}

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
            Some(("cached", member)) => self.cached = Some(member.to_owned()),
            Some(("auth", header)) => self.auth = Some(header.to_owned()),
            Some(("also", protocols)) => self.also = protocols.split('+').map(str::to_owned).collect(),
            // Every known shape of model list is read from every provider.
            Some(("list", _)) => {}
            Some(_) => return Err(unknown()),
            None if ALWAYS_MET.contains(&quirk) => {}
            None => *self.switch(quirk).ok_or_else(unknown)? = true,
        }
        Ok(())
    }

    fn switch(&mut self, name: &str) -> Option<&mut bool> {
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
            "cache-key" => &mut self.cache_key,
            "reasoning-split" => &mut self.reasoning_split,
            "reasoning-extra" => &mut self.reasoning_extra,
            "eof-ok" => &mut self.eof_ok,
            "key-optional" => &mut self.key_optional,
            "public-models" => &mut self.public_models,
            "mixed-wire" => &mut self.mixed_wire,
            _ => return None,
        })
    }
}

/// Quirks that the plainest form and the tolerant decoder already meet, for every provider.
const ALWAYS_MET: [&str; 5] = ["no-developer", "system-first", "strict-keys", "think-tags", "error-in-200"];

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
