//! The task that keeps up with what other processes do: it follows the client keys, and empties the inbox.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::db::Error;
use crate::state::Shared;

/// A revocation reaches every replica within about this.
const KEY_PERIOD: Duration = Duration::from_secs(1);
const INBOX_PERIOD: Duration = Duration::from_millis(400);

/// Never returns.
pub(crate) async fn run(shared: Arc<Shared>) {
    tokio::join!(follow_keys(&shared), empty_inbox(&shared));
}

async fn follow_keys(shared: &Shared) {
    loop {
        sleep(KEY_PERIOD).await;
        // One who has a file and no keys has none to revoke, and a first key is looked for when it is shown.
        if shared.is_for_a_team() {
            shared.read_keys().await;
        }
    }
}

async fn empty_inbox(shared: &Shared) {
    while shared.settings.location.is_shared() {
        sleep(INBOX_PERIOD).await;
        // The rows stay where they are, for the next try or another replica.
        if let Err(error) = collect(shared).await {
            shared.warn(&mut shared.memory(), &error);
        }
    }
}

pub(crate) async fn collect(shared: &Shared) -> Result<(), Error> {
    let max_rows = shared.settings.log_max_rows;
    if !shared.settings.location.is_shared() {
        return Ok(());
    }
    shared.readers.run(|mut database| async move { Ok((database.collect(max_rows).await?, database)) }).await
}
