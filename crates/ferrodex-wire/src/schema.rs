//! Tool schemas, rewritten by structure into a form that every provider takes.

use serde_json::{Map, Value, json};

use crate::json::{Json, Raw};
use crate::quirks::Quirks;

const UNIONS: [&str; 3] = ["oneOf", "anyOf", "allOf"];
/// Members whose value is a map of schemas, so that its keys are names and not keywords.
const SCHEMA_MAPS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
/// Members whose value is data.
const LITERALS: [&str; 5] = ["enum", "const", "default", "examples", "example"];

/// The JSON Schema of a tool's arguments.
#[derive(Debug, Clone)]
pub struct Schema {
    raw: Raw,
    /// An object with properties and nothing that a provider refuses, as nearly all are. It goes as it came.
    plain: bool,
}

impl Schema {
    /// The length of the schema as JSON, in bytes.
    pub fn size(&self) -> usize {
        self.raw.as_bytes().len()
    }

    pub fn read(schema: Json<'_>) -> Option<Self> {
        let refused_at_root = |key: Json<'_>| UNIONS.iter().chain(&["enum", "not", "const"]).any(|name| key.is(name));
        let plain = schema.get("type").is("object")
            && schema.get("properties").is_object()
            && !schema.fields().any(|(key, value)| refused_at_root(key) || !value.is_set())
            && !needs_rewriting(schema);
        Some(Self { raw: schema.portable()?, plain })
    }

    /// A schema of ferrodex's own, which must be plain.
    pub fn made(schema: &Value) -> Self {
        Self { raw: Raw::of(schema), plain: true }
    }

    /// The schema with an object at its root, no union there, and none of Codex's own keywords.
    pub fn portable(&self, quirks: &Quirks) -> Raw {
        if self.plain { self.raw.clone() } else { Raw::of(&self.portable_value(quirks)) }
    }

    /// As [`Self::portable`], for a codec that must rewrite it further.
    pub fn portable_value(&self, quirks: &Quirks) -> Value {
        let mut root: Map<String, Value> = serde_json::from_slice(self.raw.as_bytes()).unwrap_or_default();
        flatten_root(&mut root);
        let mut schema = Value::Object(root);
        each_schema(&mut schema, &mut |schema| {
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
pub fn each_schema(value: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    match value {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| each_schema(schema, visit)),
        Value::Object(schema) => {
            visit(schema);
            for (key, inner) in schema.iter_mut().filter(|(key, _)| !LITERALS.contains(&key.as_str())) {
                match inner {
                    Value::Object(named) if SCHEMA_MAPS.contains(&key.as_str()) => {
                        named.values_mut().for_each(|schema| each_schema(schema, visit));
                    }
                    _ => each_schema(inner, visit),
                }
            }
        }
        _ => {}
    }
}

/// Merges a root's `$ref` and unions into one object that allows what any branch allows.
fn flatten_root(root: &mut Map<String, Value>) {
    let whole = Value::Object(root.clone());
    let mut properties = Map::new();
    // The budget ends references that loop or multiply.
    let required = gather(&whole, &whole, &mut properties, &mut 100);
    root.retain(|key, value| {
        !value.is_null() && !UNIONS.contains(&key.as_str()) && !["$ref", "enum", "not", "const"].contains(&key.as_str())
    });
    root.insert("type".into(), "object".into());
    if !required.is_empty() {
        root.insert("required".into(), required.into());
    }
    root.insert("properties".into(), properties.into());
}

/// Adds the properties of `schema` and its branches; returns the names that it requires in every case.
fn gather(schema: &Value, whole: &Value, properties: &mut Map<String, Value>, budget: &mut u32) -> Vec<Value> {
    let Some(left) = budget.checked_sub(1) else { return Vec::new() };
    *budget = left;
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        match properties.get_mut(name) {
            None => drop(properties.insert(name.clone(), property.clone())),
            Some(earlier) if earlier == property => {}
            Some(earlier) => match earlier.get_mut("anyOf").and_then(Value::as_array_mut) {
                Some(choices) => choices.push(property.clone()),
                None => *earlier = json!({"anyOf": [earlier.take(), property]}),
            },
        }
    }
    let mut required = schema["required"].as_array().cloned().unwrap_or_default();
    let referred = schema["$ref"].as_str().and_then(|path| whole.pointer(path.strip_prefix('#')?));
    for part in referred.into_iter().chain(schema["allOf"].as_array().into_iter().flatten()) {
        required.extend(gather(part, whole, properties, budget));
    }
    for union in ["oneOf", "anyOf"] {
        let branches = schema[union].as_array().into_iter().flatten();
        let each = branches.map(|branch| gather(branch, whole, properties, budget));
        let common = each.reduce(|common, names| common.into_iter().filter(|name| names.contains(name)).collect());
        required.extend(common.unwrap_or_default());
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
