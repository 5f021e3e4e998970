//! The edits that know what a provider, a model and a combo are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Draft;
use crate::config::file::{ComboStrategy, ComboTarget};
use crate::config::{ConfigError, HIDDEN, Preset, suggestion};
use crate::model_id::{NATIVE, is_native_id, matches_pattern};
use crate::price::Price;

/// Keys of a provider to write. `None` leaves one as it is, and an empty text, list or map removes it.
///
/// The dashboard's API takes this, so it must never have `apiKeyCommand`, which runs a program.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ProviderChange {
    pub adapter: Option<String>,
    pub base_url: Option<String>,
    pub auth_mode: Option<String>,
    pub api_key: Option<String>,
    pub region: Option<String>,
    pub profile: Option<String>,
    pub project: Option<String>,
    pub location: Option<String>,
    pub default_model: Option<String>,
    pub headers: Option<BTreeMap<String, String>>,
    pub quirks: Option<Vec<String>>,
    pub selected_models: Option<Vec<String>>,
    pub alias: Option<String>,
    pub live_models: Option<bool>,
    pub disabled: Option<bool>,
}

/// Keys of an entry of `customModels` to write, in the same way.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ModelChange {
    pub display_name: Option<String>,
    pub context_window: Option<u64>,
    pub input_modalities: Option<Vec<String>>,
    pub reasoning_efforts: Option<Vec<String>>,
}

/// Keys of a combo to write, in the same way.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ComboChange {
    /// Each is `provider/model` or a native id, and may end in `:weight`.
    #[serde(skip_serializing)]
    pub targets: Option<Vec<String>>,
    pub strategy: Option<ComboStrategy>,
    pub sticky_limit: Option<u32>,
    pub default_effort: Option<String>,
    pub alias: Option<String>,
    pub display_name: Option<String>,
    pub native_alias: Option<bool>,
}

impl Draft {
    /// A provider named after a preset needs no more than its name.
    pub fn add_provider(&mut self, name: &str, change: &ProviderChange) -> Result<(), ConfigError> {
        let path = ["providers", name];
        if self.get(&path).is_some_and(|entry| *entry != removed_preset()) {
            return Err(ConfigError::at(&path, "this provider exists; edit it, or choose another name"));
        }
        change.api_key.iter().try_for_each(|key| check_key(name, key))?;
        self.set(&path, json!({}))?;
        self.merge(&path, change)
    }

    pub fn edit_provider(&mut self, name: &str, change: &ProviderChange) -> Result<(), ConfigError> {
        self.require_provider(name)?;
        if change.base_url.as_deref().is_some_and(|url| !url.is_empty() && url.trim().is_empty()) {
            return Err(ConfigError::at(
                &["providers", name, "baseUrl"],
                "write a whole URL that starts with https://",
            ));
        }
        if change.disabled.is_some() {
            self.unset(&["providers", name, "enabled"]);
        }
        if let Some(key) = change.api_key.as_deref().filter(|key| !key.is_empty()) {
            check_key(name, key)?;
            // The old key would otherwise stay in the pool, and go on being sent.
            if let Some(index) = self.active_pool_index(name) {
                self.replace_pool_key(name, index, key)?;
            }
            // A key is of no use to a provider that logs in some other way, as one imported from OpenCodex may.
            let mode = ["providers", name, "authMode"];
            if change.auth_mode.is_none() && self.get(&mode).is_some_and(|mode| mode != "local" && mode != "forward") {
                self.set(&mode, "key")?;
            }
        } else if change.api_key.is_some()
            && let Some(index) = self.active_pool_index(name)
        {
            self.remove_pool_key(name, index)?;
        }
        for model in change.selected_models.iter().flatten() {
            self.stop_hiding(&format!("{name}/{model}"));
        }
        self.merge(&["providers", name], change)
    }

    /// The position in the provider's pool of the key that is in use, if it is in the pool.
    fn active_pool_index(&self, provider: &str) -> Option<usize> {
        let pool = self.list(&["providers", provider, "apiKeyPool"]);
        match self.get(&["providers", provider, "apiKey"]) {
            Some(active) => pool.iter().position(|entry| entry["key"] == *active),
            None => (!pool.is_empty()).then_some(0),
        }
    }

    /// Puts `key` in the place of the one at `index` in the provider's pool.
    pub fn replace_pool_key(&mut self, provider: &str, index: usize, key: &str) -> Result<(), ConfigError> {
        self.require_pool_key(provider, index)?;
        check_key(provider, if key.is_empty() { " " } else { key })?;
        if self.active_pool_index(provider) == Some(index) {
            self.set(&["providers", provider, "apiKey"], key.trim())?;
        }
        self.set(&["providers", provider, "apiKeyPool", &index.to_string(), "key"], key.trim())
    }

    pub fn remove_pool_key(&mut self, provider: &str, index: usize) -> Result<(), ConfigError> {
        self.require_pool_key(provider, index)?;
        if self.active_pool_index(provider) == Some(index) {
            self.unset(&["providers", provider, "apiKey"]);
        }
        self.unset(&["providers", provider, "apiKeyPool", &index.to_string()]);
        Ok(())
    }

    fn require_pool_key(&self, provider: &str, index: usize) -> Result<(), ConfigError> {
        let path = ["providers", provider, "apiKeyPool"];
        if index >= self.list(&path).len() {
            return Err(ConfigError::at(&path, "the pool has no such key"));
        }
        Ok(())
    }

    /// Also removes it from the lists that name it, but refuses while a combo needs it.
    pub fn remove_provider(&mut self, name: &str) -> Result<(), ConfigError> {
        let mut combos = self.get(&["combos"]).and_then(Value::as_object).into_iter().flatten();
        let uses = |id: &str| self.list(&["combos", id, "targets"]).iter().any(|target| target["provider"] == name);
        if let Some((id, _)) = combos.find(|(id, _)| uses(id)) {
            return Err(ConfigError::at(
                &["combos", id],
                format!("this combo uses `{name}`; change or remove it first"),
            ));
        }
        let is_preset = name != NATIVE && Preset::named(name).is_some();
        if is_preset {
            // With no entry at all, its model ids would go on working, at the vendor's own address.
            self.set(&["providers", name], removed_preset())?;
        } else if self.unset(&["providers", name]).is_none() {
            return Err(self.missing("providers", "provider", name));
        }
        if self.get(&["defaultProvider"]).is_some_and(|default| default == name) {
            self.unset(&["defaultProvider"]);
        }
        self.unset(&["providerContextCaps", name]);
        self.unset(&["modelDiscovery", "knownModels", name]);
        self.retain(&["customModels"], |model| model["provider"] != name);
        self.forget_models(|id| id.split_once('/').is_some_and(|(provider, _)| provider == name));
        Ok(())
    }

    pub fn set_default_provider(&mut self, name: &str) -> Result<(), ConfigError> {
        self.require_provider(name)?;
        self.set(&["defaultProvider"], name)
    }

    /// Chooses the ChatGPT login for new threads: a named one, or Codex's own. Returns what to tell the user.
    pub fn set_default_login(&mut self, name: &str) -> Result<String, ConfigError> {
        self.unset(&["chatgptLogin"]);
        if name != NATIVE {
            self.set(&["chatgptLogin"], name)?;
        }
        Ok(format!("New threads use the login `{name}`."))
    }

    /// Adds a key to the provider's pool, and returns its id. The key that is in use stays so.
    pub fn add_key(&mut self, provider: &str, key: &str, label: Option<&str>) -> Result<String, ConfigError> {
        self.require_provider(provider)?;
        check_key(provider, key)?;
        let active = ["providers", provider, "apiKey"];
        match self.get(&active).and_then(Value::as_str).map(str::to_owned) {
            Some(in_use) => _ = self.add_to_pool(provider, in_use.trim(), None)?,
            None => self.set(&active, key.trim())?,
        }
        self.add_to_pool(provider, key.trim(), label)
    }

    /// Returns the key's id. A key that is in the pool already keeps its place and its id.
    fn add_to_pool(&mut self, provider: &str, key: &str, label: Option<&str>) -> Result<String, ConfigError> {
        let pool = self.list(&["providers", provider, "apiKeyPool"]);
        let index = pool.iter().position(|entry| entry["key"] == key).unwrap_or(pool.len());
        let id = match pool.get(index).and_then(|entry| entry["id"].as_str()) {
            Some(id) => id.to_owned(),
            None => blake3::hash(key.as_bytes()).to_hex()[..8].to_owned(),
        };
        if index == pool.len() {
            self.include(&["providers", provider, "apiKeyPool"], json!({"id": id, "key": key}))?;
        }
        let entry = ["providers", provider, "apiKeyPool", &index.to_string()];
        self.merge(&entry, &json!({"id": id, "key": key, "label": label}))?;
        Ok(id)
    }

    /// Adds a model to the picker by hand, or changes one that was.
    pub fn add_model(&mut self, provider: &str, model: &str, change: &ModelChange) -> Result<(), ConfigError> {
        self.require_provider(provider)?;
        let models = self.list(&["customModels"]);
        let index = models.iter().position(|entry| is_model(entry, provider, model)).unwrap_or(models.len());
        if index == models.len() {
            self.include(&["customModels"], json!({"provider": provider, "modelId": model}))?;
        }
        self.merge(&["customModels", &index.to_string()], change)
    }

    pub fn remove_model(&mut self, provider: &str, model: &str) -> Result<(), ConfigError> {
        if !self.list(&["customModels"]).iter().any(|entry| is_model(entry, provider, model)) {
            let fix = format!("`{provider}/{model}` was not added by hand; disable it to hide it");
            return Err(ConfigError::at(&["customModels"], fix));
        }
        self.retain(&["customModels"], |entry| !is_model(entry, provider, model));
        Ok(())
    }

    /// Shows or hides a model in the picker. `id` is `provider/model`, `combo/id` or a native id.
    pub fn show_model(&mut self, id: &str, is_shown: bool) -> Result<(), ConfigError> {
        if !is_shown {
            return self.include(&["disabledModels"], id.into());
        }
        self.stop_hiding(id);
        let mut hidden = self.list(&["disabledModels"]).iter().filter_map(Value::as_str);
        if let Some(pattern) = hidden.find(|pattern| matches_pattern(pattern, id)) {
            let fix = format!(
                "`{pattern}` hides it; run `ferrodex models enable '{pattern}'`, and then `ferrodex provider selected`"
            );
            return Err(ConfigError::at(&["disabledModels"], fix));
        }
        let Some((provider, model)) = id.split_once('/') else { return Ok(()) };
        for allowed in
            [&["providers", provider, "selectedModels"][..], &["modelDiscovery", "knownModels", provider, "ids"]]
        {
            if !self.list(allowed).is_empty() {
                self.include(allowed, model.into())?;
            }
        }
        Ok(())
    }

    fn stop_hiding(&mut self, id: &str) {
        let flattened = id.split_once('/').map(|(provider, model)| format!("{provider}/{}", model.replace('/', "-")));
        self.retain(&["disabledModels"], |hidden| {
            hidden.as_str().is_none_or(|hidden| !matches_pattern(id, hidden) && flattened.as_deref() != Some(hidden))
        });
    }

    pub fn set_price(&mut self, provider: &str, model: &str, price: &Price) -> Result<(), ConfigError> {
        self.require_provider(provider)?;
        let path = ["providers", provider, "modelCosts", model];
        self.set(&path, json!({}))?;
        self.merge(&path, price)
    }

    /// Gives a provider, or one of its models, a short name. An empty one removes it.
    pub fn set_alias(&mut self, provider: &str, model: Option<&str>, alias: &str) -> Result<(), ConfigError> {
        self.require_provider(provider)?;
        match model {
            Some(model) => self.merge(&["providers", provider, "modelAliases"], &json!({model: alias})),
            None => self.merge(&["providers", provider], &json!({"alias": alias})),
        }
    }

    /// Makes a combo, or changes one.
    pub fn set_combo(&mut self, id: &str, change: &ComboChange) -> Result<(), ConfigError> {
        let path = ["combos", id, "targets"];
        let targets = match &change.targets {
            Some(targets) => targets.iter().map(|target| combo_target(target)).collect::<Option<_>>(),
            None => Some(self.list(&path).to_vec()),
        };
        let fix = "write each target by itself, as `provider/model` or `provider/model:weight`";
        self.set(&path, targets.ok_or_else(|| ConfigError::at(&path, fix))?)?;
        self.merge(&["combos", id], change)
    }

    pub fn remove_combo(&mut self, id: &str) -> Result<(), ConfigError> {
        let combo = self.unset(&["combos", id]).ok_or_else(|| self.missing("combos", "combo", id))?;
        self.forget_models(|model| model.strip_prefix("combo/") == Some(id) || combo["alias"] == model);
        Ok(())
    }

    /// Writes each field of `change` under `path`. A null is skipped, and an empty text, list or map removes its key.
    fn merge(&mut self, path: &[&str], change: &impl Serialize) -> Result<(), ConfigError> {
        for (key, value) in json!(change).as_object().into_iter().flatten() {
            let path = [path, &[key]].concat();
            match value {
                Value::Null => {}
                Value::String(text) if !text.trim().is_empty() => self.set(&path, text.trim())?,
                _ if value.is_string() || *value == json!([]) || *value == json!({}) => _ = self.unset(&path),
                _ => self.set(&path, value.clone())?,
            }
        }
        Ok(())
    }

    fn forget_models(&mut self, is_gone: impl Fn(&str) -> bool) {
        for list in ["disabledModels", "modelPickerOrder", "subagentModels", "subagentModelFallback"] {
            self.retain(&[list], |id| !id.as_str().is_some_and(&is_gone));
        }
    }

    fn require_provider(&self, name: &str) -> Result<(), ConfigError> {
        if name != NATIVE && self.get(&["providers", name]).is_none() {
            return Err(self.missing("providers", "provider", name));
        }
        Ok(())
    }

    fn missing(&self, map: &str, kind: &str, name: &str) -> ConfigError {
        let names = self.get(&[map]).and_then(Value::as_object).into_iter().flat_map(|entries| entries.keys());
        let (hint, fix) = match Preset::named(name).filter(|_| kind == "provider") {
            Some(_) => (String::new(), format!("`ferrodex provider add {name}` adds it")),
            None => (suggestion(name, names.map(String::as_str)), format!("`ferrodex {kind} list` shows them")),
        };
        ConfigError::at(&[], format!("the config has no {kind} `{name}`{hint}; {fix}"))
    }
}

/// Refuses a key that could not be sent, before it replaces one that can. An empty one removes the key.
fn check_key(provider: &str, key: &str) -> Result<(), ConfigError> {
    let is_plain = key.trim().bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    if key.is_empty() || (is_plain && !key.trim().is_empty() && key.trim() != HIDDEN) {
        return Ok(());
    }
    Err(ConfigError::at(&["providers", provider, "apiKey"], "a key is one line of plain ASCII; paste it again"))
}

/// The entry that `provider remove` leaves for a preset.
fn removed_preset() -> Value {
    json!({"disabled": true})
}

fn is_model(entry: &Value, provider: &str, model: &str) -> bool {
    entry["provider"] == provider && entry["modelId"] == model
}

/// Only a whole number after the last colon is a weight: `llama3:8b` is a model.
fn split_weight(written: &str) -> Option<(&str, u32)> {
    written.rsplit_once(':').and_then(|(id, weight)| Some((id, weight.trim().parse().ok()?)))
}

impl ComboTarget {
    /// As [`ComboChange::targets`] takes it. An id such as `m-v1:0` needs a weight, or its end would be read as one.
    pub fn written(&self) -> String {
        let id = format!("{}/{}", self.provider, self.model);
        match self.weight.map(u32::from).or(split_weight(&id).map(|_| 1)) {
            Some(weight) => format!("{id}:{weight}"),
            None => id,
        }
    }
}

fn combo_target(written: &str) -> Option<Value> {
    let weighted = split_weight(written);
    let id = weighted.map_or(written, |(id, _)| id).trim();
    let (provider, model) = id.split_once('/').or(is_native_id(id).then_some((NATIVE, id)))?;
    let mut target = json!({"provider": provider, "model": model});
    if let Some((_, weight)) = weighted {
        target["weight"] = weight.into();
    }
    // After a space or a separator, `other/model` is a second target on the same line.
    let has_second_target =
        model.split([' ', '\t', ',', ';']).skip(1).any(|word| word.contains('/') || is_native_id(word));
    (!model.is_empty() && !has_second_target).then_some(target)
}
