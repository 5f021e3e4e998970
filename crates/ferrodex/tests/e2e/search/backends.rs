//! What each search backend is sent, and how a user sets one up.

use std::fs;

use ferrodex_testkit::items::*;
use ferrodex_testkit::{Answer, Part, Profile, Purpose, Route, Transport, Vendor, case};
use serde_json::{Value, json};

use super::{PAGE, request, rig_with_search, search, statuses, turn};
use crate::idle_rig;

fn filters() -> Value {
    json!({"external_web_access": false, "filters": {"allowed_domains": ["https://tides.example/"]}})
}

#[tokio::test]
async fn each_plain_api_gets_its_own_names_and_results_outside_the_filter_are_dropped() {
    let results =
        |url: &str, snippet: &str| json!([{url: PAGE, snippet: "SNIPPET"}, {url: "https://x.example", snippet: "OUT"}]);
    let bearer = ("authorization", "Bearer KEY");
    for (backend, (header, key), path, body, reply) in [
        (
            "brave",
            ("x-subscription-token", "KEY"),
            "/web/search?q=a%26b%20site%3Atides%2Eexample&count=8&text_decorations=false",
            Value::Null,
            json!({"type": "search", "web": {"results": results("url", "description")}}),
        ),
        (
            "tavily",
            bearer,
            "/search",
            json!({"query": "a&b", "include_domains": ["tides.example"], "max_results": 8}),
            json!({"results": results("url", "content")}),
        ),
        (
            "exa",
            ("x-api-key", "KEY"),
            "/search",
            json!({"query": "a&b", "includeDomains": ["tides.example"], "numResults": 8,
                "contents": {"text": {"maxCharacters": 1000}, "livecrawl": "never"}}),
            json!({"results": results("url", "text"), "costDollars": {"total": 0.007}}),
        ),
        (
            "zai",
            bearer,
            "/web_search",
            json!({"search_query": "a&b", "search_domain_filter": "tides.example", "search_engine": "search-prime", "count": 8}),
            json!({"search_result": results("link", "content")}),
        ),
        (
            "ollama",
            bearer,
            "/web_search",
            json!({"query": "a&b site:tides.example", "max_results": 8}),
            json!({"results": results("url", "content")}),
        ),
    ] {
        case(backend);
        let (mut rig, api) = rig_with_search(json!({"backend": backend, "apiKey": "KEY"})).await;
        api.set(|settings| settings.other_routes = [Answer::status(200, reply)].into());
        rig.chat.script([search("a&b")]);
        rig.caller().send(Transport::Sse, request(&rig, "chat/m", &[user("Go.")], filters())).await.ok();
        let sent = &api.requests(Purpose::Other)[0];
        assert_eq!((&*sent.path, &sent.body, sent.header(header)), (path, &body, key));
        assert!(sent.header("chatgpt-account-id").is_empty() && sent.header("accept") == "application/json");
        assert!(rig.chat.last().holds("SNIPPET") && !rig.chat.last().holds("OUT"));
        assert_eq!(rig.logs().await[1]["cost"], json!((backend == "exa").then_some(0.007)));
    }
}

#[tokio::test]
async fn a_vendors_model_searches_in_a_request_of_its_own() {
    let citation = json!([{"type": "url_citation", "url": PAGE, "url_citation": {"url": PAGE}}]);
    let result = json!([{"type": "web_search_result", "url": PAGE, "title": "Tides", "encrypted_content": "SEALED"}]);
    let report = |part: Value| Answer::from([Part::Verbatim(part), Part::text("REPORT")]);
    let message = json!({"type": "message", "role": "assistant",
        "content": [{"type": "output_text", "text": "REPORT", "annotations": citation}]});
    let grounded = json!({"candidates": [{"content": {"parts": [{"text": "REPORT"}]}, "finishReason": "STOP",
        "groundingMetadata": {"groundingChunks": [{"web": {"uri": PAGE, "title": "Tides"}}]}}]});
    for (name, vendor, model, answer, tool) in [
        (
            "a",
            Vendor::Anthropic,
            "claude-sonnet-4-5",
            report(json!({"type": "web_search_tool_result", "content": result})),
            json!({"type": "web_search_20250305", "name": "web_search", "max_uses": 3, "allowed_domains": ["tides.example"]}),
        ),
        ("g", Vendor::Gemini, "gemini-3-pro", Answer::events([grounded]), json!({"googleSearch": {}})),
        (
            "xai",
            Vendor::Gateway,
            "grok-4",
            [Part::Verbatim(message)].into(),
            json!({"type": "web_search", "allowed_domains": ["tides.example"]}),
        ),
        (
            "openrouter",
            Vendor::Chat(Profile::Plain),
            "any/model",
            report(json!({"annotations": citation})),
            json!({"type": "openrouter:web_search", "parameters": {"max_uses": 3, "allowed_domains": ["tides.example"]}}),
        ),
    ] {
        case(name);
        let mut rig = idle_rig().await;
        let searcher = rig.add_provider(name, vendor, model).await;
        searcher.set(|settings| settings.strict = false);
        searcher.script(answer);
        if name == "xai" {
            rig.config["providers"][name]["adapter"] = "openai-chat".into();
        }
        rig.config["webSearchSidecar"] = json!({"backend": "routed", "model": format!("{name}/{model}")});
        rig.start().await;
        rig.chat.script([search("tides")]);
        rig.caller().send(Transport::Sse, request(&rig, "chat/m", &[user("PRIVATE")], filters())).await.ok();
        assert!(searcher.last().body["tools"] == json!([tool]) && !searcher.last().holds("PRIVATE"));
        assert!(rig.chat.last().holds("REPORT") && rig.chat.last().holds(PAGE) && !rig.chat.last().holds("SEALED"));
    }
}

#[tokio::test]
async fn a_server_that_is_not_known_to_search_is_never_asked_to() {
    let mut rig = idle_rig().await;
    rig.config["webSearchSidecar"] = json!({"model": Route::Gateway.model()});
    rig.start().await;
    rig.chat.script([search("tides")]);
    assert_eq!(statuses(&turn(&rig, "chat/m", &[user("Go.")]).await.ok()), ["failed"]);
    assert!(rig.gateway.sends().is_empty() && rig.chat.last().holds("is not known to search"));
}

#[tokio::test]
async fn an_incomplete_or_misspelt_sidecar_is_off_and_never_falls_back_to_openai() {
    let mut rig = idle_rig().await;
    for (sidecar, words) in [
        (json!({"backend": "brave"}), "export BRAVE_API_KEY"),
        (json!({"backend": "searxng"}), "set its `baseUrl`"),
        (json!({"backend": "searxng", "baseUrl": "http://search.example"}), "https://"),
        (json!({"backend": "xai"}), "ferrodex provider add xai"),
        (json!({"bakend": "brave"}), "names no backend"),
        (json!({"apiKey": "KEY"}), "names no backend"),
    ] {
        rig.config["webSearchSidecar"] = sidecar;
        rig.write_config();
        let printed = rig.run(&["doctor", "--offline"]).await.printed();
        assert!(printed.contains("`webSearchSidecar` is off") && printed.contains(words), "{printed}");
    }
}

#[tokio::test]
async fn doctor_tests_both_sidecars() {
    let (mut rig, searxng) = rig_with_search(json!({})).await;
    rig.stop().await;
    rig.config["visionSidecar"] = json!({"model": "backup/m"});
    rig.write_config();
    rig.backup.script([Part::text("A red square.")]);
    let printed = rig.run(&["doctor"]).await.printed();
    assert!(printed.contains("which found 1 page") && printed.contains("described a test image"), "{printed}");

    rig.start().await;
    searxng.set(|settings| settings.other_routes = [Answer::status(403, "Forbidden")].into());
    rig.run(&["doctor"]).await.failed_with(&["search.formats", "a red square is red"]);
}

#[tokio::test]
async fn init_offers_and_import_carries_over_and_both_say_who_gets_what() {
    let mut rig = idle_rig().await;
    rig.env.push(("TAVILY_API_KEY".into(), "KEY".into()));
    let printed = rig.run(&["init", "--provider", "groq", "--api-key", "KEY", "--no-test"]).await.ok().stdout;
    for words in ["Tavily gets each query", r#"visionSidecar '{"backend":"routed","model":"gem/gemini-3-pro"}'"#] {
        assert!(printed.contains(words), "{printed}");
    }
    let saved = || fs::read_to_string(rig.home().join("config.json")).unwrap().parse::<Value>().unwrap();
    assert!(saved()["webSearchSidecar"].is_null());

    let theirs = rig.dir().join("opencodex.json");
    fs::write(&theirs, json!({"webSearchSidecar": {"backend": "exa", "exaApiKey": "KEY"}}).to_string()).unwrap();
    let printed = rig.run(&["import", theirs.to_str().unwrap()]).await.ok().stdout;
    assert!(printed.contains("queries go to Exa") && printed.contains("images go to `openai/"), "{printed}");
    assert_eq!(saved()["visionSidecar"], json!({"backend": "openai"}));
}
