//! `previous_response_id` over HTTP.

use ferrodex_testkit::items::{function, output, with};
use ferrodex_testkit::{Answer, Caller, Part, Reply, Rig, Route, Transport, case};
use serde_json::{Value, json};

use crate::{idle_rig, rig, rig_with};

fn request(model: &str, input: impl Into<Value>, earlier: Option<&Reply>) -> Value {
    json!({"model": model, "input": input.into(), "previous_response_id": earlier.map(|it| it.response()["id"].clone())})
}

async fn ask(caller: &Caller, text: &str, earlier: Option<&Reply>) -> Reply {
    caller.send(Transport::Json, request("chat/m", text, earlier)).await
}

#[track_caller]
fn assert_forgotten(reply: &Reply) {
    assert_eq!((reply.status, &reply.json()["error"]["code"]), (400, &json!("previous_response_not_found")));
}

#[tokio::test]
async fn a_chain_of_responses_has_the_whole_history_and_its_signatures_on_every_route() {
    let rig = rig().await;
    let sdk = Caller::bare(rig.origin()).account(Rig::ACCOUNT);
    let tools =
        json!({"tools": [function("weather", json!({"city": {"type": "string"}}))], "reasoning": {"effort": "high"}});
    for (route, via) in Route::ALL.into_iter().flat_map(|route| [(route, Transport::Json), (route, Transport::Sse)]) {
        case((route, via));
        let (upstream, model) = (rig.upstream(route), route.model());
        upstream.script([Part::think("Ask."), Part::call("weather", json!({"city": "Oslo"}))]);
        upstream.script(Answer::text("ANSWERED"));
        let first = sdk.send(via, with(request(model, "ASKED", None), tools.clone())).await.ok();
        let result = [output(first.calls()[0]["call_id"].as_str().unwrap(), "RESULT")];
        let second = sdk.send(via, with(request(model, result, Some(&first)), tools.clone())).await.ok();
        sdk.send(via, with(request(model, "AGAIN", Some(&second)), tools.clone())).await.ok();
        let sent = upstream.last();
        assert_eq!(["ASKED", "Oslo", "RESULT", "ANSWERED", "AGAIN"].map(|text| sent.raw.matches(text).count()), [1; 5]);
        assert!(!sent.holds("previous_response_id"));
        assert!(sent.holds("Ask.") || upstream.issued().iter().any(|signature| sent.holds(signature)));
        upstream.assert_refused_nothing();
    }
}

#[tokio::test]
async fn a_response_can_be_continued_again_after_a_failure_and_on_another_model() {
    let rig = rig().await;
    let sdk = Caller::bare(rig.origin());
    let first = ask(&sdk, "ROOT", None).await.ok();
    ask(&sdk, "LEFT", Some(&first)).await.ok();
    rig.chat.script(Answer::error(400, "No."));
    assert_eq!(ask(&sdk, "REFUSED", Some(&first)).await.status, 400);
    sdk.send(Transport::Sse, request("backup/m", "RIGHT", Some(&first))).await.ok();
    let sent = rig.backup.last();
    assert_eq!(["ROOT", "LEFT", "REFUSED", "RIGHT"].map(|text| sent.holds(text)), [true, false, false, true]);
}

#[tokio::test]
async fn memory_is_bounded_and_forgets_continued_responses_first() {
    let rig = rig_with(|config| config["maxTranscriptBytes"] = 20_000.into()).await;
    let (sdk, long) = (Caller::bare(rig.origin()), "long ".repeat(1000));
    let idle = ask(&sdk, "IDLE", None).await.ok();
    let root = ask(&sdk, &long, None).await.ok();
    let mut latest = ask(&sdk, "More.", Some(&root)).await.ok();
    for _ in 0..6 {
        latest = ask(&sdk, "More.", Some(&latest)).await.ok();
    }
    ask(&sdk, "More.", Some(&idle)).await.ok();

    let unstored = sdk.send(Transport::Json, with(request("chat/m", "Hi.", None), json!({"store": false}))).await.ok();
    let too_long = ask(&sdk, &long.repeat(5), None).await.ok();
    for _ in 0..4 {
        ask(&sdk, &long, None).await.ok();
    }
    rig.chat.take_sends();
    for forgotten in [&root, &latest, &unstored, &too_long] {
        assert_forgotten(&ask(&sdk, "More.", Some(forgotten)).await);
    }
    assert!(rig.chat.sends().is_empty());
}

#[tokio::test]
async fn no_client_key_can_continue_anothers_response() {
    let mut rig = idle_rig().await;
    let mut keys = Vec::new();
    for name in ["ana", "ben"] {
        keys.push(rig.run(&["key", "create", name, "--json"]).await.ok().json()["key"].as_str().unwrap().to_owned());
    }
    rig.start().await;
    let [ana, ben] = [0, 1].map(|index| Caller::bare(rig.origin()).header("x-ferrodex-api-key", &keys[index]));
    let first = ask(&ana, "PRIVATE", None).await.ok();
    assert_forgotten(&ask(&ben, "What was that?", Some(&first)).await);
    ask(&ana, "More.", Some(&first)).await.ok();
    rig.stop().await;
    assert!(!rig.traces().contains("PRIVATE"));
}
