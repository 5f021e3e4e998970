//! Every send that a provider bills is counted, by an estimate if need be.

use std::time::Duration;

use ferrodex_wire::ClientProtocol;
use ferrodex_wire::reply::ReplyFormat;
use serde_json::json;

use super::driver::{Proxy, TestTurn};
use crate::log::cache_miss::CacheMissCause;
use crate::turn::{Input, UpstreamEvent};

/// A request of about 1,000 tokens, to a model that costs a dollar for each token.
fn priced_turn() -> TestTurn {
    let proxy = Proxy::new(|config| {
        for provider in ["a", "b"] {
            config["providers"][provider]["modelCosts"] = json!({"m": {"input": 1e6, "output": 1e6}});
        }
    });
    proxy.start(
        ClientProtocol::Responses,
        ReplyFormat::Json,
        &json!({"model": "combo/main", "input": "word".repeat(996)}),
    )
}

fn charged(turn: &TestTurn) -> (Option<f64>, bool) {
    (turn.record().cost, turn.record().usage_estimated)
}

fn report_usage(turn: &mut TestTurn) {
    turn.stop();
    turn.payload(&json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}));
    turn.upstream(UpstreamEvent::Payload("[DONE]".into()));
}

#[test]
fn a_client_that_hangs_up_before_the_usage_is_charged_an_estimate() {
    let mut turn = priced_turn();
    turn.text(&"word".repeat(50));
    turn.handle(Input::ClientGone);
    assert_eq!(charged(&turn), (Some(1050.0), true));
}

#[test]
fn a_provider_that_reports_no_usage_is_charged_an_estimate() {
    let mut turn = priced_turn();
    turn.answer(&"word".repeat(50));
    assert_eq!(charged(&turn), (Some(1050.0), true));
}

#[test]
fn reported_usage_is_taken_as_it_is_and_a_refusal_costs_nothing() {
    let mut turn = priced_turn();
    turn.refuse(503, "Down.");
    turn.text(&"word".repeat(50));
    report_usage(&mut turn);
    assert_eq!(charged(&turn), (Some(9.0), false));
}

#[test]
fn an_answer_that_was_cut_off_is_added_to_the_one_that_replaced_it() {
    let mut turn = priced_turn();
    turn.text(&"word".repeat(50));
    turn.upstream(UpstreamEvent::Closed);
    turn.text("ok");
    report_usage(&mut turn);
    assert_eq!(charged(&turn), (Some(1059.0), true));
}

#[test]
fn a_miss_after_more_than_the_caches_lifetime_is_put_down_to_idleness() {
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 5000, "completion_tokens": 1}});
    for (idle_seconds, cause) in [(200, CacheMissCause::Provider), (400, CacheMissCause::Idle)] {
        let mut proxy = Proxy::new(|_| {});
        let mut causes = Vec::new();
        for _ in 0..2 {
            let mut turn = proxy.ask("a/m");
            turn.payload(&usage);
            turn.answer("ok");
            causes.push(turn.record().cache_miss.as_ref().map(|miss| miss.cause));
            proxy.ledger = turn.ledger;
            proxy.now += Duration::from_secs(idle_seconds);
        }
        assert_eq!(causes, [None, Some(cause)]);
    }
}
