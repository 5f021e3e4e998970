//! Forgiving reads of JSON, so that a check sees a missing field as an empty one.

use serde_json::Value;

pub(crate) trait Fields {
    fn text(&self, key: &str) -> &str;
    fn list(&self, key: &str) -> &[Value];
    /// Whether the key is there and not null.
    fn has(&self, key: &str) -> bool;
    /// The first key that is not among the space-separated `known`.
    fn stranger(&self, known: &str) -> Option<&str>;
}

impl Fields for Value {
    fn text(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn list(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn has(&self, key: &str) -> bool {
        !self[key].is_null()
    }

    fn stranger(&self, known: &str) -> Option<&str> {
        self.as_object()?.keys().map(String::as_str).find(|key| !among(key, known))
    }
}

pub(crate) fn among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

/// Every string in `value`, in order, with the key that it sits under.
pub fn strings(value: &Value) -> Vec<(&str, &str)> {
    fn walk<'a>(key: &'a str, value: &'a Value, found: &mut Vec<(&'a str, &'a str)>) {
        match value {
            Value::String(text) => found.push((key, text)),
            Value::Array(entries) => entries.iter().for_each(|entry| walk(key, entry, found)),
            Value::Object(fields) => fields.iter().for_each(|(key, entry)| walk(key, entry, found)),
            _ => {}
        }
    }
    let mut found = Vec::new();
    walk("", value, &mut found);
    found
}

/// `value` and everything nested in it, in order.
pub(crate) fn nodes(value: &Value) -> Vec<&Value> {
    let below: Vec<_> = match value {
        Value::Array(entries) => entries.iter().flat_map(nodes).collect(),
        Value::Object(fields) => fields.values().flat_map(nodes).collect(),
        _ => Vec::new(),
    };
    [vec![value], below].concat()
}
