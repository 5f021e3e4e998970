//! The caps under `spend`, and what counts against them.

use std::collections::BTreeMap;

use ferrodex_wire::failure::{Failure, FailureKind};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::config::file::{Cap, SpendFile};
use crate::display;
use crate::log::usage::Totals;
use crate::routing::target::Target;
use crate::thread::ThreadId;

/// What a million tokens of input and of output count as, in dollars, at a model whose price is not known.
const ASSUMED_PRICES: (f64, f64) = (3.0, 15.0);

pub(crate) struct SpendCaps<'a>(pub(crate) &'a SpendFile);

/// What a turn needs to know of earlier spending.
#[derive(Debug, Clone, Default)]
pub struct SpendQuery {
    /// The start of today, if a cap is for the day.
    pub since: Option<Timestamp>,
    /// The thread and its parent, if a cap is for the task.
    pub threads: Vec<ThreadId>,
}

#[derive(Debug, Clone, Default)]
pub struct Spent {
    /// By `provider`, or `provider/id` for a key that has an id.
    pub today: BTreeMap<String, Amount>,
    pub task: Amount,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Amount {
    pub dollars: f64,
    pub tokens: u64,
}

impl Amount {
    /// `totals` should be those of one model, since a request with no price counts as its average one.
    pub fn add(&mut self, totals: &Totals) {
        let unpriced_share = totals.unpriced as f64 / (totals.priced + totals.unpriced + totals.on_plan).max(1) as f64;
        // A cache read usually costs a tenth.
        let input = totals.input.saturating_sub(totals.cached) + totals.cached / 10;
        let assumed = (input as f64 * ASSUMED_PRICES.0 + totals.output as f64 * ASSUMED_PRICES.1) / 1e6;
        self.dollars += totals.dollars + assumed * unpriced_share;
        self.tokens += totals.input + totals.output;
    }
}

impl SpendQuery {
    /// Asks for all that counts against the caps for the day.
    pub fn for_today(now: Timestamp) -> Self {
        Self { since: start_of_day(now), threads: Vec::new() }
    }
}

impl Spent {
    pub fn today_in_all(&self) -> Amount {
        self.today_at(|_| true)
    }

    pub fn today_at_provider(&self, provider: &str) -> Amount {
        self.today_at(|label| label.split('/').next() == Some(provider))
    }

    /// The sum of today's amounts whose label `is_counted`.
    fn today_at(&self, is_counted: impl Fn(&str) -> bool) -> Amount {
        let counted = self.today.iter().filter(|(label, _)| is_counted(label));
        counted.fold(Amount::default(), |sum, (_, amount)| Amount {
            dollars: sum.dollars + amount.dollars,
            tokens: sum.tokens + amount.tokens,
        })
    }
}

impl SpendCaps<'_> {
    /// Returns `None` if no cap applies.
    /// `threads` are the thread and its parent.
    pub(crate) fn query(&self, threads: [&Option<ThreadId>; 2], now: Timestamp) -> Option<SpendQuery> {
        let SpendFile { day, providers, pool, identity, task, root } = &self.0;
        let is_set = |cap: &Cap| *cap != Cap::default();
        let mut query = SpendQuery::default();
        if [day, pool, identity].into_iter().chain(providers.values()).any(is_set) {
            query.since = start_of_day(now);
        }
        if is_set(task) || is_set(root) {
            query.threads = threads.into_iter().flatten().cloned().collect();
        }
        (query.since.is_some() || !query.threads.is_empty()).then_some(query)
    }

    /// The error for a send to `target` with the key `key_id`, if that has reached a cap.
    pub(crate) fn refusal(&self, spent: &Spent, target: &Target, key_id: Option<&str>) -> Option<Failure> {
        let SpendFile { day, providers, pool, identity, task, root } = &self.0;
        let provider = &target.provider;
        let key = key_id.map_or_else(|| provider.clone(), |id| format!("{provider}/{id}"));
        let at_provider = spent.today_at_provider(provider);
        let (providers_key, providers_cap) = match providers.get(provider) {
            Some(cap) => (format!("providers.{provider}"), cap),
            None => ("pool".to_owned(), pool),
        };
        let (in_task, or_new_thread) = ("this task has used".to_owned(), "start a new thread");
        let or_midnight = "wait for midnight";
        let caps = [
            ("day", day, spent.today_in_all(), "today's requests have used".to_owned(), or_midnight),
            (&providers_key, providers_cap, at_provider, format!("today `{provider}` has used"), or_midnight),
            (
                "identity",
                identity,
                spent.today_at(|label| label == key),
                format!("today the key `{key}` has used"),
                or_midnight,
            ),
            ("task", task, spent.task, in_task.clone(), or_new_thread),
            ("root", root, spent.task, in_task, or_new_thread),
        ];
        caps.into_iter().find_map(|(name, cap, used, subject, alternative)| {
            // What costs nothing is not stopped by a cap in dollars.
            let (amounts, field) = match (cap.max_dollars.filter(|_| !target.is_free), cap.max_tokens) {
                (Some(most), _) if used.dollars >= most => {
                    (format!("{} of {}", display::dollars(used.dollars), display::dollars(most)), "maxDollars")
                }
                (_, Some(most)) if used.tokens >= most => {
                    (format!("{} of {} tokens", display::number(used.tokens), display::number(most)), "maxTokens")
                }
                _ => return None,
            };
            let message = format!(
                "a spend cap is reached: {subject} {amounts}; raise it with `ferrodex config set spend.{name}.{field} N`, or {alternative}"
            );
            Some(Failure::new(FailureKind::Quota, message))
        })
    }
}

fn start_of_day(time: Timestamp) -> Option<Timestamp> {
    let zone = TimeZone::system();
    zone.to_timestamp(zone.to_datetime(time).date().into()).ok()
}
