//! Decodes the arguments that a model wrote as strings, where the tool's schema allows no string.

use ferrodex_wire::json::{Json, Raw, loose};
use ferrodex_wire::quirks::Quirks;
use ferrodex_wire::schema::{Schema, UNIONS};
use serde_json::Value;

/// A value whose unions and references lead to more schemas than this is left as it is.
const MAX_SCHEMAS: usize = 64;

/// Returns `None` if nothing needs decoding.
pub(super) fn decoded_where_needed(arguments: Json<'_>, schema: &Schema) -> Option<Raw> {
    let root: Value = serde_json::from_slice(schema.portable(&Quirks::default()).as_bytes()).ok()?;
    decoded(arguments, vec![&root], &root)
}

/// `schemas` are those that `value` may follow.
fn decoded(value: Json<'_>, schemas: Vec<&Value>, root: &Value) -> Option<Raw> {
    let schemas = alternatives(schemas, root)?;
    let Some(source) = value.str() else { return with_decoded_children(value, &schemas, root) };
    if schemas.iter().any(|schema| allows(schema, "string")) {
        return None;
    }
    let document = loose::parse(&source)?;
    let inner = document.root();
    if !schemas.iter().any(|schema| allows(schema, type_of(inner))) {
        return None;
    }
    with_decoded_children(inner, &schemas, root).or_else(|| inner.raw())
}

fn with_decoded_children(value: Json<'_>, schemas: &[&Value], root: &Value) -> Option<Raw> {
    let fitting = || schemas.iter().copied().filter(|schema| allows(schema, type_of(value)));
    let mut has_changed = false;
    let mut child = |child: Json<'_>, schemas: Vec<&Value>| {
        let changed = decoded(child, schemas, root);
        has_changed |= changed.is_some();
        changed.or_else(|| child.raw())
    };
    let rebuilt = if value.is_array() {
        let item_schemas: Vec<&Value> = fitting().map(|schema| &schema["items"]).collect();
        let elements = value.elements().map(|element| child(element, item_schemas.clone()));
        Raw::of(&elements.collect::<Option<Vec<_>>>()?[..])
    } else {
        let fields = value.fields().map(|(key, field)| {
            let key = key.string()?;
            let field = child(field, fitting().filter_map(|schema| schema_of_field(schema, &key)).collect())?;
            Some((key, field))
        });
        Raw::object(fields.collect::<Option<Vec<_>>>()?)
    };
    has_changed.then_some(rebuilt)
}

/// Returns `None` if the schema lists its fields, and this is not one of them.
fn schema_of_field<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    let others = &schema["additionalProperties"];
    let takes_others = others.is_object() || schema["properties"].is_null();
    schema["properties"].get(key).or(takes_others.then_some(others))
}

/// Replaces each reference with its target, and each union with its branches. Returns `None` if there are none, too
/// many, or one that cannot be found.
fn alternatives<'a>(mut pending: Vec<&'a Value>, root: &'a Value) -> Option<Vec<&'a Value>> {
    let mut found = Vec::new();
    for _ in 0..MAX_SCHEMAS {
        let Some(schema) = pending.pop() else { return Some(found).filter(|found| !found.is_empty()) };
        let count_before = pending.len();
        if let Some(reference) = schema["$ref"].as_str() {
            pending.push(root.pointer(reference.strip_prefix('#')?)?);
        }
        pending.extend(UNIONS.iter().filter_map(|union| schema[union].as_array()).flatten().take(MAX_SCHEMAS));
        if pending.len() == count_before || !schema["type"].is_null() {
            found.push(schema);
        }
    }
    None
}

/// A schema that names no type allows every type.
fn allows(schema: &Value, wanted: &str) -> bool {
    let is_wanted = |name: &Value| name == wanted || (name == "number" && wanted == "integer");
    match &schema["type"] {
        Value::Null => true,
        Value::Array(names) => names.iter().any(is_wanted),
        name => is_wanted(name),
    }
}

fn type_of(value: Json<'_>) -> &'static str {
    match value.bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ if value.f64().is_some_and(|number| number.fract() == 0.0) => "integer",
        _ => "number",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn decoded_as(schema: Value, value: Value) -> Option<Value> {
        let count = json!({"type": "integer"});
        let definitions = json!({"count": count, "loop": {"$ref": "#/$defs/loop"}});
        let schema = Schema::made(&json!({"type": "object", "properties": {"a": schema}, "$defs": definitions}));
        let changed = decoded_where_needed(Raw::of(&json!({"a": value})).reopen().root(), &schema)?;
        Some(serde_json::from_slice::<Value>(changed.as_bytes()).unwrap()["a"].take())
    }

    #[test]
    fn a_string_is_decoded_at_any_depth_where_the_schema_allows_none() {
        let item = json!({"type": "object", "properties": {"n": {"$ref": "#/$defs/count"}, "s": {"type": "string"}}});
        let list = json!({"anyOf": [{"type": "array", "items": item}, {"type": "null"}]});
        assert_eq!(decoded_as(list, json!(r#"[{"n": "20", "s": "20"}]"#)), Some(json!([{"n": 20, "s": "20"}])));
        assert_eq!(decoded_as(json!({"type": "boolean"}), json!("True")), Some(json!(true)));
    }

    #[test]
    fn a_string_stays_if_it_is_allowed_or_does_not_hold_the_right_type() {
        for (schema, value) in [
            (json!({"type": ["string", "integer"]}), "20"),
            (json!({}), "20"),
            (json!({"type": "integer"}), "2.5"),
            (json!({"type": "array"}), "{}"),
            (json!({"$ref": "#/$defs/loop"}), "20"),
        ] {
            assert_eq!(decoded_as(schema.clone(), json!(value)), None, "{schema}");
        }
    }
}
