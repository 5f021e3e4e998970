use std::convert::Infallible;
use std::future::pending;

use ferrodex_core::routing::{self, Caller, KnownModels};
use ferrodex_core::turn::{Admitted, Client, Transcript};
use ferrodex_store::Store;
use ferrodex_wire::json::{Document, Text};
use ferrodex_wire::model::event::{RelayedEvent, StopReason, Usage};
use ferrodex_wire::model::request::Call;
use ferrodex_wire::reply::{ClientError, ErrorResponse, Outbox, ReplyWriter};

use super::*;
use crate::state::State;
use crate::{Options, WiringProbe};

/// A codec with a bug in the one step that a warm-up takes.
struct Buggy(Box<dyn ReplyWriter>);

impl ReplyWriter for Buggy {
    fn thought(&mut self, _: &Text, _: &mut Outbox) {}
    fn text(&mut self, _: &Text, _: &Text, _: &mut Outbox) {}
    fn close(&mut self, _: &Text, _: &mut Outbox) {}
    fn call(&mut self, _: &Call, _: &mut Outbox) {}
    fn relay(&mut self, _: &RelayedEvent, _: &mut Outbox) {}
    fn keep_alive(&mut self, _: &mut Outbox) {}

    fn finish(&mut self, _: StopReason, _: Option<&Usage>, _: &mut Outbox) {
        panic!("a bug");
    }

    fn fail(&mut self, notice: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse> {
        self.0.fail(notice, may_refuse, outbox)
    }
}

#[tokio::test]
async fn a_panic_ends_its_turn_with_a_terminal_event() {
    let (home, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
    let wiring = WiringProbe(Arc::new(|| None));
    let options =
        Options { config_file: home.path().join("config.json"), data_dir: home.path().into(), port: None, wiring };
    // A routed warm-up is answered with no send, so nothing is asked of this address.
    let file = br#"{"providers": {"local": {"baseUrl": "http://127.0.0.1:0/v1"}}}"#;
    let config = ResolvedConfig::parse(file, &|_| None).unwrap();
    let store = Store::open(options.store_settings(&config)).await.unwrap();
    let state = Arc::new(State::new(config, store, options, ([127, 0, 0, 1], 0).into()));
    let config = state.config.load_full();

    let body = Document::parse(r#"{"model": "local/m", "input": [], "generate": false}"#.into()).unwrap();
    let request = responses::read_request(body.root()).unwrap();
    let admitted = Admitted {
        client: Client::default(),
        route: routing::route(&config, &KnownModels::default(), "local/m", &Caller::default()),
        roster: Arc::clone(&state.health),
        reply: Box::new(Buggy(responses::reply(&request, true, now))),
        request,
        framing: ReplyFormat::Socket,
        transcript: Transcript::default(),
        arrived: now,
    };
    let visitor = RequestContext::of(http::Request::new(()).into_parts().0, None, state);
    let exchange = TurnDriver::new(Turn::new(admitted, Arc::clone(&config), now), visitor, config);
    let (mut exchange, _) = exchange.advance(pending::<Infallible>()).await;

    let last: serde_json::Value = serde_json::from_slice(&exchange.turn.outbox().drain().last().unwrap()).unwrap();
    assert!(exchange.turn.is_over());
    assert_eq!(last["type"], "response.failed");
    assert_eq!(last["response"]["error"]["message"], OWN_FAULT);
}
