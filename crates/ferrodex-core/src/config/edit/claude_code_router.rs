//! Takes over the providers and the `Router` of a config of claude-code-router.

use serde_json::{Value, json};

use super::{Draft, Omission};
use crate::config::{ConfigError, Env, Preset, ResolvedConfig};

const DEFAULT_LONG_CONTEXT_TOKENS: u64 = 60_000;

impl Draft {
    /// Only a file that is not JSON, or that has no providers, is refused.
    pub fn from_claude_code_router(file: &[u8], env: Env<'_>) -> Result<(Self, Vec<Omission>), ConfigError> {
        let theirs = Self::open(file)?.value;
        let providers = theirs["Providers"].as_array().or(theirs["providers"].as_array());
        let providers = providers.ok_or_else(|| ConfigError::at(&["Providers"], "this list is missing"))?;
        let mut import = Import { draft: Self::open(b"")?, omissions: Vec::new(), env };
        if let Some(proxy) = theirs["PROXY_URL"].as_str().filter(|proxy| !proxy.is_empty()) {
            import.draft.set(&["proxy"], proxy)?;
        }
        for provider in providers {
            import.add_provider(provider)?;
        }
        import.add_rules(&theirs["Router"])?;
        let is_set = |value: &Value| !value.is_null() && *value != "" && *value != json!([]);
        for (key, why) in [
            ("APIKEY", "`ferrodex key create NAME` makes a client key"),
            ("CUSTOM_ROUTER_PATH", "ferrodex runs no script; write `routingRules`"),
            ("transformers", "ferrodex runs no script; a provider's `quirks` and `extraBody` change its requests"),
        ] {
            if is_set(&theirs[key]) {
                import.omit(key, why);
            }
        }
        Ok((import.draft, import.omissions))
    }
}

struct Import<'a> {
    draft: Draft,
    omissions: Vec<Omission>,
    env: Env<'a>,
}

impl Import<'_> {
    fn add_provider(&mut self, provider: &Value) -> Result<(), ConfigError> {
        let name = provider_name(provider["name"].as_str().unwrap_or_default());
        let url = provider["api_base_url"].as_str().unwrap_or_default();
        let adapter = match url.trim_end_matches('/') {
            url if url.ends_with("/messages") => "anthropic",
            url if url.ends_with("/responses") => "openai-responses",
            url if url.ends_with("/v1beta/models") => "google",
            _ => "openai-chat",
        };
        let mut entry = json!({"adapter": adapter, "baseUrl": url});
        for (ours, theirs) in [("apiKey", "api_key"), ("models", "models")] {
            if !provider[theirs].is_null() {
                entry[ours] = provider[theirs].clone();
            }
        }
        if provider["transformer"].is_object() && Preset::named(&name).is_none() {
            self.omit(&format!("Providers.{name}.transformer"), "ferrodex adapts requests by itself");
        }
        self.set_if_valid(&["providers", &name], entry, &format!("Providers.{name}"))
    }

    /// The rules are in the order in which claude-code-router tries its cases.
    fn add_rules(&mut self, router: &Value) -> Result<(), ConfigError> {
        let threshold = router["longContextThreshold"].as_u64().unwrap_or(DEFAULT_LONG_CONTEXT_TOKENS);
        let model_for = |case: &str| {
            let (provider, model) = router[case].as_str()?.split_once(',')?;
            Some(format!("{}/{}", provider_name(provider), model.trim()))
        };
        for (case, mut when) in [
            ("image", json!({"hasImage": true})),
            ("longContext", json!({"minInputTokens": threshold})),
            ("background", json!({"model": "claude*haiku*"})),
            ("default", json!({"model": "claude*"})),
        ] {
            let Some(model) = model_for(case) else { continue };
            when["client"] = "claude-code".into();
            let index = self.draft.list(&["routingRules"]).len().to_string();
            if index == "0" {
                self.draft.set(&["routingRules"], json!([]))?;
            }
            let rule = json!({"name": case, "when": when, "use": model});
            self.set_if_valid(&["routingRules", &index], rule, &format!("Router.{case}"))?;
        }
        if model_for("think").is_some_and(|model| Some(model) != model_for("default")) {
            self.omit("Router.think", "Claude Code now asks for thinking on every turn; pick that model with /model");
        }
        if model_for("webSearch").is_some() {
            self.omit("Router.webSearch", "`webSearchSidecar` searches for every model");
        }
        Ok(())
    }

    fn set_if_valid(&mut self, path: &[&str], value: Value, their_key: &str) -> Result<(), ConfigError> {
        self.draft.set(path, value)?;
        if let Err(error) = ResolvedConfig::parse(self.draft.value.to_string().as_bytes(), self.env) {
            self.draft.unset(path);
            self.omit(their_key, &error.message);
        }
        Ok(())
    }

    fn omit(&mut self, key: &str, why: &str) {
        self.omissions.push(Omission { key: key.to_owned(), why: why.to_owned() });
    }
}

/// `openai` is kept for Codex's own login.
fn provider_name(written: &str) -> String {
    let name = written.trim().to_lowercase().replace(' ', "-");
    if name == "openai" { "openai-apikey".to_owned() } else { name }
}
