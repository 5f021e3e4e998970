use std::fs;

use serde_json::json;

use super::*;

const URL: &str = "https://gateway.example";
const MINE: &str = "{\n  \"model\": \"opus\",\n  \"env\": {\n    \"ANTHROPIC_BASE_URL\": \"https://old.example\",\n    \
    \"ANTHROPIC_CUSTOM_HEADERS\": \"x-team: a\"\n  },\n  \"theme\": \"dark\"\n}\n";

struct Rig {
    _dir: tempfile::TempDir,
    home: Home,
    file: PathBuf,
}

impl Rig {
    fn connected(settings: Option<&str>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let rig = Self { home: Home::at(&dir.path().join("home")), file: dir.path().join("settings.json"), _dir: dir };
        settings.inspect(|text| fs::write(&rig.file, text).unwrap());
        rig.connect("first-key");
        rig
    }

    fn connect(&self, key: &str) {
        ensure_valid(&self.file).unwrap();
        let (gateway, variables) = (Gateway::new(URL.into(), key).unwrap(), [(BASE_URL.into(), URL.into())].into());
        connect(&self.home, &self.file, &gateway, variables, Some(json!({"options": [{"model": "a/b"}]}))).unwrap();
    }

    fn text(&self) -> String {
        fs::read_to_string(&self.file).unwrap()
    }

    fn edit(&self, from: &str, to: &str) {
        assert!(self.text().contains(from));
        fs::write(&self.file, self.text().replace(from, to)).unwrap();
    }

    fn disconnected(&self) -> Option<String> {
        disconnect(&self.home).unwrap().unwrap();
        edit_record::read(&self.file).unwrap()
    }
}

#[test]
fn every_layout_is_connected_and_comes_back_byte_for_byte() {
    let windows = format!("{BOM}{}", MINE.replace('\n', "\r\n"));
    let layouts = ["", "\n", "{}", r#"{"env":null}"#, r#"{"env":{},"a":1.50}"#, "{\n\t\"a\": []\n}", MINE, &windows];
    for layout in layouts.map(Some).into_iter().chain([None]) {
        let rig = Rig::connected(layout);
        rig.connect("second \"key\\");
        ensure_valid(&rig.file).unwrap();
        assert_eq!(gateway(&rig.file).as_deref(), Some(URL), "{layout:?}");
        assert!(!rig.text().contains("first-key"));
        assert_eq!(rig.disconnected().as_deref(), layout);
    }
}

#[test]
fn edits_stay_but_the_key_and_a_routed_model_do_not() {
    let rig = Rig::connected(Some(MINE));
    assert!(rig.text().contains(r"x-team: a\nx-ferrodex-api-key: first-key"));
    let edits = [("dark", "light"), ("x-team: a", "x-team: b"), ("{\n  \"model", "{ // mine\n  \"model")];
    edits.iter().for_each(|(from, to)| rig.edit(from, to));
    rig.edit("opus", "claude-ocx-chat--m");
    assert_eq!(rig.disconnected().unwrap(), edits.iter().fold(MINE.to_owned(), |text, (a, b)| text.replace(a, b)));
}

#[test]
fn routed_model_outlasts_a_new_key_but_not_the_connection() {
    let rig = Rig::connected(Some(MINE));
    rig.edit("opus", "chat/m");
    rig.connect("second-key");
    assert!(rig.text().contains("chat/m"));
    assert_eq!(rig.disconnected().unwrap(), MINE);
}

#[test]
fn broken_file_keeps_its_journal_until_it_is_mended() {
    let rig = Rig::connected(Some(MINE));
    rig.edit("\"dark\"", "[[");
    assert!(disconnect(&rig.home).unwrap_err().to_string().contains("not valid JSON"));
    rig.edit("[[", "\"dark\"");
    assert_eq!(rig.disconnected().unwrap(), MINE);
}
