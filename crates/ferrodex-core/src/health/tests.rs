use std::num::NonZeroU32;
use std::time::Duration;

use ferrodex_wire::rate_limit::RateLimitStatus;

use super::*;
use crate::config::Strategy;

const START: Timestamp = Timestamp::UNIX_EPOCH;

fn group(strategy: Strategy, sticky_limit: u32) -> CandidateGroup {
    CandidateGroup { id: 1, strategy, sticky_limit: NonZeroU32::new(sticky_limit).unwrap() }
}

fn with_weights(weights: &[u32]) -> Vec<Candidate> {
    (0..)
        .zip(weights)
        .map(|(id, &weight)| Candidate { id, weight, is_plan: false, rate_limit: None, cost: 0.0 })
        .collect()
}

fn picks(group: &CandidateGroup, candidates: &[Candidate], count: usize) -> Vec<usize> {
    let mut health = HealthData::new(7);
    (0..count).map(|_| health.pick(group, candidates, None, START)).collect()
}

#[test]
fn round_robin_follows_the_weights_in_runs() {
    assert_eq!(picks(&group(Strategy::RoundRobin, 1), &with_weights(&[3, 1]), 8), [0, 0, 1, 0, 0, 0, 1, 0]);
    assert_eq!(picks(&group(Strategy::RoundRobin, 1), &with_weights(&[50, 50]), 4), [0, 1, 0, 1]);
    assert_eq!(picks(&group(Strategy::RoundRobin, 2), &with_weights(&[1, 1, 1]), 7), [0, 0, 1, 1, 2, 2, 0]);
}

#[test]
fn random_and_least_used_follow_the_weights() {
    for strategy in [Strategy::Random, Strategy::LeastUsed] {
        let light = picks(&group(strategy, 1), &with_weights(&[3, 1]), 4000).into_iter().sum::<usize>();
        assert!((900..1100).contains(&light), "{strategy:?}: {light}");
    }
}

#[test]
fn least_used_counts_the_turns_of_threads_with_an_affinity() {
    let (mut health, group, candidates) = (HealthData::new(0), group(Strategy::LeastUsed, 1), with_weights(&[1, 1]));
    let picked = ["busy", "busy", "busy", "a", "b", "c"]
        .map(|thread| health.pick(&group, &candidates, ThreadId::new(None, thread).as_ref(), START));
    assert_eq!(picked, [0, 0, 0, 1, 1, 1]);
}

#[test]
fn rate_limits_decide_by_reset_or_by_what_is_left() {
    let mut candidates = with_weights(&[1, 1, 1]);
    let rate_limit =
        |used_percent, minutes| RateLimitStatus { used_percent, resets_at: START + Duration::from_mins(minutes) };
    candidates[1].rate_limit = Some(rate_limit(10.0, 9));
    candidates[2].rate_limit = Some(rate_limit(80.0, 2));
    assert_eq!(picks(&group(Strategy::SoonestReset, 1), &candidates, 1), [2]);
    assert_eq!(picks(&group(Strategy::MostLeft, 1), &candidates, 1), [0]);
    assert_eq!(picks(&group(Strategy::MostLeft, 1), &candidates[1..], 1), [0]);
}

#[test]
fn a_fallback_gets_nothing_while_another_is_ready() {
    use Strategy::*;
    for strategy in [InOrder, RoundRobin, Random, LeastUsed, SoonestReset, MostLeft] {
        assert_eq!(picks(&group(strategy, 1), &with_weights(&[1, 0]), 5), [0; 5], "{strategy:?}");
        assert_eq!(picks(&group(strategy, 1), &with_weights(&[0, 0]), 5), [0; 5], "{strategy:?}");
    }
}

#[test]
fn a_thread_stays_where_it_moved_until_its_cache_is_cold() {
    let (mut health, group, candidates) = (HealthData::new(0), group(Strategy::InOrder, 1), with_weights(&[1, 1]));
    health.pick(&group, &candidates[1..], ThreadId::new(None, "moved").as_ref(), START);
    let later = START + Duration::from_mins(59);
    assert_eq!(
        ["moved", "new"].map(|thread| health.pick(&group, &candidates, ThreadId::new(None, thread).as_ref(), later)),
        [1, 0]
    );
    assert_eq!(health.pick(&group, &candidates, ThreadId::new(None, "moved").as_ref(), later + affinity::LIFETIME), 0);
}

#[test]
fn a_thread_returns_to_the_plan_that_it_left_or_passed_over() {
    let mut candidates = with_weights(&[1, 1]);
    candidates[0].is_plan = true;
    for (strategy, expected) in [(Strategy::InOrder, [0, 0]), (Strategy::RoundRobin, [0, 1])] {
        let (mut health, group) = (HealthData::new(0), group(strategy, 1));
        assert_eq!(health.pick(&group, &candidates, ThreadId::new(None, "left").as_ref(), START), 0);
        for thread in ["left", "began meanwhile"] {
            health.pick(&group, &candidates[1..], ThreadId::new(None, thread).as_ref(), START);
        }
        let picked = ["left", "began meanwhile"]
            .map(|thread| health.pick(&group, &candidates, ThreadId::new(None, thread).as_ref(), START));
        assert_eq!(picked, expected, "{strategy:?}");
    }
}
