//! Suggests what a misspelt name or config key was meant to be.

use super::schema::known_keys;

/// How alike two names must be, from 0 to 1, for one to be suggested for the other.
const MIN_SIMILARITY: f64 = 0.8;
const MAX_COMPARED_CHARS: usize = 128;

/// Some of our keys, each with the names that other programs have for it, in lower case and without `_`.
const SYNONYMS: [(&str, &[&str]); 2] = [
    ("baseUrl", &["url", "uri", "endpoint", "host", "address", "apibase", "apiurl", "apibaseurl", "apiendpoint"]),
    ("proxy", &["proxyurl", "httpproxy", "httpsproxy", "proxies"]),
];

/// Returns `" (did you mean …?)"` with the nearest of `names`, or an empty string if none is near.
pub fn suggestion<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    nearest_names(typed, names).first().map(|name| format!(" (did you mean `{name}`?)")).unwrap_or_default()
}

/// Up to three of `names` that are near `typed`, the nearest first.
pub(crate) fn nearest_names<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    // A client can send a name of any length, and comparing takes quadratic time.
    let typed: String = typed.chars().take(MAX_COMPARED_CHARS).flat_map(char::to_lowercase).collect();
    let scored = names.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    let mut near: Vec<_> = scored.filter(|(similarity, _)| *similarity > MIN_SIMILARITY).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    near.into_iter().take(3).map(|(_, name)| name).collect()
}

/// Lists the dotted paths of unknown keys, each with the known key that it may be a typo for.
pub(super) fn describe_unknown_keys(paths: &[String]) -> String {
    let known = known_keys();
    let describe = |path: &String| {
        let key = path.rsplit('.').next().unwrap_or(path);
        match intended_key(key, known.iter().map(String::as_str)) {
            Some(intended) => format!("{path} (did you mean `{intended}`?)"),
            None => path.clone(),
        }
    };
    paths.iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// Looks among the unknown keys directly under `parent`, which is empty or ends in a dot, for one that was meant to be
/// one of `intended`. Returns the error for it.
pub(super) fn misspelt_key(unknown_keys: &[String], parent: &str, intended: &[&str]) -> Option<String> {
    for path in unknown_keys {
        let Some(key) = path.strip_prefix(parent).filter(|key| !key.contains('.')) else { continue };
        if let Some(meant) = intended_key(key, intended.iter().copied()) {
            return Some(format!("`{path}` is not a config key; write `{meant}`, or remove it"));
        }
    }
    None
}

/// The one of `known` that `key` is another program's name for, or from which it differs only in case, in `_` and `-`,
/// and by at most one letter.
fn intended_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let normalised = key.replace(['_', '-'], "").to_lowercase();
    let synonym = SYNONYMS.iter().find(|(_, names)| names.contains(&normalised.as_str())).map(|(ours, _)| *ours);
    // Very short keys are all close to each other.
    let max_distance = usize::from(key.len() > 3);
    let distance_to = |known: &str| match synonym {
        Some(ours) if ours == known => 0,
        _ => strsim::osa_distance(&known.to_lowercase(), &normalised),
    };
    let (distance, nearest) = known.into_iter().map(|known| (distance_to(known), known)).min()?;
    (distance <= max_distance && nearest != key).then_some(nearest)
}
