//! Random threads against a provider with secret rules, which refuses in random words and at times for no reason.
//!
//! A thread works for some turns, during which one rule may change. Then it gets plain messages until it has settled.
//! No thread may die, and a settled one must lack nothing that no rule touches. With `--nocapture`, the test prints how
//! many sends and turns that took. A run of one thread also prints each send.

mod client;
mod provider;
mod rules;

use std::sync::Arc;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{for_each_seed, seeds};
use crate::config::ResolvedConfig;
use crate::custody::ledger::LedgerView;
use client::{Ending, Thread};
use provider::{Noise, Protocol, Provider};
use rules::Rule;

/// A thread that has not settled after this many plain messages fails the test.
const MAX_SETTLING_TURNS: usize = 200;
const TRIES: usize = 3;

struct World {
    rng: Rng,
    now: Timestamp,
    config: Arc<ResolvedConfig>,
    ledger: LedgerView,
    provider: Provider,
    thread: Thread,
    /// There has been noise, or a rule has changed.
    was_disturbed: bool,
    prints_sends: bool,
}

/// How often each number has occurred.
#[derive(Default)]
struct Histogram(Vec<u64>);

impl Histogram {
    fn add(&mut self, number: usize, times: u64) {
        self.0.resize(self.0.len().max(number + 1), 0);
        self.0[number] += times;
    }

    fn merge(&mut self, other: &Self) {
        for (number, times) in other.0.iter().enumerate() {
            self.add(number, *times);
        }
    }

    fn percentile(&self, percent: u64) -> usize {
        let rank = (self.0.iter().sum::<u64>() * percent).div_ceil(100);
        (0..self.0.len()).find(|&number| self.0[..=number].iter().sum::<u64>() >= rank).unwrap_or(0)
    }

    fn summary(&self) -> String {
        let [median, p99, most] = [50, 99, 100].map(|percent| self.percentile(percent));
        format!("median {median}, 99th percentile {p99}, most {most}, of {}", self.0.iter().sum::<u64>())
    }
}

#[derive(Default)]
struct Figures {
    extra_sends: Histogram,
    turns_until_settled: Histogram,
    /// The threads in which something came back only when its change had expired.
    waited_for_expiry: u64,
}

impl World {
    fn new(seed: u64, config: &Arc<ResolvedConfig>, prints_sends: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            provider: Provider::any(&mut rng),
            rng,
            now: Timestamp::UNIX_EPOCH,
            config: Arc::clone(config),
            ledger: LedgerView::default(),
            thread: Thread::new("first"),
            was_disturbed: false,
            prints_sends,
        }
    }

    fn live(&mut self, figures: &mut Figures) {
        // Most threads are short, so that many more can run.
        let turn_count = if self.rng.u8(..8) == 0 { self.rng.usize(3..7) } else { 2 };
        let rule_changes_at = self.rng.usize(1..2 * turn_count);
        for turn in 0..turn_count {
            if turn == rule_changes_at {
                self.provider.change_rule(&mut self.rng);
                self.was_disturbed = true;
            }
            self.thread.add_work(&self.provider, &mut self.rng);
            self.work(figures);
        }

        let turns = self.settle(figures);
        figures.turns_until_settled.add(turns, 1);
        if !self.wrongly_missing().is_empty() {
            // A rule that has gone, or a refusal for no reason, can make a change look needed.
            assert!(
                self.was_disturbed || self.provider.has_size_rule(),
                "{:?} did not come back",
                self.wrongly_missing()
            );
            figures.waited_for_expiry += 1;
            self.now += SignedDuration::from_hours(24);
            self.settle(figures);
            assert_eq!(self.wrongly_missing(), [""; 0], "a settled thread lacks what no rule touches");
        }
        if !self.was_disturbed && self.rng.u8(..4) == 0 {
            self.check_another_thread(figures);
        }
    }

    /// One turn of work. If it fails, the user writes a plain message.
    fn work(&mut self, figures: &mut Figures) {
        let noise = (self.rng.u8(..8) == 0).then(|| Noise::any(&mut self.rng));
        self.provider.noise = noise;
        let read_before = self.thread.marks_in(&self.provider.last_accepted);
        let first = self.request(figures);
        self.provider.noise = None;
        self.was_disturbed |= matches!(noise, Some(Noise::Refusals(_)));

        let is_answered = match noise {
            Some(Noise::Outage(_) | Noise::RefusesAll) => {
                assert!(noise == Some(Noise::RefusesAll) || first.sends == 1, "an outage was taken for a refusal");
                let second = self.request(figures);
                assert!(second.first_body == first.first_body, "a request that failed has changed the next one");
                self.follow_up(second.ending, figures)
            }
            _ => self.follow_up(first.ending, figures),
        };
        if !is_answered {
            self.get_answer_to_plain_message(figures);
        }
        if !self.was_disturbed && self.provider.rules.iter().all(Rule::is_about_one_content) {
            let is_still_read = |mark: &String| self.provider.last_accepted.contains(mark);
            assert!(read_before.iter().all(is_still_read), "a new item has cost the thread an old one");
        }
        if !self.was_disturbed && matches!(self.provider.rules[..], [Rule::Size(_)]) {
            assert!(self.thread.blind_turns_in_a_row < 3, "a thread that has outgrown its model was not compacted");
        }
    }

    /// Does what Codex does by itself after `ending`. Returns whether the turn gets its answer.
    fn follow_up(&mut self, ending: Ending, figures: &mut Figures) -> bool {
        match ending {
            Ending::Answered => true,
            Ending::Retries => self.request(figures).ending == Ending::Answered,
            Ending::Compacts | Ending::Stops => false,
        }
    }

    /// Returns how many requests that took.
    fn get_answer_to_plain_message(&mut self, figures: &mut Figures) -> usize {
        let mut ending = Ending::Stops;
        for tries in 1..=TRIES {
            if ending != Ending::Retries {
                self.compact_if_told(figures);
                self.thread.add_plain_message();
            }
            ending = self.request(figures).ending;
            if ending == Ending::Answered {
                return tries;
            }
        }
        panic!("the thread is dead");
    }

    /// Sends plain messages until one changes nothing of what is remembered. Returns how many came before it.
    fn settle(&mut self, figures: &mut Figures) -> usize {
        for turn in 1..=MAX_SETTLING_TURNS {
            let (ledger_before, sends_before) = (self.learned(), self.provider.send_count);
            let tries = self.get_answer_to_plain_message(figures);
            let sends = self.provider.send_count - sends_before;
            let is_only_testing = turn > 1 && tries == 1 && self.provider.rules.iter().all(Rule::spares_plain_turns);
            assert!(!is_only_testing || sends <= 2, "giving back took {sends} sends in one turn");
            if self.learned() == ledger_before && sends == 1 {
                return turn - 1;
            }
        }
        panic!("the thread does not settle");
    }

    fn wrongly_missing(&self) -> Vec<String> {
        let body = &self.provider.last_accepted;
        let mut missing = self.thread.wrongly_missing(body, &self.provider.rules);
        missing.extend(self.provider.wrongly_missing_settings(body));
        missing
    }

    /// What one thread has shown of the settings spares another thread a refusal, and nothing else affects that one.
    fn check_another_thread(&mut self, figures: &mut Figures) {
        if self.provider.rules.iter().all(|rule| rule.is_about_one_content() || matches!(rule, Rule::Setting(_))) {
            self.thread = Thread::new("second");
            self.thread.add_plain_message();
            let request = self.request(figures);
            assert_eq!((request.ending, request.sends), (Ending::Answered, 1), "another thread met the same refusal");
            assert_eq!(self.wrongly_missing(), [""; 0], "one thread's content has changed another's request");
        }
    }
}

fn config() -> Arc<ResolvedConfig> {
    let provider = |protocol: Protocol| {
        let settings =
            json!({"adapter": protocol.adapter(), "baseUrl": "https://provider.example/v1", "apiKey": "key"});
        (protocol.adapter(), settings)
    };
    let providers: serde_json::Value = Protocol::ROUTED.into_iter().map(provider).collect();
    let file = json!({"providers": providers, "keepPlainSummaries": false}).to_string();
    Arc::new(ResolvedConfig::parse(file.as_bytes(), &|_| None).unwrap())
}

#[test]
fn no_thread_dies_and_all_that_can_comes_back() {
    let config = config();
    let is_one_thread = seeds().count() == 1;
    let mut total = Figures::default();
    for figures in for_each_seed(|seed, figures: &mut Figures| World::new(seed, &config, is_one_thread).live(figures)) {
        total.extra_sends.merge(&figures.extra_sends);
        total.turns_until_settled.merge(&figures.turns_until_settled);
        total.waited_for_expiry += figures.waited_for_expiry;
    }
    println!("threads: {}, none dead, and none lacking what no rule touches", seeds().count());
    println!("extra sends for each request: {}", total.extra_sends.summary());
    println!("turns until settled: {}", total.turns_until_settled.summary());
    println!("threads that got something back only at an expiry: {}", total.waited_for_expiry);
}

/// In these rare threads, a test is refused only for the size of the history, just before a compaction.
#[test]
fn what_size_kept_out_comes_back_after_a_compaction() {
    let config = config();
    for seed in [191_713, 207_874, 277_082] {
        World::new(seed, &config, false).live(&mut Figures::default());
    }
}

/// This thread has only the user's messages and a compaction, and its provider refuses two user messages in a row.
#[test]
fn note_for_a_compaction_joins_the_messages_next_to_it() {
    World::new(704_832, &config(), false).live(&mut Figures::default());
}
