//! The keys in the release's config schema.

use serde_json::Value;

use super::{Features, assert_still_offered, release_json};
use crate::idle_rig;

fn features(schema: &Value) -> Features {
    let mut features = Features::new();
    add_features(schema, schema, "config", &mut features);
    features
}

/// References are followed, so the names of the definitions play no part.
fn add_features(root: &Value, node: &Value, path: &str, features: &mut Features) {
    features.insert(path.to_owned());
    if let Some(reference) = node["$ref"].as_str() {
        let definition = root.pointer(reference.trim_start_matches('#')).unwrap();
        add_features(root, definition, path, features);
    }
    for keyword in ["anyOf", "oneOf", "allOf"] {
        for variant in one_or_many(&node[keyword]) {
            add_features(root, variant, path, features);
        }
    }
    for kind in one_or_many(&node["type"]) {
        features.insert(format!("{path} has the type {kind}"));
    }
    for value in one_or_many(&node["enum"]).iter().chain(node.get("const")) {
        features.insert(format!("{path} accepts {value}"));
    }
    // A default of null says only that the key is optional.
    if !node["default"].is_null() {
        features.insert(format!("{path} defaults to {}", node["default"]));
    }
    for (key, property) in node["properties"].as_object().into_iter().flatten() {
        add_features(root, property, &format!("{path}.{key}"), features);
    }
    for (keyword, suffix) in [("additionalProperties", ".*"), ("items", "[]")] {
        if node[keyword].is_object() {
            add_features(root, &node[keyword], &format!("{path}{suffix}"), features);
        }
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(values) => values,
        single => std::slice::from_ref(single),
    }
}

#[tokio::test]
async fn every_config_key_keeps_its_types_values_and_default() {
    let rig = idle_rig().await;
    let mut released = features(&release_json("config.schema.json"));
    // The changelog has this change of a default.
    assert!(released.remove("config.emptyCompletionRetry defaults to false"));
    for arguments in [&["config", "schema"][..], &["config", "schema", "--json"]] {
        let current = features(&rig.run(arguments).await.ok().json());
        assert_still_offered("config schema", &released, &current);
    }
}
