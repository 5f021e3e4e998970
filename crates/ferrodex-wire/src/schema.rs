//! Rewrites the JSON Schemas of tools into a form that every provider accepts.

mod flatten;
pub(crate) mod keywords;

use serde_json::{Map, Value};

use crate::json::{Json, Raw};
use crate::quirks::Quirks;

/// Keywords whose value is a list of schemas.
pub const UNIONS: [&str; 3] = ["oneOf", "anyOf", "allOf"];
/// Keywords whose value is a map of schemas. The keys of that map are names, and must not be read as keywords.
const SCHEMA_MAPS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
/// Keywords whose value is data, and not a schema.
const LITERALS: [&str; 5] = ["enum", "const", "default", "examples", "example"];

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

    /// The schema as the client wrote it.
    pub fn as_bytes(&self) -> &[u8] {
        self.raw.as_bytes()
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
    /// Codex's own keywords. A schema that cannot be rewritten is returned as it came.
    pub fn portable(&self, quirks: &Quirks) -> Raw {
        let rewritten = if self.is_portable { None } else { self.portable_value(quirks) };
        rewritten.map_or_else(|| self.raw.clone(), |schema| Raw::of(&schema))
    }

    /// Like [`Self::portable`], but returns a value that an encoder can rewrite further. Returns `None` if the schema
    /// has a number or a depth that [`Value`] cannot hold, or references that multiply.
    pub(crate) fn portable_value(&self, quirks: &Quirks) -> Option<Value> {
        let document = serde_json::from_slice(self.raw.as_bytes()).ok()?;
        let mut schema = Value::Object(flatten::flatten_root(&document)?);
        visit_schemas(&mut schema, &mut |schema| {
            schema.shift_remove("encrypted");
            if quirks.ref_alone && schema.contains_key("$ref") {
                schema.retain(|key, _| key == "$ref");
            }
        });
        Some(schema)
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

/// How large a value is.
#[derive(Clone, Copy)]
struct Extent {
    /// About its length as JSON.
    bytes: usize,
    depth: usize,
}

impl Extent {
    fn of(value: &Value) -> Self {
        let add_member = |whole: Self, name: &str, member: &Value| {
            let member = Self::of(member);
            Self { bytes: whole.bytes + name.len() + member.bytes, depth: whole.depth.max(member.depth + 1) }
        };
        let empty = Self { bytes: 2, depth: 0 };
        match value {
            Value::Object(fields) => fields.iter().fold(empty, |whole, (name, field)| add_member(whole, name, field)),
            Value::Array(elements) => elements.iter().fold(empty, |whole, element| add_member(whole, "", element)),
            Value::String(text) => Self { bytes: empty.bytes + text.len(), ..empty },
            Value::Null | Value::Bool(_) | Value::Number(_) => empty,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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

    #[test]
    fn a_definition_that_refers_to_itself_is_merged_once() {
        let looping = json!({"$ref": "#/$defs/loop", "properties": {"a": {"enum": [0]}}, "required": ["a"]});
        let schema =
            json!({"$ref": "#/$defs/loop", "properties": {"a": {"type": "string"}}, "$defs": {"loop": looping}});
        let fitted = portable(schema, &Quirks::default());
        assert_eq!(fitted["properties"], json!({"a": {"anyOf": [{"type": "string"}, {"enum": [0]}]}}));
        assert_eq!(fitted["required"], json!(["a"]));
    }

    #[test]
    fn a_union_of_many_branches_keeps_the_properties_of_each() {
        let branches: Vec<_> = (0..300).map(|n| json!({"properties": {format!("p{n}"): {}}})).collect();
        let fitted = portable(json!({"oneOf": branches}), &Quirks::default());
        assert_eq!(fitted["properties"].as_object().unwrap().len(), 300);
    }

    #[test]
    fn a_schema_that_cannot_be_rewritten_is_sent_as_it_came() {
        let with_property = |property: &str| format!(r##"{{"properties":{{"a":{{"$ref":"#"}},"b":{property}}}}}"##);
        let chain: Map<_, _> =
            (0..1000).map(|n| (n.to_string(), json!({"$ref": format!("#/$defs/{}", n + 1)}))).collect();
        let names: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
        for schema in [
            with_property(r#"{"maximum":1e999}"#),
            with_property(&format!("{}{}", "[".repeat(126), "]".repeat(126))),
            json!({"$ref": "#/$defs/0", "$defs": chain}).to_string(),
            json!({"oneOf": vec![json!({"$ref": "#/$defs/a"}); 1000], "$defs": {"a": {"required": names}}}).to_string(),
        ] {
            let read = Schema::read(document(&schema).root()).unwrap();
            assert_eq!(read.portable(&Quirks::default()).as_bytes(), schema.as_bytes());
        }
    }
}
