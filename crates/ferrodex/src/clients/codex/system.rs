//! The files in which an administrator sets up Codex for every user of a machine.

use std::path::Path;

use super::config::{BASE_URL, CodexConfig, OPENAI, PROVIDER};

const FOLDER: &str = "/etc/codex";

/// The setting there that sends Codex to an endpoint of the company's own, if one is in force with `users` config.
pub(super) fn endpoint_key(users: &CodexConfig) -> Option<&'static str> {
    endpoint_key_in(Path::new(FOLDER), users)
}

fn endpoint_key_in(folder: &Path, users: &CodexConfig) -> Option<&'static str> {
    // Codex itself reports a file that it cannot read.
    let [defaults, managed] =
        ["config.toml", "managed_config.toml"].map(|name| CodexConfig::load(&folder.join(name)).unwrap_or_default());
    let is_overridden = users.text(&[PROVIDER]) == Some(OPENAI);
    if managed.provider() != OPENAI {
        Some("model_provider in /etc/codex/managed_config.toml")
    } else if managed.text(&[BASE_URL]).is_some() {
        Some("openai_base_url in /etc/codex/managed_config.toml")
    } else if defaults.provider() != OPENAI && !is_overridden {
        Some("model_provider in /etc/codex/config.toml")
    } else {
        defaults.text(&[BASE_URL]).map(|_| "openai_base_url in /etc/codex/config.toml")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_overrides_the_systems_provider_but_not_a_managed_one() {
        let folder = tempfile::tempdir().unwrap();
        let key = |users: &str| endpoint_key_in(folder.path(), &CodexConfig::parse_file(Path::new(""), users).unwrap());
        let overriding = r#"model_provider = "openai""#;
        assert_eq!(key(""), None);
        std::fs::write(folder.path().join("config.toml"), r#"model_provider = "company""#).unwrap();
        assert_eq!((key("").is_some(), key(overriding)), (true, None));
        std::fs::write(folder.path().join("managed_config.toml"), r#"model_provider = "company""#).unwrap();
        assert!(key(overriding).unwrap().contains("managed"));
    }
}
