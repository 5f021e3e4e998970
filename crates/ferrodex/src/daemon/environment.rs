//! Compares a running proxy's variables with this shell's. Turns use the proxy's, whatever a command sees here.

use ferrodex_core::config::Provider;
use ferrodex_server::ProxyStatus;
use ferrodex_server::config::file;

use super::instance::{Instance, ProxyRole};
use crate::home::Home;

/// Why the proxy cannot use `provider`, in the form `cause; fix`. Returns `None` if it can.
pub(crate) fn problem(home: &Home, instance: &Instance, status: &ProxyStatus, provider: &Provider) -> Option<String> {
    let reason = status.unusable_providers.get(&provider.name)?;
    let words: Vec<&str> =
        reason.split(|character: char| !character.is_ascii_alphanumeric() && character != '_').collect();
    let here = file::variable_fingerprints(&home.config_file(), "");
    let lacked = here.keys().find(|name| !status.variables.contains_key(*name) && words.contains(&name.as_str()));
    Some(match lacked {
        Some(name) => {
            format!("the running proxy lacks {name}, which this shell has; {}", how_to_pass_variables(instance))
        }
        None => reason.clone(),
    })
}

/// The variables that the config reads, and that have another value in the proxy than here.
pub(crate) fn differing_variables(home: &Home, status: &ProxyStatus) -> Vec<String> {
    let mut here = file::variable_fingerprints(&home.config_file(), &home.owner_token().unwrap_or_default());
    here.retain(|name, fingerprint| status.variables.get(name).is_some_and(|there| there != fingerprint));
    here.into_keys().collect()
}

/// How to give the proxy this shell's variables.
pub(crate) fn how_to_pass_variables(instance: &Instance) -> &'static str {
    match instance.mode.role {
        ProxyRole::Service => "run `ferrodex service install --save-keys` here",
        ProxyRole::Launcher => "quit its client, and launch that from this shell",
        ProxyRole::Serve | ProxyRole::Start | ProxyRole::Dashboard => "run `ferrodex restart` here",
    }
}
