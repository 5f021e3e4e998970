//! Narrow windows lose nothing.

use ferrodex_testkit::case;

use super::*;
use crate::keys::{holding, issue};

/// The text of each link, button and cell that is hidden or reaches past the side of the window.
const LOST: &str =
    "[...document.querySelectorAll('nav a, td:not(:empty), main .actions > * > button, h1')].filter((element) => {
    const box = element.getBoundingClientRect();
    return !element.closest('[hidden]') && (box.width === 0 || box.left < 0 || box.right > innerWidth);
}).map((element) => element.textContent)";

#[tokio::test]
async fn every_cell_and_link_stays_on_screen_at_each_width_and_with_large_text() {
    let rig = rig_with(|config| {
        config["routingRules"] = json!([{"when": {"model": "a-long-name-of-a-model-*"}, "use": "chat/m"}]);
        config["spend"] = json!({"day": {"maxDollars": 5}});
    })
    .await;
    let key = issue(&rig, "nightly", &["--models", "chat/*", "--rpm", "60", "--daily-budget", "50"]).await;
    holding(&rig, &key).turn(Transport::Sse, "chat/m", &[user("Go.")]).await;
    let key = issue(&rig, "laptop", &[]).await;
    let history = [user("Begin."), agent_message(&forged()), user("Go on.")];
    holding(&rig, &key).turn(Transport::Sse, NATIVE, &history).await.ok();

    let Some(browser) = browse(&rig, WIDE, "/").await else { return };
    let thread = format!("/threads/one?id={}&key=laptop", Rig::THREAD);
    for path in PAGES.into_iter().chain(["/requests/2", &thread]) {
        visit(&browser, &rig, path).await;
        browser.counts("#error-page", 0).await;
        for (width, font_size) in [(WIDE, 14), (1001, 14), (1000, 14), (NARROW, 14), (NARROW, 24)] {
            case((path, width, font_size));
            browser.emulate(width, 900, "light").await;
            browser.evaluate(&format!("document.body.style.fontSize = '{font_size}px'")).await;
            assert_eq!(browser.evaluate(LOST).await, json!([]));
            assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, width);
        }
    }
}

#[tokio::test]
async fn enter_in_the_search_for_a_model_saves_nothing_and_the_way_back_keeps_the_filter() {
    let models: Vec<String> = (0..20).map(|number| format!("m{number}")).collect();
    let rig = rig_with(|config| config["providers"]["chat"]["models"] = json!(models)).await;
    let Some(browser) = browse(&rig, NARROW, "/providers").await else { return };
    browser.click("[aria-controls=models-chat]").await;
    browser.click("#models-chat [value=m0]").await;
    browser.evaluate("addEventListener('submit', () => { window.wasSubmitted = true; })").await;
    browser.fill("#models-chat [data-find]", &format!("m19{}", Browser::ENTER)).await;
    browser.counts("#models-chat label:not([hidden])", 1).await;
    assert_eq!(browser.evaluate("window.wasSubmitted ?? false").await, false);

    turn_in(&rig, "t", "chat/m1").await;
    turn_in(&rig, "t", "backup/m").await;
    visit(&browser, &rig, "/requests?target=backup").await;
    browser.counts("#request-2", 1).await;
    browser.click(".cover").await;
    browser.sees("What happened").await;
    browser.click(".crumb a").await;
    browser.until("location.pathname + location.search === '/requests?target=backup'").await;
}
