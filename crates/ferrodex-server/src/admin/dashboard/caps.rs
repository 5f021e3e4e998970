//! The caps under `spend`, each with what has been used of it.

use ferrodex_core::config::file::{Cap, SpendFile};
use ferrodex_core::display;
use ferrodex_core::spend::{Amount, SpendQuery};
use ferrodex_core::thread::{ThreadId, short_id};
use ferrodex_store::{Database, Error};
use jiff::Timestamp;

use super::page::Tone;

/// The caps that are not one provider's, each with its key under `spend` and its title.
pub(super) const SCOPES: [(&str, &str); 4] = [
    ("day", "All providers together, each day"),
    ("pool", "Each provider with no cap of its own, each day"),
    ("identity", "Each key of a provider, each day"),
    ("task", "Each thread with its sub-agents"),
];
/// The cap for a task is shown against the tasks of this many of the latest threads.
const RECENT_THREADS: u32 = 5;

pub(super) struct CapRow {
    /// The cap's dotted path under `spend`.
    pub(super) scope: String,
    pub(super) title: String,
    /// One for the limit in dollars, and one for that in tokens.
    pub(super) meters: Vec<CapMeter>,
}

pub(super) struct CapMeter {
    pub(super) text: String,
    pub(super) percent: f64,
    pub(super) tone: Tone,
}

/// An amount, and who has used it. The name is empty if the cap has only one user.
type Use = (String, Amount);

pub(super) async fn load(caps: &SpendFile, database: &mut Database, now: Timestamp) -> Result<Vec<CapRow>, Error> {
    let SpendFile { day, providers, pool, identity, task, root } = caps;
    let spent = database.spent(&SpendQuery::for_today(now)).await?;
    let by_key: Vec<Use> = spent.today.iter().map(|(label, amount)| (label.clone(), *amount)).collect();
    let used_providers = spent.today.keys().filter_map(|label| label.split('/').next());
    let pooled = used_providers.filter(|name| !providers.contains_key(*name));
    let by_provider = pooled.map(|name| (name.to_owned(), spent.today_at_provider(name))).collect();
    let has_task_cap = [task, root].into_iter().any(|cap| *cap != Cap::default());
    let by_task = if has_task_cap { recent_tasks(database).await? } else { Vec::new() };

    let in_all = vec![(String::new(), spent.today_in_all())];
    let figures = [(day, &in_all), (pool, &by_provider), (identity, &by_key), (task, &by_task)];
    let mut rows: Vec<CapRow> = SCOPES
        .into_iter()
        .zip(figures)
        .map(|((scope, title), (cap, uses))| CapRow::new(scope, title, cap, uses))
        .collect();
    rows.push(CapRow::new("root", "Each thread with its sub-agents (root)", root, &by_task));
    for (name, cap) in providers {
        let uses = [(String::new(), spent.today_at_provider(name))];
        rows.push(CapRow::new(&format!("providers.{name}"), &format!("{name}, each day"), cap, &uses));
    }
    rows.retain(|row| !row.meters.is_empty());
    Ok(rows)
}

async fn recent_tasks(database: &mut Database) -> Result<Vec<Use>, Error> {
    let mut uses = Vec::new();
    for thread in database.search_threads("", None, 0, RECENT_THREADS).await? {
        let threads = ThreadId::new(Some(&thread.key), &thread.id).into_iter().collect();
        let spent = database.spent(&SpendQuery { since: None, threads }).await?;
        uses.push((format!("the recent thread {}", short_id(&thread.id)), spent.task));
    }
    Ok(uses)
}

impl CapRow {
    fn new(scope: &str, title: &str, cap: &Cap, uses: &[Use]) -> Self {
        let dollars = cap.max_dollars.map(|most| CapMeter::new(most, uses, |used| used.dollars, display::dollars));
        let in_tokens = |tokens: f64| display::counted(tokens as u64, "token");
        let tokens = cap.max_tokens.map(|most| CapMeter::new(most as f64, uses, |used| used.tokens as f64, in_tokens));
        Self { scope: scope.to_owned(), title: title.to_owned(), meters: dollars.into_iter().chain(tokens).collect() }
    }
}

impl CapMeter {
    /// Shows whichever of `uses` is nearest to the limit `most`.
    fn new(most: f64, uses: &[Use], measure: fn(&Amount) -> f64, format: fn(f64) -> String) -> Self {
        let measured = uses.iter().map(|(user, amount)| (user.as_str(), measure(amount)));
        let (user, used) = measured.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
        let by_user = if user.is_empty() { String::new() } else { format!(", by {user}") };
        let (percent, state) = if used >= most { (100.0, ". The cap is reached") } else { (used / most * 100.0, "") };
        let text = format!("{} of {} used{by_user}{state}", format(used), format(most));
        Self { text, percent, tone: Tone::of_limit(percent) }
    }
}
