//! Finds the project that a coding agent works in. A *place* is a folder or a Git remote.

mod pattern;

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Content, Item, ItemKind, Request, Role};
use memchr::memmem;

pub(crate) use pattern::ProjectPattern;
pub use pattern::is_folder;

/// What comes before the folder: in Codex's environment message, and in Claude Code's system prompt.
const INTRODUCTIONS: [&str; 2] = ["<cwd>", "Primary working directory: "];
/// The same for Pi, Gemini CLI, Cline and OpenCode, as escaped JSON. A project's own instructions may have such words
/// too, so these count only if neither of the others is found.
const OTHER_INTRODUCTIONS: [&str; 4] =
    ["Current working directory: ", "**Workspace Directories:**\\n  - ", "Working Directory: ", "Working directory: "];
/// Clients describe their environment before the model's first answer.
const MAX_ITEMS_SEARCHED: usize = 8;
const MAX_PATH_BYTES: usize = 512;

/// More places than this are not kept for one thread.
const MAX_PLACES: usize = 32;

/// The folder that the request began in, by what the client says to the model.
pub(crate) fn folder_in(request: &Request) -> Option<String> {
    first_folders(request).into_iter().next()
}

/// There are several only if it is not clear which is the client's own.
fn first_folders(request: &Request) -> Vec<String> {
    let texts = || request.instructions.iter().chain(texts_of(request.items.iter().take(MAX_ITEMS_SEARCHED)));
    if let Some(folder) = texts().find_map(folder_in_text) {
        return vec![folder];
    }
    let find = |introduction| texts().find_map(|text| folder_after(introduction, text));
    OTHER_INTRODUCTIONS.into_iter().filter_map(find).collect()
}

/// That folder, and each that Codex has stated since, as it does when a thread is resumed elsewhere.
pub fn folders_in(request: &Request) -> Vec<String> {
    let later = texts_of(request.items.iter()).filter(|text| text.escaped().starts_with(b"<environment_context>"));
    first_folders(request).into_iter().chain(later.filter_map(folder_in_text)).collect()
}

/// Adds `place` to a list that lacks it, without any credential that a remote holds.
pub(crate) fn add_place(places: &mut Vec<String>, place: &str) {
    let place = pattern::normalised(place);
    if place.len() <= MAX_PATH_BYTES && !places.contains(&place) && places.len() < MAX_PLACES {
        places.push(place);
    }
}

fn texts_of<'a>(items: impl Iterator<Item = &'a Item>) -> impl Iterator<Item = &'a Text> {
    let messages = items.filter_map(|item| match &item.kind {
        ItemKind::Message { role, parts } if *role != Role::Assistant => Some(parts),
        _ => None,
    });
    messages.flatten().filter_map(|part| match &part.content {
        Content::Text(text) => Some(text),
        _ => None,
    })
}

fn folder_in_text(text: &Text) -> Option<String> {
    INTRODUCTIONS.into_iter().find_map(|introduction| folder_after(introduction, text))
}

fn folder_after(introduction: &str, text: &Text) -> Option<String> {
    let start = memmem::find(text.escaped(), introduction.as_bytes())? + introduction.len();
    let rest = text.excerpt(start, MAX_PATH_BYTES);
    let rest = rest.decode();
    let folder = rest.split(['\n', '<']).next()?.trim();
    // Anything else is conversation text that happens to follow the same words, and must not reach the log.
    is_folder(folder).then(|| folder.to_owned())
}

#[cfg(test)]
mod tests {
    use ferrodex_wire::ClientProtocol;
    use ferrodex_wire::json::Document;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_path_counts_as_the_folder() {
        for (instructions, text, folders) in [
            ("", "<environment_context>\n  <cwd>/src/my app</cwd>", &["/src/my app"][..]),
            (" - Primary working directory: C:\\src\\app\n - Platform", "", &["C:\\src\\app"]),
            ("<env>\n  Working directory: /src/app\n</env>", "", &["/src/app"]),
            ("", "- **Workspace Directories:**\n  - /src/app\n- **Directory Structure:**", &["/src/app"]),
            ("Working directory: /docs", "<cwd>/src/app</cwd>", &["/src/app"]),
            ("Working directory: /docs\nCurrent working directory: /src/app", "", &["/src/app", "/docs"]),
            ("", "what is <cwd> for?", &[]),
        ] {
            let body = json!({"model": "m", "instructions": instructions, "input": text}).to_string();
            let body = Document::parse(body.into()).unwrap();
            let request = ClientProtocol::Responses.read_request(body.root(), &Default::default()).unwrap();
            assert_eq!(first_folders(&request), folders);
        }
    }
}
