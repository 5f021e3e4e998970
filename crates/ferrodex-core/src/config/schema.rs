//! The JSON Schema of the config file.
//!
//! The code that derives it from the file's types is much larger than the schema, so only a test has that code.

use serde_json::Value;

/// For editors, and for `ferrodex config schema`.
pub fn schema() -> Value {
    serde_json::from_str(include_str!("schema.json")).expect("a test checks the saved schema")
}

/// Every key of the config file, at any depth.
pub(super) fn known_keys() -> Vec<String> {
    let schema = schema();
    let nested_types = schema["$defs"].as_object().into_iter().flat_map(|types| types.values());
    let objects = nested_types.chain([&schema]).filter_map(|object| object["properties"].as_object());
    objects.flat_map(|properties| properties.keys().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::config::file::ConfigFile;

    #[test]
    fn the_saved_schema_is_that_of_the_types() {
        let mut derived = schemars::schema_for!(ConfigFile);
        derived.insert("title".to_owned(), "ferrodex config.json".into());
        let is_current = derived == schema();
        if !is_current {
            let file = concat!(env!("CARGO_MANIFEST_DIR"), "/src/config/schema.json");
            fs::write(file, format!("{:#}\n", derived.as_value())).unwrap();
        }
        assert!(is_current, "schema.json was out of date and has been rewritten; check it, and run the tests again");
    }
}
