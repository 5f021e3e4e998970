//! Converts the arguments of a call between the client's form and the provider's.

use ferrodex_wire::json::{Document, Raw, Text};
use ferrodex_wire::model::request::{Call, ToolKind};

/// A freeform tool takes plain text. It is offered to a provider as a function with this one parameter.
pub(crate) const FREEFORM_PARAMETER: &str = "input";
/// The freeform tool with which Codex edits files.
pub(crate) const PATCH_TOOL: &str = "apply_patch";

/// Returns the arguments of an earlier call as the text of a JSON object, which providers require.
///
/// Arguments that are not a valid object are wrapped in one, so that the model still sees what it wrote.
pub(crate) fn for_provider(call: &Call) -> Text {
    let wrapped_in = |key| Raw::written(|writer| writer.object(|writer| writer.field(key, &call.input))).to_text();
    if call.kind == ToolKind::Freeform {
        wrapped_in(FREEFORM_PARAMETER)
    } else if call.input.is_blank() {
        Text::from("{}")
    } else {
        call.input.valid_object().unwrap_or_else(|| wrapped_in("invalid_arguments"))
    }
}

/// Returns the arguments that a model wrote for a function, in the form that the client can read.
pub(crate) fn for_client(arguments: &Text) -> Text {
    match parse(arguments).and_then(|document| document.root().portable()) {
        Some(json) => with_integers(&json.reopen()),
        None if arguments.is_blank() || *arguments == "null" => Text::from("{}"),
        None => arguments.clone(),
    }
}

/// Returns the text that a model passed to a freeform tool.
///
/// The text should be in [`FREEFORM_PARAMETER`]. Models also write it as a JSON string, as the only string under
/// another name, or with no JSON around it.
pub(crate) fn freeform_input(arguments: &Text) -> Text {
    let Some(document) = parse(arguments) else { return arguments.clone() };
    let root = document.root();
    if let Some(input) = root.get(FREEFORM_PARAMETER).or(root).text() {
        return input;
    }
    let mut strings = root.fields().filter_map(|(_, value)| value.text());
    match (strings.next(), strings.next()) {
        (Some(only_string), None) => only_string,
        _ => arguments.clone(),
    }
}

/// Parses arguments as JSON. Some models encode them twice, so a string that holds an object is parsed again.
pub(crate) fn parse(arguments: &Text) -> Option<Document> {
    let document = Document::parse(arguments.decoded_bytes().into_owned().into()).ok()?;
    match document.root().text().and_then(|string| string.parse_object()) {
        Some(inner_object) => Some(inner_object.reopen()),
        None => Some(document),
    }
}

/// Returns the text of `document` with each number such as `5.0` written as an integer. Codex declares some parameters
/// as `number` but parses them as `u64`.
fn with_integers(document: &Document) -> Text {
    let source = String::from_utf8_lossy(document.root().bytes());
    let mut rewritten = String::new();
    let mut copied_until = 0;
    for range in document.root().numbers() {
        let Ok(number) = source[range.clone()].parse::<f64>() else { continue };
        let is_exact_integer = number.fract() == 0.0 && number.abs() < 2_f64.powi(53);
        if is_exact_integer {
            rewritten.push_str(&source[copied_until..range.start]);
            rewritten.push_str(&(number as i64).to_string());
            copied_until = range.end;
        }
    }
    rewritten.push_str(&source[copied_until..]);
    Text::from(rewritten)
}
