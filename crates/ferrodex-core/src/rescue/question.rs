//! Finds the *question*: the newest message of the user, or the newest task of a sub-agent.
//!
//! Its text is never replaced, because the model would then answer a question that it has not seen.

use std::sync::OnceLock;

use ferrodex_wire::model::request::{Content, Item, ItemKind, Part, Request, Role};

use super::content_ids::ContentIds;
use crate::custody::is_task;

/// How the text starts that Claude Code adds by itself, with the user's role.
const REMINDER_START: &str = "<system-reminder>";

/// The history of a request as the client sent it.
#[derive(Clone, Copy)]
pub(crate) struct History<'a> {
    pub(crate) request: &'a Request,
    /// Filled at the first use.
    pub(crate) content_ids: &'a OnceLock<ContentIds>,
}

impl<'a> History<'a> {
    pub(super) fn items(&self) -> &'a [Item] {
        &self.request.items
    }

    pub(super) fn ids(&self) -> &'a ContentIds {
        self.content_ids.get_or_init(|| ContentIds::of(&self.request.items))
    }

    pub(super) fn question(&self) -> Option<&'a Item> {
        self.items().iter().rfind(|item| match &item.kind {
            ItemKind::Message { role: Role::User, parts } => !parts.iter().all(is_reminder),
            ItemKind::AgentMessage(parts) => is_task(parts),
            _ => false,
        })
    }

    /// Identifies the last thing that the user wrote.
    pub(super) fn question_id(&self) -> Option<i64> {
        let question = self.question()?;
        let last_part = question.kind.parts().iter().rfind(|part| !is_reminder(part))?;
        self.ids().part(question.position, last_part.position).map(|id| id.own)
    }

    /// The position from which messages are the question, or came directly before it in the same turn.
    pub(super) fn question_start(&self) -> usize {
        let Some(question) = self.question() else { return self.items().len() };
        let earlier = &self.items()[..question.position];
        earlier.iter().rposition(|item| item.kind.is_model_output()).map_or(0, |output| output + 1)
    }
}

/// Whether `part` is text that the user wrote.
pub(super) fn is_users_text(part: &Part) -> bool {
    matches!(part.content, Content::Text(_)) && !is_reminder(part)
}

fn is_reminder(part: &Part) -> bool {
    matches!(&part.content, Content::Text(text) if text.excerpt(0, 64).decode().trim_start().starts_with(REMINDER_START))
}
