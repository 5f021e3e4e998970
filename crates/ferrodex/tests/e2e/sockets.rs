//! The WebSocket protocol on both sides: warm-ups, continuations, interrupts, and the ways back to HTTP.

use ferrodex_testkit::items::*;
use ferrodex_testkit::{
    Answer, Frame, Part, Purpose, Reaction, Route, Sent, Transport, Upstream, Vendor, case, created, invalid,
};
use serde_json::{Value, json};

use crate::{idle_rig, rig, rig_with};

/// The items of a socket message as it came, without those that it continues.
fn own_input(sent: &Sent) -> Value {
    serde_json::from_str::<Value>(&sent.raw).unwrap()["input"].take()
}

fn times(sent: &Sent, texts: [&str; 3]) -> [usize; 3] {
    texts.map(|text| sent.prose().matches(text).count())
}

#[tokio::test]
async fn warm_up_generates_nothing_and_each_continuation_has_the_whole_history() {
    let rig = rig().await;
    for route in Route::ALL {
        case(route);
        let (caller, upstream, model) = (rig.caller(), rig.upstream(route), route.model());
        let mut socket = caller.connect().await;
        let warm = socket.exchange(with(caller.request(model, &[]), json!({"generate": false}))).await.ok();
        assert!(warm.items().is_empty() && upstream.sends().is_empty());
        upstream.script([Part::think("Plan."), Part::call("exec_command", json!({"cmd": "CALLED"}))]);
        let first = socket.exchange(caller.continuation(model, &warm, &[user("ASKED")])).await.ok();
        let result = output(first.calls()[0]["call_id"].as_str().unwrap(), "done");
        socket.exchange(caller.continuation(model, &first, &[result])).await.ok();
        assert_eq!(times(&upstream.last(), [PROMPT, "ASKED", "CALLED"]), [1; 3]);
        assert!(upstream.issued().iter().all(|value| upstream.last().holds(value)));
        upstream.assert_refused_nothing();
    }
}

#[tokio::test]
async fn backends_socket_is_warmed_and_gets_only_new_items_even_after_a_repair() {
    let rig = rig().await;
    let caller = rig.caller();
    let mut socket = caller.connect().await;
    let mut reply = socket.exchange(with(caller.request(NATIVE, &[]), json!({"generate": false}))).await.ok();
    assert_eq!(rig.native.requests(Purpose::WarmUp).len(), 1);
    rig.native.always([Part::think("Plan."), Part::text("ok")]);
    let repaired = [vec![], vec![agent_message(&lookalike())], vec![agent_message(&forged())]];
    for items in repaired {
        reply = socket.exchange(caller.continuation(NATIVE, &reply, &[&items[..], &[user("A")]].concat())).await.ok();
        reply = socket.exchange(caller.continuation(NATIVE, &reply, &[user("B")])).await.ok();
        assert_eq!(own_input(&rig.native.last()), json!([user("B")]));
    }
    assert_eq!(times(&rig.native.last(), [PROMPT, &lookalike(), "Plan."]), [1, 1, 5]);
    assert_eq!((rig.native.refusals().len(), rig.native.requests(Purpose::Upgrade).len()), (1, 2));
}

#[tokio::test]
async fn one_socket_serves_each_model_in_turn_whole_or_continued() {
    let rig = rig().await;
    let (caller, mut history) = (rig.caller(), vec![user("ASKED")]);
    let mut socket = caller.connect().await;
    let mut reply = socket.exchange(caller.request(NATIVE, &history)).await.ok();
    for is_continued in [true, false] {
        for route in Route::ROUTED.into_iter().flat_map(|route| [route, Route::Native]) {
            case((route, is_continued));
            let (model, mark) = (route.model(), new_id("mark"));
            history = [reply.after(&history), vec![user(&mark)]].concat();
            let continued = caller.continuation(model, &reply, &[user(&mark)]);
            rig.upstream(route).script([Part::think("Plan."), Part::text("said")]);
            reply = socket.exchange(if is_continued { continued } else { caller.request(model, &history) }).await.ok();
            assert_eq!(times(&rig.upstream(route).last(), [PROMPT, "ASKED", &mark]), [1; 3]);
            assert_eq!(rig.upstream(route).last().prose().matches("mark_").count(), history.len().div_ceil(3));
            rig.upstream(route).assert_refused_nothing();
        }
    }
    assert_eq!(rig.native.requests(Purpose::Upgrade).len(), 1);
}

#[tokio::test]
async fn instructions_that_each_continuation_repeats_do_not_fill_the_transcript() {
    let rig = rig_with(|config| config["maxTranscriptBytes"] = 20_000.into()).await;
    let (caller, instructions) = (rig.caller(), json!({"instructions": "long ".repeat(2000)}));
    for route in [Route::Native, Route::Chat] {
        let mut socket = caller.connect().await;
        let mut reply =
            socket.exchange(with(caller.request(route.model(), &[user("A")]), instructions.clone())).await.ok();
        for _ in 0..5 {
            let next = caller.continuation(route.model(), &reply, &[user("AGAIN")]);
            reply = socket.exchange(with(next, instructions.clone())).await.ok();
        }
        assert_eq!(rig.upstream(route).last().prose().matches("AGAIN").count(), 5);
    }
}

#[tokio::test]
async fn forgotten_response_is_refused_by_its_code_and_nothing_is_sent() {
    let rig = rig_with(|config| config["maxTranscriptBytes"] = 20_000.into()).await;
    for route in [Route::Native, Route::Chat] {
        let (caller, upstream, model) = (rig.caller(), rig.upstream(route), route.model());
        let mut socket = caller.connect().await;
        let older = socket.exchange(caller.request(model, &[user("A")])).await.ok();
        let too_large = socket.exchange(caller.request(model, &[user(&"long ".repeat(5000))])).await.ok();
        upstream.take_sends();
        let replies = [
            socket.exchange(caller.continuation(model, &too_large, &[user("B")])).await,
            socket.exchange(caller.continuation(model, &older, &[user("B")])).await,
            caller.send(Transport::Ws, caller.continuation(model, &older, &[user("B")])).await,
            caller.send(Transport::Sse, caller.continuation(model, &older, &[user("B")])).await,
        ];
        for reply in replies {
            assert_eq!(reply.failed().error()["code"], "previous_response_not_found", "{route:?}");
        }
        assert!(upstream.sends().is_empty());
    }
}

#[tokio::test]
async fn continuation_that_the_backend_lost_goes_again_whole() {
    let rig = rig().await;
    let forgot = invalid("Previous response with id 'resp_1' not found.", Some("previous_response_not_found"));
    let losses = [Answer::status(400, forgot), [Frame::Cut].into(), [created().into(), Frame::End].into()];
    for loss in losses {
        case(&loss);
        let caller = rig.caller();
        let mut socket = caller.connect().await;
        let first = socket.exchange(caller.request(NATIVE, &[user("ASKED")])).await.ok();
        rig.native.script(loss);
        let second = socket.exchange(caller.continuation(NATIVE, &first, &[user("AGAIN")])).await.ok();
        assert_eq!(own_input(&rig.native.last()).as_array().unwrap().len(), 4);
        socket.exchange(caller.continuation(NATIVE, &second, &[user("More.")])).await.ok();
        assert_eq!(times(&rig.native.last(), [PROMPT, "ASKED", "AGAIN"]), [1; 3]);
        assert_eq!(rig.native.last().transport, Transport::Ws);
    }
}

#[tokio::test]
async fn socket_that_fails_before_output_gives_way_to_http() {
    let rig = rig_with(|config| config["stallTimeoutSec"] = 2.into()).await;
    let too_old = invalid("Create a new connection.", Some("websocket_connection_limit_reached"));
    let faults: [Answer; 6] = [
        [Frame::Cut].into(),
        [created().into(), Frame::Cut].into(),
        [created().into(), Frame::Close(1011, "oops".into())].into(),
        [Frame::Close(1009, String::new())].into(),
        Answer::status(400, too_old),
        Answer::Silence,
    ];
    for fault in faults {
        case(&fault);
        rig.native.script(fault);
        assert_eq!(rig.turn_via(Transport::Ws, NATIVE, &[user("Hi.")]).await.ok().text(), "ok");
        let transports: Vec<_> = rig.native.take_sends().iter().map(|sent| sent.transport).collect();
        assert_eq!(transports, [Transport::Ws, Transport::Sse]);
    }
}

#[tokio::test]
async fn refused_upgrade_is_tried_once_and_http_gets_this_turns_headers() {
    let rig = rig().await;
    let lite = "x-openai-internal-codex-responses-lite";
    for status in [426, 404, 403, 500, 200] {
        case(status);
        rig.native.set(|settings| settings.refuse_sockets = Some(status));
        let caller = rig.caller().header("x-codex-turn-metadata", "old").header("x-codex-routing-hint", "model=old");
        let mut socket = caller.connect().await;
        let warm = socket.exchange(with(caller.request(NATIVE, &[]), json!({"generate": false}))).await.ok();
        let fresh = json!({"parallel_tool_calls": false, "reasoning": {"context": "all_turns"}, "client_metadata": {
            "x-codex-turn-metadata": "new", "x-codex-turn-state": "state",
            format!("ws_request_header_{}", lite.replace('-', "_")): "true"}});
        socket.exchange(with(caller.continuation(NATIVE, &warm, &[user("Hi.")]), fresh)).await.ok();
        assert_eq!(rig.native.requests(Purpose::Upgrade).len(), 1);
        let [sent] = &rig.native.take_sends()[..] else { panic!("not one send") };
        let names = ["x-codex-turn-metadata", "x-codex-turn-state", lite, "x-codex-routing-hint", "openai-beta"];
        assert_eq!(names.map(|name| sent.header(name)), ["new", "state", "true", &format!("model={NATIVE}"), ""]);
        assert!(sent.holds(PROMPT) && sent.body.get("type").is_none());
    }
}

#[tokio::test]
async fn upgrade_refused_for_an_expired_login_is_passed_on_twice_to_that_thread_and_token() {
    let rig = rig().await;
    rig.native.set(|settings| settings.refuse_sockets = Some(401));
    rig.native.always(Answer::error(401, "Expired."));
    let reply = rig.turn_via(Transport::Ws, NATIVE, &[user("Hi.")]).await.failed_with("Expired.");
    assert_eq!(reply.reaction(), Reaction::RefreshesLogin);
    let same = rig.caller();
    let (refreshed, other) = (same.clone().header("authorization", "Bearer new"), same.clone().new_thread());
    for (caller, refusal) in [(&refreshed, None), (&other, None), (&same, Some(401)), (&same, Some(401)), (&same, None)]
    {
        assert_eq!(caller.try_connect().await.err(), refusal);
    }
}

#[tokio::test]
async fn request_too_large_for_the_backends_socket_goes_over_http() {
    let rig = rig().await;
    rig.turn_via(Transport::Ws, NATIVE, &[user(&"x".repeat(16 << 20))]).await.ok();
    assert_eq!((rig.native.last().transport, rig.native.requests(Purpose::Upgrade).len()), (Transport::Sse, 0));
}

#[tokio::test]
async fn interrupt_ends_the_turn_as_a_success_and_the_thread_goes_on() {
    let rig = rig().await;
    for (route, refusal) in [(Route::Native, None), (Route::Native, Some(426)), (Route::Chat, None)] {
        case((route, refusal));
        rig.native.set(|settings| settings.refuse_sockets = refusal);
        let (caller, upstream, model) = (rig.caller(), rig.upstream(route), route.model());
        upstream.script([Part::text("half"), Part::Frame(Frame::Stall)]);
        let mut socket = caller.connect().await;
        socket.create(caller.request(model, &[user("ASKED")])).await;
        let id = socket.until("response.output_text.delta").await.of("response.created")[0]["response"]["id"].clone();
        let interrupt = json!({"type": "response.interrupt", "response_id": id, "mode": "discard_partial_items"});
        upstream.stalled().await;
        socket.say(&interrupt).await;
        let reply = socket.finish().await;
        assert_eq!((reply.reaction(), &reply.response()["id"]), (Reaction::Accepts, &id));
        if upstream.last().transport == Transport::Ws {
            assert_eq!(upstream.requests(Purpose::Control)[0].body, interrupt);
        } else {
            upstream.hung_up().await;
        }
        // One that comes too late is harmless.
        socket.say(&interrupt).await;
        socket.exchange(caller.continuation(model, &reply, &[user("STEERED")])).await.ok();
        assert_eq!(times(&upstream.last(), [PROMPT, "ASKED", "STEERED"]), [1; 3]);
    }
}

#[tokio::test]
async fn bad_messages_get_an_error_that_codex_heeds_and_the_socket_lives_on() {
    let rig = rig().await;
    let mut socket = rig.caller().connect().await;
    let messages = [("{oops", "Invalid JSON"), ("{}", "response.create"), (r#"{"type":"response.create"}"#, "model")];
    for (message, words) in messages {
        socket.say(message).await;
        assert_eq!(socket.finish().await.failed_with(words).reaction(), Reaction::Stops);
    }
    // Requests that do not wait for each other are answered in order.
    for text in ["one", "two", "three"] {
        rig.chat.script([Part::text(text)]);
        socket.create(rig.caller().request("chat/m", &[user(text)])).await;
    }
    for text in ["one", "two", "three"] {
        assert_eq!(socket.finish().await.ok().text(), text);
    }
}

#[tokio::test]
async fn with_sockets_off_codex_is_sent_to_http_in_silence() {
    let rig = rig_with(|config| config["websockets"] = false.into()).await;
    assert_eq!(rig.caller().try_connect().await.err(), Some(426));
}

#[tokio::test]
async fn outbound_proxy_carries_sockets_as_it_does_http() {
    let mut rig = idle_rig().await;
    // Asked for a whole URL, a stand-in answers as if it had passed the request on.
    let proxy = Upstream::start(Vendor::ChatGpt).await;
    rig.config["providers"]["openai"]["proxy"] = proxy.origin().into();
    rig.start().await;
    for via in Transport::STREAMS {
        rig.turn_via(via, NATIVE, &[user("Hi.")]).await.ok();
        let sent = proxy.last();
        assert_eq!((sent.transport, format!("http://{}", sent.header("host"))), (via, rig.native.origin().into()));
    }
    assert!(rig.native.sends().is_empty() && rig.native.requests(Purpose::Upgrade).is_empty());
}
