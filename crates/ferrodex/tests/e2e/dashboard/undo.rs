//! What the proxy has decided by itself is shown, and can be undone.

use ferrodex_testkit::items::{call, output};
use ferrodex_testkit::{Reaction, Sent};

use super::*;

wide_and_narrow!(what_was_learned_is_listed_and_forgotten, a_waiting_turn_is_listed_and_stopped);

async fn what_was_learned_is_listed_and_forgotten(width: u64) {
    let rig = rig_with(|config| config["combos"]["main"] = combo_of_chat_and_backup()).await;
    let refuse = |word: &'static str, message: &'static str| {
        move |sent: &Sent| if sent.raw.contains(word) { Answer::error(400, message) } else { Answer::text("ok") }
    };
    rig.backup.answer_with(refuse("stream_options", "ismeretlen mező: stream_options"));
    rig.claude.answer_with(refuse("UNWANTED", "E17"));
    rig.chat.script(Answer::error(429, "Slow down.").header("retry-after", "3600"));
    turn_in(&rig, "moved", "combo/main").await;
    let (marked, rescued) = (rig.caller().thread("marked"), rig.caller().thread("rescued"));
    let with_forged = [user("Begin."), agent_message(&forged()), user("Go on.")];
    let with_unwanted = [user("Go."), call("c1"), output("c1", "UNWANTED")];
    marked.turn(Transport::Sse, NATIVE, &with_forged).await.ok();
    rescued.turn(Transport::Sse, "claude/claude-sonnet-4-5", &with_unwanted).await.ok();

    let Some(browser) = browse(&rig, width, "/learned").await else { return };
    for words in
        ["rate limited (429), back in", "the field stream_options is left out", "refused 1 message part", "E17"]
    {
        browser.sees(words).await;
    }
    browser.click("#cooldowns button").await;
    is_told(&browser, "Ended 1 cooldown.").await;
    browser.click("#quirks button").await;
    is_told(&browser, "Forgot 1 quirk.").await;
    browser.click("#refusals [data-key=rescued] button").await;
    is_told(&browser, "Lifted").await;
    browser.counts("#cooldowns button, #quirks button, #refusals button", 1).await;
    browser.click("#refusals a").await;
    browser.sees("Try it all again in marked").await;
    browser.click("#events button").await;
    is_told(&browser, "Lifted 1 mark.").await;
    visit(&browser, &rig, "/threads/one?id=moved").await;
    browser.click("#reset button").await;
    is_told(&browser, "where a new thread").await;

    for upstream in [&rig.chat, &rig.backup, &rig.claude, &rig.native] {
        upstream.take_sends();
        upstream.always(Answer::text("ok"));
    }
    turn_in(&rig, "moved", "combo/main").await;
    turn_in(&rig, "other", "backup/m").await;
    marked.turn(Transport::Sse, NATIVE, &with_forged).await.ok();
    rescued.turn(Transport::Sse, "claude/claude-sonnet-4-5", &with_unwanted).await.ok();
    assert_eq!(rig.chat.sends().len(), 1);
    assert!(rig.backup.last().raw.contains("stream_options") && rig.claude.last().holds("UNWANTED"));
    assert_eq!(rig.native.sends()[0].blobs().len(), 1);
}

async fn a_waiting_turn_is_listed_and_stopped(width: u64) {
    let rig = rig_with(|config| config["waitForLimitMs"] = 7_200_000.into()).await;
    let Some(browser) = browse(&rig, width, "/").await else { return };
    rig.chat.script(Answer::error(429, "Slow down.").header("retry-after", "3600"));
    let stop = async {
        assert!(browser.text_of("#waiting").await.contains("chat/m"));
        let path = browser.evaluate("document.querySelector('#waiting form').getAttribute('action')").await;
        browser.click("#waiting button").await;
        is_told(&browser, "Stopped the turn.").await;
        path
    };
    let history = [user("Go.")];
    let (reply, path) = tokio::join!(rig.turn("chat/m", &history), stop);
    assert_eq!(reply.failed_with("stopped in the dashboard").reaction(), Reaction::Stops);
    browser.counts("#waiting", 0).await;
    assert_eq!(rig.chat.sends().len(), 1);
    let again = admin(&rig).await.build(reqwest::Method::DELETE, path.as_str().unwrap()).send().await.unwrap();
    assert_eq!(again.status(), 404);
}
