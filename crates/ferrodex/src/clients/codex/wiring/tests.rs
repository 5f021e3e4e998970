//! Tests that every edit of Codex's config can be undone, whatever the layout of the file.

use std::fs;

use ferrodex_server::Wiring;

use super::*;
use crate::clients::codex::plan::CodexPlanner;
use crate::clients::codex::{CodexInstall, CodexLogin, config, opencodex};
use crate::clients::editor::{self, Edit, Editor, Restored};
use crate::clients::gateway::Gateway;
use crate::clients::wiring::status_of;

const PROXY: &str = "http://127.0.0.1:4000";
const USER_CONFIG: &str = "# mine\nmodel = \"gpt-5.5\"   # keep\n\n[mcp_servers.docs]\ncommand = \"docs\"\n";
const OPENCODEX: &str = r#"# mine
model_catalog_json = "/codex/opencodex-catalog.json"
# Auto-injected by opencodex (undo: ocx restore)
openai_base_url = "http://127.0.0.1:4001/v1"
# Auto-injected by opencodex (undo: ocx restore)
experimental_realtime_ws_base_url = "http://127.0.0.1:4001/v1"
"#;
const OPENCODEX_TABLE: &str = r#"model_provider = "opencodex"

# Auto-injected by opencodex
[model_providers.opencodex]
name = "OpenCodex Proxy"
base_url = "http://127.0.0.1:4001/v1"
requires_openai_auth = true
"#;
const LAYOUTS: [&str; 11] = [
    "",
    "# only a comment",
    USER_CONFIG,
    "\u{feff}model = 'gpt-5.5'\r\n\r\n[tui]\r\nnote = \"\"\"\r\ntwo\r\nlines\"\"\"\r\n",
    "analytics.enabled = false\nopenai_base_url   =   'https://gateway.example/v1'  # work\n",
    "model_provider = \"work\"\n\n[model_providers.work]\nname = \"Work\"\n",
    "[model_providers]\nwork = { name = \"Work\" }\n",
    "model_providers = { work = { name = \"Work\" } }\n",
    "model_providers.work.name = \"Work\"\n",
    "[model_providers.ferrodex]\nname = \"ferrodex\"\nbase_url = \"http://127.0.0.1:1/v1\"\n",
    OPENCODEX_TABLE,
];

/// A scratch ferrodex home and Codex home.
struct CodexFixture {
    _dir: tempfile::TempDir,
    home: Home,
    codex: CodexInstall,
}

impl CodexFixture {
    fn new(config: Option<&str>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let codex = CodexInstall { home: dir.path().join("codex home"), program: None };
        let fixture = Self { home: Home::at(&dir.path().join("home")), codex, _dir: dir };
        fs::create_dir(&fixture.codex.home).unwrap();
        if let Some(text) = config {
            fixture.edit(|_| text.to_owned());
        }
        fixture
    }

    fn wired(config: &str, login: CodexLogin) -> Self {
        let fixture = Self::new(Some(config));
        fixture.wire(login).unwrap();
        fixture
    }

    fn wire(&self, login: CodexLogin) -> Result<()> {
        let config = CodexConfig::load(&self.codex.config_file())?;
        let changes = CodexPlanner::new(&self.home, &self.codex, &config, login, PROXY).local_changes();
        self.apply(&Editor::lock(&self.home)?, EditKind::LocalProxy, &changes)
    }

    fn apply(&self, editor: &Editor, kind: EditKind, changes: &[SettingChange<Value>]) -> Result<()> {
        let file = &self.codex.config_file();
        let pick = editor.last_pick::<CodexConfig>(kind, file)?;
        let is_secret = kind == EditKind::Gateway;
        editor.apply(&Edit::<CodexConfig> { kind, owner: "owner", file, changes, pick: pick.as_ref(), is_secret })
    }

    fn undo(&self, editor: &Editor, kind: EditKind) -> Result<Vec<Restored>> {
        editor.undo_all(ClientName::Codex, kind, &self.codex.config_file())
    }

    fn connect(&self, login: CodexLogin, key: &str) {
        let editor = Editor::lock(&self.home).unwrap();
        let file = self.codex.config_file();
        let previous = CodexConfig::load(&file).unwrap();
        self.undo(&editor, EditKind::Gateway).unwrap();
        let config = CodexConfig::load(&file).unwrap();
        let gateway = Gateway::new(PROXY.to_owned(), key).unwrap();
        let mut planner = CodexPlanner::new(&self.home, &self.codex, &config, login, PROXY);
        planner.replace_connection(&previous);
        self.apply(&editor, EditKind::Gateway, &planner.gateway_changes(&gateway)).unwrap();
    }

    fn disconnect(&self) -> Result<String> {
        self.undo(&Editor::lock(&self.home)?, EditKind::Gateway).map(|_| self.text())
    }

    fn state(&self) -> Wiring {
        status_of::<CodexConfig>(&self.home, self.codex.config_file()).unwrap().state
    }

    fn text(&self) -> String {
        fs::read_to_string(self.codex.config_file()).unwrap_or_default()
    }

    fn edit(&self, change: impl FnOnce(String) -> String) {
        fs::write(self.codex.config_file(), change(self.text())).unwrap();
    }

    fn restore(&self) -> String {
        Editor::lock(&self.home).unwrap().undo(ClientName::Codex, EditKind::LocalProxy).unwrap().unwrap();
        assert!(editor::record(&self.home, ClientName::Codex, EditKind::LocalProxy).is_none());
        self.text()
    }

    fn conflict(&self) -> Option<&'static str> {
        let config = CodexConfig::parse(&self.text()).unwrap();
        CodexPlanner::new(&self.home, &self.codex, &config, CodexLogin::ChatGpt, PROXY).conflicting_key()
    }
}

#[test]
fn wired_configs_match_their_snapshots() {
    insta::assert_snapshot!("with_a_login", CodexFixture::wired(USER_CONFIG, CodexLogin::ChatGpt).text());
    insta::assert_snapshot!("with_no_login", CodexFixture::wired(USER_CONFIG, CodexLogin::None).text());
    insta::assert_snapshot!("after_opencodex", CodexFixture::wired(OPENCODEX, CodexLogin::ChatGpt).text());
    insta::assert_snapshot!(
        "after_opencodex_as_a_provider",
        CodexFixture::wired(OPENCODEX_TABLE, CodexLogin::ChatGpt).text()
    );
}

#[test]
fn every_layout_is_wired_and_comes_back_byte_for_byte() {
    for layout in LAYOUTS.into_iter().chain([OPENCODEX, "a = 1\r\nb = 2\nc = 3"]) {
        for login in [CodexLogin::ChatGpt, CodexLogin::None] {
            let fixture = CodexFixture::wired(layout, login);
            let wired = CodexConfig::parse(&fixture.text()).unwrap();
            let url = match wired.text(&[config::PROVIDER]) {
                None | Some("openai") => wired.text(&[BASE_URL]),
                Some(id) => wired.text(&[PROVIDERS, id, "base_url"]),
            };
            assert_eq!(url, Some("http://127.0.0.1:4000/v1"), "{layout}");
            assert_eq!(fixture.restore(), layout);
        }
    }
}

#[test]
fn users_edit_survives_the_undo() {
    for layout in LAYOUTS.into_iter().filter(|layout| layout.ends_with('\n')) {
        for login in [CodexLogin::ChatGpt, CodexLogin::None] {
            let edit =
                "\n[projects.new]\ntrusted = true\n".replace('\n', if layout.contains('\r') { "\r\n" } else { "\n" });
            let fixture = CodexFixture::wired(layout, login);
            fixture.edit(|text| text + &edit);
            assert_eq!(fixture.restore(), format!("{layout}{edit}"), "{login:?}");
        }
    }
}

#[test]
fn file_that_did_not_exist_is_removed_unless_it_was_edited() {
    let fixture = CodexFixture::new(None);
    fixture.wire(CodexLogin::None).unwrap();
    fixture.restore();
    assert!(!fixture.codex.config_file().exists());

    fixture.wire(CodexLogin::None).unwrap();
    fixture.edit(|text| format!("# a note\n{text}"));
    assert_eq!(fixture.restore(), "# a note\n");
}

#[test]
fn settings_are_found_after_codex_rewrites_the_file() {
    let fixture = CodexFixture::wired(USER_CONFIG, CodexLogin::None);
    fixture.edit(|_| {
        "model_provider = 'ferrodex'\nopenai_base_url = 'http://127.0.0.1:4000/v1'\nmodel = 'gpt-6'\n\
         [model_providers.ferrodex]\nbase_url = 'http://127.0.0.1:4000/v1'\nname = 'ferrodex'\n\
         model_catalog_url = 'http://127.0.0.1:4000/v1/models'\n"
            .to_owned()
    });
    assert_eq!(fixture.restore(), "model = 'gpt-6'\n");
}

#[test]
fn routed_model_is_replaced_by_the_earlier_one_and_a_native_one_stays() {
    for (chosen, afterwards) in [("deepseek/chat", "gpt-5.5"), ("gpt-6", "gpt-6")] {
        let fixture = CodexFixture::wired(USER_CONFIG, CodexLogin::ChatGpt);
        fixture.edit(|text| text.replace("gpt-5.5", chosen));
        assert_eq!(fixture.restore(), USER_CONFIG.replace("gpt-5.5", afterwards));
    }
    let fixture = CodexFixture::wired("a = 1\n", CodexLogin::ChatGpt);
    fixture.edit(|text| text + "model = \"deepseek/chat\"\n");
    assert_eq!(fixture.restore(), "a = 1\n");
}

#[test]
fn url_that_the_user_set_meanwhile_is_kept() {
    let fixture = CodexFixture::wired("a = 1\n", CodexLogin::ChatGpt);
    fixture.edit(|text| text.replace(PROXY, "https://gateway.example"));
    assert_eq!(fixture.restore(), "a = 1\nopenai_base_url = \"https://gateway.example/v1\"\n");
}

#[test]
fn file_with_a_syntax_error_is_still_unwired() {
    for layout in [USER_CONFIG, "openai_base_url = 'https://gateway.example/v1'\n", "a = 1\n[b]\nopenai_base_url = 2\n"]
    {
        let fixture = CodexFixture::wired(layout, CodexLogin::ChatGpt);
        fixture.edit(|text| text + "[half\n");
        assert_eq!(fixture.restore(), format!("{layout}[half\n"));
    }
}

#[test]
fn wiring_is_seen_and_removed_without_its_record() {
    let fixture = CodexFixture::wired(USER_CONFIG, CodexLogin::ChatGpt);
    fs::remove_dir_all(fixture.home.data_dir()).unwrap();
    assert!(fixture.state() == Wiring::Stale);
    assert_eq!(fixture.undo(&Editor::lock(&fixture.home).unwrap(), EditKind::LocalProxy).unwrap().len(), 1);
    assert_eq!(fixture.text(), USER_CONFIG);
}

#[test]
fn read_only_config_is_left_with_no_record() {
    let fixture = CodexFixture::new(Some(USER_CONFIG));
    let mut permissions = fs::metadata(fixture.codex.config_file()).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(fixture.codex.config_file(), permissions).unwrap();
    assert!(format!("{:#}", fixture.wire(CodexLogin::ChatGpt).unwrap_err()).contains("read-only"));
    assert!(fixture.state() == Wiring::Unwired);
}

#[test]
fn only_a_url_or_provider_set_by_the_user_is_a_conflict() {
    let conflict = |text: &str| CodexFixture::new(Some(text)).conflict();
    assert_eq!(conflict("openai_base_url = 'https://gateway.example/v1'"), Some("openai_base_url"));
    assert_eq!(conflict("model_provider = 'work'"), Some("model_provider"));
    assert_eq!(conflict("openai_base_url = 'http://127.0.0.1:4000/v1/'"), None);
    assert_eq!(conflict(OPENCODEX), None);
    assert_eq!(conflict(OPENCODEX_TABLE), None);
    assert_eq!(conflict(&OPENCODEX.replace(opencodex::MARKER, "#")), None);

    let fixture = CodexFixture::new(Some("openai_base_url = 'http://127.0.0.1:4001/v1'"));
    let journal = r#"{"injectedOpenaiBaseUrl":"http://127.0.0.1:4001/v1"}"#;
    fs::write(fixture.codex.home.join("opencodex-journal.json"), journal).unwrap();
    assert_eq!(fixture.conflict(), None);
}

#[test]
fn opencodex_is_removed_permanently_but_its_threads_keep_their_provider() {
    let without = |text| {
        let fixture = CodexFixture::new(Some(text));
        opencodex::remove_settings(&fixture.codex, &Editor::lock(&fixture.home).unwrap()).unwrap();
        fixture.text()
    };
    assert_eq!(without(OPENCODEX), "# mine\n");
    assert!(without(OPENCODEX_TABLE).trim_start().starts_with("[model_providers.opencodex]"));
}

#[test]
fn threads_made_with_no_login_keep_their_provider_after_one() {
    let fixture = CodexFixture::new(None);
    let config = CodexConfig::default();
    let planner = CodexPlanner::new(&fixture.home, &fixture.codex, &config, CodexLogin::None, PROXY);
    planner.record_provider_use(&fixture.home, planner.local_provider()).unwrap();
    let changes = CodexPlanner::new(&fixture.home, &fixture.codex, &config, CodexLogin::ChatGpt, PROXY).local_changes();
    assert_eq!(
        changes.iter().map(SettingChange::dotted_key).collect::<Vec<_>>(),
        ["openai_base_url", "model_providers.ferrodex"]
    );
}

#[test]
fn every_layout_is_connected_twice_and_comes_back_with_its_edits() {
    let with_credentials = "[model_providers.ferrodex]\nname = \"a\"\nenv_key = \"OLD\"\n\n\
        [model_providers.ferrodex.http_headers]\nx-team = \"a\"\nx-ferrodex-api-key = \"by hand\"\n";
    for layout in LAYOUTS.into_iter().chain([with_credentials]) {
        let newline = if layout.contains('\r') { "\r\n" } else { "\n" };
        let edit = "\n[projects.new]\ntrusted = true\n".replace('\n', newline);
        for edit in ["", &edit].into_iter().filter(|edit| edit.is_empty() || layout.ends_with('\n')) {
            let fixture = CodexFixture::new(Some(layout));
            fixture.connect(CodexLogin::None, "first-key");
            fixture.edit(|text| text + edit);
            fixture.connect(CodexLogin::ChatGpt, "second-key");
            let text = fixture.text();
            assert_eq!(CodexConfig::parse(&text).unwrap().gateway_url(), Some(PROXY), "{text}");
            assert!(text.contains("second-key") && !text.contains("first-key") && !text.contains("OLD"), "{text}");
            assert!(fixture.state() == Wiring::Connected);
            assert_eq!(fixture.disconnect().unwrap(), format!("{layout}{edit}"));
        }
    }
}

#[test]
fn key_is_removed_even_from_a_table_that_the_user_changed() {
    let fixture = CodexFixture::new(Some(USER_CONFIG));
    fixture.connect(CodexLogin::None, "the-key");
    fixture.edit(|text| text.replace("supports_websockets = true", "supports_websockets = false") + "[half\n");
    assert!(fixture.disconnect().unwrap_err().to_string().contains("not valid TOML"));
    fixture.edit(|text| text.replace("[half\n", ""));
    let text = fixture.disconnect().unwrap();
    assert!(text.contains("supports_websockets = false") && !text.contains("the-key"), "{text}");
    assert_eq!(CodexConfig::parse(&text).unwrap().provider(), "openai");
}

#[test]
fn connection_is_seen_and_removed_without_its_record() {
    let fixture = CodexFixture::new(Some(USER_CONFIG));
    fixture.connect(CodexLogin::ChatGpt, "the-key");
    fs::remove_dir_all(fixture.home.data_dir()).unwrap();
    assert!(fixture.state() == Wiring::Connected);
    assert!(!fixture.disconnect().unwrap().contains("ferrodex"));
}
