//! Finds the folder that a coding agent works in, from what it says to the model.

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Content, ItemKind, Request, Role};
use memchr::memmem;

/// What comes before the folder: in Codex's environment message, and in Claude Code's system prompt.
const INTRODUCTIONS: [&str; 2] = ["<cwd>", "Primary working directory: "];
/// Both clients describe their environment before the model's first answer.
const MAX_ITEMS_SEARCHED: usize = 8;
const MAX_PATH_BYTES: usize = 512;

pub(crate) fn folder_in(request: &Request) -> Option<String> {
    let messages = request.items.iter().take(MAX_ITEMS_SEARCHED).filter_map(|item| match &item.kind {
        ItemKind::Message { role, parts } if *role != Role::Assistant => Some(parts),
        _ => None,
    });
    let texts = messages.flatten().filter_map(|part| match &part.content {
        Content::Text(text) => Some(text),
        _ => None,
    });
    request.instructions.iter().chain(texts).find_map(folder_in_text)
}

fn folder_in_text(text: &Text) -> Option<String> {
    let after = |introduction: &str| Some(memmem::find(text.escaped(), introduction.as_bytes())? + introduction.len());
    let start = INTRODUCTIONS.into_iter().find_map(after)?;
    let rest = text.excerpt(start, MAX_PATH_BYTES);
    let rest = rest.decode();
    let folder = rest.split(['\n', '<']).next()?.trim();
    // Anything else is conversation text that happens to follow the same words, and must not reach the log.
    let is_absolute = folder.starts_with(['/', '\\']) || folder.get(1..2) == Some(":");
    is_absolute.then(|| folder.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_counts_as_the_folder() {
        for (text, folder) in [
            ("<environment_context>\n  <cwd>/src/my app</cwd>", Some("/src/my app")),
            (" - Primary working directory: C:\\src\\app\n - Platform", Some("C:\\src\\app")),
            ("what is <cwd> for?", None),
        ] {
            assert_eq!(folder_in_text(&text.into()).as_deref(), folder);
        }
    }
}
