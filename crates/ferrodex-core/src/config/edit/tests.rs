use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::config::tests::env;

fn edited(text: &str, change: impl FnOnce(&mut Draft) -> Result<(), ConfigError>) -> Result<String, ConfigError> {
    let mut draft = Draft::open(text.as_bytes())?;
    change(&mut draft)?;
    Ok(draft.finish(&env)?.0)
}

fn value(file: Value, change: impl FnOnce(&mut Draft) -> Result<(), ConfigError>) -> Value {
    serde_json::from_str(&edited(&file.to_string(), change).unwrap()).unwrap()
}

#[test]
fn an_edit_keeps_comments_line_ends_and_unknown_keys() {
    let before = "// mine\r\n{\r\n  \"future\": 1.50, // why\r\n  \"disabledModels\": [\r\n    \"a/x\",\r\n    \
                  \"a/y\", // slow\r\n  ],\r\n  \"port\": 1,\r\n}\r\n";
    let after = edited(before, |draft| draft.set(&["port"], 2).and(draft.show_model("a/x", true))).unwrap();
    assert_eq!(after, before.replace("\"port\": 1", "\"port\": 2").replace("    \"a/x\",\r\n", ""));
}

#[test]
fn a_new_file_has_only_what_was_added() {
    let text = edited("", |draft| draft.add_provider("groq", &ProviderChange::default())).unwrap();
    assert_eq!(text, "{\n  \"providers\": {\n    \"groq\": {}\n  }\n}\n");
}

#[test]
fn an_edit_may_mend_a_config_but_not_break_one() {
    assert!(edited(r#"{"port": "x"}"#, |draft| draft.set(&["port"], 1)).is_ok());
    let refused = edited("{}", |draft| draft.add_provider("mine", &ProviderChange::default())).unwrap_err();
    assert_eq!(refused.path, ["providers", "mine", "baseUrl"]);
    assert!(edited(r#"{"port": 1}"#, |draft| draft.set(&["port", "inner"], 1)).is_err());
}

#[test]
fn a_removed_provider_leaves_no_reference_behind() {
    let file = json!({"defaultProvider": "groq", "providers": {"groq": {}, "xai": {}}, "subagentModels": ["groq/m", "xai/m"],
        "customModels": [{"provider": "groq", "modelId": "m"}]});
    let left = value(file.clone(), |draft| draft.remove_provider("groq"));
    assert_eq!(left, json!({"providers": {"groq": {"disabled": true}, "xai": {}}, "subagentModels": ["xai/m"]}));

    let combo = ComboChange { targets: Some(vec!["groq/m".into()]), ..ComboChange::default() };
    let refused = edited(&file.to_string(), |draft| draft.set_combo("c", &combo).and(draft.remove_provider("groq")));
    assert_eq!(refused.unwrap_err().path, ["combos", "c"]);
}

#[test]
fn a_combo_target_tells_a_weight_from_a_tag() {
    let targets = Some(["ollama/llama3:8b", "groq/a/b:3", "gpt-5.5"].map(str::to_owned).into());
    let file = value(json!({}), |draft| draft.set_combo("c", &ComboChange { targets, ..ComboChange::default() }));
    let expected = json!([{"provider": "ollama", "model": "llama3:8b"}, {"provider": "groq", "model": "a/b", "weight": 3},
        {"provider": "openai", "model": "gpt-5.5"}]);
    assert_eq!(file["combos"]["c"]["targets"], expected);
}

#[test]
fn a_second_key_makes_a_pool_and_is_added_once() {
    let add = |draft: &mut Draft| draft.add_key("groq", "two\n", Some("spare")).map(drop);
    let file = value(json!({"providers": {"groq": {"apiKey": "one"}}}), |draft| add(draft).and(add(draft)));
    let groq = &file["providers"]["groq"];
    let pool: Vec<_> =
        groq["apiKeyPool"].as_array().unwrap().iter().map(|key| json!([key["key"], key["label"]])).collect();
    assert_eq!((&groq["apiKey"], json!(pool)), (&json!("one"), json!([["one", null], ["two", "spare"]])));
}

#[test]
fn a_dotted_path_keeps_a_models_name_whole() {
    assert_eq!(keys_of("providers.a.modelCosts.gpt-5.5.input"), ["providers", "a", "modelCosts", "gpt-5.5", "input"]);
    assert_eq!(keys_of(r#"providers."z.ai".models.0"#), ["providers", "z.ai", "models", "0"]);
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || "[ab\"\\\\\n\u{1}é]{0,2}";
    let leaf = prop_oneof![Just(Value::Null), (0..3).prop_map(Value::from), text().prop_map(Value::from)];
    leaf.prop_recursive(3, 20, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(text(), inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn rewritten_text_holds_the_wanted_value(before in any_json(), after in any_json()) {
        let (before, after) = (json!({"x": before}), json!({"x": after}));
        for text in [format!("{before}"), format!("{before:#}")] {
            let text = text::rewrite(&text, &after).unwrap();
            prop_assert_eq!(&serde_json::from_str::<Value>(&text).unwrap(), &after);
        }
    }
}
