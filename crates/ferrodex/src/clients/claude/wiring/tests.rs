//! Tests that a connection of Claude Code can be undone, whatever the layout of its settings.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::*;
use crate::clients::editor::{Edit, Editor, Restored};

const URL: &str = "https://gateway.example";
const USER_SETTINGS: &str = "{\n  \"model\": \"opus\",\n  \"env\": {\n    \"ANTHROPIC_BASE_URL\": \"https://old.example\",\n    \
    \"ANTHROPIC_CUSTOM_HEADERS\": \"x-team: a\"\n  },\n  \"theme\": \"dark\"\n}\n";

fn disconnect(home: &Home) -> Result<Option<Restored>> {
    Editor::lock(home)?.undo(ClientName::Claude, EditKind::Gateway)
}

/// A scratch ferrodex home and `settings.json`.
struct ClaudeFixture {
    _dir: tempfile::TempDir,
    home: Home,
    file: PathBuf,
}

impl ClaudeFixture {
    fn connected(settings: Option<&str>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let fixture =
            Self { home: Home::at(&dir.path().join("home")), file: dir.path().join("settings.json"), _dir: dir };
        if let Some(text) = settings {
            fs::write(&fixture.file, text).unwrap();
        }
        fixture.connect("first-key");
        fixture
    }

    fn connect(&self, key: &str) {
        ensure_valid(&self.file).unwrap();
        let gateway = Gateway::new(URL.into(), key).unwrap();
        let variables = [(BASE_URL.into(), URL.into())].into();
        let editor = Editor::lock(&self.home).unwrap();
        let (kind, file) = (EditKind::Gateway, &self.file);
        editor.undo(ClientName::Claude, kind).unwrap();
        let pick = editor.last_pick::<ClaudeSettings>(kind, file).unwrap();
        let mut changes = changes(&variables, Some(json!({"options": [{"model": "a/b"}]})));
        changes.extend(key_change(file, &gateway).unwrap());
        let edit =
            Edit::<ClaudeSettings> { kind, owner: URL, file, changes: &changes, pick: pick.as_ref(), is_secret: true };
        editor.apply(&edit).unwrap();
    }

    fn text(&self) -> String {
        fs::read_to_string(&self.file).unwrap()
    }

    fn edit(&self, old: &str, new: &str) {
        assert!(self.text().contains(old));
        fs::write(&self.file, self.text().replace(old, new)).unwrap();
    }

    fn disconnect(&self) -> Option<String> {
        disconnect(&self.home).unwrap().unwrap();
        files::read_if_exists(&self.file).unwrap()
    }
}

#[test]
fn every_layout_is_connected_and_comes_back_byte_for_byte() {
    let windows = format!("{BOM}{}", USER_SETTINGS.replace('\n', "\r\n"));
    let layouts =
        ["", "\n", "{}", r#"{"env":null}"#, r#"{"env":{},"a":1.50}"#, "{\n\t\"a\": []\n}", USER_SETTINGS, &windows];
    for layout in layouts.map(Some).into_iter().chain([None]) {
        let fixture = ClaudeFixture::connected(layout);
        fixture.connect("second \"key\\");
        ensure_valid(&fixture.file).unwrap();
        assert_eq!(gateway_url(&fixture.file).as_deref(), Some(URL), "{layout:?}");
        assert!(!fixture.text().contains("first-key"));
        assert_eq!(fixture.disconnect().as_deref(), layout);
    }
}

#[test]
fn edits_stay_but_the_key_and_a_routed_model_do_not() {
    let fixture = ClaudeFixture::connected(Some(USER_SETTINGS));
    assert!(fixture.text().contains(r"x-team: a\nx-ferrodex-api-key: first-key"));
    let edits = [("dark", "light"), ("x-team: a", "x-team: b"), ("{\n  \"model", "{ // mine\n  \"model")];
    for (old, new) in edits {
        fixture.edit(old, new);
    }
    fixture.edit("opus", "claude-ocx-chat--m");
    assert_eq!(
        fixture.disconnect().unwrap(),
        edits.iter().fold(USER_SETTINGS.to_owned(), |text, (old, new)| text.replace(old, new))
    );
}

#[test]
fn routed_model_outlasts_a_new_key_but_not_the_connection() {
    let fixture = ClaudeFixture::connected(Some(USER_SETTINGS));
    fixture.edit("opus", "chat/m");
    fixture.connect("second-key");
    assert!(fixture.text().contains("chat/m"));
    assert_eq!(fixture.disconnect().unwrap(), USER_SETTINGS);
}

#[test]
fn broken_file_keeps_its_record_until_it_is_fixed() {
    let fixture = ClaudeFixture::connected(Some(USER_SETTINGS));
    fixture.edit("\"dark\"", "[[");
    assert!(disconnect(&fixture.home).unwrap_err().to_string().contains("not valid JSON"));
    fixture.edit("[[", "\"dark\"");
    assert_eq!(fixture.disconnect().unwrap(), USER_SETTINGS);
}
