use serde_json::json;

use super::*;

fn rules(profile: &Profile) -> FieldRules<'_> {
    FieldRules { protocol: UpstreamProtocol::Responses, profile, is_spliced: true }
}

fn request() -> Value {
    let schema = json!({"type": "object", "properties": {"url": {"type": "string", "format": "uri"}}});
    json!({
        "model": "m", "stream": true, "seed": 7, "provider": {"zdr": true}, "tool_choice": "required",
        "text": {"verbosity": "low", "format": {"type": "json_schema", "schema": schema}},
        "input": [{"role": "user", "phase": "a", "content": [{"type": "input_text", "text": "seed", "cache_control": {}}]}],
        "tools": [
            {"type": "function", "name": "loose", "strict": false, "parameters": schema},
            {"type": "function", "name": "strict", "strict": true, "parameters": schema},
            {"type": "web_search", "external_web_access": false},
        ],
    })
}

#[test]
fn what_the_client_relies_on_or_the_config_sets_is_never_left_out() {
    let extra_body = json!({"provider": {"zdr": true}}).as_object().unwrap().clone();
    let profile = Profile { extra_body, ..Profile::default() };
    let parts = rules(&profile).optional_parts(request().to_string().into());
    let paths: Vec<_> = parts.fields.iter().map(|field| (field.path.as_str(), field.only_if_named)).collect();
    let expected = [
        ("*.cache_control", false),
        ("*.phase", true),
        ("*.strict", false),
        ("seed", false),
        ("text.verbosity", false),
    ];
    assert_eq!(paths, expected);

    let fields = paths.iter().map(|(path, _)| *path).chain(["tool_choice", "text", "provider"]);
    let left_out = LeftOut { fields: fields.map(|path| (path, None)).collect(), keywords: ["format"].into() };
    let (body, _) = rules(&profile).without(request().to_string().into(), &left_out);
    let mut expected = request();
    for (parent, name) in [
        ("", "seed"),
        ("/text", "verbosity"),
        ("/input/0", "phase"),
        ("/input/0/content/0", "cache_control"),
        ("/tools/0", "strict"),
        ("/tools/0/parameters/properties/url", "format"),
    ] {
        expected.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(name);
    }
    assert_eq!(serde_json::from_slice::<Value>(&body.into_bytes()).unwrap(), expected);
}

#[test]
fn a_field_that_is_refused_for_its_value_stays_with_another() {
    let profile = Profile::default();
    for (value, is_removed) in [("7", true), ("8", false)] {
        let left_out = LeftOut { fields: vec![("seed", Some(value))], ..LeftOut::default() };
        assert_eq!(rules(&profile).without(request().to_string().into(), &left_out).1.contains("seed"), is_removed);
    }
}
