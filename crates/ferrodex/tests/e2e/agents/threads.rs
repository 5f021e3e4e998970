//! Which agent is calling, in which thread and project, and what it may use.

use ferrodex_testkit::items::NATIVE;
use ferrodex_testkit::{Answer, Caller, Reply, Rig, case};
use serde_json::{Value, json};

use crate::{rig, rig_with};

const CLINE: &str = "You are Cline, an AI coding agent.\n4. Working Directory: /src/app\n";
const AIDER: &str = "Act as an expert software developer.\nTake requests for changes to the supplied code.";

/// `texts` are the user's and the model's messages in turn.
async fn chat(caller: &Caller, model: &str, system: &str, texts: &[&str]) -> Reply {
    let messages = texts.iter().zip(["user", "assistant"].into_iter().cycle());
    let messages =
        [(&system, "system")].into_iter().chain(messages).map(|(text, role)| json!({"role": role, "content": text}));
    caller
        .post("/v1/chat/completions", json!({"model": model, "messages": messages.collect::<Value>()}).to_string())
        .await
}

async fn logged(rig: &mut Rig, field: &str) -> Vec<String> {
    rig.logs().await.iter().map(|row| row[field].as_str().unwrap_or_default().to_owned()).collect()
}

#[tokio::test]
async fn each_agent_is_known_by_its_headers_its_url_or_its_prompt() {
    let mut rig = rig().await;
    let bare = || Caller::bare(rig.origin());
    let opencode = bare().header("user-agent", "opencode/1.19.5").header("x-session-id", "ses_2");
    let cases = [
        (bare().header("x-session-affinity", "ses_1"), "Be brief.", "other", "ses_1"),
        (opencode.header("x-parent-session-id", "ses_1"), "Be brief.", "opencode", "ses_2"),
        (bare().header("session_id", "p1"), "You are an expert coding assistant operating inside pi, a…", "pi", "p1"),
        (bare(), CLINE, "cline", "cline-"),
        (bare(), AIDER, "aider", "aider-"),
        (Caller::bare(&format!("{}/agent/zed", rig.origin())), "Be brief.", "zed", "zed-"),
        (Caller::bare(&format!("{}/agent/aider/run/r1", rig.origin())), "Be brief.", "aider", "aider-r1"),
        (Caller::bare(&format!("{}/agent/codex", rig.origin())), "Act as an expert software developer.", "other", ""),
    ];
    for (caller, system, ..) in &cases {
        assert_eq!(chat(caller, "chat/m", system, &["Hello."]).await.status, 200);
    }
    let rows = rig.logs().await;
    assert_eq!(rows.len(), cases.len());
    for (row, (_, _, client, thread)) in rows.iter().zip(cases) {
        let logged_thread = row["thread"].as_str().unwrap_or_default();
        assert!(row["client"] == client && logged_thread.starts_with(thread), "{row}");
        assert_eq!(logged_thread.is_empty(), thread.is_empty());
    }
    assert_eq!((&rows[1]["parentThread"], &rows[3]["project"]), (&json!("ses_1"), &json!("/src/app")));
}

#[tokio::test]
async fn a_derived_thread_outlasts_a_restart_and_what_the_agent_rewrites() {
    let mut rig = rig().await;
    let examples = ["Change the factorial.", "Done.", "I switched to a new code base. Please forget those.", "Ok."];
    let aider = |context: &'static str, texts: &[&'static str]| [&examples[..], &[context, "Ok."], texts].concat();
    let no_files = "I am not sharing any files that you can edit yet.";
    let files = "I have *added these files to the chat* so you can go ahead and edit them.\na.py";
    let openings = [
        (CLINE.to_owned(), vec!["Fix the parser."]),
        (CLINE.to_owned(), vec!["Fix the lexer."]),
        (CLINE.replace("app", "lib"), vec!["Fix the parser."]),
        (AIDER.to_owned(), aider(no_files, &["Fix the parser.\n\nTo suggest changes, list the file."])),
        (AIDER.to_owned(), aider(no_files, &["Fix the lexer.\n\nTo suggest changes, list the file."])),
    ];
    for (system, texts) in &openings {
        chat(&Caller::bare(rig.origin()), "chat/m", system, texts).await;
    }
    rig.stop().await;
    rig.start().await;
    let caller = Caller::bare(rig.origin());
    chat(&caller, "backup/m", &format!("{CLINE}Today is Friday."), &["Fix the parser.", "Done.", "More."]).await;
    chat(&caller, "chat/m", AIDER, &aider(files, &["Fix the parser.", "Done.", "More."])).await;

    let threads = logged(&mut rig, "thread").await;
    let first_use: Vec<usize> =
        threads.iter().map(|id| threads.iter().position(|other| other == id).unwrap()).collect();
    assert_eq!(first_use, [0, 1, 2, 3, 4, 0, 3]);
}

#[tokio::test]
async fn an_agents_refused_request_is_rescued_and_a_plain_sdk_call_is_not_altered() {
    let rig = rig().await;
    let caller = Caller::bare(rig.origin());
    rig.chat.answer_with(|sent| {
        if sent.holds("POISON") { Answer::error(400, "That will not do.") } else { Answer::text("ok") }
    });
    for (system, status) in [("Be brief.", 400), (CLINE, 200)] {
        case(system);
        chat(&caller, "chat/m", system, &["Hello."]).await;
        rig.chat.take_sends();
        assert_eq!(chat(&caller, "chat/m", system, &["Hello.", "POISON", "Go on."]).await.status, status);
        assert_eq!(rig.chat.sends().len() > 1, status == 200);
    }
}

#[tokio::test]
async fn a_fence_holds_for_the_project_in_an_agents_url_or_prompt() {
    let rig = rig_with(|config| config["fences"] = json!([{"project": "/src/app", "allow": ["backup"]}])).await;
    // This is `/src/app` in hexadecimal.
    let launched = Caller::bare(&format!("{}/agent/aider/run/r1/project/2f7372632f617070", rig.origin()));
    for (caller, system) in [(launched, AIDER), (Caller::bare(rig.origin()), CLINE)] {
        case(system);
        assert!(chat(&caller, "chat/m", system, &["Hello."]).await.body.contains("fence"));
        assert_eq!(chat(&caller, "backup/m", system, &["Hello."]).await.status, 200);
    }
    assert!(rig.chat.sends().is_empty());
}

#[tokio::test]
async fn another_client_that_names_a_model_of_the_plan_is_told_how_to_use_a_key() {
    let combo =
        json!({"main": {"targets": [{"provider": "openai", "model": NATIVE}, {"provider": "chat", "model": "m"}]}});
    let rig = rig_with(|config| config["combos"] = combo).await;
    let bare = || Caller::bare(rig.origin()).header("authorization", "Bearer unused");
    let logged_in_agent = Caller::bare(rig.origin()).account(Rig::ACCOUNT).header("originator", "opencode");
    let input = json!({"model": NATIVE, "input": "Hello."}).to_string();
    let contents = json!({"contents": [{"parts": [{"text": "Hello."}]}]}).to_string();
    let messages = json!({"model": NATIVE, "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]});
    for reply in [
        chat(&bare(), NATIVE, CLINE, &["Hello."]).await,
        chat(&bare(), &format!("openai/{NATIVE}"), "Be brief.", &["Hello."]).await,
        bare().post("/v1/responses", input.clone()).await,
        logged_in_agent.post("/v1/responses", input).await,
        bare().post("/v1/messages", messages.to_string()).await,
        bare().post(&format!("/v1beta/models/{NATIVE}:generateContent"), contents).await,
    ] {
        let message = reply.json()["error"]["message"].to_string();
        assert!(
            message.contains("ChatGPT login") && message.contains(&format!("`openai-apikey/{NATIVE}`")),
            "{message}"
        );
    }
    assert_eq!(chat(&bare(), "combo/main", CLINE, &["Hello."]).await.status, 200);
    assert!(rig.native.sends().is_empty() && rig.chat.sends().len() == 1);
}
