//! What to do with a reply that the provider calls complete, but that has no text and no call.
//!
//! A client takes such a reply for the end of the work, so `codex exec` would succeed with nothing done.

use ferrodex_wire::model::request::{ItemKind, Request, Role};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum EmptyReplyPolicy {
    PassOn,
    /// Ask once more, and pass a second empty reply on.
    RetryOnce,
    /// Ask once more, and fail at a second empty reply.
    RetryOnceThenFail,
}

impl EmptyReplyPolicy {
    /// `setting` is `emptyCompletionRetry`.
    pub(super) fn of(request: &Request, setting: Option<bool>) -> Self {
        // A compaction has checks of its own, and a stop sequence can end an answer before its first word.
        let may_be_empty = request.warm_up || request.asks_for_compaction() || !request.options.stop.is_empty();
        if may_be_empty || setting == Some(false) {
            return Self::PassOn;
        }
        // After a tool's result, a model may rightly have nothing to add.
        match (follows_tool_result(request), setting) {
            (false, _) => Self::RetryOnceThenFail,
            (true, Some(true)) => Self::RetryOnce,
            (true, _) => Self::PassOn,
        }
    }
}

fn follows_tool_result(request: &Request) -> bool {
    // Claude Code adds reminders to the message that has the results.
    let last_message = request.envelopes.iter().rfind(|envelope| envelope.role != Role::System);
    if let Some(items) = last_message.and_then(|envelope| request.items.get(envelope.items.clone())) {
        return items.iter().any(|item| matches!(item.kind, ItemKind::Output(_)));
    }
    let is_setting = |kind: &&ItemKind| {
        matches!(
            kind,
            ItemKind::Message { role: Role::System | Role::Developer, .. } | ItemKind::Tools(_) | ItemKind::Effort(_)
        )
    };
    let last = request.items.iter().rev().map(|item| &item.kind).find(|kind| !is_setting(kind));
    matches!(last, Some(ItemKind::Output(_)))
}
