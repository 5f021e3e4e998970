//! A change does what the page says, and destroys nothing else.

use ferrodex_testkit::{Profile, Route, case};

use super::*;

wide_and_narrow!(a_refused_form_marks_its_field_and_keeps_what_was_typed, a_provider_of_each_protocol_is_added);

async fn a_refused_form_marks_its_field_and_keeps_what_was_typed(width: u64) {
    let rig = rig_with(|config| config["combos"]["main"] = combo_of_chat_and_backup()).await;
    let Some(browser) = browse(&rig, width, "/providers").await else { return };
    browser.click("#new-combo summary").await;
    for (name, targets, field, words) in [
        ("main", "gateway/m", "name", "exists"),
        ("   ", "gateway/m", "name", "a letter or a digit"),
        ("duo", "chat/m backup/m", "targets", "each target by itself"),
        ("duo", "nowhere/m", "targets", "no provider nowhere"),
    ] {
        case((name, targets));
        browser.fill("#new-combo [name=name]", name).await;
        browser.fill("#new-combo textarea", targets).await;
        browser.click("#new-combo .primary").await;
        is_refused(&browser, "#new-combo", field, words).await;
        assert_eq!(value_of(&browser, "#new-combo textarea").await, targets);
    }
    browser.fill("#add-provider [name=name]", "openai").await;
    browser.fill("#add-provider [name=baseUrl]", &format!("{}{}", rig.chat.base_url(), Browser::ENTER)).await;
    is_refused(&browser, "#add-provider", "name", "name is in use").await;
    browser.click("[aria-controls=key-chat]").await;
    browser.fill("#key-chat input", &format!("sk-tést{}", Browser::ENTER)).await;
    is_refused(&browser, "#key-chat", "apiKey", "plain ASCII").await;
    assert_eq!(saved_config(&rig), rig.config);

    browser.fill("#new-combo textarea", "chat/m\nbackup/m").await;
    for strategy in ["cheapest", "fastest"] {
        let form = if strategy == "cheapest" { "#new-combo" } else { "#combo-duo" };
        if strategy == "fastest" {
            browser.click("#combo-duo summary").await;
        }
        browser.click(&format!("{form} [value={strategy}]")).await;
        browser.click(&format!("{form} .primary")).await;
        is_told(&browser, "combo/duo.").await;
        assert_eq!(saved_config(&rig)["combos"]["duo"]["strategy"], strategy);
    }
}

async fn a_provider_of_each_protocol_is_added(width: u64) {
    let rig = rig().await;
    let Some(browser) = browse(&rig, width, "/providers").await else { return };
    for route in Route::ROUTED {
        case(route);
        let (original, model) = route.model().split_once('/').unwrap();
        let (entry, name) = (&rig.config["providers"][original], format!("new-{original}"));
        browser.fill("#add-provider [name=name]", &name).await;
        browser.fill("#add-provider [name=baseUrl]", entry["baseUrl"].as_str().unwrap()).await;
        browser.click(&format!("#add-provider [name=adapter] [value={}]", entry["adapter"])).await;
        browser.fill("#add-provider [name=apiKey]", &format!("sk-typed{}", Browser::ENTER)).await;
        is_told(&browser, &format!("Added {name}.")).await;
        rig.caller().new_thread().turn(Transport::Sse, &format!("{name}/{model}"), &[user("Go.")]).await.ok();
        assert!(format!("{:?}", rig.upstream(route).last().headers).contains("sk-typed"));
    }
    // The stand-ins speak neither cloud's protocol, so these are only saved. Their address keeps any request local.
    for (adapter, field, value) in [("bedrock", "region", "eu-west-1"), ("vertex", "project", "acme")] {
        case(adapter);
        browser.fill("#add-provider [name=name]", "cloud").await;
        browser.fill("#add-provider [name=baseUrl]", rig.backup.origin()).await;
        browser.click(&format!("#add-provider [name=adapter] [value={adapter}]")).await;
        browser.fill(&format!("#add-provider [name={field}]"), value).await;
        browser.fill("#add-provider [name=apiKey]", &format!("sk-typed{}", Browser::ENTER)).await;
        is_told(&browser, "Added cloud.").await;
        let saved = json!({"adapter": adapter, "baseUrl": rig.backup.origin(), "apiKey": "sk-typed", field: value});
        assert_eq!(saved_config(&rig)["providers"]["cloud"], saved);
        browser.click_and_confirm("#provider-cloud > .actions .danger").await;
        is_told(&browser, "Removed cloud.").await;
    }
    assert_eq!(browser.console().await, [""; 0]);
}

#[tokio::test]
async fn a_provider_that_has_a_balance_has_a_button_for_it() {
    let server = Upstream::start(Vendor::Chat(Profile::Plain)).await;
    let balance = json!({"balance_infos": [{"currency": "USD", "total_balance": "12.5"}]});
    server.set(|settings| settings.other_routes = [Answer::status(200, balance)].into());
    let rig = rig_with(|config| config["providers"]["deepseek"] = server.provider("sk-test-deepseek", "m")).await;
    let Some(browser) = browse(&rig, WIDE, "/providers").await else { return };
    browser.counts("[action$=balance]", 1).await;
    browser.click("#provider-deepseek [action$=balance] button").await;
    is_told(&browser, "deepseek: 12.50 USD").await;
}

#[tokio::test]
async fn no_call_sets_a_command_for_a_key() {
    let rig = rig().await;
    let admin = admin(&rig).await;
    let command = json!(["echo", "sk-test"]);
    for (method, path, mut body) in [
        ("POST", "/api/providers/new", json!({"baseUrl": rig.chat.base_url()})),
        ("PATCH", "/api/providers/chat", json!({})),
        ("PATCH", "/api/sidecars/search", json!({"enabled": true, "backend": "searxng", "baseUrl": rig.chat.origin()})),
        ("POST", "/api/routing/rules", json!({"use": "chat/m"})),
        ("POST", "/api/routing/fences", json!({"project": "/src", "allow": ["chat"]})),
        ("PATCH", "/api/spend/providers.chat", json!({"maxDollars": 1})),
    ] {
        case(path);
        let send = async |body: &Value| {
            admin.build(method.parse().unwrap(), path).body(body.to_string()).send().await.unwrap().status()
        };
        let (before, valid) = (saved_config(&rig), body.clone());
        body["apiKeyCommand"] = command.clone();
        assert!(send(&body).await.is_client_error());
        assert_eq!(saved_config(&rig), before);
        assert_eq!(send(&valid).await, 200, "the command alone was the cause");
    }
}
