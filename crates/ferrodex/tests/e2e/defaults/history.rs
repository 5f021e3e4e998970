//! History is never dropped in silence.

use ferrodex_testkit::items::*;
use ferrodex_testkit::{Answer, Frame, Ollama, Part, Purpose, Reaction, Rig, case, chunk, eventually};
use serde_json::{Value, json};

use crate::{rig, rig_with};

#[tokio::test]
async fn ollama_is_asked_for_its_window_and_may_not_cut_a_prompt() {
    let ollama = Ollama::start().await;
    let rig = rig_with(|config| config["providers"]["ollama"] = json!({"baseUrl": ollama.origin()})).await;
    let window = async || rig.caller().get("/v1/models/ollama/m").await.json()["context_length"].clone();
    eventually("the served window", async || window().await == Ollama::WINDOW).await;

    let history = [user("Go.")];
    let first = rig.turn("ollama/m", &history).await.ok();
    assert_eq!(first.reasoning(), "Hm.");
    assert_eq!(rig.turn("ollama/m", &first.after(&history)).await.ok().text(), "ok");
    let messages = ollama.chats()[1]["messages"].as_array().unwrap().clone();
    let [.., call, result] = &messages[..] else { panic!("{messages:?}") };
    assert_eq!(call["tool_calls"][0]["function"]["arguments"], json!({"cmd": "ls"}));
    assert_eq!((&result["role"], &result["content"]), (&json!("tool"), &json!("ok")));

    let too_long = [user(&"word ".repeat(Ollama::WINDOW)), assistant("Yes."), user("Go on.")];
    assert_eq!(rig.turn("ollama/m", &too_long).await.failed().reaction(), Reaction::Compacts);
}

#[tokio::test]
async fn a_prompt_that_the_server_has_cut_is_an_overflow() {
    let rig = rig().await;
    let counted = |tokens: u64| {
        let last = with(
            chunk(json!({"content": "ok"}), Some("stop")),
            json!({"usage": {"prompt_tokens": tokens, "completion_tokens": 1}}),
        );
        Answer::Frames(vec![last.into(), Frame::done()])
    };
    let history = [user(&"word ".repeat(30_000)), assistant("Yes."), user("Go on.")];
    rig.chat.script(counted(4096)).script(counted(28_000));
    assert_eq!(rig.turn("chat/m", &history).await.failed().reaction(), Reaction::Compacts);
    rig.turn("chat/m", &history).await.ok();
}

/// Makes the Chat provider refuse the message that has `text`, and name its position.
fn refuse_by_position(rig: &Rig, text: &'static str) {
    rig.chat.answer_with(move |sent| {
        let position =
            sent.body["messages"].as_array().unwrap().iter().position(|message| message.to_string().contains(text));
        position.map_or(Answer::text("ok"), |index| {
            Answer::error(400, &format!("messages[{index}].content[0]: not allowed"))
        })
    });
}

#[tokio::test]
async fn the_users_newest_words_are_never_left_out() {
    let rig = rig().await;
    refuse_by_position(&rig, "QUESTION");
    let history = [user("Hello."), assistant("Hi."), user("QUESTION"), call("c1"), output("c1", "Done.")];
    for length in [3, 5] {
        rig.turn("chat/m", &history[..length]).await.failed_with("not allowed");
    }
    assert!(rig.chat.sends().iter().all(|sent| sent.holds("QUESTION")));
}

#[tokio::test]
async fn an_item_is_marked_only_if_the_request_is_accepted_without_it() {
    let rig = rig().await;
    let history = [user("OLD"), assistant("Hi."), user("Go.")];
    rig.chat.script(Answer::error(400, "messages[1].content[0]: not allowed")).script(Answer::error(401, "Bad key."));
    rig.turn("chat/m", &history).await.failed();
    assert!(!rig.chat.last().holds("OLD"));
    rig.turn("chat/m", &history).await.ok();
    assert!(rig.chat.last().holds("OLD"));
}

#[tokio::test]
async fn a_limit_or_an_outage_costs_no_image() {
    let rig = rig().await;
    let history = [shown([image_part(PIXEL)]), assistant("Seen."), user("Go.")];
    for status in [429, 500, 503] {
        case(status);
        rig.chat.script(Answer::error(status, "Could not process image"));
        rig.turn("chat/m", &history).await;
        rig.turn("chat/m", &history).await.ok();
        assert!(rig.chat.take_sends().iter().all(|sent| sent.holds(PIXEL)));
    }
}

#[tokio::test]
async fn a_tool_call_in_place_of_a_summary_costs_no_history() {
    let rig = rig().await;
    rig.chat.script([Part::call("exec_command", json!({"cmd": "ls"}))]);
    let history = [user("FIRST"), call("c1"), output("c1", "MIDDLE"), user("LAST"), compaction_trigger()];
    rig.turn("chat/m", &history).await.ok();
    let sent = rig.chat.last();
    assert!(sent.body["tools"].is_null() && ["FIRST", "MIDDLE", "LAST"].iter().all(|text| sent.holds(text)));
}

#[tokio::test]
async fn a_summary_says_what_its_model_did_not_see() {
    let rig = rig().await;
    rig.chat.answer_with(|sent| {
        if sent.raw.len() > 8_000 { Answer::error(400, "prompt is too long") } else { Answer::text("Sum.") }
    });
    let history = [user("Go."), call("c1"), output("c1", "a long line\n".repeat(100_000)), compaction_trigger()];
    let summary = replayed(&rig.turn("chat/m", &history).await.ok().items());
    rig.turn("backup/m", &[summary, vec![user("Go on.")]].concat()).await.ok();
    assert!(rig.backup.last().holds("It did not see"), "{}", rig.backup.last().raw);
}

fn compacted_natively(rig: &Rig) -> Vec<Value> {
    vec![user("Go."), compaction(&rig.native.mint(Rig::ACCOUNT)), user("Go on.")]
}

#[tokio::test]
async fn a_combo_prefers_a_target_that_can_read_the_compaction() {
    let targets = json!([{"provider": "chat", "model": "m"}, {"provider": "openai", "model": NATIVE}]);
    let rig = rig_with(|config| config["combos"]["main"]["targets"] = targets).await;
    rig.turn("combo/main", &compacted_natively(&rig)).await.ok();
    assert_eq!((rig.chat.sends().len(), rig.native.last().blobs().len()), (0, 1));
}

#[tokio::test]
async fn the_user_is_told_once_that_a_model_cannot_read_the_compaction() {
    let mut rig = rig().await;
    let history = compacted_natively(&rig);
    let first = rig.turn("chat/m", &history).await.ok();
    assert!(first.text().starts_with("[Notice from ferrodex] `chat/m` cannot read"), "{}", first.text());
    rig.stop().await;
    rig.start().await;
    let second = rig.turn("chat/m", &[first.after(&history), vec![user("More.")]].concat()).await.ok();
    assert!(second.text() == "ok" && !rig.chat.last().holds("Notice from"));
    assert!(rig.turn("gem/gemini-3-pro", &history).await.ok().text().contains("`gem/gemini-3-pro` cannot read"));
}

#[tokio::test]
async fn a_native_compaction_leaves_a_sealed_summary_for_other_models() {
    let mut rig = rig().await;
    rig.native
        .script([Part::Verbatim(compaction(&rig.native.mint(Rig::ACCOUNT)))])
        .script(Answer::text("PLAIN SUMMARY"));
    let reply = rig.turn(NATIVE, &[user("Go."), assistant("Done."), compaction_trigger()]).await.ok();
    let history = [vec![user("Go.")], replayed(&reply.items()), vec![user("Go on.")]].concat();
    rig.native.received(Purpose::Turn, 2).await;
    eventually("the summary", async || {
        rig.turn("chat/m", &history).await.ok();
        rig.chat.last().holds("PLAIN SUMMARY")
    })
    .await;
    rig.stop().await;
    assert!(!rig.traces().contains("PLAIN SUMMARY"));
    rig.start().await;
    assert_eq!(rig.turn("backup/m", &history).await.ok().text(), "ok");
    assert!(rig.backup.last().holds("PLAIN SUMMARY"));
}
