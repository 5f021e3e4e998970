use super::*;

const START: Timestamp = Timestamp::UNIX_EPOCH;

fn group(strategy: Strategy, run: u32) -> Group {
    Group { id: 1, strategy, run: NonZeroU32::new(run).unwrap() }
}

fn members(weights: &[u32]) -> Vec<Candidate> {
    (0..).zip(weights).map(|(id, &weight)| Candidate { id, weight, is_plan: false, allowance: None }).collect()
}

fn picks(group: &Group, candidates: &[Candidate], count: usize) -> Vec<usize> {
    let mut picker = Picker::new(7);
    (0..count).map(|_| picker.pick(group, candidates, "", START)).collect()
}

#[test]
fn round_robin_follows_the_weights_in_runs() {
    assert_eq!(picks(&group(Strategy::RoundRobin, 1), &members(&[3, 1]), 8), [0, 0, 1, 0, 0, 0, 1, 0]);
    assert_eq!(picks(&group(Strategy::RoundRobin, 1), &members(&[50, 50]), 4), [0, 1, 0, 1]);
    assert_eq!(picks(&group(Strategy::RoundRobin, 2), &members(&[1, 1, 1]), 7), [0, 0, 1, 1, 2, 2, 0]);
}

#[test]
fn random_and_least_used_follow_the_weights() {
    for strategy in [Strategy::Random, Strategy::LeastUsed] {
        let light = picks(&group(strategy, 1), &members(&[3, 1]), 4000).into_iter().sum::<usize>();
        assert!((900..1100).contains(&light), "{strategy:?}: {light}");
    }
}

#[test]
fn least_used_counts_the_turns_of_tied_threads() {
    let (mut picker, group, candidates) = (Picker::new(0), group(Strategy::LeastUsed, 1), members(&[1, 1]));
    let picked = ["busy", "busy", "busy", "a", "b", "c"].map(|thread| picker.pick(&group, &candidates, thread, START));
    assert_eq!(picked, [0, 0, 0, 1, 1, 1]);
}

#[test]
fn allowances_decide_by_reset_or_by_what_is_left() {
    let mut candidates = members(&[1, 1, 1]);
    let allowance =
        |used_percent, minutes| RateLimitStatus { used_percent, resets_at: START + Duration::from_mins(minutes) };
    (candidates[1].allowance, candidates[2].allowance) = (Some(allowance(10.0, 9)), Some(allowance(80.0, 2)));
    assert_eq!(picks(&group(Strategy::SoonestReset, 1), &candidates, 1), [2]);
    assert_eq!(picks(&group(Strategy::MostLeft, 1), &candidates, 1), [0]);
    assert_eq!(picks(&group(Strategy::MostLeft, 1), &candidates[1..], 1), [0]);
}

#[test]
fn a_fallback_gets_nothing_while_another_is_ready() {
    use Strategy::*;
    for strategy in [InOrder, RoundRobin, Random, LeastUsed, SoonestReset, MostLeft] {
        assert_eq!(picks(&group(strategy, 1), &members(&[1, 0]), 5), [0; 5], "{strategy:?}");
        assert_eq!(picks(&group(strategy, 1), &members(&[0, 0]), 5), [0; 5], "{strategy:?}");
    }
}

#[test]
fn a_thread_stays_where_it_moved_until_its_cache_is_cold() {
    let (mut picker, group, candidates) = (Picker::new(0), group(Strategy::InOrder, 1), members(&[1, 1]));
    picker.pick(&group, &candidates[1..], "moved", START);
    let later = START + Duration::from_mins(59);
    assert_eq!(["moved", "new"].map(|thread| picker.pick(&group, &candidates, thread, later)), [1, 0]);
    assert_eq!(picker.pick(&group, &candidates, "moved", later + TIE_LASTS), 0);
}

#[test]
fn a_thread_returns_to_the_plan_that_it_left_or_passed_over() {
    let mut candidates = members(&[1, 1]);
    candidates[0].is_plan = true;
    for (strategy, expected) in [(Strategy::InOrder, [0, 0]), (Strategy::RoundRobin, [0, 1])] {
        let (mut picker, group) = (Picker::new(0), group(strategy, 1));
        assert_eq!(picker.pick(&group, &candidates, "left", START), 0);
        for thread in ["left", "began meanwhile"] {
            picker.pick(&group, &candidates[1..], thread, START);
        }
        let picked = ["left", "began meanwhile"].map(|thread| picker.pick(&group, &candidates, thread, START));
        assert_eq!(picked, expected, "{strategy:?}");
    }
}
