//! Brings the text of the file in line with a value, touching only what differs.

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Map, Value};

use crate::config::{ConfigError, source};

pub(super) fn rewrite(text: &str, wanted: &Value) -> Result<String, ConfigError> {
    let root = CstRootNode::parse(text, &source::syntax()).map_err(|error| ConfigError::from_syntax(&error))?;
    if !root.value().is_some_and(|node| mend(&node, wanted)) {
        root.set_value(input(wanted));
    }
    Ok(root.to_string())
}

/// Returns false if the node must be replaced as a whole.
fn mend(node: &CstNode, wanted: &Value) -> bool {
    match (node.as_object(), node.as_array(), wanted) {
        _ if node.to_serde_value().as_ref() == Some(wanted) => {}
        (Some(object), _, Value::Object(members)) => mend_object(&object, members),
        (_, Some(array), Value::Array(items)) => mend_array(&array, items),
        _ => return false,
    }
    true
}

fn mend_object(object: &CstObject, wanted: &Map<String, Value>) {
    for member in object.properties() {
        if member.decoded_name().is_none_or(|name| !wanted.contains_key(&name)) {
            member.remove();
        }
    }
    for (name, value) in wanted.iter().filter(|(name, _)| *name != "//") {
        match object.get(name) {
            Some(member) if member.value().is_some_and(|node| mend(&node, value)) => {}
            Some(member) => member.set_value(input(value)),
            None => _ = object.append(name, input(value)),
        }
    }
}

fn mend_array(array: &CstArray, wanted: &[Value]) {
    for (at, item) in wanted.iter().enumerate() {
        // While the list is too long, an item that differs is one that was taken out.
        let differs = |node: &CstNode| node.to_serde_value().as_ref() != Some(item);
        while let Some(node) = node_at(array, at).filter(|node| array.elements().len() > wanted.len() && differs(node))
        {
            node.remove();
        }
        match node_at(array, at) {
            Some(node) if mend(&node, item) => {}
            other => {
                array.insert(at, input(item));
                other.into_iter().for_each(CstNode::remove);
            }
        }
    }
    array.elements().into_iter().skip(wanted.len()).for_each(CstNode::remove);
}

fn node_at(array: &CstArray, at: usize) -> Option<CstNode> {
    array.elements().into_iter().nth(at)
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(name, value)| (name.clone(), input(value))).collect())
        }
    }
}
