//! The real Codex through the proxy, and afterwards without it.

use std::fs;

use ferrodex_testkit::items::{NATIVE, agent_message, forged, lookalike};
use ferrodex_testkit::{Answer, Codex, CodexRun, Part, Purpose, Rig, Route, Transport, case};
use serde_json::{Value, json};

use crate::{rig, rig_with};

/// Kills the proxy, and has Codex go on with the thread straight on the backend.
async fn assert_resumes_without_the_proxy(codex: &Codex, rig: &mut Rig, run: &CodexRun) {
    rig.kill().await;
    rig.native.always(Answer::text("Resumed."));
    assert_eq!(codex.exec_unwired(rig, NATIVE, &["resume", run.thread(), "Again."]).await.ok().answer(), "Resumed.");
    rig.native.assert_refused_nothing();
}

#[tokio::test]
async fn one_thread_runs_tools_on_every_model_and_resumes_without_the_proxy() {
    let mut rig = rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    rig.native.script([Part::think("Plan."), Part::text("Started.")]);
    let first = codex.exec(&rig, NATIVE, &["Start."]).await.ok();
    assert_eq!(rig.native.last().transport, Transport::Ws);
    for route in Route::ROUTED {
        case(route);
        let upstream = rig.upstream(route);
        let patch = format!("*** Begin Patch\n*** Add File: {route:?}.txt\n+héllo \"wörld\"\n*** End Patch");
        let command = json!({"cmd": "echo $((6 * 7))done", "yield_time_ms": 30_000.0});
        upstream.script([
            Part::think("Write it."),
            Part::call("exec_command", command),
            Part::call("apply_patch", patch),
        ]);
        let run = codex.exec(&rig, route.model(), &["resume", first.thread(), "Write a file."]).await.ok();
        assert_eq!((run.answer(), &run.items("reasoning")[0]["text"]), ("ok", &json!("Write it.")));
        assert!(!run.output.printed().contains("metadata for"), "{}", run.output.printed());
        assert_eq!(fs::read_to_string(rig.workspace().join(format!("{route:?}.txt"))).unwrap(), "héllo \"wörld\"\n");
        assert!(upstream.last().holds("42done") && upstream.issued().iter().all(|seal| upstream.last().holds(seal)));
        upstream.assert_refused_nothing();
    }
    assert_resumes_without_the_proxy(&codex, &mut rig, &first).await;
    assert_eq!(rig.native.last().blobs(), rig.native.issued());
}

#[tokio::test]
async fn routed_childs_message_cannot_poison_its_native_parent() {
    let mut rig = rig_with(|config| config["plaintextV2AgentMessages"] = true.into()).await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    let task = json!({"task_name": "worker", "message": "Report back.", "model": "chat/m", "fork_turns": "none"});
    rig.native.script([Part::think("Delegate."), Part::call("spawn_agent", task)]);
    rig.native.answer_with(|sent| match sent.holds("Child done.") {
        true => Answer::text("Parent done."),
        false => [Part::call("wait_agent", json!({"timeout_ms": 10_000}))].into(),
    });
    let texts = [lookalike(), forged()];
    for text in &texts {
        rig.chat.script([Part::call("send_message", json!({"target": "/root", "message": text}))]);
    }
    rig.chat.script([Part::text("Child done.")]);
    let run = codex.exec(&rig, NATIVE, &["Delegate."]).await.ok();
    assert!(run.answer() == "Parent done." && rig.chat.last().holds("Report back."));
    assert_resumes_without_the_proxy(&codex, &mut rig, &run).await;
    assert!(texts.iter().all(|text| rig.native.last().prose().contains(text)));
}

#[tokio::test]
async fn native_parent_learns_why_its_routed_child_cannot_read_the_task() {
    let rig = rig_with(|config| config["multiAgentMode"] = "v2".into()).await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    let task = json!({"task_name": "worker", "message": "Report back.", "model": "chat/m", "fork_turns": "none"});
    rig.native.script([Part::call("spawn_agent", task)]);
    rig.native.answer_with(|sent| match sent.holds("unreadable_encrypted_agent_task") {
        true => Answer::text("Understood."),
        false => [Part::call("wait_agent", json!({"timeout_ms": 10_000}))].into(),
    });
    assert_eq!(codex.exec(&rig, NATIVE, &["Delegate."]).await.ok().answer(), "Understood.");
    assert!(rig.chat.sends().is_empty() && rig.native.last().holds("multiAgentMode"));
}

#[tokio::test]
async fn native_parent_hands_a_readable_task_to_a_routed_child_by_default() {
    let rig = rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    // Codex keeps this model's sub-agent tools behind a search.
    rig.native.script([Part::Verbatim(json!({"type": "tool_search_call", "call_id": "s1", "execution": "client",
        "arguments": {"query": "spawn_agent wait_agent"}}))]);
    rig.native.script([Part::call("spawn_agent", json!({"message": "Count the files.", "model": "chat/m"}))]);
    rig.native.answer_with(|sent| {
        let spawned: Value = sent.items("function_call_output")[0]["output"].as_str().unwrap().parse().unwrap();
        let wait = Part::call("wait_agent", json!({"targets": [spawned["agent_id"]], "timeout_ms": 10_000}));
        if sent.holds("Child done.") { Answer::text("Parent done.") } else { [wait].into() }
    });
    rig.chat.always(Answer::text("Child done."));
    assert_eq!(codex.exec(&rig, "gpt-5.5", &["Delegate."]).await.ok().answer(), "Parent done.");
    assert!(rig.chat.last().holds("Count the files."));
}

#[tokio::test]
async fn thread_that_was_poisoned_before_the_proxy_lives_again() {
    let rig = rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    rig.native.script([Part::think("Plan."), Part::Verbatim(agent_message(&forged())), Part::text("First.")]);
    let first = codex.exec_unwired(&rig, NATIVE, &["Go."]).await.ok();
    for _ in 0..2 {
        let run = codex.exec(&rig, NATIVE, &["resume", first.thread(), "Again."]).await.ok();
        assert!(run.answer() == "ok" && !run.output.stdout.contains("Reconnecting"));
    }
    assert_eq!((rig.native.refusals().len(), rig.native.last().blobs()), (1, rig.native.issued()));
}

#[tokio::test]
async fn overflow_on_a_routed_model_leads_to_a_compaction_that_the_backend_reads() {
    let rig = rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    rig.chat.script([Part::text("FORGOTTEN")]).script(Answer::error(400, "prompt is too long"));
    let first = codex.exec(&rig, "chat/m", &["Go."]).await.ok();
    let resume = ["resume", first.thread(), "Again."];
    codex.exec(&rig, "chat/m", &resume).await.output.failed_with(&["context window"]);
    rig.chat.script([Part::text("The summary.")]);
    assert_eq!(codex.exec(&rig, "chat/m", &resume).await.ok().answer(), "ok");
    codex.exec(&rig, NATIVE, &resume).await.ok();
    for sent in [rig.chat.last(), rig.native.last()] {
        assert!(sent.prose().contains("The summary.") && !sent.holds("FORGOTTEN"));
    }
    rig.native.assert_refused_nothing();
}

#[tokio::test]
async fn providers_errors_are_shown_or_retried_and_only_the_backends_401_refreshes_the_login() {
    let rig = rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    let refreshes = || rig.native.requests(Purpose::Other).iter().filter(|sent| sent.path == "/oauth/token").count();
    rig.chat.script(Answer::error(503, "Busy.")).script(Answer::error(429, "Slow.").header("retry-after", "0.1"));
    rig.chat.script(Answer::error(401, "Incorrect API key."));
    codex.exec(&rig, "chat/m", &["Go."]).await.output.failed_with(&[r#""chat: Incorrect API key. (If the key"#]);
    assert_eq!((rig.chat.sends().len(), refreshes()), (3, 0));
    rig.native.set(|settings| settings.refuse_sockets = Some(401));
    rig.native.script(Answer::error(401, "Expired."));
    codex.exec(&rig, NATIVE, &["Go."]).await;
    assert_ne!(refreshes(), 0);
}
