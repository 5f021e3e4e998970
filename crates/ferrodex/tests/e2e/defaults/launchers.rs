//! What ferrodex does to a client's setup sends nothing elsewhere, exposes no key and strands no thread.

use std::fs;
use std::os::unix::fs::symlink;

use ferrodex_testkit::items::{NATIVE, user};
use ferrodex_testkit::{Answer, Caller, Codex, Part, Rig, Transport, case, eventually, finish};
use serde_json::json;

use crate::keys::issue;
use crate::lifecycle::install_script;
use crate::{idle_rig, rig};

const PRINT_ARGUMENTS: &str = r#"printf '%s\n' "$@""#;

fn log_in_to_codex(rig: &Rig) {
    fs::write(rig.codex_home().join("auth.json"), r#"{"auth_mode":"chatgpt"}"#).unwrap();
}

/// The URL, without `/v1`, that `text` gives Codex's built-in provider.
fn wired_url(text: &str) -> String {
    let setting = text.lines().find(|line| line.starts_with("openai_base_url")).unwrap();
    setting.split('"').nth(1).unwrap().strip_suffix("/v1").unwrap().to_owned()
}

async fn assert_only_routed_models_work(rig: &Rig, url: &str) {
    let caller = Caller::bare(url).account(Rig::ACCOUNT);
    caller.turn(Transport::Sse, NATIVE, &[user("Go.")]).await.failed_with("ferrodex provider add");
    caller.post("/v1/alpha/search", "{}").await;
    caller.turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    assert!(rig.native.sends().is_empty() && rig.native.requests(ferrodex_testkit::Purpose::Other).is_empty());
}

#[tokio::test]
async fn codex_with_an_endpoint_of_its_own_gets_no_native_route() {
    let mut rig = rig().await;
    log_in_to_codex(&rig);
    install_script(&mut rig, "codex", PRINT_ARGUMENTS);
    for (file, setting) in [
        ("config.toml", "model_provider = 'azure'"),
        ("config.toml", "openai_base_url = 'https://gateway.example/v1'"),
        ("work.config.toml", "openai_base_url = 'https://gateway.example/v1'"),
    ] {
        case((file, setting));
        fs::write(rig.codex_home().join(file), setting).unwrap();
        let run = rig.run(&["codex", "-p", "work"]).await.ok();
        fs::remove_file(rig.codex_home().join(file)).unwrap();
        assert!(run.stderr.contains("names another endpoint"), "{}", run.stderr);
        assert_only_routed_models_work(&rig, &wired_url(&run.stdout)).await;
    }
}

#[tokio::test]
async fn claude_code_with_an_endpoint_of_its_own_gets_no_native_route() {
    let mut rig = rig().await;
    install_script(&mut rig, "claude", r#"printf %s "$ANTHROPIC_BASE_URL""#);
    for (variable, value) in [("CLAUDE_CODE_USE_BEDROCK", "1"), ("ANTHROPIC_BASE_URL", "https://gateway.example")] {
        case(variable);
        let run =
            finish(rig.command(&["claude"]).env(variable, value).env("ANTHROPIC_API_KEY", "sk-company")).await.ok();
        assert!(run.stderr.contains(variable), "{}", run.stderr);
        assert_only_routed_models_work(&rig, &run.stdout).await;
    }
}

#[tokio::test]
async fn claude_codes_background_work_follows_a_routed_model() {
    let mut rig = rig().await;
    install_script(
        &mut rig,
        "claude",
        r#"echo $ANTHROPIC_DEFAULT_HAIKU_MODEL $ANTHROPIC_DEFAULT_SONNET_MODEL $ANTHROPIC_DEFAULT_OPUS_MODEL"#,
    );
    rig.env.push(("ANTHROPIC_API_KEY".into(), "sk-ant-dummy".into()));
    assert_eq!(rig.run(&["claude", "--model", "chat/m"]).await.ok().stdout, "chat/m chat/m chat/m\n");
    assert_eq!(rig.run(&["claude", "--model", "claude-sonnet-4-5"]).await.ok().stdout, "\n");
}

#[tokio::test]
async fn start_wires_codex_again_when_the_first_key_is_made() {
    let mut rig = idle_rig().await;
    log_in_to_codex(&rig);
    rig.start_as(&["start"]).await;
    let wired = || wired_url(&fs::read_to_string(rig.codex_home().join("config.toml")).unwrap());
    issue(&rig, "colleague", &[]).await;
    eventually("the owner's token in Codex's config", async || wired() == rig.owner_url()).await;
    Caller::bare(&wired()).turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    rig.stop().await;
}

#[tokio::test]
async fn plain_codex_resumes_a_thread_that_a_routed_model_compacted() {
    for crashes in [false, true] {
        case(crashes);
        let mut rig = idle_rig().await;
        let Some(codex) = Codex::set_up(&rig).await else { return };
        rig.start_as(&["start", "--force"]).await;
        rig.chat.script([Part::call("exec_command", json!({"cmd": "ls"}))]).always(Answer::text("THE SUMMARY"));
        let run = codex.exec_unwired(&rig, "chat/m", &["-c", "model_auto_compact_token_limit=50", "Go."]).await.ok();
        assert!(rig.chat.sends().iter().any(|sent| sent.holds("hand-over note")));
        if crashes {
            rig.kill().await;
            eventually("the watcher's repair", async || rig.home().join("backups").exists() && !has_envelope(&rig))
                .await;
        } else {
            rig.stop().await;
        }
        codex.exec_unwired(&rig, NATIVE, &["resume", run.thread(), "Again."]).await.ok();
        assert!(rig.native.last().holds("THE SUMMARY"));
        rig.native.assert_refused_nothing();
    }
}

fn has_envelope(rig: &Rig) -> bool {
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rq", "--include=*.jsonl", "\"fdx1:"])
        .arg(rig.codex_home().join("sessions"))
        .status()
        .unwrap()
        .success()
}

#[tokio::test]
async fn connect_writes_no_key_into_a_git_repository() {
    let gateway = rig().await;
    let key = issue(&gateway, "colleague", &[]).await;
    let laptop = idle_rig().await;
    let dotfiles = laptop.dir().join("dotfiles");
    let tracked = dotfiles.join("codex.toml");
    fs::create_dir(&dotfiles).unwrap();
    fs::write(&tracked, "# mine\n").unwrap();
    finish(laptop.program("sh").args(["-c", "git init -q && git add ."]).current_dir(&dotfiles)).await.ok();
    symlink(&tracked, laptop.codex_home().join("config.toml")).unwrap();

    let connect = ["connect", gateway.origin(), "--key", &key, "--only", "codex"];
    laptop.run(&connect).await.failed_with(&["Git repository", "--key-variable"]);
    assert_eq!(fs::read_to_string(&tracked).unwrap(), "# mine\n");
    laptop.run(&[&connect[..], &["--key-variable", "TEAM_KEY"]].concat()).await.ok();
    let text = fs::read_to_string(&tracked).unwrap();
    assert!(text.contains("TEAM_KEY") && !text.contains(&key), "{text}");
}
