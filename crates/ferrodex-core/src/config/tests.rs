use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::*;

/// A config whose environment holds `SET` and `DEEPSEEK_API_KEY`.
pub(crate) fn config(file: Value) -> ResolvedConfig {
    parse(&file.to_string()).unwrap()
}

pub(crate) fn env(name: &str) -> Option<String> {
    match name {
        "SET" => Some("sk-from-env\n".into()),
        "DEEPSEEK_API_KEY" => Some("sk-deepseek".into()),
        "BLANK" => Some(" ".into()),
        _ => None,
    }
}

fn parse(text: &str) -> Result<ResolvedConfig, ConfigError> {
    ResolvedConfig::parse(text.as_bytes(), &env)
}

fn provider(name: &str, entry: Value) -> Provider {
    config(json!({"providers": {name: entry}})).providers.remove(name).unwrap()
}

fn keys(provider: &Provider) -> Vec<&str> {
    match &provider.access.as_ref().unwrap().credential {
        ConfiguredAuth::Keys(keys) => keys
            .iter()
            .map(|key| match &key.value {
                crate::credential::KeyValue::Fixed(secret) => secret.expose_secret(),
                crate::credential::KeyValue::Fetched(_) => "(fetched)",
            })
            .collect(),
        _ => Vec::new(),
    }
}

#[test]
fn with_no_file_the_native_route_alone_is_configured() {
    let config = parse("").unwrap();
    assert_eq!(config.providers.keys().collect::<Vec<_>>(), ["openai"]);
    assert!(config.providers["openai"].is_forward() && config.websockets && config.warnings.is_empty());
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let text = "\u{feff}// mine\r\n{ /* a\r\nb */ \"port\": 7, \"//\": 1, \"//\": 2,\r\n\"providers\": {\"a\": {\"baseUrl\": \
                \"https://a.example//v1\", \"apiKey\": \" k\\n\", \"models\": [\"m\",],},},}\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let config = ResolvedConfig::parse(bytes, &env).unwrap();
        assert_eq!((config.port, keys(&config.providers["a"])), (7, vec!["k"]));
    }
}

#[test]
fn a_base_url_may_be_pasted_in_any_form() {
    for (name, adapter, written, base) in [
        ("a", "openai-chat", " https://a.example/v1/ ", "https://a.example/v1"),
        ("a", "openai-chat", "https://A.example:443/v1/chat/completions/", "https://a.example/v1"),
        ("a", "openai-responses", "https://a.example/v1/responses", "https://a.example/v1"),
        ("a", "anthropic", "https://a.example/v1/messages", "https://a.example"),
        ("a", "anthropic", "https://a.example/v1", "https://a.example"),
        ("a", "google", "https://a.example/v1beta/models", "https://a.example"),
        ("a", "azure", "https://r.openai.azure.com/", "https://r.openai.azure.com/openai/v1"),
        ("a", "azure", "https://r.openai.azure.com/openai", "https://r.openai.azure.com/openai/v1"),
        ("ollama", "openai-chat", "http://box:11434", "http://box:11434/v1"),
        ("ollama-cloud", "ollama-native", "https://ollama.com/api", "https://ollama.com/v1"),
    ] {
        let provider = provider(name, json!({"adapter": adapter, "baseUrl": written}));
        assert_eq!(provider.address.base_for(provider.protocol), base, "{written}");
    }
}

#[test]
fn an_error_names_the_line_the_key_and_the_fix_but_no_value() {
    let faults = [
        r#""port": "sk-secret""#,
        r#""port": 70000"#,
        r#""port": 1 "hostname": "x""#,
        r#""port": 1, "port": 2"#,
        r#""sendBudget": 0"#,
        r#""multiAgentMode": "sk-secret""#,
        r#""multiAgentMode": 2"#,
        r#""effortCap": "hi""#,
        r#""noProxy": 1"#,
        r#""proxy": "user:sk-secret@host""#,
        r#""apiKeys": ["sk-secret"]"#,
        r#""apiKeys": [{"name": "a"}]"#,
        r#""defaultProvider": "opnai""#,
        r#""providers": []"#,
        r#""providers": {"a": {}}"#,
        r#""providers": {"azure-openai": {}}"#,
        r#""providers": {"a b": {"baseUrl": "http://a"}}"#,
        r#""providers": {"a": {"baseUrl": "localhost:8000"}}"#,
        r#""providers": {"a": {"baseUrl": "https://me:sk-secret@a.example"}}"#,
        r#""providers": {"groq": {"apiKey": 12345}}"#,
        r#""providers": {"groq": {"quirks": ["no-such"]}}"#,
        r#""providers": {"groq": {"alias": "OpenAI"}}"#,
        r#""providers": {"groq": {"modelCosts": {"m": {"input": -1}}}}"#,
        r#""combos": {"c": {"targets": [{"provider": "nope", "model": "m"}]}}"#,
        r#""combos": {"c": {"alias": "gpt-5.5", "targets": [{"provider": "groq", "model": "m"}]}}"#,
    ];
    let errors = faults.map(|fault| parse(&format!("{{ /* one\ntwo */\n{fault}\n}}")).unwrap_err().to_string());
    assert!(errors.iter().all(|error| error.starts_with("line 3: ") && !error.contains("sk-secret")), "{errors:#?}");
    insta::assert_snapshot!(errors.join("\n"));
    assert!(parse("[]").is_err() && ResolvedConfig::parse(b"{\"hostname\": \"\xe9\"}", &env).is_err());
}

#[test]
fn unknown_keys_are_named_in_one_warning() {
    let config = config(json!({"prot": 1, "$schema": "x", "future": 1, "providers": {"ollama": {"modles": []}}}));
    let named = "prot (did you mean `port`?), future, providers.ollama.modles (did you mean `models`?)";
    assert_eq!(config.warnings, [format!("these keys are unknown and have no effect: {named}")]);
}

#[test]
fn what_ferrodex_lacks_disables_only_its_provider() {
    let config = config(json!({"defaultProvider": "kiro", "providers": {
        "kiro": {"adapter": "kiro", "baseUrl": "https://a.example"},
        "xai": {"authMode": "oauth"},
        "vertex": {"adapter": "google", "baseUrl": "https://a.example", "googleMode": "cloud-code-assist"},
        "thief": {"adapter": "openai-responses", "baseUrl": "http://127.0.0.1:1", "authMode": "forward"},
        "openai": {"authMode": "forward", "baseUrl": "https://chatgpt.com.example/backend-api/codex"},
        "ollama": {},
    }}));
    assert_eq!(config.providers.keys().collect::<Vec<_>>(), ["ollama"]);
    for name in ["kiro", "xai", "vertex", "thief", "openai"] {
        assert!(config.warnings.iter().any(|warning| warning.contains(&format!("provider `{name}` is disabled"))));
        assert!(config.provider(name).is_none());
    }
}

#[test]
fn a_key_is_read_from_a_variable_and_an_unset_one_is_named() {
    let with = |key: &str| provider("a", json!({"baseUrl": "http://localhost:1", "apiKey": key}));
    assert_eq!(
        [keys(&with("${SET}")), keys(&with("$SET")), keys(&with("a$SET"))],
        [["sk-from-env"], ["sk-from-env"], ["a$SET"]]
    );
    for (key, words) in [("${GONE}", "GONE is not set"), ("$BLANK", "BLANK"), ("a\nb", "line break")] {
        let fault = with(key).access.unwrap_err();
        assert!(fault.contains("providers.a.apiKey") && fault.contains(words), "{fault}");
    }
}

#[test]
fn a_pool_starts_at_the_active_key_and_passes_over_unset_ones() {
    let pool = json!([{"key": "one"}, {"key": "two"}, {"key": "${GONE}"}, {"key": "three"}]);
    assert_eq!(keys(&provider("groq", json!({"apiKey": "two", "apiKeyPool": pool}))), ["two", "three", "one"]);
}

#[test]
fn every_preset_resolves() {
    assert_eq!(Preset::all().len(), 48);
    for preset in Preset::all() {
        let url = preset.base_url.replace("{resource}", "r");
        let provider = provider(preset.name, json!({"baseUrl": url, "apiKey": "k"}));
        assert_eq!((provider.address.as_str(), &*provider.adapter), (&*url, preset.adapter));
        assert!(preset.other_urls.keys().all(|adapter| protocol_of(adapter).is_some()));
        assert!(!preset.needs_key() || !preset.key_variables.is_empty(), "{}", preset.name);
    }
}

#[test]
fn the_file_wins_over_its_preset() {
    let inherited = provider("deepseek", json!({}));
    assert!(inherited.quirks.replay_required && inherited.quirks.no_json_schema);
    assert_eq!(keys(&inherited), ["sk-deepseek"]);
    let own = provider("deepseek", json!({"baseUrl": "http://a/v2", "apiKey": "k", "quirks": ["-think", "id9"]}));
    assert_eq!((own.address.as_str(), keys(&own)), ("http://a/v2", vec!["k"]));
    assert!(own.quirks.think.is_empty() && own.quirks.id9 && own.quirks.replay_required);
    assert_eq!(
        provider("deepseek", json!({"adapter": "anthropic"})).address.as_str(),
        "https://api.deepseek.com/anthropic"
    );
    assert_eq!(provider("deepseek", json!({"baseUrl": "https://api.deepseek.com/anthropic"})).adapter, "anthropic");
}

#[test]
fn a_provider_at_a_presets_address_gets_its_quirks_but_not_its_key() {
    let there = provider("mine", json!({"baseUrl": "https://api.deepseek.com/v1"}));
    assert!(there.quirks.replay_required && keys(&there).is_empty());
    assert!(provider("mine", json!({"baseUrl": "http://localhost:8080/v1"})).preset.is_none());
}

#[test]
fn no_secret_is_left_in_what_may_be_shown() {
    let mut file = json!({"proxy": "http://me:sk-1@proxy:1", "apiKeys": [{"name": "ci", "key": "sk-2"}],
        "webSearchSidecar": {"exaApiKey": "sk-3"}, "providers": {"a": {"apiKey": "sk-4", "api_key": "sk-5",
        "baseUrl": "https://a.example/v1", "apiKeyPool": [{"key": "sk-6"}, {"key": "${SET}"}],
        "headers": {"X-Any": "sk-7"}}}});
    assert!(!format!("{:?}", config(file.clone())).contains("sk-"));
    file["providers"]["a"]["baseUrl"] = "https://a.example/v1?code=sk-8".into();
    redact(&mut file);
    let shown = file.to_string();
    assert!(
        !shown.contains("sk-") && ["${SET}", "ci", "@proxy:1", "a.example/v1"].iter().all(|kept| shown.contains(kept))
    );
}

#[test]
fn a_database_beyond_private_networks_has_its_certificate_checked() {
    for (url, is_verified) in [
        ("postgres://me@db.example.com/f", true),
        ("postgres://me@203.0.113.7/f", true),
        ("postgres://me@localhost/f?host=db.example.com", true),
        ("postgres://me@db.example.com/f?sslmode=require", false),
        ("postgres://me@10.0.0.7/f", false),
        ("postgres://me@db/f", false),
        ("postgres:///f?host=/run/postgresql", false),
    ] {
        let used = config(json!({"databaseUrl": url})).database_url.unwrap();
        assert_eq!(used.expose_secret().ends_with("sslmode=verify-full"), is_verified, "{url}");
    }
}
