//! Compaction on any model, and its result on every other.

use ferrodex_testkit::items::*;
use ferrodex_testkit::{Answer, Frame, Part, Purpose, Reaction, Rig, Route, Transport, Vendor, case};
use serde_json::{Value, json};

use crate::{idle_rig, rig};

fn worked() -> Vec<Value> {
    vec![user("ASKED"), call("c1"), output("c1", "RESULT"), assistant("Done.")]
}

fn triggered(history: &[Value]) -> Vec<Value> {
    [history, &[compaction_trigger()]].concat()
}

/// The one item that Codex keeps.
async fn compacted(rig: &Rig, via: Transport, model: &str, history: &[Value]) -> Value {
    let items = rig.turn_via(via, model, &triggered(history)).await.ok().items();
    assert!(items.len() == 1 && items[0]["type"] == "compaction", "{items:?}");
    replayed(&items).remove(0)
}

async fn compacted_by_route(rig: &Rig, model: &str, history: &[Value]) -> Vec<Value> {
    let body = json!({"model": model, "input": history, "instructions": PROMPT, "tools": tools()});
    let reply = rig.caller().post("/v1/responses/compact", body.to_string()).await;
    assert_eq!((reply.status, &reply.json()["object"]), (200, &json!("response.compaction")), "{}", reply.body);
    reply.items()
}

async fn assert_every_model_reads(rig: &Rig, history: &[Value], words: &str) {
    for route in Route::ALL {
        rig.turn(route.model(), &[history, &[user("Go on.")]].concat()).await.ok();
        let sent = rig.upstream(route).last();
        assert!(sent.prose().contains(words) && sent.blobs().is_empty(), "{route:?} got {}", sent.raw);
        rig.upstream(route).assert_refused_nothing();
    }
}

#[tokio::test]
async fn routed_summary_is_readable_by_every_model() {
    let rig = rig().await;
    let summary = "The \"summary\"\nis é.";
    for route in Route::ROUTED {
        for via in Transport::ALL {
            case((route, via));
            rig.upstream(route).script([Part::think("Hm."), Part::text(summary)]);
            let item = compacted(&rig, via, route.model(), &worked()).await;
            assert!(rig.upstream(route).last().holds("RESULT"));
            assert_every_model_reads(&rig, &[item], summary).await;
        }
        case((route, "/compact"));
        rig.upstream(route).script([Part::text(summary)]);
        let kept = compacted_by_route(&rig, route.model(), &worked()).await;
        assert_eq!((&kept[0], kept.len()), (&user("ASKED"), 2));
        assert_every_model_reads(&rig, &kept, summary).await;
    }
}

#[tokio::test]
async fn native_compaction_is_the_backends_own_and_outlives_routed_ones() {
    let rig = rig().await;
    let by_trigger = compaction(&rig.native.mint(Rig::ACCOUNT));
    rig.native.script([Part::Verbatim(by_trigger.clone())]);
    assert_eq!(compacted(&rig, Transport::Ws, NATIVE, &worked()).await, by_trigger);
    assert_eq!(rig.native.sends()[0].items("compaction_trigger").len(), 1);
    let by_route = compacted_by_route(&rig, NATIVE, &[user("ASKED"), agent_message(&forged())]).await.remove(1);
    assert_eq!(rig.native.requests(Purpose::Compact).len(), 2);
    for native in [by_trigger, by_route] {
        let (blob, mut history) = (native["encrypted_content"].as_str().unwrap(), vec![native.clone()]);
        for route in Route::ROUTED {
            history = vec![compacted(&rig, Transport::Sse, route.model(), &history).await];
            assert!(!rig.upstream(route).last().holds(blob));
        }
        for history in [compacted_by_route(&rig, "chat/m", &history).await, history] {
            rig.turn(NATIVE, &history).await.ok();
            assert_eq!(rig.native.last().blobs(), [blob]);
        }
    }
}

#[tokio::test]
async fn compact_route_keeps_the_query_of_the_base_url() {
    let mut rig = idle_rig().await;
    let azure = rig.add_provider("az", Vendor::OpenAi, "gpt-5").await;
    let url = format!("{}?api-version=preview", azure.base_url());
    rig.config["providers"]["az"] = with(azure.provider("k", "gpt-5"), json!({"adapter": "azure", "baseUrl": url}));
    rig.start().await;
    compacted_by_route(&rig, "az/gpt-5", &worked()).await;
    assert_eq!(azure.requests(Purpose::Compact)[0].path, "/v1/responses/compact?api-version=preview");
}

#[tokio::test]
async fn third_partys_compaction_is_tried_on_a_responses_server_and_noted_elsewhere() {
    let mut rig = idle_rig().await;
    let history = [user("BEFORE"), compaction("their-own-blob"), user("AFTER")];
    rig.config["providers"]["gateway"]["modelAdapters"] = json!({"over-chat": "openai-chat"});
    rig.start().await;
    rig.gateway.set(|settings| settings.strict = false);
    rig.turn("gateway/m", &history).await.ok();
    assert_eq!(rig.gateway.last().body["input"][1], history[1]);
    rig.turn("chat/m", &history).await.ok();
    assert!(rig.chat.last().holds("earlier context is missing") && !rig.chat.last().holds("their-own-blob"));
    // The stand-in has no such route, so only what it was sent counts.
    rig.turn("gateway/over-chat", &history).await;
    assert!(rig.gateway.requests(Purpose::Other)[0].holds("earlier context is missing"));

    rig.gateway.set(|settings| settings.strict = true);
    for _ in 0..2 {
        rig.turn("gateway/m", &[user("BEFORE"), compaction("another-blob"), user("AFTER")]).await.ok();
        assert!(rig.gateway.last().holds("earlier context is missing"));
    }
    assert_eq!(rig.gateway.refusals().len(), 1);
}

#[tokio::test]
async fn summary_that_is_empty_or_cut_off_never_replaces_the_history() {
    let rig = rig().await;
    let answers: [Answer; 6] = [
        Answer::Parts(Vec::new()),
        Answer::text(" \n"),
        [Part::think("Only thought.")].into(),
        [Part::text("Half"), Part::Capped].into(),
        [Part::text("Half"), Part::Filtered].into(),
        [Part::text("Half"), Part::Frame(Frame::Cut)].into(),
    ];
    for answer in answers {
        for route in Route::ROUTED {
            case((&answer, route));
            rig.upstream(route).always(answer.clone());
            assert!(rig.turn(route.model(), &triggered(&worked())).await.failed().items().is_empty());
            let body = json!({"model": route.model(), "input": worked()}).to_string();
            assert!(rig.caller().post("/v1/responses/compact", body).await.status >= 400);
        }
    }
}

#[tokio::test]
async fn model_that_goes_on_working_is_asked_again_without_its_tools() {
    let rig = rig().await;
    for route in Route::ROUTED {
        case(route);
        let upstream = rig.upstream(route);
        upstream.script([Part::text("Let me check."), Part::call("exec_command", json!({"cmd": "ls"}))]);
        upstream.script([Part::text("The real summary.")]);
        let item = compacted(&rig, Transport::Sse, route.model(), &worked()).await;
        let sent = upstream.last();
        assert!(sent.body["tools"].is_null() && sent.holds("ASKED") && sent.holds("RESULT"));
        assert_every_model_reads(&rig, &[item], "The real summary.").await;
    }
}

#[tokio::test]
async fn history_that_does_not_fit_is_summarized_in_pieces() {
    let rig = rig().await;
    let mut history = vec![user("FIRST")];
    for round in 0..40 {
        history.extend([call(&format!("c{round}")), output(&format!("c{round}"), "é long line\n".repeat(400))]);
    }
    history.push(user("LAST"));
    for (route, status) in Route::ROUTED.into_iter().zip([400, 413, 400, 413]) {
        case(route);
        let (upstream, overflow) = (rig.upstream(route), Answer::error(status, "prompt is too long"));
        upstream.answer_with(move |sent| if sent.raw.len() > 20_000 { overflow.clone() } else { Answer::text("Sum.") });
        compacted(&rig, Transport::Sse, route.model(), &history).await;
        let accepted: Vec<_> = upstream.sends().into_iter().filter(|sent| sent.raw.len() <= 20_000).collect();
        let lines: usize = accepted.iter().map(|sent| sent.body.to_string().matches('é').count()).sum();
        assert_eq!(lines, 40 * 400);
        assert!(accepted[0].holds("FIRST") && upstream.last().holds("LAST"));
        assert!(accepted[1..].iter().all(|sent| sent.holds("Sum.")));
        upstream.assert_refused_nothing();
        upstream.take_sends();
        upstream.always(Answer::error(status, "prompt is too long"));
        assert_eq!(rig.turn(route.model(), &triggered(&history)).await.failed().reaction(), Reaction::Compacts);
        assert_eq!(upstream.sends().len(), 6);
    }
}

#[tokio::test]
async fn envelopes_of_opencodex_are_opened_and_damaged_ones_are_reported() {
    let rig = rig().await;
    // "Old summary." and {"txt":"hm"}.
    let history = [compaction("ocx1:T2xkIHN1bW1hcnku"), reasoning("ocxr1:eyJ0eHQiOiJobSJ9"), assistant("Hm.")];
    assert_every_model_reads(&rig, &history, "Old summary.").await;
    for damaged in ["fdx1:", "fdx1:!!!", "fdx1:e30=", "ocx1:!!!"] {
        case(damaged);
        assert_every_model_reads(&rig, &[compaction(damaged)], "earlier context is missing").await;
    }
}
