//! Lets go of the request while its answer streams.
//!
//! After the commit point the history is needed only if the reply fails, to find what was rejected and to keep what
//! the error quotes out of the log, or if it ends with no token counts. The driver may then keep it in a smaller form.

use ferrodex_wire::model::request::Request;
use ferrodex_wire::reply::ReplyFormat;

use super::{Phase, Turn};

/// Reads the request again.
pub(super) type Recall = Box<dyn FnOnce() -> Request + Send>;

impl Turn {
    /// A socket's request is never shelved, since the next one continues it.
    pub fn can_shelve(&self) -> bool {
        self.is_committed && !self.is_over() && self.recall.is_none() && self.out.outbox.format() != ReplyFormat::Socket
    }

    /// Drops every reference into the body. `recall` must return the request as it was admitted.
    pub fn shelve(&mut self, recall: impl FnOnce() -> Request + Send + 'static) {
        self.request = self.request.outline();
        self.recall = Some(Box::new(recall));
        if let Phase::Listening(attempt) = &mut self.phase
            && let Some(answer) = &mut attempt.answer
        {
            answer.take_tools_from(&self.request);
        }
    }

    /// Must come before any use of the history that can follow the commit point.
    pub(super) fn unshelve(&mut self) {
        if let Some(recall) = self.recall.take() {
            self.request = recall();
        }
    }
}
