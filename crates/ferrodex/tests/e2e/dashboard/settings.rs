//! Rules, fences, caps, sidecars and logins: each is set on the page, takes effect, and is undone there.

use ferrodex_testkit::{Profile, Reply};

use super::*;
use crate::rig_at_noon_with;

wide_and_narrow!(rules_and_fences_are_added_and_removed, a_cap_shows_what_is_used_and_is_removed);

async fn ask(rig: &Rig, model: &str, text: &str) -> Reply {
    rig.caller().new_thread().turn(Transport::Sse, model, &[user(text)]).await
}

async fn rules_and_fences_are_added_and_removed(width: u64) {
    let rig = rig().await;
    let Some(browser) = browse(&rig, width, "/routing").await else { return };
    browser.click("#new-rule summary").await;
    browser.fill("#new-rule [name='when.model']", "chat/*").await;
    browser.click("#new-rule [name='when.hasImage'] [value=false]").await;
    browser.fill("#new-rule [name='when.minInputTokens']", "1").await;
    browser.fill("#new-rule [name=use]", &format!("nowhere/m{}", Browser::ENTER)).await;
    is_refused(&browser, "#new-rule", "use", "no provider nowhere").await;
    browser.fill("#new-rule [name=use]", &format!("backup/m{}", Browser::ENTER)).await;
    is_told(&browser, "Added the rule.").await;
    browser.sees("When the model is chat/* and it has no image and it has at least 1 input token, use backup/m.").await;
    browser.fill("#new-rule [name=name]", "all").await;
    browser.fill("#new-rule [name=use]", &format!("gateway/m{}", Browser::ENTER)).await;
    is_told(&browser, "Added the rule.").await;
    ask(&rig, "chat/m", "Go.").await.ok();
    browser.click("#rules [action$=up] button").await;
    is_told(&browser, "Moved the rule up.").await;
    ask(&rig, "chat/m", "Go.").await.ok();
    for _ in 0..2 {
        browser.click_and_confirm("#rules .danger").await;
        is_told(&browser, "Removed the rule.").await;
    }
    ask(&rig, "chat/m", "Go.").await.ok();
    assert_eq!([&rig.backup, &rig.gateway, &rig.chat].map(|upstream| upstream.sends().len()), [1, 1, 1]);

    let in_acme = "<environment_context><cwd>/src/acme</cwd></environment_context>";
    browser.click("#new-fence summary").await;
    browser.fill("#new-fence [name=project]", "acme").await;
    browser.fill("#new-fence [name=allow]", "backup").await;
    browser.click("#new-fence .primary").await;
    is_refused(&browser, "#new-fence", "project", "a whole path").await;
    browser.fill("#new-fence [name=project]", &format!("/src/acme/**{}", Browser::ENTER)).await;
    is_told(&browser, "Added the fence.").await;
    ask(&rig, "chat/m", in_acme).await.failed_with("fence");
    browser.click_and_confirm("#fences .danger").await;
    is_told(&browser, "Removed the fence.").await;
    ask(&rig, "chat/m", in_acme).await.ok();
}

#[tokio::test]
async fn a_stale_page_removes_no_other_rule() {
    let rig = rig_with(|config| config["routingRules"] = json!([{"use": "chat/m"}])).await;
    let stale = admin(&rig).await.header("if-match", "an-older-version");
    let reply = stale.build(reqwest::Method::DELETE, "/api/routing/rules/0").send().await.unwrap();
    assert_eq!((reply.status().as_u16(), saved_config(&rig)), (400, rig.config.clone()));
}

async fn a_cap_shows_what_is_used_and_is_removed(width: u64) {
    let rig = rig_at_noon_with(|config| {
        config["providers"]["chat"]["modelCosts"]["m"] = a_dollar_a_turn();
        config["spend"] = json!({"task": {"maxTokens": 1000}, "identity": {"maxDollars": 9}});
    })
    .await;
    let Some(browser) = browse(&rig, width, "/routing").await else { return };
    browser.click("#set-cap summary").await;
    browser.click("#set-cap [value='providers.chat']").await;
    browser.click("#set-cap .primary").await;
    is_refused(&browser, "#set-cap", "maxDollars", "in dollars or in tokens").await;
    browser.fill("#set-cap [name=maxDollars]", &format!("1.5{}", Browser::ENTER)).await;
    is_told(&browser, "Saved the cap.").await;
    turn_in(&rig, "t", "chat/m").await;
    let page = browser.sees("$1.00 of $1.50 used").await;
    assert!(page.contains("$1.00 of $9.00 used, by chat"), "{page}");
    browser.sees("107 tokens of 1,000 tokens used, by the recent thread t").await;
    turn_in(&rig, "t", "chat/m").await;
    browser.sees("$2.00 of $1.50 used. The cap is reached").await;
    ask(&rig, "chat/m", "Go.").await.failed_with("spend cap");
    browser.click_and_confirm("#caps [data-key='providers.chat'] .danger").await;
    is_told(&browser, "Removed the cap.").await;
    ask(&rig, "chat/m", "Go.").await.ok();
}

#[tokio::test]
async fn search_and_vision_are_set_up_tested_and_turned_off() {
    let searxng = Upstream::start(Vendor::Chat(Profile::Plain)).await;
    let found = json!({"results": [{"title": "Rust", "url": "https://rust.example", "content": "A language."}]});
    searxng.set(|settings| settings.other_routes = [Answer::status(200, found)].into());
    let brave = json!({"enabled": false, "backend": "brave", "baseUrl": searxng.origin(), "apiKey": "sk-test-brave"});
    let rig = rig_with(|config| config["webSearchSidecar"] = brave).await;
    let Some(browser) = browse(&rig, WIDE, "/routing").await else { return };
    assert!(!anonymous(&rig).get("/routing").await.body.contains("sk-test"));
    browser.click("[aria-controls=set-search]").await;
    browser.click("#set-search [value=searxng]").await;
    browser.click("#set-search .primary").await;
    browser.sees("has no address").await;
    assert_eq!(saved_config(&rig), rig.config);
    browser.fill("#set-search [name=baseUrl]", &format!("{}{}", searxng.origin(), Browser::ENTER)).await;
    is_told(&browser, "Web search is on.").await;
    let without_old_key = json!({"enabled": true, "backend": "searxng", "baseUrl": searxng.origin()});
    assert_eq!(saved_config(&rig)["webSearchSidecar"], without_old_key);

    browser.click("[aria-controls=set-vision]").await;
    browser.fill("#set-vision [name=model]", &format!("nowhere/m{}", Browser::ENTER)).await;
    is_refused(&browser, "#set-vision", "model", "nowhere").await;
    browser.fill("#set-vision [name=model]", &format!("claude/claude-sonnet-4-5{}", Browser::ENTER)).await;
    is_told(&browser, "Image description is on.").await;
    browser.sees("Images go to claude/claude-sonnet-4-5.").await;
    rig.claude.script(Answer::text("A red square."));
    browser.click("#test-search button").await;
    is_told(&browser, "The search found 1 page.\nA red square was described as: A red square.").await;

    for (sidecar, key) in [("search", "webSearchSidecar"), ("vision", "visionSidecar")] {
        browser.click(&format!("#turn-off-{sidecar} button")).await;
        is_told(&browser, "is off.").await;
        assert_eq!(browser.text_of(&format!("#{sidecar} .pill")).await, "Off");
        assert_eq!(saved_config(&rig)[key]["enabled"], false);
    }
}

#[tokio::test]
async fn a_named_login_is_chosen_for_new_threads_and_given_up_again() {
    let mut rig = idle_rig().await;
    let token = ferrodex_testkit::login("acct-work");
    let home = rig.home().join("logins/login-work");
    fs::create_dir_all(&home).unwrap();
    let tokens = json!({"tokens": {"account_id": "acct-work", "access_token": token, "id_token": token}});
    fs::write(home.join("auth.json"), tokens.to_string()).unwrap();
    rig.config["providers"]["work"] =
        json!({"authMode": "chatgpt", "chatgptAccountId": "acct-work", "baseUrl": rig.native.base_url()});
    let limits = json!({"rate_limit": {"primary_window": {"limit_window_seconds": 18_000, "used_percent": 40}}});
    rig.native.set(|settings| settings.other_routes = [Answer::status(200, limits)].into());
    rig.start().await;

    let Some(browser) = browse(&rig, WIDE, "/providers").await else { return };
    for (login, account) in [("work", "acct-work"), ("openai", Rig::ACCOUNT)] {
        browser.click(&format!("#login-{login} [action$=use] button")).await;
        is_told(&browser, &format!("New threads use the login {login}.")).await;
        assert!(browser.text_of(&format!("#login-{login}")).await.contains("New threads use this login"));
        ask(&rig, NATIVE, "Go.").await.ok();
        assert_eq!(rig.native.last().header("chatgpt-account-id"), account);
    }
    browser.click("#login-work [action$=limits] button").await;
    is_told(&browser, "work: 5-hour limit: 40% used").await;
    let admin = admin(&rig).await;
    assert!(!admin.get("/providers").await.body.contains(&token));
    let removal = admin.build(reqwest::Method::DELETE, "/api/providers/work").send().await.unwrap();
    assert!(removal.text().await.unwrap().contains("ferrodex account remove work"));
    assert_eq!(saved_config(&rig), rig.config);
}
