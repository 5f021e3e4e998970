//! A change in the dashboard does what the page says, and destroys nothing else.

use ferrodex_testkit::items::user;
use ferrodex_testkit::{Answer, Browser, Caller, Reply, Rig, Streaming, case, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use crate::dashboard::{admin, saved_config, sign_in_link};
use crate::{rig, rig_with};

async fn call(admin: &Caller, method: Method, path: &str, body: Value) -> Reply {
    Streaming::open(admin.build(method, path).body(body.to_string())).await.finish().await
}

async fn rig_with_combo() -> Rig {
    rig_with(|config| config["combos"]["main"]["targets"] = json!([{"provider": "chat", "model": "m"}])).await
}

#[tokio::test]
async fn a_change_that_would_destroy_something_or_not_work_is_refused() {
    let rig = rig_with_combo().await;
    let admin = admin(&rig).await;
    for (method, path, body) in [
        (Method::POST, "/api/combos/main", json!({"targets": ["backup/m"]})),
        (Method::POST, "/api/providers/OpenAI", json!({"baseUrl": rig.chat.base_url(), "apiKey": "sk-test"})),
        (Method::PATCH, "/api/providers/chat", json!({"apiKey": "   "})),
        (Method::PATCH, "/api/providers/chat", json!({"apiKey": "sk-tést"})),
        (Method::PUT, "/api/combos/main", json!({"targets": ["chat/m backup/m"]})),
    ] {
        case(&body);
        assert_eq!(call(&admin, method, path, body).await.status, 400);
        assert_eq!(saved_config(&rig), rig.config);
    }
}

#[tokio::test]
async fn in_a_browser_a_stale_page_overwrites_nothing_and_keeps_what_was_typed() {
    let Some(browser) = Browser::start().await else { return };
    let rig = rig_with_combo().await;
    browser.open(&sign_in_link(&rig).await).await;
    browser.sees("Live").await;
    browser.click("nav [href='/providers']").await;
    browser.click("details:has([data-call=PUT][action$=main]) summary").await;
    browser.type_into("[action$=main] textarea", "\ngateway/m").await;
    rig.run(&["combo", "set", "main", "--targets", "chat/m,backup/m"]).await.ok();
    browser.click("[action$=main] button").await;
    browser.sees("changed elsewhere").await;
    assert_eq!(saved_config(&rig)["combos"]["main"]["targets"][1]["provider"], "backup");
}

#[tokio::test]
async fn each_key_of_a_pool_can_be_replaced_or_removed() {
    let pool = json!([{"id": "one", "key": "sk-test-one"}, {"id": "two", "key": "sk-test-two"}]);
    let rig = rig_with(|config| {
        config["providers"]["chat"].as_object_mut().unwrap().remove("apiKey");
        config["providers"]["chat"]["apiKeyPool"] = pool;
    })
    .await;
    let admin = admin(&rig).await;
    assert_eq!(call(&admin, Method::PUT, "/api/providers/chat/keys/1", json!({"apiKey": "sk-new"})).await.status, 200);
    assert_eq!(call(&admin, Method::DELETE, "/api/providers/chat/keys/0", json!({})).await.status, 200);
    assert_eq!(saved_config(&rig)["providers"]["chat"]["apiKeyPool"], json!([{"id": "two", "key": "sk-new"}]));
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    assert_eq!(rig.chat.last().header("authorization"), "Bearer sk-new");
}

#[tokio::test]
async fn a_short_or_literal_key_is_used_as_typed_and_never_shown() {
    let rig = rig().await;
    let admin = admin(&rig).await;
    for key in ["qzx123", "$ecret"] {
        case(key);
        assert_eq!(call(&admin, Method::PATCH, "/api/providers/chat", json!({"apiKey": key})).await.status, 200);
        rig.turn("chat/m", &[user("Go.")]).await.ok();
        assert_eq!(rig.chat.last().header("authorization"), format!("Bearer {key}"));
        rig.chat.set(|settings| settings.models = [Answer::error(401, &format!("Bad key {key}."))].into());
        let shown = admin.post("/api/providers/chat/test", "{}").await.body + &admin.get("/providers").await.body;
        assert!(shown.contains("Bad key") && !shown.contains(&key[1..]), "{shown}");
    }
}

#[tokio::test]
async fn a_disabled_model_that_is_ticked_is_listed_again() {
    let rig = rig().await;
    let admin = admin(&rig).await;
    let is_listed = async || rig.caller().get("/v1/models").await.body.contains("\"chat/m\"");
    rig.run(&["models", "disable", "chat/m"]).await.ok();
    eventually("the model to be hidden", async || !is_listed().await).await;
    assert_eq!(call(&admin, Method::PATCH, "/api/providers/chat", json!({"selectedModels": ["m"]})).await.status, 200);
    assert!(is_listed().await);
}

#[tokio::test]
async fn a_wrong_address_is_explained_in_words_and_can_be_edited() {
    let rig = rig().await;
    let admin = admin(&rig).await;
    let page = "<!DOCTYPE html><html><head><title>404 Not Found</title></head><body><h1>Oops</h1></body></html>";
    rig.chat.set(|settings| settings.models = [Answer::status(404, page)].into());
    let message = admin.post("/api/providers/chat/test", "{}").await.json()["message"].to_string();
    assert!(message.contains("Check the base URL") && !message.contains('<'), "{message}");
    assert!(admin.get("/providers").await.body.contains(&format!("value=\"{}\"", rig.chat.base_url())));
}
