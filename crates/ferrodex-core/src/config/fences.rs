//! Resolves `fences`, which keep the work of some projects at some providers.

use ferrodex_wire::protocols::search_api::SearchApi;

use super::{ConfigError, Env, ResolvedConfig, check};
use crate::model_id::CLAUDE_LOGIN;
use crate::project::ProjectPattern;

#[derive(Debug, Clone)]
pub(crate) struct Fence {
    pub(crate) project: ProjectPattern,
    /// The names of providers, and never their aliases.
    pub(crate) allowed: Vec<String>,
}

pub(super) fn resolve(config: &ResolvedConfig, env: Env<'_>) -> Result<Vec<Fence>, ConfigError> {
    if let Some(misspelt) = super::spelling::misspelt_key(&config.unknown_keys, "", &["fences"]) {
        return Err(ConfigError::at(&[], misspelt));
    }
    let mut fences = Vec::new();
    for (index, written) in config.settings.fences.iter().enumerate() {
        let index = index.to_string();
        let project = ProjectPattern::parse(&written.project, env);
        let project = project.map_err(|fix| ConfigError::at(&["fences", &index, "project"], fix))?;
        let path = ["fences", &index, "allow"];
        if written.allow.is_empty() {
            return Err(ConfigError::at(&path, "this allows nothing; list at least one provider"));
        }
        let allowed: Vec<String> =
            written.allow.iter().map(|name| config.name_behind(name.trim()).to_owned()).collect();
        for name in &allowed {
            let is_search_api = serde_json::from_value::<SearchApi>(name.as_str().into()).is_ok();
            if name != CLAUDE_LOGIN && !is_search_api {
                check::provider_exists(config, &path, name)?;
            }
        }
        fences.push(Fence { project, allowed });
    }
    Ok(fences)
}
