//! Call arguments, on their way to a provider and back.

use ferrodex_wire::json::{Document, Raw, Text};
use ferrodex_wire::model::request::{Call, ToolKind};

/// The one parameter of a freeform tool that is offered as a function.
pub(crate) const FREEFORM_PARAMETER: &str = "input";

/// The source of a valid JSON object. What is not one goes whole inside one, so that the model sees what it wrote.
pub(crate) fn for_provider(call: &Call) -> Text {
    let wrapped = |key| Raw::written(|writer| writer.object(|writer| writer.field(key, &call.input))).to_text();
    match call.kind {
        ToolKind::Freeform => wrapped(FREEFORM_PARAMETER),
        _ if call.input.is_blank() => Text::from("{}"),
        _ => call.input.valid_object().unwrap_or_else(|| wrapped("invalid_arguments")),
    }
}

/// Some models encode their arguments twice.
fn parse(arguments: &Text) -> Option<Document> {
    let document = Document::parse(arguments.decoded_bytes().into_owned().into()).ok()?;
    Some(document.root().text().and_then(|inner| inner.parse_object()).map_or(document, |object| object.reopen()))
}

/// Whole numbers become integers, since Codex declares as `number` what it reads as `u64`. Arguments that are not
/// JSON stay as they are: the client tells the model so, and the model tries again.
pub(crate) fn for_client(arguments: &Text) -> Text {
    let Some(object) = parse(arguments).and_then(|document| document.root().portable()).map(|it| it.reopen()) else {
        return if arguments.is_blank() || *arguments == "null" { Text::from("{}") } else { arguments.clone() };
    };
    let source = String::from_utf8_lossy(object.root().bytes());
    let (mut rewritten, mut copied) = (String::new(), 0);
    for number in object.root().numbers() {
        let is_exact = |value: &f64| value.fract() == 0.0 && value.abs() < 2_f64.powi(53);
        if let Some(whole) = source[number.clone()].parse::<f64>().ok().filter(is_exact) {
            rewritten.extend([&source[copied..number.start], &(whole as i64).to_string()]);
            copied = number.end;
        }
    }
    Text::from(rewritten + &source[copied..])
}

/// Models also name the parameter otherwise, or write the input bare.
pub(crate) fn freeform_input(arguments: &Text) -> Text {
    let input = parse(arguments).and_then(|document| {
        let root = document.root();
        let mut strings = root.fields().filter_map(|(_, value)| value.text());
        let only = strings.next().filter(|_| strings.next().is_none());
        root.get(FREEFORM_PARAMETER).or(root).text().or(only)
    });
    input.unwrap_or_else(|| arguments.clone())
}
