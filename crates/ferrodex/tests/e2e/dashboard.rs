//! The dashboard: who may read and change what, and its pages in a real browser.

/// Makes two tests of each function, which takes the width of the window.
macro_rules! wide_and_narrow {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn wide() {
                super::$test($crate::dashboard::WIDE).await;
            }

            #[tokio::test]
            async fn narrow() {
                super::$test($crate::dashboard::NARROW).await;
            }
        }
    )*};
}

mod figures;
mod forms;
mod layout;
mod live;
#[cfg(unix)]
mod replicas;
mod settings;
mod undo;
mod wording;

use std::fs;

use ferrodex_testkit::items::{NATIVE, agent_message, forged, user};
use ferrodex_testkit::{Answer, Browser, Caller, Rig, Transport, Upstream, Vendor, eventually};
use serde_json::{Value, json};

use crate::keys::a_dollar_a_turn;
use crate::{idle_rig, rig, rig_with};

const PAGES: [&str; 7] = ["/", "/requests", "/threads", "/keys", "/providers", "/routing", "/learned"];
const WIDE: u64 = 1280;
const NARROW: u64 = 360;

/// A browser of this width that has signed in, and shows `path`.
async fn browse(rig: &Rig, width: u64, path: &str) -> Option<Browser> {
    let browser = Browser::start().await?;
    browser.emulate(width, 900, "light").await;
    browser.open(&sign_in_link(rig).await).await;
    browser.sees("Live").await;
    visit(&browser, rig, path).await;
    Some(browser)
}

async fn visit(browser: &Browser, rig: &Rig, path: &str) {
    browser.open(&format!("{}{path}", rig.origin())).await;
}

/// Waits for the notice that answers a form, and closes it so that it covers no button.
async fn is_told(browser: &Browser, words: &str) {
    browser.until(&format!("document.querySelector('#notice').innerText.includes({})", json!(words))).await;
    browser.evaluate("document.querySelector('#notice').click()").await;
}

/// Waits for a form's refusal, and checks that it marks the field `name` and shows no path of the config.
async fn is_refused(browser: &Browser, form: &str, name: &str, words: &str) {
    browser.until(&format!("document.querySelector('{form} .problem')?.innerText.includes({})", json!(words))).await;
    assert_eq!(browser.evaluate(&format!("document.querySelector('{form} [aria-invalid]')?.name")).await, name);
    let problem = browser.text_of(&format!("{form} .problem")).await;
    assert!(["`", "providers.", "combos.", "routingRules."].iter().all(|raw| !problem.contains(raw)), "{problem}");
}

async fn value_of(browser: &Browser, selector: &str) -> Value {
    browser.evaluate(&format!("document.querySelector({}).value", json!(selector))).await
}

/// One turn in `thread`, whatever its outcome.
async fn turn_in(rig: &Rig, thread: &str, model: &str) {
    rig.caller().thread(thread).turn(Transport::Sse, model, &[user("Go.")]).await;
}

fn combo_of_chat_and_backup() -> Value {
    json!({"targets": [{"provider": "chat", "model": "m"}, {"provider": "backup", "model": "m"}]})
}

/// Returns a new sign-in link.
pub(crate) async fn sign_in_link(rig: &Rig) -> String {
    rig.run(&["dashboard", "--no-open"]).await.ok().stdout.trim().to_owned()
}

fn anonymous(rig: &Rig) -> Caller {
    Caller::bare(rig.origin()).header("content-type", "application/json")
}

/// Signs in with a new ticket, and returns a caller that sends the admin token.
pub(crate) async fn admin(rig: &Rig) -> Caller {
    let ticket = json!({"ticket": sign_in_link(rig).await.split_once("#ticket=").unwrap().1}).to_string();
    let token = anonymous(rig).post("/api/session", ticket.clone()).await.json()["token"].take();
    assert_eq!(anonymous(rig).post("/api/session", ticket).await.status, 401, "a ticket works once");
    anonymous(rig).header("authorization", &format!("Bearer {}", token.as_str().unwrap()))
}

pub(crate) fn saved_config(rig: &Rig) -> Value {
    serde_json::from_slice(&fs::read(rig.home().join("config.json")).unwrap()).unwrap()
}

#[tokio::test]
async fn a_change_needs_the_token_and_the_same_origin_and_a_valid_result() {
    let rig = rig_with(|config| config["corsAllowOrigins"] = json!(["http://app.example"])).await;
    let path = "/api/providers/new";
    let provider = rig.backup.provider("sk-new", "m");
    let body = json!({"adapter": provider["adapter"], "baseUrl": provider["baseUrl"], "apiKey": "sk-new"}).to_string();
    assert_eq!(anonymous(&rig).header("authorization", "Bearer ").post(path, body.clone()).await.status, 401);
    let admin = admin(&rig).await;
    assert_eq!(anonymous(&rig).post("/api/session", r#"{"ticket":""}"#).await.status, 401);
    assert_eq!(anonymous(&rig).header("authorization", "Bearer wrong").post(path, body.clone()).await.status, 401);
    let allowed_elsewhere = admin.clone().header("origin", "http://app.example");
    assert_eq!(allowed_elsewhere.post(path, body.clone()).await.status, 403);
    assert_eq!(allowed_elsewhere.get("/requests").await.status, 403);
    let invalid = admin.post(path, r#"{"adapter":"openai-chat","baseUrl":"nowhere"}"#).await;
    assert!(invalid.status == 400 && invalid.body.contains("baseUrl"), "{}", invalid.body);
    assert_eq!(saved_config(&rig), rig.config);

    assert_eq!(admin.clone().header("origin", rig.origin()).post(path, body).await.status, 200);
    assert_eq!(saved_config(&rig)["providers"]["new"]["apiKey"], "sk-new");
    fs::remove_file(rig.home().join("admin-token")).unwrap();
    assert_eq!(admin.post("/api/providers/new/test", "{}").await.status, 401);
}

#[tokio::test]
async fn a_model_that_ends_in_a_number_is_not_taken_for_a_weight() {
    let rig =
        rig_with(|config| config["combos"]["main"]["targets"] = json!([{"provider": "chat", "model": "m-v1:0"}])).await;
    assert!(anonymous(&rig).get("/providers").await.body.contains("chat/m-v1:0:1"));
    rig.run(&["combo", "set", "main", "--targets", "chat/m-v1:0:1"]).await.ok();
    assert_eq!(
        saved_config(&rig)["combos"]["main"]["targets"],
        json!([{"provider": "chat", "model": "m-v1:0", "weight": 1}])
    );
}

#[tokio::test]
async fn no_page_and_no_api_response_contains_a_provider_key() {
    let mut rig = rig().await;
    let echo = || Answer::error(401, "Incorrect API key provided: sk-test-chat.");
    rig.chat.script(echo()).set(|settings| settings.models = [echo()].into());
    rig.turn("chat/m", &[user("Hello.")]).await;
    rig.stop().await;
    rig.start().await;
    let admin = admin(&rig).await;
    let test = admin.post("/api/providers/chat/test", "{}").await;
    assert!(test.json()["ok"] == false && !test.body.contains("sk-test"), "{}", test.body);
    for path in PAGES.into_iter().chain(["/requests/1"]) {
        let page = admin.get(path).await;
        assert!(page.status == 200 && !page.body.contains("sk-test"), "{path}: {}", page.body);
        assert!(page.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
    }
}

#[tokio::test]
async fn beyond_loopback_reading_needs_the_token_and_a_client_key_does_not_suffice() {
    let rig = rig_with(|config| {
        config["hostname"] = "0.0.0.0".into();
        config["apiKeys"] = json!([{"key": "client-key"}]);
    })
    .await;
    let key_holder = anonymous(&rig).header("authorization", "Bearer client-key");
    let admin = admin(&rig).await;
    for path in PAGES {
        for caller in [&anonymous(&rig), &key_holder] {
            let page = caller.get(path).await;
            assert!(page.status == 401 && !page.body.contains("backup"), "{path}");
        }
        assert_eq!(admin.get(path).await.status, 200, "{path}");
    }
    assert_eq!((anonymous(&rig).get("/metrics").await.status, key_holder.get("/metrics").await.status), (401, 200));

    let Some(browser) = Browser::start().await else { return };
    browser.open(rig.origin()).await;
    browser.sees("needs the admin token").await;
    browser.open(&sign_in_link(&rig).await).await;
    browser.sees("No turns yet").await;
    browser.click("nav [href='/providers']").await;
    browser.sees("Add a provider").await;
}

#[tokio::test]
async fn in_a_browser_a_provider_is_added_and_its_turn_appears_live() {
    let Some(browser) = Browser::start().await else { return };
    let rig = rig().await;
    let server = Upstream::start(Vendor::Chat(ferrodex_testkit::Profile::Plain)).await;
    server.set(|settings| {
        settings.models = [Answer::status(200, json!({"data": [{"id": "big"}, {"id": "small"}]}))].into()
    });
    browser.open(&sign_in_link(&rig).await).await;
    browser.sees("Live").await;
    browser.click("nav [href='/providers']").await;
    browser.click("[data-presets] [value=deepseek]").await;
    browser.type_into("#add-provider [name=baseUrl]", &server.base_url()).await;
    browser.type_into("#add-provider [name=apiKey]", &format!("sk-first{}", Browser::ENTER)).await;
    browser.sees("Added deepseek.").await;

    browser.click("[aria-controls=key-deepseek]").await;
    browser.type_into("#key-deepseek input", &format!("sk-second{}", Browser::ENTER)).await;
    browser.sees("Saved deepseek.").await;
    browser.click("#provider-deepseek [action$=test] button").await;
    browser.sees("it lists 2 models").await;
    browser.open(&format!("{}/providers", rig.origin())).await;
    browser.click("[aria-controls=models-deepseek]").await;
    browser.click("#models-deepseek [value=big]").await;
    browser.click("#models-deepseek button").await;
    browser.sees("Saved deepseek.").await;
    browser.click("#new-combo summary").await;
    browser.type_into("#new-combo input", &format!("duo{}deepseek/big\nchat/m", Browser::TAB)).await;
    browser.click("#new-combo button").await;
    browser.sees("Added combo/duo.").await;
    let config = saved_config(&rig);
    let provider = json!({"baseUrl": server.base_url(), "apiKey": "sk-second", "selectedModels": ["big"]});
    assert_eq!(config["providers"]["deepseek"], provider);
    assert_eq!(config["combos"]["duo"]["targets"][1], json!({"provider": "chat", "model": "m"}));

    browser.click("nav [href='/requests']").await;
    browser.sees("No requests yet").await;
    rig.turn("deepseek/big", &[user("Hello.")]).await.ok();
    assert_eq!(server.last().header("authorization"), "Bearer sk-second");
    assert!(browser.sees("Completed").await.contains("deepseek/big"));
    assert_eq!(browser.console().await, [""; 0]);
}

#[tokio::test]
async fn in_a_browser_a_repair_and_a_failing_provider_are_shown_and_untrusted_markup_is_escaped() {
    const MARKUP: &str = "<img src=x onerror=alert(1)>\"'</td>";
    let Some(browser) = Browser::start().await else { return };
    let mut rig = rig().await;
    rig.turn_via(Transport::Ws, NATIVE, &[user("Begin."), agent_message(&forged()), user("Go on.")]).await.ok();
    rig.chat.always(Answer::error(401, MARKUP));
    let child = rig.caller().thread("<b>?&/..").header("x-codex-parent-thread-id", Rig::THREAD);
    child.turn(Transport::Sse, &format!("chat/{MARKUP}"), &[user("Hello.")]).await;

    browser.open(rig.origin()).await;
    let overview = browser.sees("Failing").await;
    assert!(overview.contains(MARKUP) && overview.contains("12% used") && overview.contains("not wired"), "{overview}");
    browser.click("nav [href='/requests']").await;
    browser.sees(&format!("chat/{MARKUP}")).await;
    browser.click("[name=only] [value=resent]").await;
    browser.until("document.querySelectorAll('.cover').length === 1").await;
    browser.type_into(".cover", Browser::ENTER).await;
    let request = browser.sees("Send 2 to openai").await;
    assert!(request.contains("could not be decrypted") && request.contains("message part withheld"), "{request}");

    browser.click(".facts a").await;
    assert!(browser.sees("openai refused 1 message part").await.contains("it went through"));
    browser.click(".threads tr + tr .cover").await;
    browser.sees("Thread <b>?&/..").await;
    assert_eq!(browser.console().await, [""; 0]);
    rig.stop().await;
    browser.sees("ferrodex does not answer").await;
}

#[tokio::test]
async fn in_a_browser_a_pasted_token_shows_a_gateways_spend_and_its_cooldowns() {
    let Some(browser) = Browser::start().await else { return };
    let mut rig = idle_rig().await;
    let token = "the-operators-admin-token";
    rig.env.push(("FERRODEX_ADMIN_TOKEN".into(), token.into()));
    rig.config["publicHost"] = "gateway.example.com".into();
    rig.config["providers"]["chat"]["modelCosts"]["m"] = a_dollar_a_turn();
    rig.config["providers"]["chat"]["apiKeyPool"] = json!([{"id": "spare", "key": "sk-test-spare"}]);
    rig.start().await;
    let key = rig.run(&["key", "create", "nightly", "--daily-budget", "1"]).await.ok().stdout;
    rig.chat.script(Answer::error(429, "Slow down."));
    rig.caller().header("x-ferrodex-api-key", key.trim()).turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();

    browser.open(&format!("{}/keys", rig.origin())).await;
    assert!(!browser.sees("Sign in").await.contains("nightly"));
    browser.type_into("[name=ticket]", &format!("{token}{}", Browser::ENTER)).await;
    let keys = browser.sees("Budget spent").await;
    assert!(keys.contains("nightly") && keys.contains("$1.00/day") && !keys.contains(key.trim()), "{keys}");
    browser.open(rig.origin()).await;
    browser.sees("m on key #1: rate limited (429), back in").await;
}

/// Has the keys `alice` and `bob` use the same thread id, and checks that no page mixes them.
///
/// `with_key` returns a caller that presents the given client key.
pub(crate) async fn assert_keys_have_separate_threads(rig: &Rig, admin: &Caller, with_key: impl Fn(&str) -> Caller) {
    let mut callers = Vec::new();
    for name in ["alice", "bob"] {
        callers.push(with_key(rig.run(&["key", "create", name]).await.ok().stdout.trim()));
    }
    let [alice, bob] = &callers[..] else { unreachable!() };
    let hello = [user("Hello.")];
    let bobs_thread = bob.clone().thread("same-id").header("x-codex-parent-thread-id", "bobs-parent");
    let bobs_thread = bobs_thread.header("x-claude-code-agent-id", "bobs-agent");
    alice.clone().thread("same-id").turn(Transport::Sse, "chat/m", &hello).await.ok();
    bobs_thread.turn(Transport::Sse, NATIVE, &[user("Begin."), agent_message(&forged()), user("Go on.")]).await.ok();
    let bobs_child = bob.clone().thread("bobs-child").header("x-codex-parent-thread-id", "same-id");
    bobs_child.turn(Transport::Sse, "backup/m", &hello).await.ok();
    eventually("the last request", async || admin.get("/threads").await.body.contains("bobs-child")).await;

    let only_bobs = ["bobs-agent", "bobs-child", "openai refused", "it went through", "/requests/2"];
    let only_alices = ["chat/m", "/requests/1"];
    // A link without a key leads to the thread that had the id first.
    for path in ["/threads/one?id=same-id&key=alice", "/threads/one?id=same-id"] {
        let page = admin.get(path).await.body;
        assert!(only_bobs.iter().all(|text| !page.contains(text)), "{path}: {page}");
        assert!(only_alices.iter().all(|text| page.contains(text)), "{path}: {page}");
    }
    let page = admin.get("/threads/one?id=same-id&key=bob").await.body;
    assert!(only_bobs.iter().all(|text| page.contains(text)), "{page}");
    assert!(only_alices.iter().all(|text| !page.contains(text)), "{page}");
    assert_eq!(admin.get("/threads/one?id=bobs-child&key=alice").await.status, 404);

    let list = admin.get("/threads").await.body;
    assert_eq!(list.matches("/threads/one?id=same-id&amp;key=").count(), 2, "{list}");
    assert!(admin.get("/requests/2").await.body.contains("/threads/one?id=same-id&amp;key=bob"));
}

#[tokio::test]
async fn client_keys_that_use_the_same_thread_id_have_separate_threads() {
    let rig = rig().await;
    let admin = admin(&rig).await;
    assert_keys_have_separate_threads(&rig, &admin, |key| rig.caller().header("x-ferrodex-api-key", key)).await;

    // The owner, who has no key, has threads of their own too.
    rig.owner().thread("same-id").turn(Transport::Sse, "chat/m", &[user("Hello.")]).await.ok();
    eventually("the request", async || admin.get("/requests/4").await.status == 200).await;
    let thread_page = admin.get("/threads/one?id=same-id&key=").await.body;
    let all_requests = "/requests?thread=same-id&amp;keyless=true";
    assert!(thread_page.contains(all_requests) && !thread_page.contains("openai refused"), "{thread_page}");
    for page in [thread_page, admin.get(&all_requests.replace("&amp;", "&")).await.body] {
        assert!(page.contains("/requests/4") && page.matches("href=\"/requests/").count() == 1, "{page}");
    }
}
