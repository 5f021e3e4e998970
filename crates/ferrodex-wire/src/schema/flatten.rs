//! Merges the `$ref` and the unions at a schema's root into one object that allows what any branch allows.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::{Extent, UNIONS};

/// How many references and unions may lead from the root to a branch.
const MAX_DEPTH: usize = 64;
/// The work may be this many times the size of the schema, which also bounds the result.
const MAX_WORK_FACTOR: usize = 4;
/// A schema below this size is allowed the work of one this large.
const SMALL_SCHEMA_BYTES: usize = 4 << 10;

/// Returns `None` if the references multiply beyond the limits.
pub(super) fn flatten_root(document: &Value) -> Option<Map<String, Value>> {
    let work_left = MAX_WORK_FACTOR * Extent::of(document).bytes.max(SMALL_SCHEMA_BYTES);
    let mut merger = Merger { document, properties: Map::new(), required_by_visited: HashMap::new(), work_left };
    let required = merger.add(document, 0)?;

    let mut root = document.as_object().cloned().unwrap_or_default();
    root.retain(|key, value| {
        !value.is_null() && !UNIONS.contains(&key.as_str()) && !["$ref", "enum", "not", "const"].contains(&key.as_str())
    });
    root.insert("type".into(), "object".into());
    if !required.is_empty() {
        root.insert("required".into(), required.into());
    }
    root.insert("properties".into(), merger.properties.into());
    Some(root)
}

struct Merger<'a> {
    /// What `$ref` is resolved against.
    document: &'a Value,
    properties: Map<String, Value>,
    /// What each branch requires, by its address. A branch that is still being visited requires nothing yet.
    required_by_visited: HashMap<*const Value, Vec<&'a str>>,
    /// In bytes that may still be compared or copied.
    work_left: usize,
}

impl<'a> Merger<'a> {
    /// Adds the properties of `schema` and of its branches, unless that has been done. Returns the names that are
    /// required whichever branch applies.
    fn add(&mut self, schema: &'a Value, depth: usize) -> Option<Vec<&'a str>> {
        let address = std::ptr::from_ref(schema);
        if let Some(required) = self.required_by_visited.get(&address).cloned() {
            self.spend_on_names(&required)?;
            return Some(required);
        }
        if depth > MAX_DEPTH {
            return None;
        }
        self.required_by_visited.insert(address, Vec::new());
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            self.add_property(name, property)?;
        }

        let mut required: Vec<&str> = elements(&schema["required"]).filter_map(Value::as_str).collect();
        let referred = schema["$ref"].as_str().and_then(|path| self.document.pointer(path.strip_prefix('#')?));
        for part in referred.into_iter().chain(elements(&schema["allOf"])) {
            required.extend(self.add(part, depth + 1)?);
        }
        for union in ["oneOf", "anyOf"] {
            required.extend(self.add_alternatives(&schema[union], depth + 1)?);
        }
        self.spend_on_names(&required)?;
        let mut seen = HashSet::new();
        required.retain(|name| seen.insert(*name));
        self.required_by_visited.insert(address, required.clone());
        Some(required)
    }

    /// Returns the names that every one of `branches` requires.
    fn add_alternatives(&mut self, branches: &'a Value, depth: usize) -> Option<Vec<&'a str>> {
        let mut branches = elements(branches);
        let Some(first) = branches.next() else { return Some(Vec::new()) };
        let mut common = self.add(first, depth)?;
        for branch in branches {
            let names: HashSet<&str> = self.add(branch, depth)?.into_iter().collect();
            common.retain(|name| names.contains(name));
        }
        Some(common)
    }

    fn add_property(&mut self, name: &str, property: &Value) -> Option<()> {
        self.work_left = self.work_left.checked_sub(Extent::of(property).bytes)?;
        match self.properties.get_mut(name) {
            None => {
                self.properties.insert(name.to_owned(), property.clone());
            }
            Some(earlier) if earlier == property => {}
            Some(earlier) => match earlier.get_mut("anyOf").and_then(Value::as_array_mut) {
                Some(choices) => choices.push(property.clone()),
                None => *earlier = json!({"anyOf": [earlier.take(), property]}),
            },
        }
        Some(())
    }

    fn spend_on_names(&mut self, names: &[&str]) -> Option<()> {
        self.work_left = self.work_left.checked_sub(names.iter().map(|name| name.len() + 1).sum())?;
        Some(())
    }
}

fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
