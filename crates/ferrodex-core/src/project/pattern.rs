//! The globs by which rules and fences name projects.

use glob::{MatchOptions, Pattern};

/// Some file systems and all Git hosts ignore case, and a fence had better match too much than too little.
const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: false, require_literal_separator: true, require_literal_leading_dot: false };

/// Matches a folder with all that is under it, or a Git remote in any of its spellings.
#[derive(Debug, Clone)]
pub(crate) struct ProjectPattern {
    pub(crate) written: String,
    glob: Pattern,
}

impl ProjectPattern {
    /// The error says how to correct it.
    pub(crate) fn parse(written: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<Self, String> {
        let mut text = written.trim().to_owned();
        if let Some(rest) = text.strip_prefix('~') {
            let home = env("HOME").or_else(|| env("USERPROFILE")).ok_or("HOME is not set; write the whole path")?;
            text = Pattern::escape(&home) + rest;
        }
        let names_host = text.contains(['@', ':'])
            || text.split('/').next().is_some_and(|host| host.trim_matches('.').contains('.'));
        if !is_folder(&text) && !names_host && !text.starts_with('*') {
            return Err("write a whole path such as /src/acme/**, or a remote such as github.com/acme/*".to_owned());
        }
        let text = normalised(&text);
        // All that is under a match matches too, and the folder itself must.
        let glob = Pattern::new(text.strip_suffix("/**").unwrap_or(&text));
        let glob = glob.map_err(|error| format!("this is not a valid glob: {}", error.msg))?;
        Ok(Self { written: written.to_owned(), glob })
    }

    /// `places` are [`normalised`].
    pub(crate) fn matches(&self, places: &[String]) -> bool {
        let matches = |text: &str| self.glob.matches_with(text, OPTIONS);
        places.iter().any(|place| matches(place) || place.match_indices('/').any(|(end, _)| matches(&place[..end])))
    }
}

pub fn is_folder(place: &str) -> bool {
    place.starts_with(['/', '\\']) || place.get(1..2) == Some(":")
}

/// A folder with forward slashes, or a remote as `host/path`, with no scheme, user, password, port or `.git`.
pub(super) fn normalised(place: &str) -> String {
    let place = place.trim().trim_start_matches(r"\\?\").replace('\\', "/");
    let place = place.trim_end_matches('/');
    if is_folder(place) {
        return place.to_owned();
    }
    let (has_scheme, rest) = place.split_once("://").map_or((false, place), |(_, rest)| (true, rest));
    let rest = rest.rsplit_once('@').map_or(rest, |(_, rest)| rest).trim_end_matches(".git");
    match rest.split_once(':') {
        Some((host, port_and_path)) if has_scheme => {
            format!("{host}{}", port_and_path.trim_start_matches(char::is_numeric))
        }
        Some((host, path)) => format!("{host}/{}", path.trim_start_matches('/')),
        None => rest.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(written: &str) -> Result<ProjectPattern, String> {
        ProjectPattern::parse(written, &|_| Some("/home/a[1]".to_owned()))
    }

    #[test]
    fn a_pattern_matches_its_project_however_that_is_spelt() {
        for (pattern, place, matches) in [
            ("/src/secret/**", "/src/secret", true),
            ("/src/secret/", "/src/Secret/app/lib", true),
            ("/src/secret", "/src/secrets", false),
            ("/src/*/app", "/src/a/b/app", false),
            ("**/acme", "/src/acme/app", true),
            ("/**", "/src", true),
            ("~/work", "/home/a[1]/work/x", true),
            (r"C:\src\**", r"\\?\c:\src\app", true),
            ("github.com/acme/*", "git@github.com:acme/app.git", true),
            ("git@github.com:acme/app.git", "https://me:token@github.com/acme/app", true),
            ("https://git.example/acme", "ssh://git@git.example:2222/acme/app.git", true),
            ("github.com/acme/*", "https://github.com/acme2/app", false),
        ] {
            assert_eq!(parse(pattern).unwrap().matches(&[normalised(place)]), matches, "{pattern} {place}");
        }
        assert!(["", "secret/**", "./secret", "/src/[a", "/src/a**"].iter().all(|bad| parse(bad).is_err()));
    }
}
