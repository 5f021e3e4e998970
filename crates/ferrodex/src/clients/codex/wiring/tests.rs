use std::fs;

use super::*;
use crate::clients::codex::Login;
use crate::clients::codex::plan::Situation;

const PROXY: &str = "http://127.0.0.1:4000";
const MINE: &str = "# mine\nmodel = \"gpt-5.5\"   # keep\n\n[mcp_servers.docs]\ncommand = \"docs\"\n";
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
    MINE,
    "\u{feff}model = 'gpt-5.5'\r\n\r\n[tui]\r\nnote = \"\"\"\r\ntwo\r\nlines\"\"\"\r\n",
    "analytics.enabled = false\nopenai_base_url   =   'https://gateway.example/v1'  # work\n",
    "model_provider = \"work\"\n\n[model_providers.work]\nname = \"Work\"\n",
    "[model_providers]\nwork = { name = \"Work\" }\n",
    "model_providers = { work = { name = \"Work\" } }\n",
    "model_providers.work.name = \"Work\"\n",
    "[model_providers.ferrodex]\nname = \"ferrodex\"\nbase_url = \"http://127.0.0.1:1/v1\"\n",
    OPENCODEX_TABLE,
];

struct Rig {
    _dir: tempfile::TempDir,
    home: Home,
    codex: Codex,
}

impl Rig {
    fn new(config: Option<&str>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let codex = Codex { home: dir.path().join("codex home"), program: None };
        let rig = Self { home: Home::at(&dir.path().join("home")), codex, _dir: dir };
        fs::create_dir(&rig.codex.home).unwrap();
        config.inspect(|text| rig.edit(|_| (*text).to_owned()));
        rig
    }

    fn wired(config: &str, login: Login) -> Self {
        let rig = Self::new(Some(config));
        rig.wire(login).unwrap();
        rig
    }

    fn wire(&self, login: Login) -> Result<()> {
        let settings = Settings::load(&self.codex.config_file())?;
        let changes = Situation::new(&self.home, &self.codex, &settings, login, PROXY).changes();
        Wiring::lock(&self.home)?.apply("owner", &self.codex.config_file(), &changes)
    }

    fn connect(&self, login: Login, key: &str) {
        let (wiring, file) = (Wiring::lock(&self.home).unwrap().of_connection(), self.codex.config_file());
        wiring.disconnect(&self.codex).unwrap();
        let settings = Settings::load(&file).unwrap();
        let changes = Situation::new(&self.home, &self.codex, &settings, login, PROXY).gateway_changes(key, None);
        wiring.apply(PROXY, &file, &changes).unwrap();
    }

    fn disconnected(&self) -> Result<String> {
        Wiring::lock(&self.home)?.of_connection().disconnect(&self.codex).map(|_| self.text())
    }

    fn text(&self) -> String {
        fs::read_to_string(self.codex.config_file()).unwrap_or_default()
    }

    fn edit(&self, change: impl FnOnce(String) -> String) {
        fs::write(self.codex.config_file(), change(self.text())).unwrap();
    }

    fn restored(&self) -> String {
        let wiring = Wiring::lock(&self.home).unwrap();
        wiring.undo(&wiring.journal().unwrap(), &|model| model.contains('/')).unwrap();
        assert!(wiring.journal().is_none());
        self.text()
    }

    fn conflict(&self) -> Option<&'static str> {
        let settings = Settings::parse(&self.text()).unwrap();
        Situation::new(&self.home, &self.codex, &settings, Login::ChatGpt, PROXY).conflict()
    }
}

#[test]
fn wired_configs() {
    insta::assert_snapshot!("with_a_login", Rig::wired(MINE, Login::ChatGpt).text());
    insta::assert_snapshot!("with_no_login", Rig::wired(MINE, Login::None).text());
    insta::assert_snapshot!("after_opencodex", Rig::wired(OPENCODEX, Login::ChatGpt).text());
    insta::assert_snapshot!("after_opencodex_as_a_provider", Rig::wired(OPENCODEX_TABLE, Login::ChatGpt).text());
}

#[test]
fn every_layout_is_wired_and_comes_back_byte_for_byte() {
    for layout in LAYOUTS.into_iter().chain([OPENCODEX, "a = 1\r\nb = 2\nc = 3"]) {
        for login in [Login::ChatGpt, Login::None] {
            let rig = Rig::wired(layout, login);
            let wired = Settings::parse(&rig.text()).unwrap();
            let url = match wired.text(&[plan::PROVIDER]) {
                None | Some("openai") => wired.text(&[BASE_URL]),
                Some(id) => wired.text(&[PROVIDERS, id, "base_url"]),
            };
            assert_eq!(url, Some("http://127.0.0.1:4000/v1"), "{layout}");
            assert_eq!(rig.restored(), layout);
        }
    }
}

#[test]
fn an_edit_is_all_that_differs_afterwards() {
    for layout in LAYOUTS.into_iter().filter(|layout| layout.ends_with('\n')) {
        for login in [Login::ChatGpt, Login::None] {
            let edit =
                "\n[projects.new]\ntrusted = true\n".replace('\n', if layout.contains('\r') { "\r\n" } else { "\n" });
            let rig = Rig::wired(layout, login);
            rig.edit(|text| text + &edit);
            assert_eq!(rig.restored(), format!("{layout}{edit}"), "{login:?}");
        }
    }
}

#[test]
fn file_that_did_not_exist_goes_again_unless_it_was_edited() {
    let rig = Rig::new(None);
    rig.wire(Login::None).unwrap();
    rig.restored();
    assert!(!rig.codex.config_file().exists());

    rig.wire(Login::None).unwrap();
    rig.edit(|text| format!("# a note\n{text}"));
    assert_eq!(rig.restored(), "# a note\n");
}

#[test]
fn settings_are_found_after_codex_rewrites_the_file() {
    let rig = Rig::wired(MINE, Login::None);
    rig.edit(|_| {
        "model_provider = 'ferrodex'\nopenai_base_url = 'http://127.0.0.1:4000/v1'\nmodel = 'gpt-6'\n\
         [model_providers.ferrodex]\nbase_url = 'http://127.0.0.1:4000/v1'\nname = 'ferrodex'\n\
         model_catalog_url = 'http://127.0.0.1:4000/v1/models'\n"
            .to_owned()
    });
    assert_eq!(rig.restored(), "model = 'gpt-6'\n");
}

#[test]
fn routed_model_gives_way_to_the_earlier_one_and_a_native_one_stays() {
    for (chosen, afterwards) in [("deepseek/chat", "gpt-5.5"), ("gpt-6", "gpt-6")] {
        let rig = Rig::wired(MINE, Login::ChatGpt);
        rig.edit(|text| text.replace("gpt-5.5", chosen));
        assert_eq!(rig.restored(), MINE.replace("gpt-5.5", afterwards));
    }
    let rig = Rig::wired("a = 1\n", Login::ChatGpt);
    rig.edit(|text| text + "model = \"deepseek/chat\"\n");
    assert_eq!(rig.restored(), "a = 1\n");
}

#[test]
fn url_that_the_user_set_meanwhile_is_kept() {
    let rig = Rig::wired("a = 1\n", Login::ChatGpt);
    rig.edit(|text| text.replace(PROXY, "https://gateway.example"));
    assert_eq!(rig.restored(), "a = 1\nopenai_base_url = \"https://gateway.example/v1\"\n");
}

#[test]
fn file_with_a_syntax_error_is_still_unwired() {
    for layout in [MINE, "openai_base_url = 'https://gateway.example/v1'\n", "a = 1\n[b]\nopenai_base_url = 2\n"] {
        let rig = Rig::wired(layout, Login::ChatGpt);
        rig.edit(|text| text + "[half\n");
        assert_eq!(rig.restored(), format!("{layout}[half\n"));
    }
}

#[test]
fn wiring_is_seen_and_removed_without_its_journal() {
    let rig = Rig::wired(MINE, Login::ChatGpt);
    fs::remove_dir_all(rig.home.data_dir()).unwrap();
    assert!(state(&rig.home, &rig.codex).unwrap().0 == State::Stale);
    assert!(Wiring::lock(&rig.home).unwrap().remove_marked_lines(&rig.codex.config_file()).unwrap());
    assert_eq!(rig.text(), MINE);
}

#[test]
fn read_only_config_is_left_with_no_journal() {
    let rig = Rig::new(Some(MINE));
    let mut permissions = fs::metadata(rig.codex.config_file()).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(rig.codex.config_file(), permissions).unwrap();
    assert!(format!("{:#}", rig.wire(Login::ChatGpt).unwrap_err()).contains("read-only"));
    assert!(state(&rig.home, &rig.codex).unwrap().0 == State::Unwired);
}

#[test]
fn only_a_strangers_route_is_a_conflict() {
    let conflict = |text: &str| Rig::new(Some(text)).conflict();
    assert_eq!(conflict("openai_base_url = 'https://gateway.example/v1'"), Some("openai_base_url"));
    assert_eq!(conflict("model_provider = 'work'"), Some("model_provider"));
    assert_eq!(conflict("openai_base_url = 'http://127.0.0.1:4000/v1/'"), None);
    assert_eq!(conflict(OPENCODEX), None);
    assert_eq!(conflict(OPENCODEX_TABLE), None);
    assert_eq!(conflict(&OPENCODEX.replace(plan::OPENCODEX_MARKER, "#")), None);

    let rig = Rig::new(Some("openai_base_url = 'http://127.0.0.1:4001/v1'"));
    let journal = r#"{"injectedOpenaiBaseUrl":"http://127.0.0.1:4001/v1"}"#;
    fs::write(rig.codex.home.join("opencodex-journal.json"), journal).unwrap();
    assert_eq!(rig.conflict(), None);
}

#[test]
fn opencodex_is_removed_for_good_but_its_threads_keep_their_provider() {
    let without = |text| {
        let rig = Rig::new(Some(text));
        Wiring::lock(&rig.home).unwrap().remove_opencodex(&rig.codex).unwrap();
        rig.text()
    };
    assert_eq!(without(OPENCODEX), "# mine\n");
    assert!(without(OPENCODEX_TABLE).trim_start().starts_with("[model_providers.opencodex]"));
}

#[test]
fn threads_made_with_no_login_keep_their_provider_after_one() {
    let rig = Rig::new(None);
    let settings = Settings::default();
    Situation::new(&rig.home, &rig.codex, &settings, Login::None, PROXY).remember_provider(&rig.home).unwrap();
    let changes = Situation::new(&rig.home, &rig.codex, &settings, Login::ChatGpt, PROXY).changes();
    assert_eq!(changes.iter().map(Change::key).collect::<Vec<_>>(), ["openai_base_url", "model_providers.ferrodex"]);
}

#[test]
fn every_layout_is_connected_twice_and_comes_back_with_its_edits() {
    let with_credentials = "[model_providers.ferrodex]\nname = \"a\"\nenv_key = \"OLD\"\n\n\
        [model_providers.ferrodex.http_headers]\nx-team = \"a\"\nx-ferrodex-api-key = \"by hand\"\n";
    for layout in LAYOUTS.into_iter().chain([with_credentials]) {
        let newline = if layout.contains('\r') { "\r\n" } else { "\n" };
        let edit = "\n[projects.new]\ntrusted = true\n".replace('\n', newline);
        for edit in ["", &edit].into_iter().filter(|edit| edit.is_empty() || layout.ends_with('\n')) {
            let rig = Rig::new(Some(layout));
            rig.connect(Login::None, "first-key");
            rig.edit(|text| text + edit);
            rig.connect(Login::ChatGpt, "second-key");
            let text = rig.text();
            assert_eq!(plan::gateway(&Settings::parse(&text).unwrap()), Some(PROXY), "{text}");
            assert!(text.contains("second-key") && !text.contains("first-key") && !text.contains("OLD"), "{text}");
            assert!(state(&rig.home, &rig.codex).unwrap().0 == State::Connected);
            let (after, expected) = (rig.disconnected().unwrap(), format!("{layout}{edit}"));
            assert_eq!(after, expected);
        }
    }
}

#[test]
fn key_goes_even_from_a_table_that_the_user_changed() {
    let rig = Rig::new(Some(MINE));
    rig.connect(Login::ChatGpt, "the-key");
    rig.edit(|text| text.replace("supports_websockets = true", "supports_websockets = false") + "[half\n");
    assert!(rig.disconnected().unwrap_err().to_string().contains("not valid TOML"));
    rig.edit(|text| text.replace("[half\n", ""));
    let text = rig.disconnected().unwrap();
    assert!(text.contains("supports_websockets = false") && !text.contains("the-key"), "{text}");
    assert_eq!(plan::provider_of(&Settings::parse(&text).unwrap()), "openai");
}

#[test]
fn connection_is_seen_and_removed_without_its_journal() {
    let rig = Rig::new(Some(MINE));
    rig.connect(Login::ChatGpt, "the-key");
    fs::remove_dir_all(rig.home.data_dir()).unwrap();
    assert!(is_connected(&rig.home, &rig.codex));
    assert!(!rig.disconnected().unwrap().contains("ferrodex"));
}
