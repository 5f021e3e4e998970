//! The task that picks up what other processes have written: changes to client keys, and requests in the inbox.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::db::Error;
use crate::db::change_file::ChangeFile;
use crate::state::StoreState;

/// A revocation takes about this long to reach every replica.
const KEY_POLL_INTERVAL: Duration = Duration::from_secs(1);
const INBOX_POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Runs until the writer task aborts it.
pub(super) async fn run(state: Arc<StoreState>) {
    tokio::join!(poll_keys(&state), poll_inbox(&state));
}

async fn poll_keys(state: &StoreState) {
    let mut last_stamp = None;
    loop {
        sleep(KEY_POLL_INTERVAL).await;
        // A SQLite store without keys has none that could be revoked, and its first key is announced.
        let stamp = state.change_file.as_ref().map(ChangeFile::stamp);
        if state.serves_a_team() || stamp != last_stamp {
            state.read_keys().await;
        }
        last_stamp = stamp;
    }
}

async fn poll_inbox(state: &StoreState) {
    if !state.settings.location.is_shared() {
        return;
    }
    loop {
        sleep(INBOX_POLL_INTERVAL).await;
        // After a failure the rows stay in the inbox, for the next attempt or for another replica.
        let error = collect_inbox(state).await.err();
        let mut memory = state.memory();
        if let Some(error) = &error {
            state.warn(&mut memory, error);
        }
        memory.inbox_error = error.map(|error| format!("finished requests are stuck in the table `inbox`: {error}"));
    }
}

/// Moves the requests in the inbox to the log. Only a shared database uses the inbox.
pub(super) async fn collect_inbox(state: &StoreState) -> Result<(), Error> {
    if !state.settings.location.is_shared() {
        return Ok(());
    }
    let max_rows = state.settings.log_max_rows;
    state.readers.run(|mut database| async move { Ok((database.collect_inbox(max_rows).await?, database)) }).await
}
