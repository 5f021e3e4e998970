//! A model that takes only text gets another model's description of each image.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferrodex_testkit::items::*;
use ferrodex_testkit::{Answer, ClaudeCode, Codex, Frame, Part, Purpose, Rig, Route, Sent, Transport, case, finish};
use serde_json::{Value, json};

use crate::images::picture;
use crate::rig_with;

fn image(shade: u8) -> Value {
    image_part(&format!("data:image/png;base64,{}", STANDARD.encode(picture(2, 2, shade))))
}

fn has_image(sent: &Sent) -> bool {
    sent.holds("iVBORw0KGgo")
}

/// `chat/m` takes only text, and `backup/m` describes.
async fn rig_with_vision(settings: Value) -> Rig {
    let rig = rig_with(|config| {
        config["providers"]["chat"]["noVisionModels"] = json!(["m"]);
        config["visionSidecar"] = with(json!({"backend": "routed", "model": "backup/m"}), settings);
    });
    let rig = rig.await;
    let mut count = 0;
    rig.backup.answer_with(move |_| {
        count += 1;
        Answer::text(&format!("DESCRIPTION{count}"))
    });
    rig
}

#[tokio::test]
async fn images_are_described_at_once_and_each_only_once_through_a_crash() {
    let mut rig = rig_with_vision(json!({})).await;
    let items = [shown([text_part("PRIVATE"), image(1)]), call("c1"), output("c1", json!([image(2), image(1)]))];
    for text in ["FIRST", "SECOND"] {
        rig.backup.script([Part::Frame(Frame::Hold), Part::text(text)]);
    }
    let release_together = async {
        rig.backup.received(Purpose::Turn, 2).await;
        rig.backup.release();
        rig.backup.release();
    };
    tokio::join!(rig.turn("chat/m", &items), release_together).0.ok();
    let first = rig.chat.last();
    assert!(first.holds("FIRST") && first.holds("SECOND") && !has_image(&first));
    assert_eq!(first.raw.matches("An image was here").count(), 3);

    rig.crash_and_restart().await;
    rig.turn("chat/m", &items).await.ok();
    rig.turn(Route::Claude.model(), &items).await.ok();
    assert!(rig.chat.last().raw == first.raw && has_image(&rig.claude.last()));
    assert!(rig.backup.sends().len() == 2 && rig.backup.sends().iter().all(|sent| !sent.holds("PRIVATE")));
    rig.stop().await;
    assert!(!rig.traces().contains("SECOND"));
}

#[tokio::test]
async fn a_busy_proxy_sends_a_second_describer_only_the_image() {
    let rig = rig_with(|config| {
        let targets =
            [json!({"provider": "backup", "model": "m"}), json!({"provider": "gem", "model": "gemini-3-pro"})];
        config["combos"] = json!({"describers": {"targets": targets}});
        config["providers"]["chat"]["noVisionModels"] = json!(["m"]);
        config["visionSidecar"] = json!({"backend": "routed", "model": "combo/describers"});
    })
    .await;
    rig.gateway.script([Part::Frame(Frame::Hold), Part::text("Done.")]);
    let large = [user(&"word ".repeat(1 << 20))];
    let other_caller = rig.caller().new_thread();
    let other_turn = other_caller.turn(Transport::Sse, "gateway/m", &large);
    let describe = async {
        rig.gateway.received(Purpose::Turn, 1).await;
        rig.backup.script(Answer::error(503, "Overloaded."));
        let body = rig.caller().request("chat/m", &[shown([text_part("PRIVATE"), image(1)])]).to_string();
        let compressed = zstd::encode_all(body.as_bytes(), 1).unwrap();
        rig.caller().header("content-encoding", "zstd").post("/v1/responses", compressed).await.ok();
        rig.gateway.release();
    };
    tokio::join!(other_turn, describe).0.ok();
    let sent = rig.gemini.last();
    assert!(has_image(&sent) && !sent.holds("PRIVATE"));
}

#[tokio::test]
async fn a_failure_is_a_note_and_is_tried_again_but_not_in_every_turn() {
    let rig = rig_with_vision(json!({"timeoutMs": 300})).await;
    rig.backup.script(Answer::Silence);
    for words in ["no description of it could be made", "DESCRIPTION1"] {
        rig.turn("chat/m", &[shown([image(1)])]).await.ok();
        assert!(rig.chat.last().holds(words));
    }
    // A describer that refuses the image must not be asked to describe a note in its place.
    rig.backup.take_sends();
    rig.backup.always(Answer::error(400, "Could not process image."));
    for _ in 0..4 {
        rig.turn("chat/m", &[shown([image(2)])]).await.ok();
    }
    assert!(rig.backup.sends().len() == 2 && rig.backup.sends().iter().all(has_image));
}

#[tokio::test]
async fn over_the_limit_the_newest_are_described_first() {
    let rig = rig_with_vision(json!({"maxDescriptionsPerTurn": 1})).await;
    rig.turn("chat/m", &[shown([image(1), image(2)])]).await.ok();
    let sent = rig.chat.last().raw;
    assert!(sent.find("no description of it").unwrap() < sent.find("DESCRIPTION1").unwrap());
}

#[tokio::test]
async fn a_provider_that_turns_out_to_refuse_images_gets_descriptions_in_every_thread() {
    for words in ["This model does not support image input.", "Entrée non valide."] {
        case(words);
        let rig = rig_with_vision(json!({})).await;
        rig.gateway
            .answer_with(move |sent| if has_image(sent) { Answer::error(400, words) } else { Answer::text("ok") });
        let mut items = Vec::new();
        for shade in 0..3 {
            items.push(shown([text_part("Look."), image(shade)]));
            items = rig.turn("gateway/m", &items).await.ok().after(&items);
            assert!(rig.gateway.last().holds(&format!("DESCRIPTION{}", shade + 1)));
        }
        rig.gateway.take_sends();
        rig.caller().new_thread().turn(ferrodex_testkit::Transport::Sse, "gateway/m", &[shown([image(9)])]).await.ok();
        assert!(rig.gateway.sends().len() == 1 && rig.gateway.last().holds("DESCRIPTION4"));
        assert!(rig.run(&["quirks", "list"]).await.printed().contains("images go as descriptions"));
    }
}

#[tokio::test]
async fn the_real_clients_see_a_picture_on_a_text_only_model() {
    let rig = rig_with_vision(json!({})).await;
    let (Some(codex), Some(claude)) = (Codex::set_up(&rig).await, ClaudeCode::find()) else { return };
    let file = |shade: u8| {
        let path = rig.workspace().join(format!("{shade}.png"));
        fs::write(&path, picture(8, 8, shade)).unwrap();
        path
    };
    rig.chat.script([Part::call("view_image", json!({"path": file(1)}))]);
    codex.exec(&rig, "chat/m", &["Look."]).await.ok();
    assert!(rig.chat.last().holds("DESCRIPTION1") && !has_image(&rig.chat.last()));

    rig.chat.script([Part::call("Read", json!({"file_path": file(2)}))]);
    finish(&mut claude.command(&rig, "chat/m", "Look.")).await.ok();
    assert!(rig.chat.last().holds("DESCRIPTION2") && !has_image(&rig.chat.last()));
}
