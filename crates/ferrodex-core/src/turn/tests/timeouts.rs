use std::time::Duration;

use ferrodex_wire::failure::FailureKind;
use serde_json::json;

use super::driver::{Proxy, TestTurn};
use crate::log::record::{Outcome, SendReason};
use crate::turn::{Input, UpstreamEvent};

fn proxy() -> Proxy {
    Proxy::new(|config| {
        config["connectTimeoutMs"] = 25_000.into();
        config["stallTimeoutSec"] = 60.into();
    })
}

fn assert_timed_out(turn: &TestTurn, at_second: u64, config_key: &str) {
    let error = turn.record().error.as_ref().unwrap();
    assert_eq!((turn.record().duration_ms, error.kind), (at_second * 1000, FailureKind::Stalled));
    assert!(error.message.contains(config_key), "{}", error.message);
}

#[test]
fn an_upstream_that_never_answers_meets_the_connect_timeout() {
    let mut turn = proxy().ask("a/m");
    turn.wait(1000);
    assert_timed_out(&turn, 25, "connectTimeoutMs");
}

#[test]
fn the_stall_timeout_counts_from_the_latest_event() {
    let mut turn = proxy().ask("a/m");
    turn.text("One");
    turn.wait(59);
    turn.text(" two");
    turn.wait(1000);
    assert_timed_out(&turn, 59 + 60, "stallTimeoutSec");
}

#[test]
fn padding_puts_a_stall_off_only_four_times_over() {
    let mut turn = proxy().ask("a/m");
    turn.text("One");
    for _ in 0..100 {
        turn.wait(7);
        turn.upstream(UpstreamEvent::Activity);
    }
    assert_timed_out(&turn, 4 * 60, "stallTimeoutSec");
}

#[test]
fn time_spent_on_a_slow_client_is_not_held_against_the_upstream() {
    let mut turn = proxy().ask("a/m");
    turn.write_takes = Duration::from_secs(500);
    turn.text("One");
    turn.write_takes = Duration::ZERO;
    turn.wait(1000);
    assert_timed_out(&turn, 500 + 60, "stallTimeoutSec");
}

#[test]
fn a_complete_answer_waits_only_two_seconds_for_its_usage() {
    let mut turn = proxy().ask("a/m");
    turn.text("One");
    turn.stop();
    turn.wait(1000);
    assert_eq!((turn.record().outcome, turn.record().duration_ms), (Outcome::Completed, 2000));
}

#[test]
fn a_waiting_client_gets_a_keep_alive_every_ten_seconds_and_one_start_for_all_sends() {
    let mut turn = proxy().ask("combo/main");
    turn.wait(35);
    turn.answer("ok");
    let count = |kind: &str| turn.events.iter().filter(|event| event["type"] == kind).count();
    assert_eq!([count("keepalive"), count("response.created"), count("response.completed")], [3, 1, 1]);
    assert_eq!(turn.sends.iter().map(|send| send.at_second).collect::<Vec<_>>(), [0, 25]);
}

#[test]
fn retries_after_a_server_error_back_off() {
    let proxy = Proxy::new(|config| config["providers"]["a"]["transientRetryOn5xx"] = json!({"attempts": 4}));
    let mut turn = proxy.ask("a/m");
    for _ in 0..4 {
        turn.refuse(503, "Down.");
        turn.wait(5);
    }
    let sent_at: Vec<u64> = turn.record().sends.iter().map(|send| send.at_ms).collect();
    assert_eq!(sent_at, [0, 400, 5000 + 800, 10_000 + 1600]);
}

#[test]
fn a_combo_waits_for_the_first_cooldown_to_end_if_it_may() {
    let mut turn = Proxy::new(|config| config["combos"]["main"]["waitForCooldownMs"] = 30_000.into()).ask("combo/main");
    turn.refuse(429, "Try again in 40s.");
    turn.refuse(429, "Try again in 20s.");
    turn.wait(20);
    turn.answer("ok");
    assert_eq!((turn.providers(), turn.sends[2].at_second), (vec!["a", "b", "b"], 20));
    assert_eq!(turn.record().recovery_kinds, [SendReason::NextTarget, SendReason::CooldownOver]);
}

fn paced(interval_ms: u64) -> Proxy {
    Proxy::new(|config| {
        config["providers"]["a"]["requestPacing"] = json!({"enabled": true, "minIntervalMs": interval_ms})
    })
}

#[test]
fn a_request_that_is_cancelled_in_the_pacing_queue_gives_its_slot_back() {
    let proxy = paced(30_000);
    let _first = proxy.ask("a/m");
    for _ in 0..10 {
        proxy.ask("a/m").handle(Input::ClientGone);
    }
    let mut next = proxy.ask("a/m");
    next.wait(31);
    assert_eq!(next.sends[0].at_second, 30);
}

#[test]
fn a_full_pacing_queue_fails_over_or_tells_the_client_to_retry() {
    let proxy = paced(600_000);
    assert_eq!(proxy.ask("combo/main").providers(), ["a"]);
    assert_eq!(proxy.ask("combo/main").providers(), ["b"]);
    let alone = proxy.ask("a/m");
    assert_eq!(alone.events.last().unwrap()["response"]["error"]["code"], "rate_limit_exceeded");
    assert!(alone.sends.is_empty());
}
