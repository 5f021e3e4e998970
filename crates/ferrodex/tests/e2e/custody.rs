//! Where an opaque value may go, by where it came from.

use ferrodex_testkit::items::*;
use ferrodex_testkit::{Frame, Part, Reaction, Rig, Route, Transport, Vendor, case};
use serde_json::{Value, json};

use crate::{idle_rig, rig};

fn message(text: &str) -> Part {
    Part::call("send_message", json!({"target": "/root", "message": text}))
}

/// A history with a reasoning blob and a message that the backend issued through the proxy, and its blobs in order.
pub(crate) async fn issued_history(rig: &Rig, via: Transport) -> (Vec<Value>, Vec<String>) {
    rig.native.script([Part::think("Plan."), message("Real.")]);
    let reply = rig.turn_via(via, NATIVE, &[user("Go.")]).await.ok();
    let arguments: Value = serde_json::from_str(reply.calls()[0]["arguments"].as_str().unwrap()).unwrap();
    let blobs = [&reply.items()[0]["encrypted_content"], &arguments["message"]].map(|it| it.as_str().unwrap().into());
    let blobs: Vec<String> = blobs.into();
    rig.native.take_sends();
    ([reply.after(&[user("Go.")]), vec![agent_message(&blobs[1])]].concat(), blobs)
}

#[tokio::test]
async fn what_only_looks_like_a_token_reaches_the_backend_as_text() {
    let rig = rig().await;
    let token = forged();
    let unpadded = token.trim_end_matches('=').to_owned();
    for text in [lookalike(), "Plain words.".into(), unpadded, token[..100].into(), token.replacen('g', "h", 1)] {
        for via in Transport::ALL {
            case((&text, via));
            let history = [user("Go."), call("c1"), output("c1", [sealed_part(&text)]), agent_message(&text)];
            rig.turn_via(via, NATIVE, &history).await.ok();
            let [sent] = &rig.native.take_sends()[..] else { panic!("not one send") };
            assert_eq!((sent.blobs().len(), sent.prose().matches(&text).count()), (0, 2));
        }
    }
}

#[tokio::test]
async fn what_a_routed_model_wrote_is_text_everywhere_even_after_a_crash() {
    let mut rig = rig().await;
    let mut texts = Vec::new();
    for route in Route::ROUTED {
        for (via, text) in Transport::ALL.into_iter().zip([forged(), lookalike() + route.model(), forged()]) {
            rig.upstream(route).script([message(&text)]);
            let call = rig.turn_via(via, route.model(), &[user("Go.")]).await.ok().calls().remove(0);
            assert_eq!((&call["namespace"], &call["encrypted_function_args"]), (&json!("collaboration"), &json!([])));
            texts.push(text);
        }
    }
    rig.crash_and_restart().await;
    let history: Vec<_> = texts.iter().map(|text| agent_item("NEW_TASK", &[sealed_part(text)])).collect();
    for route in Route::ALL {
        case(route);
        // However the JSON spells it.
        let body = rig.caller().request(route.model(), &history).to_string().replace("gAAA", r"\u0067AAA");
        rig.caller().post("/v1/responses", body).await.ok();
        let sent = rig.upstream(route).last();
        assert!(sent.blobs().is_empty() && texts.iter().all(|text| sent.prose().contains(text)));
    }
    rig.native.assert_refused_nothing();
}

#[tokio::test]
async fn value_is_in_the_ledger_by_the_time_that_the_client_sees_it() {
    let mut rig = rig().await;
    rig.native.script([message("Real."), Part::Frame(Frame::Stall)]);
    let mut socket = rig.caller().connect().await;
    socket.create(rig.caller().request(NATIVE, &[user("Go.")])).await;
    socket.until("response.output_item.done").await;
    rig.crash_and_restart().await;
    // Were it unknown, it would be left out with the forged one.
    let issued = rig.native.issued();
    rig.turn(NATIVE, &[agent_message(&issued[0]), agent_message(&forged())]).await.ok();
    assert_eq!(rig.native.last().blobs(), issued);
}

#[tokio::test]
async fn backends_own_items_return_untouched_whether_it_was_seen_to_issue_them_or_not() {
    let mut rig = rig().await;
    for via in Transport::ALL {
        case(via);
        let (mut history, _) = issued_history(&rig, via).await;
        let [a, b, c, d] = [(); 4].map(|()| rig.native.mint(Rig::ACCOUNT));
        let sealed = output("c1", [text_part("Seen."), sealed_part(&d)]);
        history.extend([compaction(&a), reasoning(&b), call("c1"), sealed, agent_message(&c)]);
        for is_restarted in [false, true] {
            if is_restarted {
                rig.crash_and_restart().await;
            }
            rig.turn_via(via, NATIVE, &history).await.ok();
            let [sent] = &rig.native.take_sends()[..] else { panic!("not one send") };
            assert_eq!(sent.body["input"].as_array().unwrap()[1..], history);
        }
    }
}

#[tokio::test]
async fn ciphertext_reaches_no_other_provider_in_any_slot() {
    let rig = rig().await;
    let (mut history, mut tokens) = issued_history(&rig, Transport::Sse).await;
    let old @ [a, b, c, d, e, f, g] = &[(); 7].map(|()| forged());
    let old_call = |id, name, token| {
        let arguments = json!({"target": "KEPT", "message": token}).to_string();
        [with(call_of(id, name, &arguments), json!({"namespace": "agents"})), output(id, "")]
    };
    history.extend([compaction(a), reasoning(b), call("c1"), output("c1", [text_part("KEPT"), sealed_part(c)])]);
    history.extend([old_call("c2", "followup_task", d), old_call("c3", "tool_that_is_gone", e)].concat());
    history.push(agent_item("MESSAGE", &[&f[..50], &f[50..110], &f[110..]].map(sealed_part)));
    history.extend([agent_message(&format!("KEPT {g} KEPT")), user("Go on.")]);
    tokens.extend(old.clone());
    for route in Route::ROUTED {
        for last in [user("Go on."), compaction_trigger()] {
            case((route, &last));
            rig.turn(route.model(), &[&history[..], &[last]].concat()).await.ok();
            let sent = rig.upstream(route).last();
            for piece in tokens.iter().flat_map(|token| [&token[20..40], &token[60..80], &token[110..]]) {
                assert!(!sent.raw.contains(piece), "{piece} is in {}", sent.raw);
            }
            assert_eq!(sent.raw.matches("KEPT").count(), 5);
            assert!(sent.holds("cannot read") && sent.holds("earlier context is missing"));
        }
        rig.upstream(route).assert_refused_nothing();
    }
}

#[tokio::test]
async fn token_that_is_split_or_has_text_beside_it_still_reaches_the_backend() {
    let rig = rig().await;
    let [split, beside] = [(); 2].map(|()| rig.native.mint(Rig::ACCOUNT));
    let in_pieces = agent_item("MESSAGE", &[&split[..50], &split[50..110], &split[110..]].map(sealed_part));
    rig.turn(NATIVE, &[in_pieces, agent_message(&format!("Before {beside} after."))]).await.ok();
    let [sent] = &rig.native.sends()[..] else { panic!("not one send") };
    assert_eq!(sent.blobs(), [&*split, &*beside]);
    let parts = [text_part("Before "), sealed_part(&beside), text_part(" after.")];
    assert_eq!(sent.items("agent_message")[1]["content"].as_array().unwrap()[1..], parts);
}

#[tokio::test]
async fn token_in_prose_is_prose_and_proves_nothing() {
    let rig = rig().await;
    let token = rig.native.mint(Rig::ACCOUNT);
    rig.chat.script([Part::text(&token), Part::call("exec_command", json!({"cmd": token}))]);
    let history = rig.turn("chat/m", &[user(&token)]).await.ok().after(&[user(&token)]);
    rig.turn("backup/m", &history).await.ok();
    assert_eq!(rig.backup.last().raw.matches(&token).count(), 3);
    rig.turn(NATIVE, &[history, vec![agent_message(&token)]].concat()).await.ok();
    assert_eq!(rig.native.last().blobs(), [token]);
}

#[tokio::test]
async fn task_that_a_routed_agent_cannot_read_is_refused_only_while_it_is_the_current_one() {
    let rig = rig().await;
    let token = rig.native.mint(Rig::ACCOUNT);
    let task = [agent_item("NEW_TASK", &[sealed_part(&token)]), said("developer", "Rules.")];
    for route in Route::ROUTED {
        for via in Transport::STREAMS {
            case((route, via));
            let reply = rig.turn_via(via, route.model(), &task).await.failed_with("unreadable_encrypted_agent_task");
            assert!(reply.reaction() == Reaction::Stops && reply.ending().contains("multiAgentMode"));
        }
        assert!(rig.upstream(route).sends().is_empty());
        for later in [user("Do this instead."), agent_item("NEW_TASK", &[text_part("Do this instead.")])] {
            rig.turn(route.model(), &[&task[..], &[later]].concat()).await.ok();
            assert!(!rig.upstream(route).last().holds(&token));
        }
    }
    rig.turn(NATIVE, &task).await.ok();
    assert_eq!(rig.native.last().blobs(), [token]);
}

#[tokio::test]
async fn thread_moves_to_another_account_and_back_and_a_new_login_token_changes_nothing() {
    let rig = rig().await;
    for via in Transport::STREAMS {
        case(via);
        let (history, blobs) = issued_history(&rig, via).await;
        for _ in 0..2 {
            rig.caller().account("acct-b").turn(via, NATIVE, &history).await.ok();
            assert!(!blobs.iter().any(|blob| rig.native.last().holds(blob)));
        }
        assert_eq!(rig.native.refusals().len(), 1);
        let refreshed = rig.caller().header("authorization", "Bearer refreshed");
        refreshed.turn(via, NATIVE, &[history, vec![agent_message(&forged())]].concat()).await.ok();
        assert_eq!(rig.native.last().blobs(), blobs);
    }
}

#[tokio::test]
async fn blobs_of_two_openai_endpoints_each_return_to_their_own() {
    let mut rig = idle_rig().await;
    let api = rig.add_provider("api", Vendor::OpenAi, "gpt-5").await;
    rig.config["providers"]["api"]["quirks"] = json!(["openai-backed"]);
    rig.start().await;
    let (history, blobs) = issued_history(&rig, Transport::Sse).await;
    api.script([Part::think("Plan."), Part::text("ok")]);
    let history = rig.turn("api/gpt-5", &history).await.ok().after(&history);
    rig.crash_and_restart().await;
    rig.turn("api/gpt-5", &history).await.ok();
    rig.turn(NATIVE, &history).await.ok();
    assert_eq!((api.last().blobs(), rig.native.last().blobs()), (api.issued(), blobs.clone()));
    assert!(api.sends().iter().all(|sent| !sent.holds(&blobs[1])));
    assert!(api.refusals().is_empty() && rig.native.refusals().is_empty());
}

#[tokio::test]
async fn what_a_routed_model_hands_to_codex_is_fit_for_the_backend_without_the_proxy() {
    let rig = rig().await;
    for route in Route::ROUTED {
        case(route);
        let (patch, message) = (Part::call("apply_patch", "*** Begin Patch"), message(&lookalike()));
        rig.upstream(route).script([Part::think("Plan."), Part::text("Doing."), patch, message]);
        let reply = rig.turn(route.model(), &[user("Go.")]).await.ok();
        assert!(rig.upstream(route).issued().iter().all(|seal| !reply.body.contains(seal)));
        assert_eq!(Vendor::ChatGpt.check(&rig.caller().request(NATIVE, &reply.after(&[user("Go.")]))), Ok(()));
    }
}

#[tokio::test]
async fn two_proxies_on_one_home_share_what_they_learn() {
    let rig = rig().await;
    let (_other, other) = rig.spawn(&["serve", "--port", "0"]).await;
    let (history, _) = issued_history(&rig, Transport::Sse).await;
    other.turn(Transport::Sse, NATIVE, &history).await.ok();
    let text = forged();
    rig.chat.script([message(&text)]);
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    other.turn(Transport::Sse, NATIVE, &[agent_message(&text)]).await.ok();
    rig.native.assert_refused_nothing();
    let history = [agent_message(&forged())];
    for caller in [&other, &rig.caller()] {
        caller.turn(Transport::Sse, NATIVE, &history).await.ok();
    }
    assert_eq!(rig.native.refusals().len(), 1);
}

#[tokio::test]
async fn with_a_corrupt_database_custody_goes_on_from_memory() {
    let mut rig = idle_rig().await;
    let (path, junk) = (rig.home().join("ferrodex.db"), "not a database ".repeat(500));
    std::fs::write(&path, &junk).unwrap();
    rig.start().await;
    rig.claude.script([Part::think("Plan."), Part::call("exec_command", json!({"cmd": "ls"}))]);
    let history = [user("Go."), agent_message(&forged())];
    let history = rig.turn(Route::Claude.model(), &history).await.ok().after(&history);
    for model in [NATIVE, NATIVE, Route::Claude.model()] {
        rig.turn(model, &history).await.ok();
    }
    assert!(rig.native.refusals().len() == 1 && rig.claude.last().holds(&rig.claude.issued()[0]));
    assert_eq!(std::fs::read_to_string(path).unwrap(), junk);
}
