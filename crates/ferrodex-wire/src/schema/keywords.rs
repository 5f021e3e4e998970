//! Lists the keywords of a tool's schema, and rewrites it without some of them while it describes the same arguments.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{UNIONS, visit_schemas};

/// Stands for a `type` whose value is a list, such as `["string", "null"]`.
const TYPE_LIST: &str = "type list";
/// Without these a schema describes nothing. `encrypted` is Codex's own, and says how an argument is delivered.
const REQUIRED: [&str; 4] = ["type", "properties", "items", "encrypted"];
/// With the required ones, these make up the plain subset, which servers are taken to accept unless they say otherwise.
const PLAIN: [&str; 3] = ["description", "required", "enum"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// How many references of one schema are replaced by what they refer to. The limit stops those that loop.
const MAX_INLINED: u32 = 100;

pub(crate) fn is_plain(keyword: &str) -> bool {
    PLAIN.contains(&keyword)
}

/// Adds the keywords that `schema` could do without to `found`.
pub(crate) fn collect(schema: &mut Value, found: &mut BTreeSet<String>) {
    visit_schemas(schema, &mut |schema| {
        // Definitions go when the references to them do.
        let can_go =
            |keyword: &&String| !REQUIRED.contains(&keyword.as_str()) && !DEFINITIONS.contains(&keyword.as_str());
        found.extend(schema.keys().filter(can_go).cloned());
        if DEFINITIONS.iter().any(|keyword| schema.contains_key(*keyword)) {
            found.insert("$ref".to_owned());
        }
        if schema.get("type").is_some_and(Value::is_array) {
            found.insert(TYPE_LIST.to_owned());
        }
    });
}

pub(crate) fn remove(schema: &mut Value, keywords: &[&str]) {
    let document = schema.clone();
    let mut inlined_count = 0;
    visit_schemas(schema, &mut |schema| {
        // What a keyword is replaced by may have more of them.
        while let Some(keyword) = keywords.iter().find(|keyword| schema.contains_key(**keyword)) {
            let value = schema.shift_remove(*keyword).unwrap_or_default();
            inlined_count += u32::from(*keyword == "$ref");
            let replacement = match *keyword {
                "$ref" if inlined_count <= MAX_INLINED => referred(&value, &document),
                "$ref" => Some(json!({"type": "object"})),
                "const" => Some(json!({"enum": [value]})),
                union if UNIONS.contains(&union) => first_not_null(&value).cloned(),
                _ => None,
            };
            add_missing(schema, replacement);
        }
        if keywords.contains(&"$ref") {
            schema.retain(|keyword, _| !DEFINITIONS.contains(&keyword.as_str()));
        }
        if keywords.contains(&TYPE_LIST)
            && let Some(first) = schema.get("type").and_then(first_not_null).cloned()
        {
            schema.insert("type".to_owned(), first);
        }
    });
}

fn referred(reference: &Value, document: &Value) -> Option<Value> {
    document.pointer(reference.as_str()?.strip_prefix('#')?).cloned()
}

/// The first of a list of types or schemas that allows more than null.
fn first_not_null(list: &Value) -> Option<&Value> {
    list.as_array()?.iter().find(|choice| *choice != "null" && choice["type"] != "null")
}

fn add_missing(schema: &mut Map<String, Value>, from: Option<Value>) {
    let Some(Value::Object(from)) = from else { return };
    for (keyword, value) in from {
        schema.entry(keyword).or_insert(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(mut schema: Value) -> Value {
        let mut found = BTreeSet::new();
        collect(&mut schema, &mut found);
        remove(&mut schema, &found.iter().map(String::as_str).filter(|keyword| !is_plain(keyword)).collect::<Vec<_>>());
        schema
    }

    #[test]
    fn the_plain_subset_keeps_every_property_and_its_type() {
        let schema = json!({"type": "object", "additionalProperties": false, "properties": {
            "format": {"type": ["null", "string"], "format": "uri"},
            "mode": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/mode"}], "description": "How."},
        }, "$defs": {"mode": {"type": "string", "const": "fast"}}});
        let expected = json!({"type": "object", "properties": {
            "format": {"type": "string"},
            "mode": {"description": "How.", "type": "string", "enum": ["fast"]},
        }});
        assert_eq!(plain(schema), expected);
    }

    #[test]
    fn a_reference_to_itself_ends() {
        let schema = json!({"type": "object", "properties": {"a": {"$ref": "#/properties/a"}, "b": {"$ref": "#"}}});
        assert!(!plain(schema).to_string().contains("$ref"));
    }
}
