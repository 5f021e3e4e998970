//! What every upstream encoder shares: the tools to declare, the record of what was lost, and common conversions.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::EncodedRequest;
use crate::json::{Raw, Rope, Text, Writer};
use crate::model::conversation::{
    Block, Conversation, Function, FunctionCall, Positioned, Positions, ToolResult, UserContent,
};
use crate::model::request::{ItemPosition, Media, OutputFormat, RequestOptions, ToolChoice};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::Profile;
use crate::quirks::Quirks;

/// The efforts that a model is assumed to accept when nothing is known about it.
pub(crate) const COMMON_EFFORTS: &[&str] = &["none", "low", "medium", "high"];

/// The placeholder to send when a provider requires reasoning and there is none.
pub(crate) const PLACEHOLDER_REASONING: &str = " ";

/// The placeholder signature that Google documents for a call that Gemini did not make.
pub(crate) const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

pub(crate) const STRICT_NOT_ENFORCED: &str = "strict tool schema not enforced";

/// What an encoder records while it writes: where each block came from, and what could not be sent.
#[derive(Default)]
pub(crate) struct EncodeReport {
    pub(crate) positions: Positions,
    losses: Vec<&'static str>,
}

impl EncodeReport {
    /// Records that something could not be sent. Each phrase is recorded once.
    pub(crate) fn record_loss(&mut self, what: &'static str) {
        if !self.losses.contains(&what) {
            self.losses.push(what);
        }
    }

    /// Records that an attachment could not be sent, and returns the note to send in its place.
    pub(crate) fn media_left_out(&mut self) -> Text {
        self.record_loss("attachment left out");
        "[An attachment was left out: this model cannot take its type, size or address.]".into()
    }

    pub(crate) fn finish(self, path: impl Into<String>, body: Rope) -> EncodedRequest {
        EncodedRequest { path: path.into(), headers: Vec::new(), body, positions: self.positions, losses: self.losses }
    }
}

/// The functions to declare and the tool choice, adapted to the provider's limits.
pub(crate) struct ToolSelection<'a> {
    pub(crate) functions: Vec<&'a Function>,
    /// This is `Auto` if there are no functions.
    pub(crate) choice: ToolChoice<&'a Text>,
}

impl<'a> ToolSelection<'a> {
    pub(crate) fn new(conversation: &'a Conversation, profile: &Profile, report: &mut EncodeReport) -> Self {
        let quirks = &profile.quirks;
        let choice = match &conversation.choice {
            ToolChoice::Auto => ToolChoice::Auto,
            ToolChoice::None => ToolChoice::None,
            ToolChoice::Required => ToolChoice::Required,
            ToolChoice::Named(name) => ToolChoice::Named(name),
        };
        let mut selection = Self { functions: conversation.functions.iter().collect(), choice };
        if quirks.no_forced_tool {
            selection.stop_forcing(report);
        }
        if quirks.string_tool_choice {
            selection.force_by_declaring_one();
        }
        if selection.functions.is_empty() {
            selection.choice = ToolChoice::Auto;
        }
        selection
    }

    /// For a provider that cannot force a function by name, declares no other function and requires a call.
    pub(crate) fn force_by_declaring_one(&mut self) {
        if let ToolChoice::Named(name) = self.choice {
            self.functions.retain(|function| function.name == *name);
            self.choice = ToolChoice::Required;
        }
    }

    /// Records a loss if a function is strict, for a protocol that cannot enforce that.
    pub(crate) fn report_strict_as_lost(&self, report: &mut EncodeReport) {
        if self.functions.iter().any(|function| function.is_strict) {
            report.record_loss(STRICT_NOT_ENFORCED);
        }
    }

    /// Whether the model must call a tool.
    pub(crate) fn is_forced(&self) -> bool {
        matches!(self.choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    /// Leaves the choice to the model, and records the loss if the client had forced a call.
    pub(crate) fn stop_forcing(&mut self, report: &mut EncodeReport) {
        if self.is_forced() {
            self.choice = ToolChoice::Auto;
            report.record_loss("tool choice not forced");
        }
    }
}

/// Returns the system prompt. If the provider cannot enforce the output format, pass that as `unenforced`, and the
/// prompt asks for it.
pub(crate) fn system_prompt(
    conversation: &Conversation,
    unenforced: Option<&OutputFormat>,
    report: &mut EncodeReport,
) -> Vec<Text> {
    const ONLY_JSON: &str = "Write your final answer as one JSON value, with no other text and no code fence.";
    let mut prompt = conversation.system.clone();
    if let Some(format) = unenforced {
        report.record_loss("output format not enforced");
        prompt.push(match format {
            OutputFormat::AnyJson => Text::from(ONLY_JSON),
            OutputFormat::Schema { schema, .. } => {
                Text::join([&ONLY_JSON.into(), &"It must fit this JSON Schema:".into(), &schema.to_text()], " ")
            }
        });
    }
    prompt
}

/// Selects and orders the blocks of one model response for sending.
///
/// Reasoning is kept only if `is_sent` accepts its signature. Calls go last, so that their results follow them
/// directly. Reasoning at the very end is dropped, because providers refuse it there.
pub(crate) fn blocks_to_send(
    blocks: &[Positioned<Block>],
    is_sent: impl Fn(&ReasoningSignature) -> bool,
) -> Vec<&Positioned<Block>> {
    let is_kept = |block: &&Positioned<Block>| match &block.value {
        Block::Reasoning { signature, .. } => is_sent(signature),
        Block::Text { .. } | Block::Call(_) => true,
    };
    let mut blocks: Vec<_> = blocks.iter().filter(is_kept).collect();
    blocks.sort_by_key(|block| matches!(block.value, Block::Call(_)));
    while blocks.last().is_some_and(|block| matches!(block.value, Block::Reasoning { .. })) {
        blocks.pop();
    }
    blocks
}

/// Returns a call's arguments as an object, for a protocol that does not send them as a string.
pub(crate) fn arguments_object(call: &FunctionCall) -> Raw {
    call.arguments.parse_object().unwrap_or_else(|| Raw::written(|writer| writer.object(|_| {})))
}

pub(crate) fn calls(blocks: &[Positioned<Block>]) -> impl Iterator<Item = &FunctionCall> {
    blocks.iter().filter_map(|block| if let Block::Call(call) = &block.value { Some(call) } else { None })
}

/// Returns the texts of a result, with notes for an error and for media. This is for a protocol whose results have no
/// error flag and cannot hold media.
pub(crate) fn result_texts(result: &ToolResult) -> impl Iterator<Item = &Text> + Clone {
    static FAILED: Text = Text::literal("The tool failed:");
    static ATTACHED: Text = Text::literal("[The tool's attachments follow in a message.]");
    let failed = result.is_error.then_some(&FAILED);
    let attached = result.media().next().map(|_| &ATTACHED);
    failed.into_iter().chain(result.texts()).chain(attached)
}

/// Returns the media of a result under a heading, for the user message that follows the last result.
pub(crate) fn attachments(
    result: &ToolResult,
    position: ItemPosition,
) -> impl Iterator<Item = Positioned<UserContent>> {
    let heading = result.media().next().map(|_| UserContent::Text(format!("Attachments from {}:", result.name).into()));
    heading
        .into_iter()
        .chain(result.media().cloned().map(UserContent::Media))
        .map(move |value| Positioned { value, position })
}

/// Returns an image's `detail`, if it is a value that every server knows.
pub(crate) fn image_detail(image: &Media) -> Option<&'static str> {
    ["low", "high"].into_iter().find(|known| image.label.as_ref().is_some_and(|detail| detail == known))
}

/// Returns the value to send for `parallel_tool_calls`. The quirk `no-parallel` leaves out `true`.
pub(crate) fn parallel_calls(options: &RequestOptions, quirks: &Quirks) -> Option<bool> {
    options.parallel_tool_calls.filter(|&parallel| !(parallel && quirks.no_parallel))
}

/// Writes the fields of a `json_schema` format, which are the same in Chat and Responses.
pub(crate) fn write_named_schema(name: Option<&Text>, schema: &Raw, strict: Option<bool>, writer: &mut Writer) {
    writer.field("name", name.unwrap_or(&"answer".into()));
    writer.field("schema", schema);
    writer.optional("strict", &strict);
}

/// Returns a document's file name, or a default, since the protocols require one.
pub(crate) fn file_name(document: &Media) -> Text {
    document.label.clone().unwrap_or_else(|| "document.pdf".into())
}

/// Returns the opaque value of a signature if it is one of Gemini's thought signatures.
pub(crate) fn thought_signature(signature: Option<&ReasoningSignature>) -> Option<&str> {
    signature.filter(|signature| signature.form == ReasoningFormat::ThoughtSignature)?.value.as_deref()
}

/// Converts an effort to a number of thinking tokens, for a model that takes a budget. A config can also map an effort
/// to a number, which is used as it is.
pub(crate) fn thinking_budget(effort: &str) -> u64 {
    match effort {
        "none" => 0,
        "minimal" => 1024,
        "low" => 4096,
        "high" => 16_384,
        "xhigh" => 24_576,
        "max" | "ultra" => 32_768,
        other => other.parse().unwrap_or(8192),
    }
}

/// Converts a client's budget of thinking tokens to an effort.
pub(crate) fn effort_of_budget(budget: u64) -> &'static str {
    ["low", "medium"].into_iter().find(|effort| budget <= thinking_budget(effort)).unwrap_or("high")
}

/// Writes a model's name for a URL's path. The client chooses the name, so it must not be able to change the route.
pub(crate) fn in_path(model: &str) -> impl Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'@');
    let is_only_dots = model.bytes().all(|byte| byte == b'.');
    utf8_percent_encode(if is_only_dots { "_" } else { model }, ESCAPED)
}
