//! Counts a request's tokens in place of answering it. Nothing is sent twice, and nothing is logged.

use std::time::Duration;

use ferrodex_wire::protocols::count;
use ferrodex_wire::reply::ErrorResponse;
use jiff::Timestamp;
use tokio::time::timeout;

use super::{TurnDriver, off_thread};
use crate::upstream::{Upstream, UpstreamEvent};

/// A provider that takes longer than this is not worth its exactness.
const PATIENCE: Duration = Duration::from_secs(10);

impl TurnDriver {
    /// The provider's own count if it gives one, and else an estimate.
    pub(in crate::proxy) async fn count(mut self: Box<Self>) -> Result<u64, ErrorResponse> {
        let (_, refused) = self.turn.take_head();
        self.turn.take_record(Timestamp::now());
        refused.map_or(Ok(()), Err)?;
        let knowledge = self.visitor.store.lookup(self.turn.query()).await;
        self.turn.learn(knowledge);
        let (this, question) = off_thread(self.turn.size(), move || {
            let question = self.turn.count_send(Timestamp::now());
            (self, question)
        })
        .await;
        if let Some(question) = question {
            let upstream = Upstream::send(question, &this.visitor.headers, None, &this.visitor.state);
            if let Ok(Some(count)) = timeout(PATIENCE, answer(upstream)).await {
                return Ok(count);
            }
        }
        Ok(off_thread(this.turn.size(), move || this.turn.estimate()).await)
    }
}

async fn answer(mut upstream: Upstream) -> Option<u64> {
    loop {
        match upstream.next().await {
            UpstreamEvent::Payload(reply) => return count::read(reply),
            UpstreamEvent::End(_) | UpstreamEvent::NoSockets(_) => return None,
            UpstreamEvent::Headers(_) | UpstreamEvent::Alive => {}
        }
    }
}
