//! A page shows the present state, and keeps what the user is doing.

use std::process::Stdio;

use tokio::io::AsyncReadExt;

use super::*;

wide_and_narrow!(the_page_follows_the_commands_and_keeps_half_filled_forms, a_refresh_keeps_focus_and_selection);

async fn the_page_follows_the_commands_and_keeps_half_filled_forms(width: u64) {
    let rig = rig().await;
    let Some(browser) = browse(&rig, width, "/providers").await else { return };
    browser.fill("#add-provider [name=baseUrl]", "http://127.0.0.1:1/typed").await;
    browser.click("[data-presets] [value=deepseek]").await;
    browser.click("[aria-controls=url-chat]").await;
    browser.fill("#url-chat input", &rig.backup.base_url()).await;

    // No name is special.
    rig.run(&["provider", "add", "test", "--base-url", &rig.backup.base_url()]).await.ok();
    browser.counts("#provider-test", 1).await;
    browser.click("[aria-controls=key-test]").await;
    browser.fill("#key-test input", &format!("sk-new{}", Browser::ENTER)).await;
    is_told(&browser, "Saved test.").await;
    assert!(browser.text_of("#status-test").await.contains("key is set"));
    rig.run(&["provider", "remove", "gem"]).await.ok();
    browser.counts("#provider-gem", 0).await;
    rig.run(&["config", "set", "providers.claude.disabled", "true"]).await.ok();
    browser.until("document.querySelector('#provider-claude').innerText.includes('Turn on')").await;
    rig.run(&["config", "set", "providers.chat.models", r#"["m","newer"]"#]).await.ok();
    browser.counts("#models-chat [value=newer]", 1).await;
    assert_eq!(value_of(&browser, "#add-provider [name=baseUrl]").await, "http://127.0.0.1:1/typed");
    assert_eq!(value_of(&browser, "#url-chat input").await, rig.backup.base_url());

    // That edit began before the last command, so it is refused until it is made afresh.
    browser.click("#url-chat .primary").await;
    browser.sees("changed elsewhere").await;
    browser.click("#url-chat [type=reset]").await;
    browser.until("document.querySelector('#url-chat').dataset.version === document.querySelector('#key-chat').dataset.version").await;
    browser.fill("#url-chat input", &rig.backup.base_url()).await;
    // The user's own change to the same provider does not make it stale.
    browser.click("[aria-controls=models-chat]").await;
    browser.click("#models-chat [value=newer]").await;
    browser.click("#models-chat .primary").await;
    is_told(&browser, "Saved chat.").await;
    browser.click("#url-chat .primary").await;
    is_told(&browser, "Saved chat.").await;
    let saved = &saved_config(&rig)["providers"]["chat"];
    assert_eq!((&saved["baseUrl"], &saved["selectedModels"]), (&json!(rig.backup.base_url()), &json!(["newer"])));
}

async fn a_refresh_keeps_focus_and_selection(width: u64) {
    let rig = rig().await;
    for _ in 0..51 {
        turn_in(&rig, "t", "chat/m").await;
    }
    let Some(browser) = browse(&rig, width, "/requests").await else { return };
    browser.counts("#request-51", 1).await;
    browser.evaluate("document.querySelector('#older').focus()").await;
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('#request-40 .name'))").await;
    turn_in(&rig, "t", "backup/m").await;
    browser.counts("#request-52, [name=target] [value='backup/m']", 2).await;
    assert_eq!(
        browser.evaluate("[document.activeElement.id, `${getSelection()}`.trim()]").await,
        json!(["older", "chat/m"])
    );
    browser.click("[name=target] [value='backup/m']").await;
    browser.counts("tbody tr", 1).await;
}

#[tokio::test]
async fn signing_in_from_another_tab_removes_the_notice() {
    let Some(browser) = Browser::start().await else { return };
    let rig = rig().await;
    visit(&browser, &rig, "/providers").await;
    browser.sees("read-only access").await;
    let link = sign_in_link(&rig).await;
    let sign_in = async || {
        browser.open(&link).await;
        browser.sees("Live").await;
    };
    browser.in_another_tab(sign_in).await;
    browser.no_longer_sees("read-only access").await;
}

#[tokio::test]
async fn a_providers_state_goes_with_its_key() {
    let rig = rig().await;
    rig.chat.script(Answer::error(401, "No such key."));
    rig.backup.script(Answer::error(401, "No such key."));
    turn_in(&rig, "t", "chat/m").await;
    turn_in(&rig, "t", "backup/m").await;
    let Some(browser) = browse(&rig, WIDE, "/providers").await else { return };
    let shows = async |name: &str, label: &str| {
        browser.until(&format!("document.querySelector('#status-{name} .pill')?.innerText === '{label}'")).await;
        browser.text_of(&format!("#status-{name}")).await
    };
    assert!(shows("chat", "Failing").await.contains("On cooldown"));
    browser.click("[aria-controls=key-chat]").await;
    browser.fill("#key-chat input", &format!("sk-new{}", Browser::ENTER)).await;
    assert!(!shows("chat", "Not used yet").await.contains("cooldown"));
    turn_in(&rig, "t", "chat/m").await;
    assert!(!shows("chat", "Working").await.contains("cooldown"));

    assert!(shows("backup", "Failing").await.contains("On cooldown"));
    rig.run(&["provider", "remove", "backup"]).await.ok();
    browser.counts("#provider-backup", 0).await;
    rig.run(&["provider", "add", "backup", "--base-url", &rig.backup.base_url()]).await.ok();
    assert!(!shows("backup", "Not used yet").await.contains("No such key"));
}

#[tokio::test]
async fn the_models_of_a_provider_that_was_down_appear_once_it_is_back() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["chat"] = json!({"baseUrl": rig.chat.base_url(), "apiKey": "sk-test-chat"});
    rig.chat.set(|settings| settings.models = [Answer::error(503, "Down for now.")].into());
    rig.start().await;
    let Some(browser) = browse(&rig, WIDE, "/providers").await else { return };
    browser.click("[aria-controls=models-chat]").await;
    browser.sees("has listed no models").await;
    browser.click("#provider-chat [action$=test] button").await;
    is_told(&browser, "Down for now.").await;
    rig.chat.set(|settings| settings.models = [Answer::status(200, json!({"data": [{"id": "back-again"}]}))].into());
    browser.click("#provider-chat [action$=test] button").await;
    is_told(&browser, "it lists 1 model").await;
    browser.sees("back-again").await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_page_says_when_the_proxy_is_frozen() {
    let rig = rig().await;
    let Some(browser) = browse(&rig, WIDE, "/requests").await else { return };
    browser.sees("Live").await;
    rig.signal("STOP");
    browser.sees("does not answer; last updated at").await;
    rig.signal("CONT");
    browser.sees("Live").await;
}

#[tokio::test]
async fn every_page_says_when_the_database_is_locked() {
    let mut rig = idle_rig().await;
    rig.env.clear();
    rig.start().await;
    let Some(browser) = browse(&rig, WIDE, "/requests").await else { return };
    let mut locker = tokio::process::Command::new("python3");
    let script = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], timeout=30); db.execute('BEGIN IMMEDIATE'); \
                  print(flush=True); sys.stdin.read()";
    locker.args(["-c", script]).arg(rig.home().join("ferrodex.db")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut locker = locker.kill_on_drop(true).spawn().unwrap();
    locker.stdout.take().unwrap().read_u8().await.unwrap();
    turn_in(&rig, "t", "chat/m").await;
    for path in PAGES {
        visit(&browser, &rig, path).await;
        browser.until("document.querySelector('#pulse').innerText === 'Behind'").await;
        assert!(browser.text_of("#behind").await.contains("locked"), "{path}");
    }
    visit(&browser, &rig, "/requests").await;
    locker.wait().await.unwrap();
    browser.sees("Completed").await;
    browser.sees("Live").await;
}
