use ferrodex_core::config::ResolvedConfig;
use ferrodex_store::Store;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::time::Instant;

use super::*;
use crate::proxy::context::ApiRoute;
use crate::proxy::{INTERNAL_ERROR, admit};
use crate::state::State;
use crate::{Options, WiringProbe};

/// A driver for a streamed request from Codex, whose provider accepts connections and never answers.
struct Fixture {
    driver: Box<TurnDriver>,
    provider: TcpListener,
    _home: TempDir,
}

async fn fixture(mut config: Value) -> Fixture {
    #[expect(deprecated, reason = "ring is the provider that the binary installs")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let provider = TcpListener::bind("127.0.0.1:0").await.unwrap();
    config["providers"] = json!({"silent": {"baseUrl": format!("http://{}/v1", provider.local_addr().unwrap())}});
    config["providers"]["silent"]["liveModels"] = false.into();
    let config = ResolvedConfig::parse(config.to_string().as_bytes(), &|_| None).unwrap();
    let home = tempfile::tempdir().unwrap();
    let wiring = WiringProbe(Arc::new(|_| None));
    let options = Options {
        config_file: home.path().join("config.json"),
        data_dir: home.path().into(),
        port: None,
        wiring,
        dropped_log_lines: || 0,
        release_memory: || {},
    };
    let store = Store::open(options.store_settings(&config)).await.unwrap();
    let state = Arc::new(State::new(
        config,
        store,
        options,
        ([127, 0, 0, 1], 0).into(),
        crate::socket_owner::OwnerLookup::Unavailable,
        std::num::NonZeroUsize::MIN,
    ));

    let (head, ()) = http::Request::builder().header("originator", "codex").body(()).unwrap().into_parts();
    let context = RequestContext::new(state, ApiRoute::Responses, head);
    let environment = context.state.turn_environment(context.state.config.load_full());
    let admitted = routed_request(&context, &environment.config).await;
    // The store works on threads of its own, which a paused clock would not wait for. So the lookup is answered here.
    context.store.close().await;
    tokio::time::pause();
    let mut driver = TurnDriver::new(admitted, context, environment);
    assert!(matches!(driver.turn.poll(driver.now), Action::Lookup(_)));
    driver.handle(Input::LookupDone(Box::default()));
    Fixture { driver, provider, _home: home }
}

async fn routed_request(context: &Arc<RequestContext>, config: &Arc<ResolvedConfig>) -> AdmittedRequest {
    let body = r#"{"model": "silent/m", "stream": true, "input": "Hello."}"#;
    let mut admitted = admit::admit_http(context, config, body.into()).unwrap();
    route::route(context, config, &mut admitted).await;
    admitted
}

fn last_event(output: &Output) -> Value {
    let text = str::from_utf8(output.frames.last().unwrap()).unwrap();
    serde_json::from_str(text.rsplit("data: ").next().unwrap()).unwrap()
}

#[tokio::test]
async fn a_silent_upstream_gets_keep_alives_sent_until_the_connect_timeout() {
    let mut fixture = fixture(json!({"connectTimeoutMs": 25_000})).await;
    let started = Instant::now();
    let mut seen = Vec::new();
    while let Some(output) = fixture.driver.next_output().await {
        let seconds = started.elapsed().as_secs_f64().round();
        seen.push((seconds, last_event(&output)));
    }
    let timeline: Vec<_> = seen.iter().map(|(seconds, event)| (*seconds, event["type"].as_str().unwrap())).collect();
    assert_eq!(timeline, [(10.0, "keepalive"), (20.0, "keepalive"), (25.0, "response.failed")]);
    assert!(seen[2].1["response"]["error"]["message"].as_str().unwrap().contains("connectTimeoutMs"));
}

#[tokio::test]
async fn a_panic_ends_its_turn_with_a_terminal_event() {
    let mut fixture = fixture(json!({})).await;
    assert_eq!(last_event(&fixture.driver.next_output().await.unwrap())["type"], "keepalive");
    // The timeout makes the turn restore its request, which panics.
    fixture.driver.turn.handle(Input::Compressed(Box::new(|| panic!("a bug"))), jiff::Timestamp::now());

    let mut last = Value::Null;
    while let Some(output) = fixture.driver.next_output().await {
        last = last_event(&output);
    }
    assert_eq!(last["type"], "response.failed");
    assert_eq!(last["response"]["error"]["message"], INTERNAL_ERROR);
}

#[tokio::test]
async fn a_side_turn_runs_while_a_slow_client_holds_up_its_parent() {
    let Fixture { mut driver, provider, _home } = fixture(json!({})).await;
    tokio::time::resume();
    let admitted = routed_request(&driver.context, &driver.environment.config).await;
    let turn = Box::new(SideTurn { admitted, needs_routing: false });
    driver.perform(Action::Ask { id: 0, turn }, pin!(pending::<()>())).await;

    // The parent is not run again, so only the side turn can connect.
    assert!(timeout(Duration::from_secs(30), provider.accept()).await.is_ok());
}
