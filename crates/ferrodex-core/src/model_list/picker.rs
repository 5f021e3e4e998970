//! Applies the settings that order and hide the models in a client's model picker.

use crate::config::ResolvedConfig;
use crate::model_id::{flattens_to, matches_pattern};

/// Returns the position at the top of the picker that the config gives to `id`, if it gives one. `subagentModels` come
/// first, and `modelPickerOrder` follows.
pub(super) fn configured_position(config: &ResolvedConfig, id: &str) -> Option<usize> {
    let settings = &config.settings;
    settings.subagent_models.iter().chain(&settings.model_picker_order).position(|written| refers_to(written, id))
}

/// Whether `disabledModels` lists `id`, or a pattern that matches it.
pub(super) fn is_disabled(config: &ResolvedConfig, id: &str) -> bool {
    config.settings.disabled_models.iter().any(|written| refers_to(written, id) || matches_pattern(written, id))
}

/// Whether `written`, an id in the config, means the model `id`. OpenCodex writes each `/` of a model's own id as `-`,
/// so `p/vendor-model` means `p/vendor/model` too.
pub(super) fn refers_to(written: &str, id: &str) -> bool {
    match (written.split_once('/'), id.split_once('/')) {
        (Some((written_provider, written_model)), Some((provider, model))) => {
            written_provider == provider && (written_model == model || flattens_to(model, written_model))
        }
        _ => written == id,
    }
}
