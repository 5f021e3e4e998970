//! One turn on each route and transport: what goes up, what comes back, and what is left behind.

use std::io::Write;

use ferrodex_testkit::items::*;
use ferrodex_testkit::{Answer, Caller, Frame, Part, Rig, Route, TURN_STATE, Transport, case, chunk, login};
use serde_json::{Value, json};

use crate::{idle_rig, rig, rig_with};

#[tokio::test]
async fn every_route_answers_on_every_transport_with_true_usage() {
    let rig = rig().await;
    for route in Route::ALL {
        for via in Transport::ALL {
            case((route, via));
            rig.upstream(route).script([Part::think("Hm."), Part::text("héllo \"wörld\" 😀")]);
            let reply = rig.turn_via(via, route.model(), &[user("Hi.")]).await.ok();
            assert_eq!((&*reply.reasoning(), &*reply.text()), ("Hm.", "héllo \"wörld\" 😀"));
            let counts = ["input_tokens", "input_tokens_details/cached_tokens", "output_tokens", "total_tokens"];
            let usage = &reply.response()["usage"];
            assert_eq!(counts.map(|it| usage.pointer(&format!("/{it}")).unwrap().clone()), [100, 60, 7, 107]);
            assert_eq!(rig.upstream(route).take_sends().len(), 1);
        }
    }
}

#[tokio::test]
async fn text_reaches_the_client_while_the_upstream_is_still_writing() {
    let rig = rig().await;
    for route in Route::ALL {
        case(route);
        let (upstream, request) = (rig.upstream(route), rig.caller().request(route.model(), &[user("Hi.")]));
        upstream.always([Part::text("earlyearly"), Part::Frame(Frame::Hold), Part::text("late")]);
        let mut stream = rig.caller().begin("/v1/responses", request.to_string()).await;
        stream.until("early").await;
        upstream.release();
        assert!(stream.finish().await.ok().text().ends_with("late"));

        let mut socket = rig.caller().connect().await;
        socket.create(request).await;
        socket.until("response.output_text.delta").await;
        upstream.release();
        assert!(socket.finish().await.text().ends_with("late"));
    }
}

#[tokio::test]
async fn native_request_arrives_unchanged_over_the_clients_transport() {
    let rig = rig().await;
    let caller = rig.caller().header("x-from-the-future", "1").header("x-codex-turn-state", "echoed");
    rig.native.script([Part::think("Plan."), Part::call("spawn_agent", json!({"task_name": "w", "message": "Go."}))]);
    let mut history = caller.turn(Transport::Sse, NATIVE, &[user("Hi.")]).await.ok().after(&[user("Hi.")]);
    history.extend([with(user("More."), json!({"future": 1})), json!({"type": "item_from_the_future", "n": 1.50})]);
    rig.native.set(|settings| settings.strict = false);
    let body = with(caller.request(NATIVE, &history), json!({"future": {"a": [1]}, "client_metadata": {"k": "v"}}));
    for via in Transport::STREAMS {
        case(via);
        caller.send(via, body.clone()).await.ok();
        let mut sent = rig.native.last();
        sent.body.as_object_mut().unwrap().shift_remove("type");
        assert_eq!((sent.transport, &sent.body), (via, &body));
        caller.headers.iter().for_each(|(name, value)| assert_eq!(sent.headers.get(name), Some(value), "{name}"));
    }
}

#[tokio::test]
async fn strings_keep_their_spelling_for_the_backend_and_become_valid_for_the_rest() {
    let rig = rig().await;
    let spelled = r"caf\u00e9 \/ \ud83d\ude00 \ud83d end";
    let body = |route: Route| rig.caller().request(route.model(), &[user("TEXT")]).to_string().replace("TEXT", spelled);
    for route in Route::ROUTED {
        case(route);
        rig.caller().post("/v1/responses", body(route)).await.ok();
        assert!(rig.upstream(route).last().holds("café / 😀 \u{fffd} end"));
    }
    // The stand-in cannot parse half a surrogate pair, so only what it was sent counts.
    rig.caller().post("/v1/responses", body(Route::Native)).await;
    assert!(rig.native.sends()[0].raw.contains(spelled));
}

#[tokio::test]
async fn backends_events_and_limits_reach_codex_on_every_path() {
    let rig = rig().await;
    let future = json!({"type": "response.from_the_future", "x": [1]});
    rig.native.always([Part::Frame(future.clone().into()), Part::text("ok")]);
    let reply = rig.turn(NATIVE, &[user("Hi.")]).await.ok();
    let headers = ["x-codex-primary-used-percent", "x-codex-turn-state", "x-request-id", "x-models-etag"];
    assert_eq!(headers.map(|name| reply.header(name)), ["12.5", TURN_STATE, "req-1", ""]);
    assert!(reply.events.contains(&future));
    for refusal in [None, Some(426)] {
        case(refusal);
        rig.native.set(|settings| settings.refuse_sockets = refusal);
        let reply = rig.turn_via(Transport::Ws, NATIVE, &[user("Hi.")]).await.ok();
        let window = json!({"used_percent": 12.5, "window_minutes": 300, "reset_at": 4_102_444_800_u64});
        assert_eq!(reply.of("codex.rate_limits")[0]["rate_limits"]["primary"], window);
        assert_eq!(reply.of("response.metadata")[0]["headers"]["x-codex-turn-state"], TURN_STATE);
        assert!(reply.events.contains(&future));
    }
}

#[tokio::test]
async fn routed_provider_gets_its_own_key_and_nothing_of_the_callers() {
    let rig = rig().await;
    let caller = rig.caller().header("x-codex-turn-metadata", r#"{"cwd":"/private"}"#).header("cookie", "private");
    let keys = [
        (Route::Chat, "authorization", "Bearer sk-test-chat"),
        (Route::Claude, "x-api-key", "sk-test-claude"),
        (Route::Gemini, "x-goog-api-key", "sk-test-gem"),
        (Route::Gateway, "authorization", "Bearer sk-test-gateway"),
    ];
    for (route, header, key) in keys {
        for via in Transport::STREAMS {
            case((route, via));
            let metadata = json!({"client_metadata": {"x-codex-turn-state": "private"}});
            caller.send(via, with(caller.request(route.model(), &[user("Hi.")]), metadata)).await.ok();
            let sent = rig.upstream(route).last();
            assert_eq!(sent.header(header), key);
            let all = format!("{} {:?} {}", sent.path, sent.headers, sent.raw);
            for private in [&*login(Rig::ACCOUNT), Rig::ACCOUNT, "private", "codex_exec"] {
                assert!(!all.contains(private), "{private} is in {all}");
            }
        }
    }
    assert!(rig.native.sends().is_empty());
}

#[tokio::test]
async fn routed_providers_headers_stay_behind() {
    let rig = rig().await;
    let stream = Frame::sse(&chunk(json!({"content": "ok"}), Some("stop")));
    rig.chat.script(Answer::status(200, stream).header("openai-model", "other").header("x-codex-turn-state", "s"));
    let reply = rig.turn("chat/m", &[user("Hi.")]).await.ok();
    assert_eq!([reply.header("openai-model"), reply.header("x-codex-turn-state")], ["", ""]);
}

#[tokio::test]
async fn caller_with_an_api_key_is_an_account_of_its_own() {
    let rig = rig().await;
    let keyed = |key: &str| Caller::bare(rig.origin()).header("authorization", key).thread("t");
    rig.native.script([Part::think("Plan."), Part::text("One.")]);
    let history = keyed("Bearer sk-one").turn(Transport::Sse, NATIVE, &[user("Hi.")]).await.ok().after(&[user("Hi.")]);
    assert_eq!(rig.native.last().header("authorization"), "Bearer sk-one");
    let foreign = "reasoning `encrypted_content` was not issued to this caller";
    rig.native.script(Answer::error(400, foreign));
    keyed("Bearer sk-two").turn(Transport::Sse, NATIVE, &history).await.ok();
    assert!(rig.native.last().blobs().is_empty());
    keyed("Bearer sk-one").turn(Transport::Sse, NATIVE, &history).await.ok();
    assert_eq!(rig.native.last().blobs(), rig.native.issued());
}

#[tokio::test]
async fn plain_sdk_request_is_made_fit_for_each_route() {
    let rig = rig().await;
    for route in Route::ALL {
        case(route);
        let body = json!({"model": route.model(), "input": "Hi there.", "instructions": "Be brief.",
            "max_output_tokens": 2000, "metadata": {"a": "b"}});
        let caller = Caller::bare(rig.origin()).account(Rig::ACCOUNT);
        assert_eq!(caller.post("/v1/responses", body.to_string()).await.ok().text(), "ok");
        let sent = rig.upstream(route).last();
        assert!(sent.holds("Hi there.") && sent.holds("Be brief."));
    }
}

#[tokio::test]
async fn compressed_bodies_of_megabytes_arrive_whole() {
    let rig = rig().await;
    let long = "line \"x\"\n".repeat(300_000);
    for (route, encoding) in [(Route::Native, "gzip"), (Route::Chat, "zstd")] {
        case(encoding);
        let body = rig.caller().request(route.model(), &[user("Go."), call("c1"), output("c1", &*long)]).to_string();
        let packed = if encoding == "zstd" {
            zstd::encode_all(body.as_bytes(), 1).unwrap()
        } else {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(body.as_bytes()).unwrap();
            encoder.finish().unwrap()
        };
        rig.caller().header("content-encoding", encoding).post("/v1/responses", packed).await.ok();
        assert!(rig.upstream(route).last().holds(&long));
    }
}

#[tokio::test]
async fn what_codex_compressed_reaches_the_backend_compressed() {
    let rig = rig().await;
    // The second history must be repaired, so it cannot go as it came.
    for history in [vec![user("Go.")], vec![user("Go."), call("unanswered")]] {
        let body = rig.caller().request(Route::Native.model(), &history).to_string();
        let packed = zstd::encode_all(body.as_bytes(), 1).unwrap();
        rig.caller().header("content-encoding", "zstd").post("/v1/responses", packed).await.ok();
        assert_eq!(rig.upstream(Route::Native).last().header("content-encoding"), "zstd");
    }
}

#[tokio::test]
async fn odd_but_whole_streams_are_complete_answers() {
    let rig = rig_with(|config| config["stallTimeoutSec"] = 1.into()).await;
    let (text, stop) = (chunk(json!({"content": "é😀"}), None), chunk(json!({}), Some("stop")));
    let cramped = format!(": hello\r\n\r\ndata:{text}\r\n\r\ndata:{stop}\r\n\r\ndata:[DONE]\r\n\r\n");
    let whole = json!({"choices": [{"message": {"role": "assistant", "content": "é😀"}, "finish_reason": "stop"}]});
    let ended_by = |frame| Answer::from([text.clone().into(), stop.clone().into(), frame]);
    let answers = [
        ("one byte at a time", Answer::Frames(cramped.bytes().map(|byte| Frame::Raw(vec![byte])).collect())),
        ("no [DONE]", ended_by(Frame::End)),
        ("a reset after the finish", ended_by(Frame::Cut)),
        ("silence after the finish", ended_by(Frame::Stall)),
        ("comments after the finish", ended_by(Frame::Drip)),
        ("one JSON body", Answer::status(200, whole)),
    ];
    for (name, answer) in answers {
        case(name);
        rig.chat.script(answer);
        assert_eq!(rig.turn("chat/m", &[user("Hi.")]).await.ok().text(), "é😀");
    }
}

#[tokio::test]
async fn usage_with_empty_details_is_completed_for_codex() {
    let rig = rig().await;
    let usage = json!({"input_tokens": 5, "output_tokens": 2, "input_tokens_details": {}, "output_tokens_details": {}});
    let end =
        json!({"type": "response.completed", "response": {"id": "r", "output": [assistant("ok")], "usage": usage}});
    for route in [Route::Native, Route::Gateway] {
        case(route);
        rig.upstream(route).script(Answer::events([end.clone()]));
        let reply = rig.turn(route.model(), &[user("Hi.")]).await.ok();
        let usage = &reply.response()["usage"];
        assert_eq!((&*reply.text(), &usage["total_tokens"]), ("ok", &json!(7)));
        assert_eq!(usage["input_tokens_details"]["cached_tokens"], 0);
        assert_eq!(usage["output_tokens_details"]["reasoning_tokens"], 0);
    }
}

#[tokio::test]
async fn hanging_up_cancels_the_upstream_before_or_after_output() {
    let rig = rig().await;
    for route in [Route::Native, Route::Chat] {
        for answer in [Answer::Silence, [Part::text("half"), Part::Frame(Frame::Stall)].into()] {
            case((route, &answer));
            let (upstream, caller) = (rig.upstream(route), rig.caller());
            upstream.always(answer);
            tokio::select! {
                reply = caller.turn(Transport::Sse, route.model(), &[]) => panic!("it ended: {}", reply.ending()),
                () = upstream.stalled() => {}
            }
            upstream.hung_up().await;

            let mut socket = caller.connect().await;
            socket.create(caller.request(route.model(), &[])).await;
            upstream.stalled().await;
            drop(socket);
            upstream.hung_up().await;
        }
    }
}

#[tokio::test]
async fn keep_alives_are_events_and_start_before_the_upstreams_first() {
    let rig = rig().await;
    rig.native.always([Part::Frame(Frame::Hold), Part::text("ok")]);
    rig.chat.script(Answer::Silence);
    let caller = rig.caller();
    let mut socket = caller.connect().await;
    socket.create(caller.request("chat/m", &[user("Hi.")])).await;
    let mut stream = caller.begin("/v1/responses", caller.request(NATIVE, &[user("Hi.")]).to_string()).await;
    stream.until(r#""type":"keepalive""#).await;
    socket.until("keepalive").await;
    rig.native.release();
    let reply = stream.finish().await.ok();
    assert_eq!((&*reply.text(), reply.header("x-codex-turn-state")), ("ok", TURN_STATE));
}

#[tokio::test]
async fn turn_in_flight_is_finished_before_the_proxy_stops() {
    let mut rig = rig_with(|config| config["shutdownTimeoutMs"] = 60_000.into()).await;
    rig.chat.always([Part::text("early"), Part::Frame(Frame::Hold), Part::text("late")]);
    let (caller, request) = (rig.caller(), rig.caller().request("chat/m", &[user("Hi.")]));
    let (mut socket, mut idle) = (caller.connect().await, caller.connect().await);
    let stream = caller.begin("/v1/responses", request.to_string()).await;
    socket.create(request).await;
    socket.until("response.output_text.delta").await;
    rig.signal("TERM");
    assert!(idle.finish().await.events.is_empty());
    (0..2).for_each(|_| rig.chat.release());
    assert_eq!([stream.finish().await.ok().text(), socket.finish().await.text()], ["earlylate"; 2]);
    assert_eq!(rig.ended().await, Some(0));
}

#[tokio::test]
async fn no_secret_and_no_conversation_is_printed_or_stored() {
    let mut rig = idle_rig().await;
    rig.env.extend(["FERRODEX_LOG", "RUST_LOG"].map(|name| (name.into(), "trace".into())));
    rig.start().await;
    let (token, said) = (forged(), "my private plan PRIVATE stays here");
    let mut history = vec![user(said), agent_message(&token), user(said)];
    for route in Route::ALL {
        for via in Transport::STREAMS {
            let upstream = rig.upstream(route);
            let message = json!({"target": "/root", "message": said});
            upstream.script([Part::think(said), Part::text(said), Part::call("send_message", message)]);
            history = rig.turn_via(via, route.model(), &history).await.ok().after(&history);
            let sent = upstream.last();
            let key = ["authorization", "x-api-key", "x-goog-api-key"].map(|name| sent.header(name)).concat();
            let echo = format!("Bad: {key} in {}; near 'PRIVATE', {token}", Value::from(said));
            upstream.always(Answer::error(400, &echo));
            let reply = rig.turn_via(via, route.model(), &history).await.failed_with("Bad:");
            // A refusal that a rescue overcomes is stored too.
            upstream.script(Answer::error(400, &echo)).always(Answer::text("ok"));
            rig.caller().new_thread().turn(via, route.model(), &history).await.ok();
            assert!(!reply.ending().contains(key.trim_start_matches("Bearer ")));
        }
    }
    history.push(compaction_trigger());
    rig.chat.script([Part::text(said)]);
    rig.turn("chat/m", &history).await.ok();
    rig.stop().await;
    let traces = rig.traces();
    assert!(traces.contains("Bad:"), "the log was not written");
    let fixed = [token, login(Rig::ACCOUNT), "sk-test".into(), "PRIVATE".into(), "private plan".into()];
    for private in fixed.into_iter().chain(rig.native.issued()) {
        assert!(!traces.contains(&private), "{private} was left behind");
    }
}
