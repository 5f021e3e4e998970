use super::driver::Proxy;
use crate::log::record::{Outcome, SendReason};
use crate::turn::Input;

const HOUR: u64 = 3600;

fn proxy(wait_hours: u64) -> Proxy {
    Proxy::new(|config| config["waitForLimitMs"] = (wait_hours * HOUR * 1000).into())
}

#[test]
fn a_turn_waits_for_hours_keeps_its_client_alive_and_says_so_once() {
    let mut turn = proxy(8).ask("combo/main");
    turn.refuse(429, "Try again in 6h.");
    turn.refuse(429, "Try again in 5h.");
    turn.wait(5 * HOUR + 1);
    turn.answer("ok");
    assert_eq!((turn.providers(), turn.sends[2].at_second as u64), (vec!["a", "b", "b"], 5 * HOUR));
    assert_eq!(turn.record().recovery_kinds, [SendReason::NextTarget, SendReason::LimitEnded]);
    let of = |kind: &'static str| turn.events.iter().filter(move |event| event["type"] == kind);
    assert!(of("keepalive").count() as u64 >= 5 * HOUR / 10 - 1);
    assert_eq!(of("response.output_item.done").filter(|event| event.to_string().contains("waits until")).count(), 1);
    assert_eq!((of("response.created").count(), turn.record().outcome), (1, Outcome::Completed));
}

#[test]
fn a_turn_does_not_wait_for_a_limit_that_is_too_long_or_has_no_known_end() {
    for (wait_hours, status, message) in
        [(0, 429, "Try again in 1h."), (1, 429, "Try again in 2h."), (8, 429, "Slow down."), (8, 402, "No credit.")]
    {
        let mut turn = proxy(wait_hours).ask("a/m");
        turn.refuse(status, message);
        assert_eq!(turn.record().outcome, Outcome::Failed, "{message}");
    }
}

#[test]
fn a_hang_up_ends_the_wait() {
    let mut turn = proxy(8).ask("a/m");
    turn.refuse(429, "Try again in 5h.");
    turn.wait(HOUR);
    turn.handle(Input::ClientGone);
    turn.wait(8 * HOUR);
    assert_eq!((turn.sends.len(), turn.record().outcome), (1, Outcome::Cancelled));
}

#[test]
fn waiting_turns_take_at_most_half_of_the_connections() {
    let proxy = Proxy::new(|config| {
        config["waitForLimitMs"] = (8 * HOUR * 1000).into();
        config["maxConnections"] = 8.into();
    });
    let mut turns: Vec<_> = (0..8).map(|_| proxy.ask("a/m")).collect();
    turns.iter_mut().for_each(|turn| turn.refuse(429, "Try again in 5h."));
    assert!((3..=4).contains(&turns.iter().filter(|turn| turn.record.is_none()).count()));
}
