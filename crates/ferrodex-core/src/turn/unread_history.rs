//! What a turn does when a target cannot read the history's compaction, and so knows nothing of the work before it.
//!
//! The selector prefers the targets that can read it. If another has to answer, its reply starts with a notice.

use ferrodex_wire::model::request::ItemKind;
use jiff::Timestamp;

use super::Turn;
use super::notice::Notice;
use super::peer::Peer;
use crate::custody::ledger::{DocumentKind, LedgerEntry};
use crate::custody::marks_key;
use crate::digest::Digest;

impl Turn {
    /// Tells the selector which targets would not get the history's compaction.
    pub(super) fn find_targets_that_lack_history(&mut self, now: Timestamp) {
        let first_peers = self.selector.first_peer_of_each_target();
        let items = &self.request.parsed.items;
        if first_peers.len() < 2 || !items.iter().any(|item| matches!(item.kind, ItemKind::Compaction(_))) {
            return;
        }
        for id in first_peers {
            let lacks_history = self.preparer(id, now).filter().unread_compaction.is_some();
            self.selector.target_state_mut(id).lacks_history = lacks_history;
        }
    }

    /// Says that `peer` cannot read the `compaction` with this hash, once for each thread and model.
    pub(super) fn add_unread_history(&self, notice: &mut Notice, peer: &Peer, compaction: Digest) {
        let key = marks_key(self.request.custody_thread.id(), peer.model());
        let compaction = compaction.to_string();
        if self.ledger.document(&key, DocumentKind::Notice) == Some(&compaction) {
            return;
        }
        notice.sentences.push(format!(
            "`{}` cannot read this thread's encrypted summary, so it knows nothing of the work before the last \
             compaction. To get that back, switch to the model and account that compacted the thread.",
            peer.target.label()
        ));
        if self.request.client.thread.is_some() {
            notice.entries.push(LedgerEntry::document(key, DocumentKind::Notice, compaction));
        }
    }
}
