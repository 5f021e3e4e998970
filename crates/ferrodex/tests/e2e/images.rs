//! Images are fitted to each vendor's limits before they can fail a thread.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferrodex_testkit::items::*;
use ferrodex_testkit::{Answer, Caller, Route, Sent, strings};
use image::{GrayImage, ImageFormat, Luma};
use serde_json::{Value, json};

use crate::{idle_rig, rig};

/// An image whose shade tells it apart.
pub(crate) fn picture(width: u32, height: u32, shade: u8) -> Vec<u8> {
    let mut file = Vec::new();
    GrayImage::from_pixel(width, height, Luma([shade]))
        .write_to(&mut Cursor::new(&mut file), ImageFormat::Png)
        .unwrap();
    file
}

fn showing(media_type: &str, file: &[u8]) -> Value {
    shown([text_part("Look."), image_part(&format!("data:{media_type};base64,{}", STANDARD.encode(file)))])
}

/// The format, the width and the shade of each image in a request.
fn images_in(sent: &Sent) -> Vec<(ImageFormat, u32, u8)> {
    let files = strings(&sent.body).into_iter().filter_map(|(_, text)| STANDARD.decode(text.rsplit(',').next()?).ok());
    let describe = |file: Vec<u8>| {
        let image = image::load_from_memory(&file).ok()?.into_luma8();
        Some((image::guess_format(&file).ok()?, image.width(), image[(0, 0)][0]))
    };
    files.filter_map(describe).collect()
}

fn shades(sent: &Sent) -> Vec<u8> {
    images_in(sent).into_iter().map(|(_, _, shade)| shade).collect()
}

fn numbered_pictures(count: u8, width: u32) -> Vec<Value> {
    (0..count).map(|shade| showing("image/png", &picture(width, 2, shade))).collect()
}

#[tokio::test]
async fn over_a_vendors_count_the_oldest_become_notes() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["groq"] =
        json!({"baseUrl": rig.chat.base_url(), "apiKey": "sk-test", "models": ["m"], "liveModels": false});
    rig.start().await;
    rig.turn("groq/m", &numbered_pictures(7, 2)).await.ok();
    assert_eq!(shades(&rig.chat.last()), [2, 3, 4, 5, 6]);
    assert_eq!(rig.chat.last().raw.matches("limits on images").count(), 2);

    // With a high cap, many go at once, so that the next turns have the same prefix.
    for count in [101, 102] {
        rig.turn(Route::Claude.model(), &numbered_pictures(count, 2)).await.ok();
        assert_eq!(shades(&rig.claude.last()), Vec::from_iter(25..count));
    }
}

#[tokio::test]
async fn a_cap_that_only_the_error_states_is_kept_to_with_the_newest_images() {
    let rig = rig().await;
    let refusal = Answer::error(400, "Maximum 3 images par requête.");
    rig.chat.answer_with(move |sent| if images_in(sent).len() > 3 { refusal.clone() } else { Answer::text("ok") });
    for (count, newest) in [(4, [1, 2, 3]), (5, [2, 3, 4])] {
        rig.turn("chat/m", &numbered_pictures(count, 2)).await.ok();
        assert_eq!(shades(&rig.chat.last()), newest);
    }
    assert_eq!(rig.chat.sends().len(), 3);
}

#[tokio::test]
async fn an_image_with_too_many_pixels_is_scaled_down_the_same_way_each_time() {
    let mut rig = rig().await;
    let history = [showing("image/png", &picture(9000, 9, 7))];
    rig.turn(Route::Claude.model(), &history).await.ok();
    assert_eq!(images_in(&rig.claude.last()), [(ImageFormat::Png, 8000, 7)]);
    rig.crash_and_restart().await;
    rig.turn(Route::Claude.model(), &history).await.ok();
    assert_eq!(rig.claude.sends()[0].raw, rig.claude.last().raw);

    for (count, width) in [(20, 2048), (21, 2000)] {
        rig.turn(Route::Claude.model(), &numbered_pictures(count, 2048)).await.ok();
        assert!(images_in(&rig.claude.last()).iter().all(|image| image.1 == width));
    }
}

#[tokio::test]
async fn a_spliced_request_has_its_images_fitted_too() {
    let rig = rig().await;
    let source = json!({"type": "base64", "media_type": "image/jpeg", "data": STANDARD.encode(picture(9000, 9, 7))});
    let message = json!({"role": "user", "content": [{"type": "image", "source": source}]});
    let body = json!({"model": Route::Claude.model(), "max_tokens": 100, "messages": [message]});
    assert_eq!(Caller::bare(rig.origin()).post("/v1/messages", body.to_string()).await.status, 200);
    assert_eq!(images_in(&rig.claude.last()), [(ImageFormat::Png, 8000, 7)]);
    assert!(rig.claude.last().holds("image/png"));
}

#[tokio::test]
async fn an_image_with_too_many_bytes_or_of_a_refused_type_is_converted() {
    let rig = rig().await;
    let padded = [picture(4, 4, 7), vec![0; 4 << 20]].concat();
    rig.turn(Route::Claude.model(), &[showing("image/png", &padded)]).await.ok();
    assert!(rig.claude.last().raw.len() < 1 << 20 && shades(&rig.claude.last()) == [7]);

    let mut gif = Vec::new();
    image::load_from_memory(&picture(4, 4, 0))
        .unwrap()
        .into_rgba8()
        .write_to(&mut Cursor::new(&mut gif), ImageFormat::Gif)
        .unwrap();
    rig.turn(Route::Gemini.model(), &[showing("image/gif", &gif)]).await.ok();
    assert_eq!(images_in(&rig.gemini.last()), [(ImageFormat::Png, 4, 0)]);
}

#[tokio::test]
async fn an_image_that_would_take_too_much_memory_to_decode_becomes_a_note() {
    let rig = rig().await;
    // A GIF's header states its size, with no checksum.
    let mut gif = Vec::new();
    image::load_from_memory(&picture(1, 1, 0))
        .unwrap()
        .into_rgba8()
        .write_to(&mut Cursor::new(&mut gif), ImageFormat::Gif)
        .unwrap();
    gif[6..10].fill(0xff);
    rig.turn(Route::Claude.model(), &[showing("image/gif", &gif)]).await.ok();
    assert!(rig.claude.last().holds("limits on images") && rig.claude.last().holds("Look."));
}
