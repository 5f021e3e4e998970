//! The real agents. They are large, so `scripts/test-agents` installs them and runs these tests.

use std::path::Path;
use std::{env, fs};

use ferrodex_testkit::{Answer, Output, Part, Rig, Route, case, finish};
use serde_json::{Value, json};

use crate::idle_rig;

const PROMPT: &str = "Read notes.txt.";
const NOTE: &str = "The code word is MARMOT.";
const ANSWER: &str = "All done here.";
const ROUTES: [Route; 3] = [Route::Chat, Route::Claude, Route::Gemini];
/// These turn off updates, telemetry and downloads, and keep Cline from leaving a daemon behind.
const QUIET: [(&str, &str); 14] = [
    ("DO_NOT_TRACK", "1"),
    ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
    ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
    ("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1"),
    ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
    ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
    ("PI_OFFLINE", "1"),
    ("PI_TELEMETRY", "0"),
    ("CLINE_NO_AUTO_UPDATE", "1"),
    ("CLINE_SESSION_BACKEND_MODE", "local"),
    ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
    ("AIDER_ANALYTICS", "false"),
    ("AIDER_CHECK_UPDATE", "false"),
    ("AIDER_SHOW_RELEASE_NOTES", "false"),
];

/// A running proxy with the agents on its `PATH`. Whatever an agent asks of another host goes to a stand-in.
async fn rig_for_agents() -> Rig {
    let mut rig = idle_rig().await;
    rig.start().await;
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/agents").display().to_string();
    let path = format!("{installed}/node_modules/.bin:{installed}/aider/bin:{}", env::var("PATH").unwrap());
    let elsewhere =
        ["HTTP_PROXY", "HTTPS_PROXY", "npm_config_registry"].map(|name| (name, rig.backup.origin().to_owned()));
    let others = [("PATH", path), ("NO_PROXY", "127.0.0.1".to_owned())];
    let quiet = QUIET.map(|(name, value)| (name, value.to_owned()));
    rig.env.extend(quiet.into_iter().chain(elsewhere).chain(others).map(|(name, value)| (name.to_owned(), value)));

    let gemini = json!({"privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false},
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}});
    fs::create_dir(rig.dir().join(".gemini")).unwrap();
    fs::write(rig.dir().join(".gemini/settings.json"), gemini.to_string()).unwrap();
    fs::write(rig.workspace().join("notes.txt"), NOTE).unwrap();
    // Without a repository of its own, an agent would take the one around the scratch folder for its project.
    finish(rig.program("git").args(["init", "."])).await.ok();
    rig
}

/// How an agent is given ferrodex's settings.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Wiring {
    Launcher,
    Export,
}

/// Runs an agent on `model`. `prefix` is what the agent needs before a model's id if it is not launched.
async fn run(rig: &Rig, wiring: Wiring, agent: &[&str], prefix: &str, model: &str) -> Output {
    if wiring == Wiring::Launcher {
        return rig.run(&[agent, &["--model", model]].concat()).await;
    }
    rig.run(&["export", agent[0], "--write", "--model", model]).await.ok();
    let output = finish(rig.program(agent[0]).args(&agent[1..]).arg("--model").arg(format!("{prefix}{model}"))).await;
    rig.run(&["export", agent[0], "--undo"]).await.ok();
    output
}

/// Each route through the launcher, and one through an export. Cline has no launcher.
fn runs(agent: &str) -> Vec<(Route, Wiring)> {
    if agent == "cline" {
        return ROUTES.map(|route| (route, Wiring::Export)).into();
    }
    ROUTES.map(|route| (route, Wiring::Launcher)).into_iter().chain([(Route::Chat, Wiring::Export)]).collect()
}

/// On each route, the model thinks, has the agent read a file with `tool`, and answers.
async fn reads_a_file(agent: &[&str], prefix: &str, tool: &'static str, arguments: fn(&Path) -> Value) {
    let mut rig = rig_for_agents().await;
    let arguments = arguments(&rig.workspace().join("notes.txt"));
    for (route, wiring) in runs(agent[0]) {
        case((route, wiring));
        let (upstream, call) = (rig.upstream(route), Part::call(tool, arguments.clone()));
        upstream.take_sends();
        upstream.answer_with(move |sent| {
            // A request with no tools is a side request, such as one for a title.
            let has_read =
                sent.body["tools"].is_null() || sent.holds("It must be in the file.") || sent.holds("thoughtSignature");
            if has_read || sent.holds(NOTE) {
                Answer::text(ANSWER)
            } else {
                [Part::think("It must be in the file."), call.clone()].into()
            }
        });
        let output = run(&rig, wiring, agent, prefix, route.model()).await.ok();
        assert!(output.stdout.contains(ANSWER), "{}", output.printed());
        upstream.assert_refused_nothing();
        let with_result =
            upstream.sends().into_iter().find(|sent| sent.holds(NOTE)).expect("the tool's result was not sent");
        let is_signed = upstream.issued().iter().any(|signature| with_result.holds(signature));
        assert!(if route == Route::Chat { with_result.holds("It must be in the file.") } else { is_signed });
    }
    assert_logged(&mut rig, agent[0], 2).await;
}

/// Every request is the agent's, in its project, and each thread has at least `min_requests`.
async fn assert_logged(rig: &mut Rig, agent: &str, min_requests: usize) {
    let rows = rig.logs().await;
    for row in &rows {
        assert!(row["client"] == agent && row["outcome"] == "completed" && row["thread"] != "", "{row}");
        assert!(rows.iter().filter(|other| other["thread"] == row["thread"]).count() >= min_requests, "{row}");
    }
    assert_eq!(rows[0]["project"], json!(rig.workspace()));
}

#[tokio::test]
#[ignore = "run by scripts/test-agents"]
async fn opencode_reads_a_file() {
    reads_a_file(&["opencode", "run", PROMPT], "ferrodex/", "read", |file| json!({"filePath": file})).await;
}

#[tokio::test]
#[ignore = "run by scripts/test-agents"]
async fn gemini_reads_a_file() {
    reads_a_file(&["gemini", "-p", PROMPT], "", "read_file", |file| json!({"file_path": file})).await;
}

#[tokio::test]
#[ignore = "run by scripts/test-agents"]
async fn gemini_searches_on_its_own_model_and_stops_at_a_lasting_error() {
    let rig = rig_for_agents().await;
    rig.claude.script([Part::call("google_web_search", json!({"query": "high tide"}))]);
    rig.claude.script(Answer::text("FOUND at noon.")).script(Answer::text(ANSWER));
    let output = rig.run(&["gemini", "-p", PROMPT, "-m", Route::Claude.model()]).await.ok();
    let [_, search, last] = rig.claude.sends().try_into().unwrap();
    assert!(search.body["tools"][0]["name"] == "web_search" && last.holds("FOUND") && output.stdout.contains(ANSWER));
    assert!(rig.gemini.sends().is_empty());

    rig.chat.always(Answer::error(429, "Come back tomorrow.").header("retry-after", "80000"));
    rig.run(&["gemini", "-p", PROMPT, "-m", "chat/m"]).await.failed_with(&["Come back tomorrow."]);
}

#[tokio::test]
#[ignore = "run by scripts/test-agents"]
async fn pi_reads_a_file() {
    reads_a_file(&["pi", "-p", PROMPT], "ferrodex/", "read", |file| json!({"path": file})).await;
}

#[tokio::test]
#[ignore = "run by scripts/test-agents"]
async fn cline_reads_a_file() {
    reads_a_file(&["cline", "--act", PROMPT], "", "read_files", |file| json!({"files": [{"path": file}]})).await;
}

#[tokio::test]
#[ignore = "run by scripts/test-agents"]
async fn aider_edits_a_file() {
    let mut rig = rig_for_agents().await;
    for (route, wiring) in runs("aider") {
        case((route, wiring));
        let (upstream, file) = (rig.upstream(route), rig.workspace().join("notes.txt"));
        fs::write(&file, format!("{NOTE}\n")).unwrap();
        // Aider asks each family of models for its own form of edit.
        upstream.answer_with(|sent| {
            let edit = format!("<<<<<<< SEARCH\n{NOTE}\n=======\n{ANSWER}\n>>>>>>> REPLACE");
            Answer::text(&format!(
                "notes.txt\n```\n{}\n```\n",
                if sent.holds(">>>>>>> REPLACE") { &edit } else { ANSWER }
            ))
        });
        let agent = ["aider", "--yes-always", "--no-git", "--message", "Change the note.", "notes.txt"];
        let output = run(&rig, wiring, &agent, "openai/", route.model()).await.ok();
        assert_eq!(fs::read_to_string(file).unwrap().trim(), ANSWER, "{}", output.printed());
        assert!(!output.printed().contains("Unknown context window"), "{}", output.printed());
        upstream.assert_refused_nothing();
    }
    assert_logged(&mut rig, "aider", 1).await;
}
