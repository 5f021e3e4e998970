//! The real clients against the stand-ins alone. What a real client sends, its own vendor must take.

use ferrodex_testkit::items::{NATIVE, forged};
use ferrodex_testkit::{ClaudeCode, Codex, Part, Transport, UNDECRYPTABLE, finish};
use serde_json::json;

use crate::idle_rig;

#[tokio::test]
async fn real_codex_runs_a_tool_on_the_backend_over_either_transport() {
    for (refusal, transport) in [(None, Transport::Ws), (Some(426), Transport::Sse)] {
        let rig = idle_rig().await;
        let Some(codex) = Codex::set_up(&rig).await else { return };
        rig.native.set(|settings| settings.refuse_sockets = refusal);
        rig.native.script([Part::think("plan"), Part::call("exec_command", json!({"cmd": "echo made"}))]);
        assert_eq!(codex.exec_unwired(&rig, "gpt-5.5", &["Go."]).await.ok().answer(), "ok");
        rig.native.assert_refused_nothing();
        let last = rig.native.last();
        assert_eq!((last.transport, last.blobs()), (transport, rig.native.issued()));
    }
}

#[tokio::test]
async fn real_codex_without_the_proxy_dies_of_a_forged_agent_message() {
    let rig = idle_rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    let poison = ferrodex_testkit::items::agent_message(&forged());
    rig.native.script([Part::Verbatim(poison), Part::text("first")]);
    let first = codex.exec_unwired(&rig, NATIVE, &["Go."]).await.ok();
    codex.exec_unwired(&rig, NATIVE, &["resume", first.thread(), "Again."]).await.output.failed_with(&[UNDECRYPTABLE]);
}

#[tokio::test]
async fn real_claude_code_runs_a_tool_on_anthropic() {
    let rig = idle_rig().await;
    let Some(claude) = ClaudeCode::find() else { return };
    rig.claude.script([Part::think("plan"), Part::call("Bash", json!({"command": "echo made"}))]);
    let mut command = rig.program(&claude.path);
    command.envs(ClaudeCode::QUIET).env("ANTHROPIC_BASE_URL", rig.claude.origin()).env("ANTHROPIC_AUTH_TOKEN", "dummy");
    command.args(["-p", "Go.", "--model", "claude-sonnet-4-5", "--allowedTools", "Bash", "--no-session-persistence"]);
    assert_eq!(finish(&mut command).await.ok().stdout.trim(), "ok");
    rig.claude.assert_refused_nothing();
    assert!(rig.claude.last().holds(&rig.claude.issued()[0]));
}
