//! Lines that ferrodex writes for the user, before the model's answer. The ledger keeps each from being shown twice.
//!
//! The client replays a notice as a message of the model's, and custody's filter takes it out again.

use ferrodex_wire::ClientKind;
use ferrodex_wire::json::Text;
use ferrodex_wire::reply::ReplyFormat;
use jiff::Timestamp;

use super::Turn;
use super::peer::Peer;
use super::request::moves_key;
use super::selector::PeerId;
use crate::credential::Billing;
use crate::custody::ledger::{DocumentKind, LedgerEntry};
use crate::digest::Digest;
use crate::notes;
use crate::thread::short_id;

#[derive(Default)]
pub(super) struct Notice {
    pub(super) sentences: Vec<String>,
    /// What the ledger is to hold once the answer has begun.
    pub(super) entries: Vec<LedgerEntry>,
}

impl Notice {
    pub(super) fn text(&self) -> Option<Text> {
        (!self.sentences.is_empty()).then(|| format!("{}{}", notes::NOTICE_START, self.sentences.join(" ")).into())
    }
}

impl Turn {
    /// What to say if this peer answers. `unread_compaction` is the hash of a compaction that it cannot read.
    pub(super) fn notice(&self, id: PeerId, unread_compaction: Option<Digest>, now: Timestamp) -> Notice {
        let mut notice = Notice::default();
        if self.is_read_by_program() {
            return notice;
        }
        if self.selector.target_count() > 1 && self.is_read_by_user() {
            self.add_move(&mut notice, id, now);
        }
        if let Some(compaction) = unread_compaction {
            self.add_unread_history(&mut notice, self.selector.peer(id), compaction);
        }
        notice
    }

    /// A line before such an answer would break it.
    fn is_read_by_program(&self) -> bool {
        let request = &self.request.parsed;
        let is_side_call = self.request.purpose.name().is_some();
        is_side_call || request.asks_for_compaction() || request.options.format.is_some() || request.warm_up
    }

    /// Whether a line in the reply would reach the user, and do no harm.
    pub(super) fn takes_notices(&self) -> bool {
        self.is_read_by_user() && !self.is_read_by_program() && self.downstream.format() != ReplyFormat::Json
    }

    fn is_read_by_user(&self) -> bool {
        let client = &self.request.client;
        let is_main_agent = match client.kind {
            ClientKind::Codex => client.parent_thread.is_none() && !client.asks_for_title(),
            // Its sub-agents and side requests share the session's id. The side requests have no tools.
            ClientKind::ClaudeCode => client.agent.is_none() && self.request.parsed.callable_tools().next().is_some(),
            // Other clients would join a notice to the model's own text, and send it back as that.
            _ => false,
        };
        is_main_agent && client.thread.is_some()
    }

    /// Says that the thread's last answer came from another target. For a new thread, it says only that a plan which
    /// comes first is passed over, since the user then pays where they expect not to.
    fn add_move(&self, notice: &mut Notice, id: PeerId, now: Timestamp) {
        let thread = self.request.custody_thread.id();
        let key = moves_key(thread, &self.request.parsed.model);
        let peer = self.selector.peer(id);
        let current = peer.target.label();
        let previous = self.ledger.document(&key, DocumentKind::Notice);
        if previous == Some(&current) {
            return;
        }
        notice.entries.push(LedgerEntry::document(key, DocumentKind::Notice, current.clone()));

        let is_left = |other: &PeerId| match previous {
            Some(previous) => self.selector.peer(*other).target.label() == *previous,
            None => {
                other.target < id.target
                    && is_plan(self.selector.peer(*other))
                    && self.selector.trouble(*other, now).is_some()
            }
        };
        let Some(left) = self.selector.first_peer_of_each_target().into_iter().find(is_left) else { return };
        let cause = self.selector.trouble(left, now).map(|error| format!(": {}", error.title())).unwrap_or_default();
        let left_peer = self.selector.peer(left);
        notice
            .sentences
            .push(format!("This thread has moved to `{current}` from `{}`{cause}.", left_peer.target.label()));
        if is_plan(left_peer) && !peer.target.is_free {
            notice
                .sentences
                .push("Its turns are now billed to an API key, until your plan is available again.".to_owned());
        } else if left.target < id.target && !is_plan(left_peer) && self.request.client.key_name.is_none() {
            notice.sentences.push(format!("`ferrodex thread reset {}` moves it back.", short_id(thread)));
        }
    }
}

fn is_plan(peer: &Peer) -> bool {
    peer.credential().billing == Billing::Plan
}
