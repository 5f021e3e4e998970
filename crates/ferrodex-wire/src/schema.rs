//! Rewrites the JSON Schemas of tools into a form that every provider accepts.

pub(crate) mod keywords;

use serde_json::{Map, Value, json};

use crate::json::{Json, Raw};
use crate::quirks::Quirks;

const UNIONS: [&str; 3] = ["oneOf", "anyOf", "allOf"];
/// Keywords whose value is a map of schemas. The keys of that map are names, and must not be read as keywords.
const SCHEMA_MAPS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
/// Keywords whose value is data, and not a schema.
const LITERALS: [&str; 5] = ["enum", "const", "default", "examples", "example"];
/// How many subschemas are visited to flatten a root. The limit stops references that loop or multiply.
const MAX_FLATTENED: u32 = 100;

/// The JSON Schema of a tool's arguments.
#[derive(Debug, Clone)]
pub struct Schema {
    raw: Raw,
    /// The schema is an object with properties, and has nothing that a provider refuses. Nearly all schemas are like
    /// that, and are sent as they came.
    is_portable: bool,
}

impl Schema {
    /// The length of the schema as JSON, in bytes.
    pub fn size(&self) -> usize {
        self.raw.as_bytes().len()
    }

    /// Reads a tool's schema. Returns `None` if it is absent or null.
    pub fn read(schema: Json<'_>) -> Option<Self> {
        let refused_at_root = |key: Json<'_>| UNIONS.iter().chain(&["enum", "not", "const"]).any(|name| key.is(name));
        let is_portable = schema.get("type").is("object")
            && schema.get("properties").is_object()
            && !schema.fields().any(|(key, value)| refused_at_root(key) || !value.is_set())
            && !needs_rewriting(schema);
        Some(Self { raw: schema.portable()?, is_portable })
    }

    /// Wraps a schema that ferrodex wrote, which must need no rewriting.
    pub fn made(schema: &Value) -> Self {
        Self { raw: Raw::of(schema), is_portable: true }
    }

    /// Returns the schema in a form that every provider accepts: an object at the root, no union there, and none of
    /// Codex's own keywords.
    pub fn portable(&self, quirks: &Quirks) -> Raw {
        if self.is_portable { self.raw.clone() } else { Raw::of(&self.portable_value(quirks)) }
    }

    /// Like [`Self::portable`], but returns a value that an encoder can rewrite further.
    pub fn portable_value(&self, quirks: &Quirks) -> Value {
        let mut root: Map<String, Value> = serde_json::from_slice(self.raw.as_bytes()).unwrap_or_default();
        flatten_root(&mut root);
        let mut schema = Value::Object(root);
        visit_schemas(&mut schema, &mut |schema| {
            schema.shift_remove("encrypted");
            if quirks.ref_alone && schema.contains_key("$ref") {
                schema.retain(|key, _| key == "$ref");
            }
        });
        schema
    }
}

fn needs_rewriting(json: Json<'_>) -> bool {
    json.fields().any(|(key, value)| key.is("encrypted") || key.is("$ref") || needs_rewriting(value))
        || json.elements().any(needs_rewriting)
}

/// Calls `visit` on a schema and then on each schema inside it.
pub fn visit_schemas(value: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    match value {
        Value::Array(schemas) => {
            for schema in schemas {
                visit_schemas(schema, visit);
            }
        }
        Value::Object(schema) => {
            visit(schema);
            for (key, inner) in schema.iter_mut().filter(|(key, _)| !LITERALS.contains(&key.as_str())) {
                match inner {
                    Value::Object(named) if SCHEMA_MAPS.contains(&key.as_str()) => {
                        for schema in named.values_mut() {
                            visit_schemas(schema, visit);
                        }
                    }
                    _ => visit_schemas(inner, visit),
                }
            }
        }
        _ => {}
    }
}

/// Merges a root's `$ref` and unions into one object that allows what any branch allows.
fn flatten_root(root: &mut Map<String, Value>) {
    let document = Value::Object(root.clone());
    let mut properties = Map::new();
    let mut budget = MAX_FLATTENED;
    let required = collect_properties(&document, &document, &mut properties, &mut budget);
    root.retain(|key, value| {
        !value.is_null() && !UNIONS.contains(&key.as_str()) && !["$ref", "enum", "not", "const"].contains(&key.as_str())
    });
    root.insert("type".into(), "object".into());
    if !required.is_empty() {
        root.insert("required".into(), required.into());
    }
    root.insert("properties".into(), properties.into());
}

/// Adds the properties of `schema` and of its branches to `properties`. Returns the names that are required whichever
/// branch applies. `$ref` is resolved against `document`.
fn collect_properties(
    schema: &Value,
    document: &Value,
    properties: &mut Map<String, Value>,
    budget: &mut u32,
) -> Vec<Value> {
    let Some(left) = budget.checked_sub(1) else { return Vec::new() };
    *budget = left;
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        match properties.get_mut(name) {
            None => {
                properties.insert(name.clone(), property.clone());
            }
            Some(earlier) if earlier == property => {}
            Some(earlier) => match earlier.get_mut("anyOf").and_then(Value::as_array_mut) {
                Some(choices) => choices.push(property.clone()),
                None => *earlier = json!({"anyOf": [earlier.take(), property]}),
            },
        }
    }
    let mut required = schema["required"].as_array().cloned().unwrap_or_default();
    let referred = schema["$ref"].as_str().and_then(|path| document.pointer(path.strip_prefix('#')?));
    for part in referred.into_iter().chain(schema["allOf"].as_array().into_iter().flatten()) {
        required.extend(collect_properties(part, document, properties, budget));
    }
    for union in ["oneOf", "anyOf"] {
        let branches = schema[union].as_array().into_iter().flatten();
        let mut required_by_all: Option<Vec<Value>> = None;
        for branch in branches {
            let names = collect_properties(branch, document, properties, budget);
            match &mut required_by_all {
                Some(common) => common.retain(|name| names.contains(name)),
                None => required_by_all = Some(names),
            }
        }
        required.extend(required_by_all.unwrap_or_default());
    }
    let mut seen = std::collections::HashSet::new();
    required.retain(|name| seen.insert(name.clone()));
    required
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::document;

    fn portable(schema: Value, quirks: &Quirks) -> Value {
        let schema = Schema::read(document(&schema.to_string()).root()).unwrap();
        serde_json::from_slice(schema.portable(quirks).as_bytes()).unwrap()
    }

    #[test]
    fn a_union_at_the_root_becomes_one_object() {
        let schema = json!({"oneOf": [
            {"properties": {"op": {"const": "get"}, "key": {"type": "string"}}, "required": ["op", "key"]},
            {"$ref": "#/$defs/list"},
        ], "$defs": {"list": {"properties": {"op": {"const": "list"}}, "required": ["op"]}}});
        let fitted = portable(schema, &Quirks::default());
        assert_eq!(
            (&fitted["type"], &fitted["required"], fitted.get("oneOf")),
            (&json!("object"), &json!(["op"]), None)
        );
        let op = json!({"anyOf": [{"const": "get"}, {"const": "list"}]});
        assert_eq!(fitted["properties"], json!({"op": op, "key": {"type": "string"}}));
    }

    #[test]
    fn the_encrypted_keyword_goes_but_a_property_of_that_name_stays() {
        let schema = json!({"type": "object", "properties": {"encrypted": {"type": "string", "encrypted": true}}});
        assert_eq!(portable(schema, &Quirks::default())["properties"], json!({"encrypted": {"type": "string"}}));
    }

    #[test]
    fn a_reference_loses_its_siblings_only_where_they_are_refused() {
        let schema = json!({"type": "object", "properties": {"a": {"$ref": "#/$defs/a", "type": "string"}}});
        assert_eq!(portable(schema.clone(), &Quirks::default()), schema);
        let alone = portable(schema, &Quirks { ref_alone: true, ..Quirks::default() });
        assert_eq!(alone["properties"]["a"], json!({"$ref": "#/$defs/a"}));
    }

    #[test]
    fn a_schema_that_is_no_object_or_refers_to_itself_still_gives_an_object() {
        for schema in [json!(true), json!({}), json!({"$ref": "#"})] {
            assert_eq!(portable(schema, &Quirks::default()), json!({"type": "object", "properties": {}}));
        }
    }
}
