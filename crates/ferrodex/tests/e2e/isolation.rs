//! One request, client or row must not harm another.

use ferrodex_testkit::items::{assistant, call, output, user};
use ferrodex_testkit::{Answer, Frame, Transport, Upstream, chunk, eventually, invalid};
use serde_json::json;

use crate::{idle_rig, rig, rig_with};

const MIB: usize = 1 << 20;

/// Makes `upstream` refuse any request that has `text`, in an error that quotes it.
fn refuse_and_quote(upstream: &Upstream, text: &'static str) {
    upstream.answer_with(move |sent| match sent.holds(text) {
        true => Answer::status(400, invalid(&format!("Invalid value: '{text}'"), None)),
        false => Answer::text("ok"),
    });
}

#[tokio::test]
async fn user_text_that_an_error_quotes_puts_no_key_on_cooldown() {
    let pool = json!([{"id": "a", "key": "sk-test-chat"}, {"id": "b", "key": "sk-test-spare"}]);
    let rig = rig_with(|config| config["providers"]["chat"]["apiKeyPool"] = pool).await;
    for text in [
        "The job printed rate limit reached, try again in 20 hours",
        "The job printed that the server is overloaded",
        "The job printed insufficient_quota and stopped",
    ] {
        refuse_and_quote(&rig.chat, text);
        rig.turn("chat/m", &[user(text)]).await.failed_with(text);
        assert!(
            rig.chat.take_sends().iter().all(|sent| sent.header("authorization") == "Bearer sk-test-chat"),
            "{text}"
        );
        let health = rig.caller().get("/healthz").await.json();
        assert!(health["providers"].as_array().unwrap().iter().all(|key| key["rests"] == json!([])), "{health}");
    }
}

#[tokio::test]
async fn a_position_that_an_error_quotes_marks_no_item() {
    let rig = rig().await;
    let question = "Why is messages[2] empty in my script?";
    refuse_and_quote(&rig.chat, question);
    let history = [user("Go."), call("c1"), output("c1", "done")];
    rig.turn("chat/m", &[&history[..], &[assistant("Done."), user(question)]].concat()).await.failed();

    rig.turn("chat/m", &history).await.ok();
    assert_eq!(rig.chat.last().body["messages"].as_array().unwrap().last().unwrap()["role"], "tool");
}

#[tokio::test]
async fn the_query_of_a_base_url_reaches_gemini() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["gem"]["baseUrl"] = format!("{}?tenant=a", rig.gemini.base_url()).into();
    rig.start().await;
    rig.turn("gem/gemini-3-pro", &[user("Go.")]).await.ok();
    let path = rig.gemini.last().path;
    assert!(path.contains("alt=sse") && path.contains("tenant=a"), "{path}");
}

#[tokio::test]
async fn the_oldest_idle_transcript_is_evicted_to_make_room_for_a_new_turn() {
    let rig = rig_with(|config| {
        config["maxInFlightBytes"] = (2 * MIB).into();
        config["maxBodyBytes"] = MIB.into();
    })
    .await;
    let caller = rig.caller();
    let mut random = fastrand::Rng::with_seed(1);
    let mut sockets = Vec::new();
    for _ in 0..12 {
        let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(MIB / 3).collect();
        let mut socket = caller.connect().await;
        let reply = socket.exchange(caller.request("chat/m", &[user(&text)])).await.ok();
        sockets.push((socket, caller.continuation("chat/m", &reply, &[user("More.")])));
    }

    let (mut newest, continuation) = sockets.pop().unwrap();
    newest.exchange(continuation).await.ok();
    let (mut oldest, continuation) = sockets.remove(0);
    assert_eq!(oldest.exchange(continuation).await.failed().error()["code"], "previous_response_not_found");
}

#[tokio::test]
async fn a_client_that_never_reads_is_dropped_after_the_stall_timeout() {
    let rig = rig_with(|config| config["stallTimeoutSec"] = 1.into()).await;
    let caller = rig.caller();
    for via in Transport::STREAMS {
        let text = Frame::from(chunk(json!({"content": "x".repeat(MIB / 4)}), None));
        rig.chat.script(Answer::Frames([vec![text; 128], vec![Frame::Stall]].concat()));
        let request = caller.request("chat/m", &[user("Go.")]);
        let _unread = match via {
            Transport::Ws => {
                let mut socket = caller.connect().await;
                socket.create(request).await;
                socket.until("response.created").await;
                (Some(socket), None)
            }
            _ => (None, Some(caller.begin("/v1/responses", request.to_string()).await)),
        };
        let has_ended = async || caller.get("/metrics").await.body.contains("ferrodex_streams_in_flight 0");
        eventually("the end of the turn", has_ended).await;
    }
}
