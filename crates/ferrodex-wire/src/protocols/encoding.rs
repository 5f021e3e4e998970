//! What every upstream encoder shares.

use crate::EncodedRequest;
use crate::json::{Raw, Rope, Text, Writer};
use crate::model::conversation::{
    Block, Conversation, Function, FunctionCall, Positioned, Positions, ToolResult, UserContent,
};
use crate::model::request::{Format, ItemPosition, Media, Options, ToolChoice};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::Profile;
use crate::quirks::Quirks;

/// The efforts that a model is taken to have when nothing is known of it.
pub(crate) const PLAIN_EFFORTS: &[&str] = &["none", "low", "medium", "high"];

/// Stands for reasoning where a provider demands some and there is none.
pub(crate) const NO_REASONING: &str = " ";

/// The signature that Google documents for a call that Gemini did not make.
pub(crate) const FOREIGN_CALL: &str = "skip_thought_signature_validator";

/// What an encoder notes while it writes.
#[derive(Default)]
pub(crate) struct EncodeReport {
    pub(crate) positions: Positions,
    losses: Vec<&'static str>,
}

impl EncodeReport {
    pub(crate) fn lose(&mut self, what: &'static str) {
        if !self.losses.contains(&what) {
            self.losses.push(what);
        }
    }

    /// The note that stands for media that the protocol has no form for.
    pub(crate) fn lose_media(&mut self) -> Text {
        self.lose("attachment left out");
        "[An attachment was left out: this model cannot take its type, size or address.]".into()
    }

    pub(crate) fn finish(self, path: impl Into<String>, body: Rope) -> EncodedRequest {
        EncodedRequest { path: path.into(), headers: Vec::new(), body, positions: self.positions, losses: self.losses }
    }
}

/// The functions to declare and the choice among them, within the provider's limits.
pub(crate) struct Offer<'a> {
    pub(crate) functions: Vec<&'a Function>,
    /// `Auto` if there are no functions.
    pub(crate) choice: ToolChoice<&'a Text>,
}

impl<'a> Offer<'a> {
    pub(crate) fn new(dialogue: &'a Conversation, profile: &Profile, trail: &mut EncodeReport) -> Self {
        let quirks = &profile.quirks;
        let choice = match &dialogue.choice {
            ToolChoice::Auto => ToolChoice::Auto,
            ToolChoice::None => ToolChoice::None,
            ToolChoice::Required => ToolChoice::Required,
            ToolChoice::Named(name) => ToolChoice::Named(name),
        };
        let mut offer = Self { functions: dialogue.functions.iter().collect(), choice };
        if quirks.no_forced_tool {
            offer.unforce(trail);
        }
        let most = quirks.max_tools.unwrap_or(usize::MAX);
        if let ToolChoice::Named(name) = offer.choice
            && (quirks.string_tool_choice || offer.functions.len() > most)
        {
            offer.functions.retain(|function| function.name == *name);
            offer.choice = ToolChoice::Required;
        }
        if offer.functions.len() > most {
            offer.functions.truncate(most);
            trail.lose("tools over the provider's limit left out");
        }
        if offer.functions.is_empty() {
            offer.choice = ToolChoice::Auto;
        }
        offer
    }

    pub(crate) fn is_forced(&self) -> bool {
        matches!(self.choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    pub(crate) fn unforce(&mut self, trail: &mut EncodeReport) {
        if self.is_forced() {
            self.choice = ToolChoice::Auto;
            trail.lose("tool choice not forced");
        }
    }
}

/// The system prompt. If the provider cannot be made to keep to `unenforced`, the prompt asks for it.
pub(crate) fn system(dialogue: &Conversation, unenforced: Option<&Format>, trail: &mut EncodeReport) -> Vec<Text> {
    let request = unenforced.map(|format| {
        trail.lose("output format not enforced");
        const ONLY_JSON: &str = "Write your final answer as one JSON value, with no other text and no code fence.";
        match format {
            Format::AnyJson => Text::from(ONLY_JSON),
            Format::Schema { schema, .. } => {
                Text::join([&ONLY_JSON.into(), &"It must fit this JSON Schema:".into(), &schema.to_text()], " ")
            }
        }
    });
    dialogue.system.iter().cloned().chain(request).collect()
}

/// The blocks that `is_sent`, with the calls last so that results directly follow them, and no reasoning at the end.
pub(crate) fn arranged(
    blocks: &[Positioned<Block>],
    is_sent: impl Fn(&ReasoningSignature) -> bool,
) -> Vec<&Positioned<Block>> {
    let is_kept = |block: &&Positioned<Block>| !matches!(&block.value, Block::Reasoning { seal, .. } if !is_sent(seal));
    let mut blocks: Vec<_> = blocks.iter().filter(is_kept).collect();
    blocks.sort_by_key(|block| matches!(block.value, Block::Call(_)));
    while blocks.pop_if(|block| matches!(block.value, Block::Reasoning { .. })).is_some() {}
    blocks
}

/// The arguments as an object, for a protocol that does not quote them.
pub(crate) fn arguments(call: &FunctionCall) -> Raw {
    call.arguments.parse_object().unwrap_or_else(|| Raw::written(|writer| writer.object(|_| {})))
}

pub(crate) fn calls(blocks: &[Positioned<Block>]) -> impl Iterator<Item = &FunctionCall> {
    blocks.iter().filter_map(|block| if let Block::Call(call) = &block.value { Some(call) } else { None })
}

/// The texts of a result, for a protocol whose results have neither an error flag nor media.
pub(crate) fn result_texts(result: &ToolResult) -> impl Iterator<Item = &Text> + Clone {
    static FAILED: Text = Text::literal("The tool failed:");
    static ATTACHED: Text = Text::literal("[The tool's attachments follow in a message.]");
    let (failed, attached) = (result.is_error.then_some(&FAILED), result.media().next().map(|_| &ATTACHED));
    failed.into_iter().chain(result.texts()).chain(attached)
}

/// The media of a result as the user's words, for the message that follows the last result.
pub(crate) fn attachments(result: &ToolResult, spot: ItemPosition) -> impl Iterator<Item = Positioned<UserContent>> {
    let heading = result.media().next().map(|_| UserContent::Text(format!("Attachments from {}:", result.name).into()));
    heading
        .into_iter()
        .chain(result.media().cloned().map(UserContent::Media))
        .map(move |value| Positioned { value, position: spot })
}

/// An image's `detail`, if it is one that every server knows.
pub(crate) fn detail(image: &Media) -> Option<&'static str> {
    ["low", "high"].into_iter().find(|known| image.label.as_ref().is_some_and(|detail| detail == known))
}

pub(crate) fn parallel_calls(options: &Options, quirks: &Quirks) -> Option<bool> {
    options.parallel_tool_calls.filter(|&parallel| !(parallel && quirks.no_parallel))
}

/// The members of a `json_schema` format, as Chat and Responses both write them.
pub(crate) fn named_schema(name: Option<&Text>, schema: &Raw, strict: Option<bool>, writer: &mut Writer) {
    writer.field("name", name.unwrap_or(&"answer".into()));
    writer.field("schema", schema);
    writer.optional("strict", &strict);
}

pub(crate) fn file_name(document: &Media) -> Text {
    document.label.clone().unwrap_or_else(|| "document.pdf".into())
}

pub(crate) fn thought_signature(seal: Option<&ReasoningSignature>) -> Option<&str> {
    seal.filter(|seal| seal.form == ReasoningFormat::ThoughtSignature)?.value.as_deref()
}

/// The tokens of thinking that an effort stands for, where a model takes a budget.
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

/// The version in a model's name: (4, 5) in `claude-sonnet-4-5-20250929`, and (3, 0) in `gemini-3-pro`.
pub(crate) fn version(name: &str) -> Option<(u8, u8)> {
    let number = |word: &str| word.parse().ok().filter(|_| word.len() <= 2);
    let mut numbers = name.split(['-', '.', '_', '@', ':', '[']).map(number).skip_while(Option::is_none);
    Some((numbers.next()??, numbers.next().flatten().unwrap_or(0)))
}
