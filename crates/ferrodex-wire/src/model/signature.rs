//! The signatures and ids that a model needs to get back with its own reasoning, messages and calls.

use serde::{Deserialize, Serialize};

/// Says how to send one piece of a model's output back to that model.
///
/// It is kept in the store and never shown to the client, so it must not hold conversation text. Its serialised form is
/// stored, so the field names cannot change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReasoningSignature {
    pub form: ReasoningFormat,
    /// The signature or blob, which only its issuer can check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// The id that the issuer gave the item or call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

impl ReasoningSignature {
    /// Describes reasoning that is plain text, with no opaque value.
    pub fn unsigned(form: ReasoningFormat) -> Self {
        Self { form, value: None, id: None }
    }

    pub fn signed(form: ReasoningFormat, value: String) -> Self {
        Self { form, value: Some(value), id: None }
    }
}

/// The protocol field in which the output arrived, and so the field in which it is sent back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReasoningFormat {
    /// Chat: the `reasoning_content` field.
    ReasoningContent,
    /// Chat: the `reasoning` field.
    Reasoning,
    /// Chat: `reasoning_details`. The value is that array, with each text replaced by its length.
    ReasoningDetails,
    /// Chat: `reasoning_opaque`, a signature of the whole message.
    ReasoningOpaque,
    /// Chat: `<think>` tags at the start of the content.
    ThinkTags,
    /// Chat: Mistral's `thinking` content chunk.
    ThinkingChunk,
    /// Anthropic: a `thinking` block and its signature.
    Thinking,
    /// Anthropic: a `redacted_thinking` block's data.
    RedactedThinking,
    /// Gemini, natively or over Chat: a part's thought signature.
    ThoughtSignature,
    /// Responses: a reasoning item with its text in `summary`.
    Summary,
    /// Responses: a reasoning item with its text in `content`.
    ReasoningText,
    /// Responses: a reasoning item whose `encrypted_content` is just its text, as Ollama's is.
    Echo,
}
