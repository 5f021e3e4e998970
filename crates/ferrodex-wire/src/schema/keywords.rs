//! Lists the keywords of a tool's schema, and rewrites it without some of them while it describes the same arguments.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{Extent, UNIONS, visit_schemas};

/// Stands for a `type` whose value is a list, such as `["string", "null"]`.
const TYPE_LIST: &str = "type list";
/// Without these a schema describes nothing. `encrypted` is Codex's own, and says how an argument is delivered.
const REQUIRED: [&str; 4] = ["type", "properties", "items", "encrypted"];
/// With the required ones, these make up the plain subset, which servers are taken to accept unless they say otherwise.
const PLAIN: [&str; 3] = ["description", "required", "enum"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// How many references of one schema are replaced by what they refer to. The limit stops those that loop.
const MAX_INLINED: u32 = 100;
/// Together they may be this many times as large as the schema, or [`ALWAYS_INLINED_BYTES`] if that is more.
const MAX_INLINED_FACTOR: usize = 8;
const ALWAYS_INLINED_BYTES: usize = 64 << 10;
/// Their depths may add up to this. One can be inside another, and the result is walked by recursion.
const MAX_INLINED_DEPTH: usize = 512;
/// The keywords that leave something in their place.
const REPLACED: [&str; 5] = ["$ref", "const", UNIONS[0], UNIONS[1], UNIONS[2]];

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

pub(crate) fn remove(schema: &mut Value, keywords: &BTreeSet<&str>) {
    let mut references = References::of(schema);
    let replaced: Vec<&str> = REPLACED.into_iter().filter(|keyword| keywords.contains(keyword)).collect();
    visit_schemas(schema, &mut |schema| {
        // What a keyword is replaced by may have more of them.
        while let Some(&keyword) = replaced.iter().find(|keyword| schema.contains_key(**keyword)) {
            let mut value = schema.shift_remove(keyword).unwrap_or_default();
            let replacement = match keyword {
                "$ref" => references.inline(&value),
                "const" => Some(json!({"enum": [value]})),
                _ => first_not_null(&mut value).map(Value::take),
            };
            add_missing(schema, replacement);
        }
        let drops_definitions = keywords.contains("$ref");
        schema.retain(|keyword, _| {
            let is_dropped_definition = drops_definitions && DEFINITIONS.contains(&keyword.as_str());
            !keywords.contains(keyword.as_str()) && !is_dropped_definition
        });
        if keywords.contains(TYPE_LIST)
            && let Some(first) = schema.get_mut("type").and_then(first_not_null).map(Value::take)
        {
            schema.insert("type".to_owned(), first);
        }
    });
}

/// Leaves no `$ref` with a keyword beside it, other than one that starts with `$`.
pub(crate) fn inline_references_with_siblings(schema: &mut Value) {
    let mut references = References::of(schema);
    let mut nesting_references = BTreeSet::new();
    visit_schemas(schema, &mut |schema| {
        while schema.keys().any(|keyword| !keyword.starts_with('$'))
            && let Some(reference) = schema.get("$ref").and_then(Value::as_str).map(str::to_owned)
        {
            // A definition that has references of its own may refer to itself, so it is written out only once.
            let is_repeat = nesting_references.contains(&reference);
            let inlined = if is_repeat { None } else { references.resolve(&reference.as_str().into()) };
            let Some(inlined) = inlined else {
                schema.retain(|keyword, _| keyword.starts_with('$'));
                return;
            };
            if inlined.to_string().contains("\"$ref\"") {
                nesting_references.insert(reference);
            }
            schema.shift_remove("$ref");
            add_missing(schema, Some(inlined));
        }
    });
}

/// Resolves the references of one schema, within the limits.
struct References {
    document: Value,
    count_left: u32,
    room: Extent,
}

impl References {
    fn of(schema: &Value) -> Self {
        let bytes = ALWAYS_INLINED_BYTES.max(MAX_INLINED_FACTOR * Extent::of(schema).bytes);
        Self { document: schema.clone(), count_left: MAX_INLINED, room: Extent { bytes, depth: MAX_INLINED_DEPTH } }
    }

    /// Returns what `reference` refers to, or any object once a limit is reached.
    fn inline(&mut self, reference: &Value) -> Option<Value> {
        self.resolve(reference).or_else(|| (self.count_left == 0).then(|| json!({"type": "object"})))
    }

    /// Returns `None` if `reference` leads nowhere, or if a limit is reached.
    fn resolve(&mut self, reference: &Value) -> Option<Value> {
        self.count_left = self.count_left.checked_sub(1)?;
        let referred = self.document.pointer(reference.as_str()?.strip_prefix('#')?)?;
        let Extent { bytes, depth } = Extent::of(referred);
        if bytes > self.room.bytes || depth > self.room.depth {
            self.count_left = 0;
            return None;
        }
        self.room = Extent { bytes: self.room.bytes - bytes, depth: self.room.depth - depth };
        Some(referred.clone())
    }
}

/// The first of a list of types or schemas that allows more than null.
fn first_not_null(list: &mut Value) -> Option<&mut Value> {
    list.as_array_mut()?.iter_mut().find(|choice| **choice != "null" && choice["type"] != "null")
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
        remove(&mut schema, &found.iter().map(String::as_str).filter(|keyword| !is_plain(keyword)).collect());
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

    #[test]
    fn references_cannot_multiply_the_size_or_the_depth() {
        let wide = json!({"properties": {"a": {"$ref": "#"}}, "description": "x".repeat(100_000)});
        assert!(plain(wide).to_string().len() < 1_000_000);
        let deep = (0..100).fold(json!({"$ref": "#"}), |inner, _| json!({"items": inner}));
        assert!(Extent::of(&plain(deep)).depth < 700);
    }

    #[test]
    fn a_reference_with_siblings_is_written_out_and_a_recursive_one_only_once() {
        let node = json!({"type": "object", "properties": {"next": {"$ref": "#/$defs/node", "description": "Next."}}});
        let first = json!({"$ref": "#/$defs/node", "description": "First."});
        let mut schema = json!({"properties": {"first": first}, "$defs": {"node": node}});
        inline_references_with_siblings(&mut schema);
        let expected =
            json!({"description": "First.", "type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}});
        assert_eq!(schema["properties"]["first"], expected);
    }
}
