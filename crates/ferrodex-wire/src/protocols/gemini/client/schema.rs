//! Converts Gemini's own form of a schema, a subset of OpenAPI with its types in capitals, to JSON Schema.

use serde_json::{Map, Value, json};

use super::fields::same_name;
use crate::json::{Json, Raw};
use crate::schema::visit_schemas;

/// Keywords that JSON Schema lacks, and that do not limit a value.
const DROPPED: [&str; 2] = ["propertyOrdering", "example"];
/// Keywords whose numbers Google's SDKs write as strings.
const COUNTS: [&str; 6] = ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];

/// Returns `None` if the schema is absent. One that is JSON Schema already stays as it was written.
pub(super) fn to_json_schema(schema: Json<'_>) -> Option<Raw> {
    let raw = schema.portable()?;
    let Ok(original) = serde_json::from_slice::<Value>(raw.as_bytes()) else { return Some(raw) };
    let mut converted = original.clone();
    visit_schemas(&mut converted, &mut convert);
    Some(if converted == original { raw } else { Raw::of(&converted) })
}

fn convert(schema: &mut Map<String, Value>) {
    for (key, value) in std::mem::take(schema) {
        match COUNTS.into_iter().chain(["anyOf"]).find(|name| same_name(&key, name)) {
            Some(name) => {
                let count = value.as_str().and_then(|digits| digits.parse::<u64>().ok());
                schema.insert(name.to_owned(), count.map_or(value, Value::from));
            }
            None if DROPPED.iter().any(|name| same_name(&key, name)) => {}
            None => _ = schema.insert(key, value),
        }
    }
    let is_nullable = schema.shift_remove("nullable") == Some(Value::Bool(true));
    let Some(name) = schema.get("type").and_then(Value::as_str).map(str::to_ascii_lowercase) else { return };
    match &*name {
        "type_unspecified" => _ = schema.shift_remove("type"),
        _ if is_nullable && name != "null" => schema["type"] = json!([name, "null"]),
        _ => schema["type"] = name.into(),
    }
}
