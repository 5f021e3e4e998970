//! Each way in which a turn can fail, and what Codex does on being told.

use ferrodex_testkit::Reaction::{Compacts, RefreshesLogin, Retries, ShowsPlanLimit, Stops};
use ferrodex_testkit::items::*;
use ferrodex_testkit::{
    Answer, Caller, Frame, Part, Purpose, Reaction, Route, Transport, case, created, failed, invalid,
};
use serde_json::json;

use crate::{idle_rig, rig, rig_with};

/// Each answer with what Codex does after it, and whether plainer forms are sent first. They are only after a refusal.
fn with_refusals(
    errors: impl IntoIterator<Item = (Answer, Reaction)>,
    refusals: [Answer; 2],
) -> impl Iterator<Item = (Answer, Reaction, bool)> {
    let errors = errors.into_iter().map(|(answer, reaction)| (answer, reaction, false));
    errors.chain(refusals.map(|answer| (answer, Reaction::Stops, true)))
}

#[tokio::test]
async fn providers_error_keeps_its_words_and_gets_the_right_reaction() {
    let rig = rig().await;
    let coded = |status, code| Answer::status(status, invalid("WORDS", Some(code)));
    let refusals = [Answer::error(400, "WORDS"), Answer::status(422, json!({"detail": [{"msg": "WORDS"}]}))];
    let errors = [
        (Answer::error(401, "WORDS"), Stops),
        (Answer::error(402, "WORDS"), Stops),
        (Answer::error(403, "WORDS"), Stops),
        (Answer::error(404, "WORDS"), Stops),
        (coded(429, "insufficient_quota"), Stops),
        (coded(429, "usage_limit_reached"), Stops),
        (Answer::error(429, "WORDS").header("retry-after", "3600"), Stops),
        (Answer::error(429, "WORDS"), Retries),
        (Answer::error(500, "WORDS"), Retries),
        (Answer::status(502, "<html>WORDS</html>"), Retries),
        (Answer::error(529, "Overloaded WORDS"), Retries),
        (Answer::events([json!({"type": "error", "error": {"code": 503, "message": "WORDS"}})]), Retries),
        (Answer::error(200, "WORDS"), Retries),
        (Answer::error(413, "WORDS"), Compacts),
        (coded(400, "context_length_exceeded"), Compacts),
        (Answer::error(500, "WORDS: the prompt is too long"), Compacts),
    ];
    for (answer, reaction, is_rescued) in with_refusals(errors, refusals) {
        for route in Route::ROUTED {
            rig.upstream(route).always(answer.clone());
            for via in Transport::STREAMS {
                case((&answer, route, via));
                let reply =
                    rig.caller().new_thread().turn(via, route.model(), &[user("Hi.")]).await.failed_with("WORDS");
                assert_eq!((reply.reaction(), rig.upstream(route).take_sends().len() > 1), (reaction, is_rescued));
                let provider = route.model().split('/').next().unwrap();
                assert!(reply.error()["message"].as_str().unwrap().contains(provider));
            }
        }
    }
}

#[tokio::test]
async fn rate_limit_tells_codex_how_long_to_wait() {
    let rig = rig().await;
    rig.chat.always(Answer::error(429, "Slow down.").header("retry-after", "1.5"));
    let reply = rig.turn("chat/m", &[user("Hi.")]).await.failed_with("ry again in 1.5s");
    assert_eq!(reply.error()["code"], "rate_limit_exceeded");
}

#[tokio::test]
async fn client_that_is_not_codex_gets_a_true_status() {
    let rig = rig().await;
    for (theirs, ours) in [(400, 400), (401, 403), (402, 402), (404, 404), (503, 503), (429, 429)] {
        rig.chat.always(Answer::error(theirs, "WORDS"));
        for via in [Transport::Json, Transport::Sse] {
            let reply = Caller::bare(rig.origin()).turn(via, "chat/m", &[user("Hi.")]).await.failed_with("WORDS");
            assert_eq!(reply.status, ours, "{theirs} over {via:?}");
        }
    }
}

#[tokio::test]
async fn backends_error_acts_on_codex_as_it_would_without_the_proxy() {
    let rig = rig().await;
    let plan =
        json!({"type": "usage_limit_reached", "message": "WORDS", "plan_type": "pro", "resets_at": 4_102_444_800_u64});
    let in_stream = |code| Answer::events([created(), failed(code, "WORDS")]);
    let errors = [
        (Answer::error(401, "WORDS"), RefreshesLogin),
        (Answer::status(401, json!({"detail": "WORDS"})), RefreshesLogin),
        (Answer::status(429, json!({"error": plan})), ShowsPlanLimit),
        (Answer::status(404, invalid("WORDS", Some("model_not_found"))), Stops),
        (Answer::error(503, "WORDS"), Retries),
        (in_stream("server_is_overloaded"), Stops),
        (in_stream("insufficient_quota"), Stops),
        (in_stream("rate_limit_exceeded"), Retries),
        (in_stream("context_length_exceeded"), Compacts),
        // Codex itself would ignore each of these on a socket, and hang.
        (Answer::events([json!({"type": "error", "error": {"code": "oops", "message": "WORDS"}})]), Retries),
        (Answer::events([json!({"type": "error", "error": {"code": 503, "message": "WORDS"}})]), Retries),
        (Answer::events([json!({"detail": "WORDS"})]), Retries),
    ];
    let refusals = [Answer::error(400, "WORDS"), in_stream("invalid_prompt")];
    for (answer, reaction, is_rescued) in with_refusals(errors, refusals) {
        rig.native.always(answer.clone());
        for (via, refusal) in [(Transport::Sse, None), (Transport::Ws, None), (Transport::Ws, Some(426))] {
            case((&answer, via, refusal));
            rig.native.set(|settings| settings.refuse_sockets = refusal);
            let reply = rig.caller().new_thread().turn(via, NATIVE, &[user("Hi.")]).await.failed_with("WORDS");
            assert_eq!((reply.reaction(), rig.native.take_sends().len() > 1), (reaction, is_rescued));
            assert!(reaction != ShowsPlanLimit || reply.error() == plan);
        }
    }
}

#[tokio::test]
async fn answer_that_is_cut_off_is_never_complete_and_never_resent() {
    let rig = rig().await;
    let error = json!({"type": "error", "error": {"type": "server_error", "message": "Broke."}});
    let endings = [
        (Part::Frame(Frame::Cut), Retries),
        (Part::Frame(Frame::End), Retries),
        (Part::Frame(error.into()), Retries),
        (Part::Capped, Stops),
        (Part::Filtered, Stops),
    ];
    for (ending, reaction) in endings {
        for route in Route::ALL {
            rig.upstream(route).always([Part::text("half"), ending.clone()]);
            for via in Transport::ALL {
                case((&ending, route, via));
                let reply = rig.turn_via(via, route.model(), &[user("Hi.")]).await.failed();
                assert!(via == Transport::Json || reply.reaction() == reaction, "{}", reply.ending());
                assert_eq!(rig.upstream(route).take_sends().len(), 1);
            }
        }
    }
}

#[tokio::test]
async fn reply_that_is_no_answer_fails_openly() {
    let rig = rig().await;
    for answer in [Answer::status(200, ""), Answer::status(200, "<html>Sign in</html>"), Answer::status(200, "{}")] {
        for route in Route::ALL {
            case((&answer, route));
            rig.upstream(route).always(answer.clone());
            rig.turn(route.model(), &[user("Hi.")]).await.failed();
        }
    }
}

#[tokio::test]
async fn upstream_that_stalls_or_only_pings_ends_the_turn_and_names_the_limit() {
    let rig = rig_with(|config| config["stallTimeoutSec"] = 1.into()).await;
    rig.native.always([Part::text("half"), Part::Frame(Frame::Drip)]);
    rig.chat.always([Part::text("half"), Part::Frame(Frame::Stall)]);
    rig.claude.always(Answer::Silence);
    rig.gemini.always([Frame::Drip]);
    let stalls = async |via, route: Route| {
        let reply = rig.turn_via(via, route.model(), &[user("Hi.")]).await.failed_with("stallTimeoutSec");
        assert_eq!(reply.reaction(), Retries);
    };
    tokio::join!(
        stalls(Transport::Ws, Route::Native),
        stalls(Transport::Sse, Route::Native),
        stalls(Transport::Ws, Route::Chat),
        stalls(Transport::Sse, Route::Claude),
        stalls(Transport::Sse, Route::Gemini),
    );
    rig.chat.hung_up().await;
    rig.claude.hung_up().await;
}

#[tokio::test]
async fn events_that_say_nothing_stall_a_turn_and_the_pieces_of_a_call_do_not() {
    let rig = rig_with(|config| config["stallTimeoutSec"] = 1.into()).await;
    let repeats = |event| [Part::text("half"), Part::Frame(Frame::Repeat(event))];
    let delta = |delta| json!({"choices": [{"index": 0, "delta": delta}]});
    rig.native.always(repeats(json!({"type": "keepalive"})));
    rig.claude.always(repeats(json!({"type": "ping"})));
    rig.chat.always(repeats(delta(json!({"content": ""}))));
    let piece = json!({"index": 0, "id": "call_1", "function": {"name": "exec_command", "arguments": "word "}});
    rig.backup.always([Frame::Repeat(delta(json!({"tool_calls": [piece]})))]);

    let stalls = async |via, route: Route| {
        rig.turn_via(via, route.model(), &[user("Hi.")]).await.failed_with("stallTimeoutSec");
    };
    let all_stall = async {
        rig.backup.received(Purpose::Turn, 1).await;
        tokio::join!(
            stalls(Transport::Ws, Route::Native),
            stalls(Transport::Sse, Route::Native),
            stalls(Transport::Sse, Route::Claude),
            stalls(Transport::Sse, Route::Chat),
        )
    };
    let history = [user("Write.")];
    tokio::select! {
        reply = rig.turn("backup/m", &history) => panic!("a call that was still growing ended: {reply:?}"),
        _ = all_stall => {}
    }
}

#[tokio::test]
async fn fault_of_the_set_up_is_named_with_its_fix_and_nothing_goes_astray() {
    let mut rig = idle_rig().await;
    // Bound and not listening, so that the port refuses and nobody else can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let providers = &mut rig.config["providers"];
    providers["gem"]["baseUrl"] = format!("http://{}", closed.local_addr().unwrap()).into();
    providers["claude"]["apiKey"] = "${UNSET_KEY}".into();
    providers["gateway"]["adapter"] = "carrier-pigeon".into();
    rig.config["maxEventBytes"] = 10_000.into();
    rig.start().await;
    let elsewhere = format!("{}/chat/completions", rig.backup.base_url());
    let faults = [
        ("caht/m", None, "`chat`", Stops),
        (Route::Claude.model(), None, "UNSET_KEY", Stops),
        (Route::Gateway.model(), None, "carrier-pigeon", Stops),
        (Route::Gemini.model(), None, "baseUrl", Retries),
        ("chat/m", Some(Answer::status(307, "").header("location", &elsewhere)), "redirect", Stops),
        ("chat/m", Some(Answer::text(&"long ".repeat(10_000))), "maxEventBytes", Stops),
    ];
    for (model, answer, words, reaction) in faults {
        answer.into_iter().for_each(|answer| rig.chat.always(answer));
        for via in Transport::STREAMS {
            case((words, via));
            assert_eq!(rig.turn_via(via, model, &[user("Hi.")]).await.failed_with(words).reaction(), reaction);
        }
    }
    for upstream in [&rig.native, &rig.backup, &rig.claude, &rig.gateway] {
        assert!(upstream.sends().is_empty() && upstream.requests(Purpose::Upgrade).is_empty());
    }
}
