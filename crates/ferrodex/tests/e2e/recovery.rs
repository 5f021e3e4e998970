//! What follows when an upstream rejects something that was replayed to it.

use ferrodex_testkit::items::*;
use ferrodex_testkit::{
    Answer, Envelope, Frame, Issued, Part, Reaction, Rig, Route, Sent, Transport, UNDECRYPTABLE, Upstream, case, failed,
};
use serde_json::{Value, json};

use crate::custody::issued_history;
use crate::{rig, rig_with};

#[track_caller]
fn sends<const N: usize>(upstream: &Upstream) -> [Sent; N] {
    upstream.take_sends().try_into().unwrap_or_else(|all: Vec<_>| panic!("{} sends, not {N}", all.len()))
}

#[tokio::test]
async fn rejection_in_any_envelope_costs_one_resend_and_only_the_bad_value() {
    let mut rig = rig().await;
    let (good, blobs) = issued_history(&rig, Transport::Sse).await;
    let mut poisoned = Vec::new();
    let over_http = Envelope::HTTP.into_iter().flat_map(|envelope| Transport::ALL.map(|via| (envelope, via)));
    for (envelope, via) in over_http.chain(Envelope::WS.map(|envelope| (envelope, Transport::Ws))) {
        let refusal = (envelope.transport() != Transport::Ws).then_some(426);
        rig.native.set(|settings| (settings.envelope, settings.refuse_sockets) = (Some(envelope), refusal));
        let bad = [
            vec![agent_message(&forged())],
            vec![call("c1"), output("c1", [text_part("Seen."), sealed_part(&forged())])],
            vec![reasoning(&forged()), assistant("Hm.")],
            vec![compaction(&forged())],
        ];
        for bad in bad {
            case((envelope, via, &bad));
            let history = [&good[..], &bad, &[user("ASKED")]].concat();
            assert_eq!(rig.turn_via(via, NATIVE, &history).await.ok().text(), "ok");
            let [first, second] = sends(&rig.native);
            assert_eq!((first.blobs().len(), second.blobs()), (3, blobs.clone()));
            assert!(second.holds("ASKED") && !second.holds(&first.blobs()[2]));
            assert_eq!(second.holds("Seen."), first.holds("Seen."));
            poisoned.push(history);
        }
    }
    rig.crash_and_restart().await;
    for history in poisoned {
        rig.turn(NATIVE, &history).await.ok();
        assert_eq!(sends::<1>(&rig.native)[0].blobs(), blobs);
    }
}

#[tokio::test]
async fn each_vendors_wording_of_a_bad_blob_is_understood() {
    let rig = rig().await;
    let wordings = [
        (400, "The encrypted content for item ID could not be verified."),
        (400, "The encrypted content could not be verified. Reason: Encrypted content organization_id did not match."),
        (
            400,
            "Upstream request failed: [invalid_request_error] reasoning `encrypted_content` was not issued to this caller",
        ),
        (400, "Could not decode the compaction blob. Ensure it is unmodified from the compact response."),
        (
            422,
            "Could not decrypt the provided encrypted_content. Ensure the value is the unmodified encrypted_content.",
        ),
        (400, "The requested item was created under a different Azure OpenAI resource."),
        (401, "input item ID does not belong to this connection"),
        (404, "Item with id 'ID' not found. Items are not persisted when `store` is set to false."),
        (400, "Item 'ID' of type 'reasoning' was provided without its required following item."),
        (400, "[ApiIdParam] [input[2].id] [invalid_id_prefix] Invalid 'input[2].id': 'ID'."),
    ];
    for (status, words) in wordings {
        for via in Transport::STREAMS {
            case((words, via));
            let thought = reasoning(&rig.native.mint(Rig::ACCOUNT));
            let id = thought["id"].as_str().unwrap();
            rig.native.script(Answer::error(
                status,
                &words.replace("'ID'", &format!("'{id}'")).replace("for item ID", &format!("for item {id}")),
            ));
            rig.turn_via(via, NATIVE, &[user("Go."), thought.clone(), assistant("Hm."), user("More.")]).await.ok();
            assert_eq!(sends(&rig.native).map(|sent| sent.blobs().len()), [1, 0]);
        }
    }
}

#[tokio::test]
async fn repair_loses_as_little_as_it_can() {
    let rig = rig().await;
    let [a, b, c, d] = &[(); 4].map(|()| rig.native.mint(Rig::ACCOUNT));
    let accepted = [user("Go."), agent_message(a)];
    rig.turn(NATIVE, &accepted).await.ok();
    let rows = [
        ("a part that was accepted before", vec![agent_message(a), agent_message(&forged())], vec![a]),
        ("parts that it got past", vec![agent_message(b), reasoning(c), agent_message(&forged())], vec![b, c]),
        ("a compaction, for a part", vec![compaction(d), agent_message(&forged())], vec![d]),
    ];
    for (kept, history, blobs) in rows {
        case(kept);
        rig.turn(NATIVE, &history).await.ok();
        assert_eq!(rig.native.last().blobs().iter().collect::<Vec<_>>(), blobs);
    }
    case("a compaction, for reasoning that is not named");
    let [summary, thought] = [rig.native.mint(Rig::ACCOUNT), rig.native.mint("acct-b")];
    rig.turn(NATIVE, &[compaction(&summary), reasoning(&thought), assistant("Hm.")]).await.ok();
    assert_eq!(rig.native.last().blobs(), [summary]);
}

#[tokio::test]
async fn guess_holds_for_its_thread_and_a_named_value_is_refused_for_all() {
    let rig = rig().await;
    let (innocent, named) = (rig.native.mint(Rig::ACCOUNT), forged());
    rig.turn(NATIVE, &[agent_message(&innocent), agent_message(&forged())]).await.ok();
    rig.turn(NATIVE, &[reasoning(&named), assistant("Hm.")]).await.ok();
    rig.native.take_sends();
    let history = [reasoning(&named), assistant("Hm."), agent_message(&innocent)];
    rig.turn(NATIVE, &history).await.ok();
    rig.caller().new_thread().turn(Transport::Sse, NATIVE, &history).await.ok();
    assert_eq!(sends(&rig.native).map(|sent| sent.blobs()), [vec![], vec![innocent]]);
}

#[tokio::test]
async fn warm_up_proves_nothing() {
    let rig = rig().await;
    let (good, blobs) = issued_history(&rig, Transport::Ws).await;
    let history = [good, vec![agent_message(&forged())]].concat();
    rig.native.set(|settings| settings.strict = false);
    rig.caller()
        .send(Transport::Ws, with(rig.caller().request(NATIVE, &history), json!({"generate": false})))
        .await
        .ok();
    rig.native.set(|settings| settings.strict = true);
    rig.turn_via(Transport::Ws, NATIVE, &history).await.ok();
    assert_eq!(rig.native.last().blobs(), blobs);
}

#[tokio::test]
async fn second_rejection_ends_the_turn_and_codex_retries_only_if_that_can_help() {
    let rig = rig().await;
    for via in Transport::STREAMS {
        case(via);
        rig.native.always(Answer::text("ok"));
        let two_kinds = [agent_message(&forged()), reasoning(&forged()), assistant("Hm."), user("Go.")];
        let reply = rig.turn_via(via, NATIVE, &two_kinds).await.failed_with("could not be verified");
        assert_eq!((reply.reaction(), rig.native.take_sends().len()), (Reaction::Retries, 2));
        rig.turn_via(via, NATIVE, &two_kinds).await.ok();
        sends::<1>(&rig.native);

        rig.native.always(Answer::status(502, json!({"detail": UNDECRYPTABLE})));
        let history = [agent_message(&forged()), user("Go.")];
        for count in [2, 1] {
            let reply = rig.turn_via(via, NATIVE, &history).await.failed_with(UNDECRYPTABLE);
            assert_eq!((reply.reaction(), rig.native.take_sends().len()), (Reaction::Stops, count));
        }
    }
}

#[tokio::test]
async fn after_output_nothing_is_resent_but_the_retry_is_clean() {
    let rig = rig().await;
    for via in Transport::STREAMS {
        case(via);
        let history = [agent_message(&rig.native.mint(Rig::ACCOUNT)), user("Go.")];
        rig.native.script([Part::text("half"), Part::Frame(Frame::Json(failed("server_error", UNDECRYPTABLE)))]);
        assert_eq!(rig.turn_via(via, NATIVE, &history).await.failed_with(UNDECRYPTABLE).reaction(), Reaction::Retries);
        rig.turn_via(via, NATIVE, &history).await.ok();
        assert_eq!(sends(&rig.native).map(|sent| sent.blobs().len()), [1, 0]);
    }
}

#[tokio::test]
async fn unrelated_error_costs_no_value() {
    let rig = rig().await;
    let history = [reasoning(&rig.native.mint(Rig::ACCOUNT)), call("c1"), output("c1", "KEPT")];
    let errors = [
        (400, "Invalid value for 'reasoning.effort'."),
        (400, "Your input exceeds the context window of this model, at input[2]."),
        (429, "Rate limit reached while reading input[2]."),
        (500, "The server had an error."),
    ];
    for (status, words) in errors {
        case(words);
        rig.native.always(Answer::error(status, words));
        rig.turn(NATIVE, &history).await.failed();
        let first = rig.native.take_sends().remove(0);
        rig.native.always(Answer::text("ok"));
        rig.turn(NATIVE, &history).await.ok();
        let [second] = sends(&rig.native);
        assert_eq!(first.raw, second.raw);
    }
}

#[tokio::test]
async fn item_that_is_named_goes_as_a_note_with_its_partner_from_then_on() {
    let mut rig = rig().await;
    let by_index = "Invalid property name in 'input[2].arguments': it is too long.";
    let by_call = "No tool output found for function call call_bad.";
    let rows = [
        (Route::Native, by_index),
        (Route::Native, by_call),
        (Route::Native, "Duplicate item found with id fc_bad. Remove duplicate items from your input and try again."),
        (Route::Gateway, "input[1]: missing field `queries`"),
        (Route::Gateway, by_call),
        (Route::Chat, "Invalid 'messages[2].tool_calls[0].function.arguments': too long."),
        (Route::Claude, "messages.1.content.0.tool_use.input: Input should be a valid dictionary"),
        (Route::Gemini, "* GenerateContentRequest.contents[1].parts[0].function_call.args: too deep."),
    ];
    let bad = with(call_of("call_bad", "exec_command", r#"{"cmd":"CALLED"}"#), json!({"id": "fc_bad"}));
    let history = [user("Go."), bad, output("call_bad", "RESULT"), call("call_good"), output("call_good", "Fine.")];
    let mut repaired = Vec::new();
    for (row, (route, words)) in rows.into_iter().enumerate() {
        case((route, words));
        rig.upstream(route).script(Answer::error(400, words));
        rig.caller().thread(&row.to_string()).turn(Transport::Sse, route.model(), &history).await.ok();
        let [first, second] = sends(rig.upstream(route));
        assert!(second.holds("CALLED") && second.holds("RESULT") && second.holds("You called"));
        assert_eq!((second.prose().matches("You called").count(), &second.refused), (1, &None));
        repaired.push((route, first, second));
    }
    rig.crash_and_restart().await;
    for (row, (route, first, second)) in repaired.into_iter().enumerate() {
        for (thread, expected) in [(row.to_string(), second), ("other".into(), first)] {
            case((route, &thread));
            let body = rig.caller().thread(&row.to_string()).request(route.model(), &history);
            rig.caller().thread(&thread).send(Transport::Sse, body).await.ok();
            assert_eq!(sends::<1>(rig.upstream(route))[0].body, expected.body);
        }
    }
}

#[tokio::test]
async fn index_in_a_continuation_may_count_from_its_own_start_or_the_historys() {
    let rig = rig().await;
    for index in [1, 5] {
        case(index);
        let caller = rig.caller().new_thread();
        let mut socket = caller.connect().await;
        let first = socket.exchange(caller.request(NATIVE, &[user("A"), user("B")])).await.ok();
        rig.native.script(Answer::error(400, &format!("Invalid 'input[{index}].arguments': string too long.")));
        socket.exchange(caller.continuation(NATIVE, &first, &[user("C"), call("c1"), output("c1", "ok")])).await.ok();
        assert!(rig.native.last().items("function_call").is_empty() && rig.native.last().holds("You called"));
    }
}

#[tokio::test]
async fn question_is_never_replaced_whole() {
    let rig = rig().await;
    rig.native.always(Answer::error(400, "Invalid 'input[1].role': not allowed."));
    assert_eq!(rig.turn(NATIVE, &[user("Go.")]).await.failed_with("not allowed").reaction(), Reaction::Stops);
    assert!(rig.native.sends().iter().all(|sent| sent.holds("Go.")));
}

#[tokio::test]
async fn rejected_image_gives_way_to_a_note_and_the_rest_stays() {
    let rig = rig().await;
    let (bad, unnamed) =
        ("data:image/png;base64,QkFEQkFE", "The image data you provided does not represent a valid image");
    let seen = [shown([image_part(PIXEL)]), assistant("A pixel.")];
    let in_message = [&seen[..], &[shown([text_part("KEPT"), image_part(bad)])]].concat();
    let in_output = [&seen[..], &[call("c1"), output("c1", [text_part("KEPT"), image_part(bad)])]].concat();
    let mut rows = vec![
        (Route::Native, &in_output, "Invalid 'input[4].output[1].image_url'. Expected a valid URL."),
        (Route::Native, &in_message, "Invalid 'input[3].content[1].image_url'. Expected a valid URL."),
        (Route::Claude, &in_message, "messages.2.content.1.image.source.base64: image exceeds 5 MB maximum"),
        (
            Route::Claude,
            &in_output,
            "messages.2.content.0.tool_result.content.1.image.source.base64: image exceeds 5 MB maximum",
        ),
        (Route::Chat, &in_message, "messages[3]: unknown variant `image_url`, expected `text`"),
    ];
    rows.extend(Route::ALL.into_iter().flat_map(|route| [(route, &in_message, unnamed), (route, &in_output, unnamed)]));
    for (route, history, words) in rows {
        case((route, words, history.len()));
        let caller = rig.caller().new_thread();
        rig.upstream(route).script(Answer::error(400, words));
        for _ in 0..2 {
            caller.turn(Transport::Sse, route.model(), history).await.ok();
        }
        let [first, second, third] = sends(rig.upstream(route));
        assert!(first.holds("QkFEQkFE") && !second.holds("QkFEQkFE") && second.raw == third.raw);
        assert!(second.holds("KEPT") && second.holds("iVBORw0") && second.holds("left out"));
    }
}

#[tokio::test]
async fn signature_that_is_no_longer_valid_is_left_out_from_then_on() {
    let mut rig = rig().await;
    for route in [Route::Claude, Route::Gemini, Route::Gateway] {
        case(route);
        let mut history = vec![user("Go.")];
        for _ in 0..2 {
            rig.upstream(route).script([Part::think("Plan."), Part::call("exec_command", json!({"cmd": "ls"}))]);
            history = rig.turn(route.model(), &history).await.ok().after(&history);
        }
        rig.upstream(route).swap_issued(Issued::default());
        rig.turn(route.model(), &history).await.ok();
        rig.crash_and_restart().await;
        rig.turn(route.model(), &history).await.ok();
        assert_eq!(rig.upstream(route).refusals().len(), 1);
        assert!(!rig.upstream(route).last().holds("You called"));
    }
}

#[tokio::test]
async fn log_tells_each_send_each_resend_withheld_and_each_loss() {
    let mut rig = rig_with(|config| config["sendBudget"] = 2.into()).await;
    let history = [agent_message(&lookalike()), agent_message(&forged()), user("Go.")];
    for _ in 0..2 {
        rig.turn_via(Transport::Ws, NATIVE, &history).await.ok();
    }
    rig.native.script([Part::text("half"), Part::Frame(Frame::Cut)]);
    rig.turn_via(Transport::Ws, NATIVE, &history).await.failed();
    rig.native.set(|settings| settings.refuse_sockets = Some(426));
    rig.turn_via(Transport::Ws, NATIVE, &[agent_message(&forged())]).await.failed();
    rig.chat.script(Answer::error(401, "Wrong key."));
    rig.turn("chat/m", &[user("Go.")]).await.failed();
    let rows = rig.logs().await;
    let brief = |row: &Value| json!([row["outcome"], row["sendCount"], row["recoveryKinds"], row["withheld"]]);
    let expected = [
        json!(["completed", 2, ["opaque-blob-rejection"], null]),
        json!(["completed", 1, [], null]),
        json!(["failed", 1, [], "output-sent"]),
        json!(["failed", 2, ["transport-fallback"], "budget-spent"]),
        json!(["failed", 1, [], null]),
    ];
    assert_eq!(rows.iter().map(brief).collect::<Vec<_>>(), expected);
    let row = &rows[0];
    assert_eq!([&row["thread"], &row["provider"], &row["model"]], [Rig::THREAD, "openai", NATIVE]);
    assert_eq!([&row["status"], &row["usage"]["input"], &row["sends"][0]["marked"]], [200, 100, 1]);
    assert_eq!(row["sends"][0]["error"]["message"], UNDECRYPTABLE);
    let losses =
        json!([{"what": "message part sent as text", "count": 1}, {"what": "message part withheld", "count": 1}]);
    assert_eq!(row["losses"], losses);
    let message = "chat: Wrong key. (If the key of `chat` is wrong, set a valid key with `ferrodex provider edit chat --api-key -`.)";
    assert_eq!([&rows[4]["error"]["kind"], &rows[4]["error"]["message"]], ["auth", message]);
}
