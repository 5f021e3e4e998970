//! Answers a ledger query from the cache, the database and the backlog.

use std::collections::HashMap;
use std::sync::Arc;

use ferrodex_core::custody::ledger::{LedgerQuery, LedgerView};
use ferrodex_core::digest::Digest;
use futures_util::future::BoxFuture;
use jiff::Timestamp;

use crate::cache::ledger::CacheLookup;
use crate::db::Database;
use crate::db::change_file::ChangeFile;
use crate::revision::Revision;
use crate::state::StoreState;
use crate::tables::ledger::LedgerRead;

impl StoreState {
    /// The keys of `query`, and `revision_key`, are as they are stored.
    pub(crate) fn lookup<'a>(
        self: &'a Arc<Self>,
        query: &'a LedgerQuery,
        revision_key: Digest,
    ) -> BoxFuture<'a, LedgerView> {
        Box::pin(async move {
            let revision_key = (self.settings.location.is_shared() && !query.values.is_empty()).then_some(revision_key);
            let assumed = revision_key.and_then(|key| self.memory().ledger.revision(&key));
            let (view, found) = self.lookup_assuming(query, revision_key, assumed).await;
            match (assumed, found) {
                (Some(assumed), Some(found)) if assumed != found => {
                    self.lookup_assuming(query, revision_key, None).await.0
                }
                _ => view,
            }
        })
    }

    /// Takes from the cache what holds at the `assumed` revision. Returns the answer with the database's revision, if
    /// the answer depends on that.
    async fn lookup_assuming(
        self: &Arc<Self>,
        query: &LedgerQuery,
        revision_key: Option<Digest>,
        assumed: Option<Revision>,
    ) -> (LedgerView, Option<Revision>) {
        let (epoch, CacheLookup { mut view, mut misses }) = {
            let mut memory = self.memory();
            let stamp = self.change_file.as_ref().map(ChangeFile::stamp);
            let epoch = memory.ledger.refresh_epoch(stamp, Timestamp::now());
            (epoch, memory.ledger.lookup(query, assumed))
        };
        let relies_on_revision = misses.values.len() < query.values.len() + query.marks.len();
        misses.values.extend(revision_key);
        if misses.values.is_empty() && misses.reasoning.is_empty() {
            return (view, None);
        }

        let misses = &misses;
        let _lookup_guard = self.lookup_lock.read().await;
        let read = self.shared_query_for_turn(&self.ledger_reads, misses.clone(), Self::read_ledger).await;
        let mut memory = self.memory();
        let Some(mut read) = read else {
            memory.lookup_error = memory.error().cloned();
            memory.backlog.add_unsaved_entries(misses, &mut view);
            return (view, None);
        };
        // This is taken before an unsaved revision of our own can hide another replica's.
        let revision = revision_key.map(|key| Revision::of(read.facts(&key)));
        memory.backlog.add_unsaved_entries(misses, &mut read);
        memory.ledger.fill(misses, &read, epoch, revision);
        // A stale cached fact may have been deleted since, so the database's answer replaces it even if it is empty.
        for key in &misses.values {
            view.facts.remove(key);
        }
        view.facts.extend(read.facts.into_iter().filter(|(key, _)| Some(*key) != revision_key));
        view.reasoning.extend(read.reasoning);
        (view, revision.filter(|_| relies_on_revision))
    }

    /// Reads what all of `queries` ask for at once, and returns the answer to each.
    async fn read_ledger(self: Arc<Self>, queries: Vec<LedgerQuery>) -> Option<Vec<LedgerView>> {
        let mut all = LedgerQuery::default();
        for query in &queries {
            all.values.extend(&query.values);
            all.reasoning.extend(&query.reasoning);
        }
        let all = &all;
        let read =
            |mut database: Database| async move { Ok((database.read_ledger(all, Timestamp::now()).await?, database)) };
        let LedgerRead { view, keys_to_touch } = self.query_for_turn(read).await?;
        self.memory().backlog.note_used_keys(keys_to_touch);
        let answer = |query: &LedgerQuery| LedgerView {
            facts: entries_under(&query.values, &view.facts),
            reasoning: entries_under(&query.reasoning, &view.reasoning),
        };
        Some(queries.iter().map(answer).collect())
    }
}

fn entries_under<T: Clone>(keys: &[Digest], entries: &HashMap<Digest, T>) -> HashMap<Digest, T> {
    keys.iter().filter_map(|key| Some((*key, entries.get(key)?.clone()))).collect()
}
