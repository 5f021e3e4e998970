//! Refusals in words that ferrodex has never seen. The simulation in `ferrodex-core` tries many more of them.

use ferrodex_testkit::items::*;
use ferrodex_testkit::{Answer, Caller, Reaction, Rig, Route, Sent, Transport, Upstream, case};
use serde_json::{Value, json};

use crate::dashboard::admin;
use crate::{rig, rig_with};

const WORDS: &str = "E17: a kérés nem dolgozható fel.";
const BAD: &str = "UNWANTED";

fn refuse(upstream: &Upstream, status: u16, is_bad: impl Fn(&Sent) -> bool + Send + 'static) {
    upstream.answer_with(move |sent| if is_bad(sent) { Answer::error(status, WORDS) } else { Answer::text("ok") });
}

fn has_bad_word(sent: &Sent) -> bool {
    sent.holds(BAD)
}

/// Goes on with plain messages, and returns how many sends each turn took.
async fn converse(
    caller: &Caller,
    upstream: &Upstream,
    model: &str,
    history: &mut Vec<Value>,
    turns: usize,
) -> Vec<usize> {
    let mut send_counts = Vec::new();
    for _ in 0..turns {
        let before = upstream.sends().len();
        *history = caller.turn(Transport::Sse, model, history).await.ok().after(history);
        history.push(user("Go on."));
        send_counts.push(upstream.sends().len() - before);
    }
    send_counts
}

#[tokio::test]
async fn one_bad_output_among_eight_costs_only_itself() {
    let rig = rig().await;
    for route in Route::ALL {
        case(route);
        let (upstream, caller) = (rig.upstream(route), rig.caller().new_thread());
        refuse(upstream, 400, has_bad_word);
        let mut history = vec![user("FIRST")];
        converse(&caller, upstream, route.model(), &mut history, 1).await;
        history.extend((0..8).map(|n| call(&format!("c{n}"))));
        history.extend((0..8).map(|n| output(&format!("c{n}"), if n == 5 { BAD.into() } else { format!("GOOD{n}") })));

        let send_counts = converse(&caller, upstream, route.model(), &mut history, 10).await;
        assert!(send_counts[1..].iter().all(|count| *count <= 2) && send_counts[9] == 1, "{send_counts:?}");
        let last = upstream.last();
        assert_eq!((last.raw.matches("GOOD").count(), last.raw.matches("provider refused").count()), (7, 1));
        assert!(!last.holds("quoted_data") && upstream.sends().iter().all(|sent| sent.holds("FIRST")));
        upstream.assert_refused_nothing();
    }
}

#[tokio::test]
async fn a_thread_on_a_socket_is_rescued_and_goes_on_with_only_its_new_items() {
    let rig = rig().await;
    refuse(&rig.native, 400, has_bad_word);
    let (caller, mut socket) = (rig.caller(), rig.caller().connect().await);
    let mut reply = socket.exchange(caller.request(NATIVE, &[user("FIRST")])).await.ok();
    reply = socket.exchange(caller.continuation(NATIVE, &reply, &[call("c1"), output("c1", BAD)])).await.ok();
    for _ in 0..8 {
        reply = socket.exchange(caller.continuation(NATIVE, &reply, &[user("Go on.")])).await.ok();
    }
    let last = rig.native.last();
    assert!(
        last.transport == Transport::Ws
            && last.body["input"].to_string().contains("FIRST")
            && !last.raw.contains("FIRST")
    );
    rig.native.assert_refused_nothing();
}

fn from_claude_code(rig: &Rig) -> Caller {
    Caller::bare(rig.origin()).header("x-claude-code-session-id", "session").header("anthropic-version", "2023-06-01")
}

async fn messages(caller: &Caller, model: &str, messages: Value) -> u16 {
    caller
        .post("/v1/messages", json!({"model": model, "max_tokens": 64_000, "messages": messages}).to_string())
        .await
        .status
}

#[tokio::test]
async fn a_messages_client_is_rescued_whether_its_request_is_spliced_or_translated() {
    let rig = rig().await;
    for route in [Route::Claude, Route::Chat] {
        case(route);
        let (upstream, caller) = (rig.upstream(route), from_claude_code(&rig));
        refuse(upstream, 422, has_bad_word);
        let mut history = vec![json!({"role": "user", "content": "FIRST"})];
        assert_eq!(messages(&caller, route.model(), json!(history)).await, 200);
        history.extend([
            json!({"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "Read", "input": {"path": BAD}}]}),
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "RESULT"}]}),
        ]);
        for _ in 0..6 {
            assert_eq!(messages(&caller, route.model(), json!(history)).await, 200);
        }
        let last = upstream.last();
        assert!(last.holds("FIRST") && last.holds("RESULT") && !last.holds("quoted_data"), "{}", last.raw);
        upstream.assert_refused_nothing();
    }
}

#[tokio::test]
async fn words_that_claude_code_adds_to_a_refused_message_get_an_answer() {
    let rig = rig().await;
    refuse(&rig.claude, 400, has_bad_word);
    let caller = from_claude_code(&rig);
    let ask = async |texts: &[&str]| {
        let content: Vec<_> = texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
        messages(&caller, Route::Claude.model(), json!([{"role": "user", "content": content}])).await
    };
    assert_eq!(ask(&[BAD, "The rest of the question."]).await, 400);
    assert_eq!(ask(&[BAD, "The rest of the question.", "SOMETHING ELSE"]).await, 200);
    assert!(rig.claude.last().holds("SOMETHING ELSE"));
}

#[tokio::test]
async fn a_named_field_is_learned_for_every_thread_until_it_is_forgotten() {
    let mut rig = rig().await;
    let refusal = Answer::error(400, "ismeretlen mező: stream_options");
    rig.chat.answer_with(
        move |sent| if sent.raw.contains("stream_options") { refusal.clone() } else { Answer::text("ok") },
    );
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    rig.crash_and_restart().await;
    rig.caller().new_thread().turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    assert_eq!(rig.chat.take_sends().len(), 3);

    let listed = rig.run(&["quirks", "list"]).await.ok().stdout;
    assert!(
        ["chat/m", "the field `stream_options` is left out", "ismeretlen"].iter().all(|text| listed.contains(text)),
        "{listed}"
    );
    assert_eq!(rig.run(&["quirks", "forget", "backup", "--json"]).await.ok().json()["forgotten"], 0);
    assert_eq!(rig.run(&["quirks", "forget", "chat/m", "--json"]).await.ok().json()["forgotten"], 1);
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    assert_eq!(rig.chat.sends().len(), 2);
    let row = rig.logs().await.pop().unwrap();
    assert_eq!(row["recoveryKinds"], json!(["rescue"]));
    assert!(row["losses"].to_string().contains("refused `stream_options` left out"), "{row}");
}

#[tokio::test]
async fn a_refused_effort_and_a_lowered_limit_are_remembered() {
    let rig = rig_with(|config| config["providers"]["chat"]["quirks"] = json!(["think=effort"])).await;
    rig.chat.answer_with(|sent| match (sent.raw.contains("reasoning_effort"), sent.body["max_tokens"].as_u64()) {
        (true, _) => Answer::error(400, "m does not support thinking"),
        (_, Some(8193..)) => Answer::error(400, "max_tokens must be at most 8192"),
        _ => Answer::text("ok"),
    });
    for expected_sends in [4, 2] {
        rig.caller().new_thread().turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
        assert_eq!(messages(&from_claude_code(&rig), "chat/m", json!([{"role": "user", "content": "Go."}])).await, 200);
        assert_eq!(rig.chat.take_sends().len(), expected_sends);
    }
}

#[tokio::test]
async fn the_commands_and_the_dashboard_say_what_is_out_and_the_store_holds_none_of_it() {
    let mut rig = rig().await;
    refuse(&rig.chat, 400, has_bad_word);
    let mut history = vec![user("Go."), call("c1"), output("c1", BAD)];
    converse(&rig.caller(), &rig.chat, "chat/m", &mut history, 7).await;
    rig.stop().await;
    assert!(!rig.traces().contains(BAD));
    rig.start().await;

    let page = admin(&rig).await.get(&format!("/threads/one?id={}", Rig::THREAD)).await.body;
    for shown in [rig.run(&["custody", "show", Rig::THREAD]).await.ok().stdout, page] {
        let expected = ["1 message part replaced with a note", "tried again in", "E17", "ferrodex custody forget"];
        assert!(expected.iter().all(|text| shown.contains(text)), "{shown}");
    }
    assert_eq!(rig.run(&["custody", "forget", Rig::THREAD, "--json"]).await.ok().json()["lifted"], 1);
    rig.chat.always(Answer::text("ok"));
    rig.turn("chat/m", &history).await.ok();
    assert!(rig.chat.last().holds(BAD));
}

#[tokio::test]
async fn a_500_is_a_refusal_only_when_the_same_request_meets_it_again() {
    let rig = rig().await;
    refuse(&rig.chat, 500, |sent| sent.raw.contains(r#""role":"tool""#));
    let history = [user("Go."), call("c1"), output("c1", "RESULT")];
    assert_eq!(rig.turn("chat/m", &history).await.failed().reaction(), Reaction::Retries);
    assert_eq!(rig.chat.sends().len(), 1);
    rig.turn("chat/m", &history).await.ok();
    assert!(rig.chat.last().holds("RESULT"));

    // If plainer forms fail too, it is an outage, and the client's further tries go as they are.
    rig.backup.always(Answer::error(500, WORDS));
    let mut send_counts = Vec::new();
    for _ in 0..4 {
        assert_eq!(rig.turn("backup/m", &history).await.failed().reaction(), Reaction::Retries);
        send_counts.push(rig.backup.take_sends().len());
    }
    assert!(matches!(send_counts[..], [1, 2..=8, 1, 1]), "{send_counts:?}");
}

#[tokio::test]
async fn what_a_policy_refused_is_not_sent_again_once_the_user_writes_something_else() {
    let rig = rig().await;
    let refusal = Answer::status(400, json!({"error": {"code": "content_policy_violation", "message": "No."}}));
    rig.chat.answer_with(move |sent| if sent.holds(BAD) { refusal.clone() } else { Answer::text("ok") });
    let mut history = vec![user("FIRST")];
    converse(&rig.caller(), &rig.chat, "chat/m", &mut history, 1).await;
    history.push(user(BAD));
    for _ in 0..2 {
        rig.turn("chat/m", &history).await.failed_with("No.");
    }
    assert_eq!(rig.chat.sends().len(), 3);
    history.push(user("SOMETHING ELSE"));
    assert_eq!(converse(&rig.caller(), &rig.chat, "chat/m", &mut history, 4).await, [1; 4]);
    assert!(rig.chat.last().holds("FIRST") && rig.chat.last().holds("SOMETHING ELSE"));
}

#[tokio::test]
async fn an_overflow_in_unknown_words_ends_in_a_summary_of_everything() {
    let rig = rig().await;
    refuse(&rig.chat, 400, |sent| sent.raw.len() > 50_000);
    let mut history = vec![user("Go.")];
    let mut count = 0;
    let reply = loop {
        count += 1;
        history.extend([
            call(&format!("c{count}")),
            output(&format!("c{count}"), format!("MARK{count} {}", "word ".repeat(4000))),
        ]);
        let reply = rig.turn("chat/m", &history).await;
        if reply.of("response.completed").is_empty() || count == 8 {
            break reply;
        }
    };
    assert_eq!((reply.reaction(), count), (Reaction::Compacts, 4));
    rig.chat.take_sends();
    rig.turn("chat/m", &[history, vec![compaction_trigger()]].concat()).await.ok();
    let read: String = rig.chat.sends().into_iter().map(|sent| sent.raw).filter(|raw| raw.len() <= 50_000).collect();
    assert!((1..=count).all(|n| read.contains(&format!("MARK{n}"))));
}

#[tokio::test]
async fn a_summary_lacks_only_what_is_refused_when_a_new_rule_hits_old_history() {
    let rig = rig().await;
    let mut history = vec![user("Go.")];
    history.extend(
        (0..6).flat_map(|n| [call(&format!("c{n}")), output(&format!("c{n}"), if n == 2 { BAD } else { "GOOD" })]),
    );
    converse(&rig.caller(), &rig.native, NATIVE, &mut history, 1).await;
    refuse(&rig.native, 400, has_bad_word);
    rig.turn(NATIVE, &[history, vec![compaction_trigger()]].concat()).await.ok();
    assert_eq!(rig.native.last().raw.matches("GOOD").count(), 5);
}

#[tokio::test]
async fn an_output_schema_is_never_left_out() {
    let rig = rig().await;
    refuse(&rig.chat, 400, |sent| sent.raw.contains("response_format"));
    let format = json!({"type": "json_schema", "name": "a", "schema": {"type": "object"}});
    let request = with(rig.caller().request("chat/m", &[user("Go.")]), json!({"text": {"format": format}}));
    rig.caller().send(Transport::Sse, request).await.failed_with("E17");
}

#[tokio::test]
async fn with_rescue_off_a_refused_request_is_sent_once() {
    let rig = rig_with(|config| config["rescue"] = false.into()).await;
    refuse(&rig.chat, 400, has_bad_word);
    rig.turn("chat/m", &[user("Go."), call("c1"), output("c1", BAD)]).await.failed_with("E17");
    assert_eq!(rig.chat.sends().len(), 1);
}
