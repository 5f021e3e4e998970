//! The official SDKs, through every client protocol to every upstream protocol.

use ferrodex_testkit::{Part, Rig, Route, Sdks, login};
use serde_json::json;

use crate::rig;

async fn round_trips(api: &str) {
    let Some(sdks) = Sdks::find() else { return };
    let rig = rig().await;
    let chatgpt =
        json!({"authorization": format!("Bearer {}", login(Rig::ACCOUNT)), "chatgpt-account-id": Rig::ACCOUNT});
    for route in Route::ALL {
        let upstream = rig.upstream(route);
        for _ in 0..2 {
            upstream.script([
                Part::think("Ask."),
                Part::text("One moment."),
                Part::call("weather", json!({"city": "Oslo"})),
            ]);
            upstream.script([Part::text("It is 4 °C.")]);
        }
        let headers = if route == Route::Native { chatgpt.to_string() } else { "{}".into() };
        let got = sdks.run(&rig, include_str!("sdks.js"), &[api, route.model(), &headers]).await.ok().json();
        let expected = json!(["weather", {"city": "Oslo"}, "It is 4 °C.", 100, 60, 7]);
        assert_eq!(got, json!([expected, expected]), "{route:?}");
        upstream.assert_refused_nothing();
        let last = upstream.last();
        assert!(last.holds("RESULT") && last.holds("One moment."), "{route:?}");
        let has_signature = upstream.issued().iter().any(|signature| last.holds(signature));
        assert!(has_signature || route == Route::Chat && last.holds("Ask."), "{route:?} lost its reasoning");
    }
}

#[tokio::test]
async fn the_anthropic_sdk_runs_a_tool_on_every_route() {
    round_trips("messages").await;
}

#[tokio::test]
async fn the_openai_sdk_runs_a_tool_over_chat_on_every_route() {
    round_trips("chat").await;
}

#[tokio::test]
async fn the_openai_sdk_runs_a_tool_over_responses_on_every_route() {
    round_trips("responses").await;
}
