//! What a page says is true, and plain.

use ferrodex_testkit::{Part, case};

use super::*;

wide_and_narrow!(
    a_request_is_explained_in_the_sentences_of_the_command,
    a_repair_is_explained_and_is_not_held_against_the_provider
);

async fn a_request_is_explained_in_the_sentences_of_the_command(width: u64) {
    let rig = rig_with(|config| config["combos"]["main"] = combo_of_chat_and_backup()).await;
    rig.chat.script(Answer::error(429, "Slow <b>down</b>.").header("retry-after", "3600"));
    turn_in(&rig, "moved", "combo/main").await;
    turn_in(&rig, "skipped", "combo/main").await;
    rig.backup.script([Part::text("Half"), Part::Capped]);
    turn_in(&rig, "cut", "backup/m").await;
    let Some(browser) = browse(&rig, width, "/").await else { return };
    for (seq, thread, words) in
        [(1, "moved", "Slow <b>down</b>."), (2, "skipped", "chat/m was skipped"), (3, "cut", "output limit")]
    {
        case(thread);
        visit(&browser, &rig, &format!("/requests/{seq}")).await;
        assert!(!browser.sees(words).await.contains("Sent as asked"));
        let told = rig.run(&["why", thread, "--json"]).await.ok().json();
        let sentences: Vec<String> = serde_json::from_value(told["sentences"].clone()).unwrap();
        let sentences: Vec<String> = sentences.iter().map(|sentence| sentence.replace('`', "")).collect();
        let shown =
            browser.evaluate("[...document.querySelectorAll('#explanation p')].map((p) => p.textContent)").await;
        assert_eq!(shown, json!(sentences));
        let command = browser.evaluate("document.querySelector('#explanation .foot code')?.textContent ?? null").await;
        assert_eq!(command, told["command"]);
    }
}

async fn a_repair_is_explained_and_is_not_held_against_the_provider(width: u64) {
    let rig = rig().await;
    let child = rig.caller().thread("child").header("x-codex-parent-thread-id", "parent");
    child.header("x-claude-code-agent-id", "explorer").turn(Transport::Sse, NATIVE, &[user("Go.")]).await.ok();
    let history = [user("Begin."), agent_message(&forged()), user("Go on.")];
    rig.caller().thread("parent").turn(Transport::Sse, NATIVE, &history).await.ok();

    let Some(browser) = browse(&rig, width, "/").await else { return };
    browser.sees("3 sends in 24 h").await;
    assert_eq!(browser.text_of("#status-openai .pill").await, "Working");
    visit(&browser, &rig, "/threads/one?id=parent").await;
    let page = browser.sees("message from another agent, probably explorer").await;
    assert!(
        page.contains("ask the sender to repeat it") && !page.contains("suspect") && !page.contains("Custody"),
        "{page}"
    );
}

#[tokio::test]
async fn a_failed_request_shows_no_status_that_was_not_sent_and_a_long_message_whole_or_marked() {
    let rig = rig().await;
    rig.chat.script(Answer::error(401, &format!("{}THE END", "Wrong key. ".repeat(40))));
    rig.chat.script(Answer::error(401, &"Wrong key. ".repeat(150)));
    turn_in(&rig, "t", "chat/m").await;
    turn_in(&rig, "t", "chat/m").await;
    let Some(browser) = browse(&rig, WIDE, "/requests/1").await else { return };
    browser.sees("Failed after 1 send").await;
    assert!(!browser.text_of(".head").await.contains("403"));
    assert_eq!(browser.text_of(".timeline > li:last-child b").await, "The client received: not authorised");
    let message = browser.text_of(".timeline blockquote").await;
    assert!(message.ends_with("THE END"), "{message}");
    visit(&browser, &rig, "/requests/2").await;
    assert!(browser.text_of(".timeline blockquote").await.ends_with("… (cut)"));
}

#[tokio::test]
async fn a_mistyped_address_gets_a_page_in_words_and_a_requests_id_opens_it() {
    let mut rig = rig().await;
    turn_in(&rig, "t", "chat/m").await;
    let id = rig.logs().await[0]["id"].as_str().unwrap().to_owned();
    rig.start().await;
    let Some(browser) = browse(&rig, WIDE, "/").await else { return };
    for (path, title) in [
        ("/requests/abc", "Not found"),
        ("/requests/req_none", "Not found"),
        ("/requests?before=x", "This address leads nowhere"),
        ("/threads?skip=-1", "This address leads nowhere"),
        ("/threads/one", "This address leads nowhere"),
        (&format!("/requests/{id}"), "chat/m"),
    ] {
        case(path);
        visit(&browser, &rig, path).await;
        assert_eq!(browser.text_of("main h1").await, title);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn the_commands_that_the_overview_names_wire_a_client_under_serve() {
    let mut rig = rig().await;
    let Some(browser) = browse(&rig, WIDE, "/").await else { return };
    let page = browser.sees("Codex is not wired; run ferrodex stop and then ferrodex start").await;
    assert!(page.contains("Claude Code is not wired"), "{page}");
    let stop = rig.command(&["stop"]).output();
    assert!(tokio::join!(stop, rig.ended()).0.unwrap().status.success());
    rig.start_as(&["start"]).await;
    visit(&browser, &rig, "/").await;
    let page = browser.sees("Codex is wired to ferrodex").await;
    assert!(!page.contains("ferrodex stop and then ferrodex start"), "{page}");
    rig.stop().await;
}
