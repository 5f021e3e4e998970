//! The slips of open-weight models, and the demands of local servers and gateways.

use ferrodex_testkit::items::{assistant, call, compaction_trigger, output, user};
use ferrodex_testkit::{Answer, Part, Reaction, Reply, Rig, Route, Sent, Transport, case, chunk};
use serde_json::{Value, json};

use crate::{idle_rig, rig, rig_with};

const TEXT_CALL: &str = "<tool_call>\n<function=exec_command>\n<parameter=cmd>\n20\n</parameter>\n\
    <parameter=yield_time_ms>\n20\n</parameter>\n</function>\n</tool_call>";

fn made(reply: &Reply) -> Vec<Value> {
    let arguments = |call: &Value| serde_json::from_str::<Value>(call["arguments"].as_str().unwrap()).unwrap();
    reply.calls().iter().map(|call| json!([call["name"], arguments(call)])).collect()
}

fn raw_call(name: &str, arguments: &str) -> Answer {
    let call = json!({"index": 0, "function": {"name": name, "arguments": arguments}});
    Answer::events([chunk(json!({"tool_calls": [call]}), Some("tool_calls"))])
}

async fn rig_with_quirk(quirk: &str) -> Rig {
    rig_with(|config| config["providers"]["chat"]["quirks"] = json!([quirk])).await
}

#[tokio::test]
async fn a_call_written_as_text_runs_once_on_every_protocol() {
    let mut rig = rig().await;
    let arguments = json!({"cmd": "20", "yield_time_ms": 20});
    for route in Route::ROUTED {
        case(route);
        let text = Part::text(&format!("<think>Hm.</think>I will look.{TEXT_CALL}\n<|im_end|>"));
        rig.upstream(route).script([text.clone()]).script([text, Part::call("exec_command", arguments.clone())]);
        for _ in 0..2 {
            let reply = rig.turn(route.model(), &[user("Go.")]).await.ok();
            assert_eq!(
                (reply.text().as_str(), made(&reply)),
                ("I will look.", vec![json!(["exec_command", arguments])])
            );
            rig.upstream(route).assert_refused_nothing();
        }
    }
    assert!(rig.logs().await.iter().all(|row| row["replyFixes"].as_array().unwrap().contains(&json!("text-call"))));
}

#[tokio::test]
async fn a_text_call_stays_text_if_its_tool_is_unknown_or_the_fix_is_off() {
    let unknown = TEXT_CALL.replace("exec_command", "wipe_disk");
    for (disabled, text) in [(json!([]), unknown.as_str()), (json!(["text-call"]), TEXT_CALL)] {
        let rig = rig_with(|config| config["disabledReplyFixes"] = disabled).await;
        rig.chat.script(Answer::text(text));
        let reply = rig.turn("chat/m", &[user("Go.")]).await.ok();
        assert_eq!((reply.text().as_str(), made(&reply)), (text, vec![]));
    }
}

#[tokio::test]
async fn a_call_that_is_nearly_right_is_fixed_and_one_that_broke_off_is_asked_for_again() {
    let mut rig = rig().await;
    let broken = || raw_call("exec_command", r#"{"cmd":"rm -r build/"#);
    rig.chat.script(broken()).script(raw_call("ExecCommand<|channel|>commentary", "{'yield_time_ms': '5',}"));
    let reply = rig.turn("chat/m", &[user("Go.")]).await.ok();
    assert_eq!(made(&reply), [json!(["exec_command", {"yield_time_ms": 5}])]);

    rig.chat.always(broken());
    let reply = rig.turn("chat/m", &[user("Go.")]).await.failed_with("not complete JSON");
    assert_eq!((reply.reaction(), reply.of("response.output_item.done").len()), (Reaction::Retries, 0));
    let fixes = json!(["tool-name", "json-syntax", "argument-type"]);
    assert!(rig.logs().await.iter().any(|row| row["replyFixes"] == fixes));
}

#[tokio::test]
async fn a_text_call_is_no_summary_but_a_summary_may_quote_one() {
    let rig = rig().await;
    let summary = format!("The task is a parser.\nIt reads {TEXT_CALL}\nAll its tests pass.");
    rig.chat.script(Answer::text(&format!("Let me look.\n{TEXT_CALL}"))).script(Answer::text(&summary));
    let reply = rig.turn("chat/m", &[user("Go."), assistant("Yes."), compaction_trigger()]).await.ok();
    rig.turn("backup/m", &[reply.after(&[]), vec![user("On.")]].concat()).await.ok();
    assert!(rig.backup.last().holds("All its tests pass."));
}

#[tokio::test]
async fn the_client_gets_an_estimate_for_an_input_count_of_zero() {
    let rig = rig().await;
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 0, "completion_tokens": 7}});
    rig.chat.script(Answer::events([chunk(json!({"content": "ok"}), Some("stop")), usage]));
    let usage = rig.turn("chat/m", &[user(&"word ".repeat(5000))]).await.ok().response()["usage"].take();
    assert!((4000..8000).contains(&usage["input_tokens"].as_u64().unwrap()) && usage["output_tokens"] == 7, "{usage}");
}

#[tokio::test]
async fn a_small_balance_lowers_the_output_limit_of_one_request() {
    let rig = rig().await;
    let refusal =
        |tokens| Answer::error(402, &format!("You requested up to 64000 tokens, but can only afford {tokens}."));
    rig.chat.script(refusal(12000));
    for _ in 0..2 {
        rig.turn("chat/m", &[user("Go.")]).await.ok();
    }
    let limits: Vec<_> = rig.chat.sends().iter().map(|sent| sent.body["max_tokens"].as_u64()).collect();
    assert_eq!(limits, [None, Some(12000), None]);
    rig.chat.script(refusal(12));
    rig.turn("chat/m", &[user("Go.")]).await.failed_with("can only afford");
}

#[tokio::test]
async fn only_claude_behind_a_gateway_is_asked_to_cache() {
    let rig = rig_with_quirk("cache-control").await;
    for (model, mark) in [("chat/anthropic/claude-sonnet-4.5", json!({"type": "ephemeral"})), ("chat/m", Value::Null)] {
        rig.chat.set(|settings| settings.strict = false);
        rig.turn(model, &[user("Go.")]).await.ok();
        assert_eq!(rig.chat.last().body["cache_control"], mark);
    }
}

#[tokio::test]
async fn opencode_gets_the_same_session_after_a_restart() {
    let mut rig = rig_with_quirk("opencode-session").await;
    let session = |sent: Sent| sent.header("x-opencode-session").to_owned();
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    let first = session(rig.chat.last());
    rig.crash_and_restart().await;
    for model in ["chat/m", "backup/m"] {
        rig.turn_via(Transport::Sse, model, &[user("On.")]).await.ok();
    }
    assert!(!first.is_empty());
    assert_eq!([session(rig.chat.last()), session(rig.backup.last())], [first, String::new()]);
}

#[tokio::test]
async fn roles_alternate_from_the_first_request_where_the_template_needs_it() {
    let rig = rig_with_quirk("alternate-roles").await;
    let history = [user("One."), user("Two."), call("c1"), output("c1", "Out."), user("Three.")];
    rig.turn("chat/m", &history).await.ok();
    let sent = rig.chat.last();
    let messages = sent.body["messages"].as_array().unwrap().iter();
    let roles: Vec<_> = messages.map(|message| &message["role"]).filter(|role| *role != "system").collect();
    assert_eq!(roles, ["user", "assistant", "tool", "assistant", "user"]);
    assert!(["One.", "Two.", "Out.", "Three."].iter().all(|text| sent.holds(text)));
}

#[tokio::test]
async fn a_form_that_the_server_asks_for_is_learned_once() {
    let has_empty_text: fn(&Sent) -> bool = |sent| sent.body.to_string().contains(r#""content":"""#);
    let has_no_bridge: fn(&Sent) -> bool = |sent| !sent.holds("I have the results.");
    for (is_refused, refusal) in [
        (has_empty_text, Answer::error(400, "text content blocks must be non-empty")),
        (has_no_bridge, Answer::error(500, "Jinja Exception: roles must alternate")),
    ] {
        let rig = rig().await;
        rig.chat.answer_with(move |sent| if is_refused(sent) { refusal.clone() } else { Answer::text("ok") });
        for (id, send_count) in [("c1", 2), ("c2", 1)] {
            rig.turn("chat/m", &[user("Go."), call(id), output(id, "Out."), user("On.")]).await.ok();
            assert!(rig.chat.last().body.to_string().contains("tool_calls"));
            assert_eq!(rig.chat.take_sends().len(), send_count);
        }
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_launched_client_skips_the_users_http_proxy_and_doctor_names_the_fix() {
    use std::os::unix::fs::PermissionsExt;

    let mut rig = idle_rig().await;
    let client = rig.dir().join("claude");
    std::fs::write(&client, "#!/bin/sh\necho \"$HTTP_PROXY $NO_PROXY $no_proxy\"\n").unwrap();
    std::fs::set_permissions(&client, std::fs::Permissions::from_mode(0o755)).unwrap();
    let proxy = rig.backup.origin().to_owned();
    let path = format!("{}:{}", rig.dir().display(), std::env::var("PATH").unwrap());
    let variables = [("PATH", path), ("HTTP_PROXY", proxy.clone()), ("no_proxy", "wiki.example".to_owned())];
    rig.env.extend(variables.map(|(name, value)| (name.into(), value)));
    rig.write_config();
    let list = "wiki.example,127.0.0.1,localhost,::1";
    assert_eq!(rig.run(&["claude", "--model", "chat/m"]).await.ok().stdout.trim(), format!("{proxy} {list} {list}"));
    assert!(rig.run(&["doctor", "--offline"]).await.stdout.contains("to NO_PROXY and no_proxy"));
}
