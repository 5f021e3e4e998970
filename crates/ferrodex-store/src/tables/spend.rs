//! Reads from the usage totals what counts against the caps under `spend`.

use ferrodex_core::spend::{SpendQuery, Spent};

use super::totals::{UsageDimension, UsageFilter};
use crate::db::{Database, Error};

impl Database {
    pub async fn spent(&mut self, query: &SpendQuery) -> Result<Spent, Error> {
        let mut spent = Spent::default();
        if query.since.is_some() {
            let today = UsageFilter { since: query.since, ..UsageFilter::default() };
            for group in self.usage(&today, &[UsageDimension::ProviderKey, UsageDimension::Model]).await? {
                spent.today.entry(group.labels[0].clone()).or_default().add(&group.totals);
            }
        }
        // A new sub-agent has no row yet, and then its parent leads to the family.
        for thread in &query.threads {
            let Some(member) = self.find_thread(thread.id(), Some(thread.client_key())).await? else { continue };
            let family = self.family(&member).await?.into_iter().map(|member| member.id).collect();
            let task = UsageFilter { threads: Some(family), ..UsageFilter::default() };
            let groups = self.usage(&task, &[UsageDimension::Key, UsageDimension::Model]).await?;
            for group in groups.iter().filter(|group| group.labels[0] == member.key) {
                spent.task.add(&group.totals);
            }
            break;
        }
        Ok(spent)
    }
}
