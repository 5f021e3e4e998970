//! Traces by OTLP, and the Grafana dashboard and alert rules in `deploy/`.

use std::fs;

use ferrodex_testkit::items::user;
use ferrodex_testkit::{Answer, Purpose, Rig, Transport, Upstream, Vendor, case, finish, skip};
use serde_json::{Value, json};

use crate::{idle_rig, rig};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");

/// Starts the proxy with a collector that gives `answer` to each export.
async fn start_with_collector(rig: &mut Rig, answer: Answer) -> Upstream {
    let collector = Upstream::start(Vendor::Gateway).await;
    collector.set(|settings| settings.other_routes = [answer].into());
    rig.env.push(("OTEL_EXPORTER_OTLP_ENDPOINT".to_owned(), collector.origin().to_owned()));
    rig.start().await;
    collector
}

#[tokio::test]
async fn a_turn_and_its_sends_are_spans_under_the_callers_trace_with_no_content() {
    let mut rig = idle_rig().await;
    let targets = ["chat", "backup"].map(|provider| json!({"provider": provider, "model": "m"}));
    rig.config["combos"] = json!({"main": {"targets": targets}});
    let collector = start_with_collector(&mut rig, Answer::status(200, "")).await;
    rig.chat.script(Answer::error(503, "The provider's own words."));
    // In bytes, these ids read "TRACE-ID-0123456" and "PARENTID".
    let caller = rig.caller().header("traceparent", "00-54524143452d49442d30313233343536-504152454e544944-01");
    caller.turn(Transport::Sse, "combo/main", &[user("Private.")]).await.ok();
    rig.stop().await;

    let exports = collector.requests(Purpose::Other);
    assert_eq!((&*exports[0].path, exports[0].header("content-type")), ("/v1/traces", "application/x-protobuf"));
    let exported: String = exports.iter().map(|export| export.raw.as_str()).collect();
    let counts = ["TRACE-ID-0123456", "PARENTID", "gen_ai.usage.input_tokens", "ferrodex.send.reason", "error.type"];
    assert_eq!(counts.map(|text| exported.matches(text).count()), [3, 1, 1, 2, 1]);
    assert!(["Private.", "own words", "sk-test"].iter().all(|text| !exported.contains(text)));
}

#[tokio::test]
async fn turns_go_on_and_a_stop_ends_while_the_collector_hangs() {
    let mut rig = idle_rig().await;
    rig.env.push(("OTEL_BSP_MAX_EXPORT_BATCH_SIZE".to_owned(), "1".to_owned()));
    rig.env.push(("OTEL_BSP_MAX_QUEUE_SIZE".to_owned(), "4".to_owned()));
    let collector = start_with_collector(&mut rig, Answer::Silence).await;
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    collector.stalled().await;
    for _ in 0..10 {
        rig.turn("chat/m", &[user("Go.")]).await.ok();
    }
    assert_eq!(rig.logs().await.len(), 11);
}

#[tokio::test]
async fn the_standard_variables_turn_traces_off() {
    for (name, value) in
        [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]
    {
        case(name);
        let mut rig = idle_rig().await;
        rig.env.push((name.to_owned(), value.to_owned()));
        let collector = start_with_collector(&mut rig, Answer::status(200, "")).await;
        rig.turn("chat/m", &[user("Go.")]).await.ok();
        rig.stop().await;
        assert!(collector.requests(Purpose::Other).is_empty());
    }
}

#[tokio::test]
async fn promtool_accepts_the_alerts_and_the_dashboards_queries_and_their_metrics_exist() {
    let rig = rig().await;
    if rig.program("promtool").arg("--version").output().await.is_err() {
        return skip("promtool");
    }
    let dashboard: Value = serde_json::from_slice(&fs::read(format!("{DEPLOY}/grafana.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |target: &Value| json!({"record": "query", "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "5m")});
    let queries =
        json!({"groups": [{"name": "dashboard", "rules": targets.map(rule).collect::<Vec<_>>()}]}).to_string();
    let (queries_file, alerts_file) = (rig.dir().join("queries.yaml"), format!("{DEPLOY}/alerts.yaml"));
    fs::write(&queries_file, &queries).unwrap();
    finish(rig.program("promtool").args(["check", "rules", "--lint=none"]).arg(queries_file)).await.ok();
    finish(rig.program("promtool").args(["check", "rules", &alerts_file])).await.ok();

    let documented = fs::read_to_string(format!("{DEPLOY}/../docs/monitoring.md")).unwrap();
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    let served = rig.caller().get("/metrics").await.body;
    let text = queries + &fs::read_to_string(alerts_file).unwrap();
    for name in text.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("ferrodex_")) {
        let name = name.trim_end_matches("_bucket");
        // A counter with labels is served only once it has a sample.
        assert!(served.contains(name) || documented.contains(&format!("`{name}`")), "{name}");
    }
}
