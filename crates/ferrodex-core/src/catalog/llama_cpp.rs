//! Reads what llama.cpp's server says in `/props` about the model that it serves.

use serde_json::Value;

use super::ModelFacts;
use super::fields::token_count;
use crate::config::Provider;

/// Whether discovery should ask the provider for `/props`.
pub fn may_be_llama_cpp(provider: &Provider) -> bool {
    provider
        .preset
        .map_or(provider.address.is_local() && provider.name.starts_with("llama"), |preset| preset.name == "llama-cpp")
}

/// Returns `None` if `props` is not such a reply, or if no model is loaded.
pub fn read_props(props: &Value) -> Option<ModelFacts> {
    let template = props["chat_template"].as_str();
    Some(ModelFacts {
        context_window: Some(token_count(&props["default_generation_settings"]["n_ctx"])?),
        images: props["modalities"]["vision"].as_bool(),
        // Such a template raises an error that says so.
        alternates_roles: template.map(|template| template.contains("must alternate")),
        ..ModelFacts::default()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn props_give_the_served_window_and_what_the_template_needs() {
        let facts = read_props(&json!({
            "default_generation_settings": {"n_ctx": 8192},
            "modalities": {"vision": false},
            "chat_template": "{{ raise_exception('roles must alternate') }}",
        }));
        let facts = facts.map(|facts| (facts.context_window, facts.images, facts.alternates_roles));
        assert_eq!(facts, Some((Some(8192), Some(false), Some(true))));
        assert_eq!(read_props(&json!({"default_generation_settings": {"n_ctx": 0}})), None);
    }
}
