//! Suggests what a misspelt name or config key was meant to be.

use super::file::ConfigFile;

/// How alike two names must be, from 0 to 1, for one to be suggested for the other.
const MIN_SIMILARITY: f64 = 0.8;

/// Returns `" (did you mean …?)"` with the nearest of `names`, or an empty string if none is near.
pub fn suggestion<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let scored = names.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    let nearest = scored.filter(|(similarity, _)| *similarity > MIN_SIMILARITY).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, name)| format!(" (did you mean `{name}`?)")).unwrap_or_default()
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

/// The one of `known` that differs from `key` only in case, in `_` and `-`, and by at most one letter.
pub(super) fn intended_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let normalised = key.replace(['_', '-'], "").to_lowercase();
    let distances = known.into_iter().map(|known| (strsim::osa_distance(&known.to_lowercase(), &normalised), known));
    let (distance, nearest) = distances.min()?;
    // Very short keys are all close to each other.
    (distance <= 1 && nearest != key && key.len() > 3).then_some(nearest)
}

/// Every key of the config file, at any depth.
fn known_keys() -> Vec<String> {
    let schema = schemars::schema_for!(ConfigFile).to_value();
    let nested_types = schema["$defs"].as_object().into_iter().flat_map(|types| types.values());
    let objects = nested_types.chain([&schema]).filter_map(|object| object["properties"].as_object());
    objects.flat_map(|properties| properties.keys().cloned()).collect()
}
