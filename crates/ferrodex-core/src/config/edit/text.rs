//! Brings the text of the file in line with a value, touching only what differs.

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Map, Value};

use crate::config::{ConfigError, source};

pub(super) fn rewrite(text: &str, wanted: &Value) -> Result<String, ConfigError> {
    let root = CstRootNode::parse(text, &source::syntax()).map_err(|error| ConfigError::from_syntax(&error, text))?;
    if !root.value().is_some_and(|node| update(&node, wanted)) {
        root.set_value(input(wanted));
    }
    Ok(root.to_string())
}

/// Returns false if the node must be replaced as a whole.
fn update(node: &CstNode, wanted: &Value) -> bool {
    match (node.as_object(), node.as_array(), wanted) {
        _ if node.to_serde_value().as_ref() == Some(wanted) => {}
        (Some(object), _, Value::Object(fields)) => update_object(&object, fields),
        (_, Some(array), Value::Array(items)) => update_array(&array, items),
        _ => return false,
    }
    true
}

fn update_object(object: &CstObject, wanted: &Map<String, Value>) {
    for field in object.properties() {
        if field.decoded_name().is_none_or(|name| !wanted.contains_key(&name)) {
            field.remove();
        }
    }
    for (name, value) in wanted.iter().filter(|(name, _)| *name != "//") {
        match object.get(name) {
            Some(field) if field.value().is_some_and(|node| update(&node, value)) => {}
            Some(field) => field.set_value(input(value)),
            None => _ = object.append(name, input(value)),
        }
    }
}

fn update_array(array: &CstArray, wanted: &[Value]) {
    let node_at = |index: usize| array.elements().into_iter().nth(index);
    for (index, item) in wanted.iter().enumerate() {
        // While the list is too long, an item that differs is taken to be one that was removed.
        while array.elements().len() > wanted.len()
            && let Some(node) = node_at(index)
            && node.to_serde_value().as_ref() != Some(item)
        {
            node.remove();
        }
        let existing = node_at(index);
        if existing.as_ref().is_some_and(|node| update(node, item)) {
            continue;
        }
        array.insert(index, input(item));
        if let Some(replaced) = existing {
            replaced.remove();
        }
    }
    for surplus in array.elements().into_iter().skip(wanted.len()) {
        surplus.remove();
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(name, value)| (name.clone(), input(value))).collect())
        }
    }
}
