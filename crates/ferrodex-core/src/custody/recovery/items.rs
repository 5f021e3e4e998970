//! Picks the ordinary items, parts and images that may have caused a rejection.

use std::collections::HashSet;

use ferrodex_wire::failure::RejectionKind;
use ferrodex_wire::model::request::{Content, Item, ItemKind, ItemPosition, Part};

use super::RejectedSend;
use crate::custody::refused_items::{is_question, item_hash, part_hash, question_start, refused_hashes};
use crate::digest::Digest;

impl RejectedSend<'_> {
    /// Returns the content hash of each suspect that is not marked already, once each.
    pub(super) fn suspect_contents(&self) -> Vec<Digest> {
        let already_refused = refused_hashes(self.ledger, self.destination);
        let mut suspects = Vec::new();
        for position in self.named_positions() {
            self.add_contents_at(position, &mut suspects);
        }
        if suspects.is_empty() && self.kind == RejectionKind::Image {
            suspects = self.guess_images(&already_refused);
        }

        let mut seen = already_refused;
        let mut new_suspects = Vec::new();
        for hash in suspects {
            if seen.insert(hash) {
                new_suspects.push(hash);
            }
        }
        new_suspects
    }

    /// Returns the positions that the error points to, or else those of the items whose ids it mentions.
    fn named_positions(&self) -> Vec<ItemPosition> {
        if !self.positions.is_empty() {
            return self.positions.to_vec();
        }
        let named = self.request.items.iter().filter(|item| {
            self.names_id(item.id.as_ref())
                || matches!(&item.kind, ItemKind::Call(call) if self.names_id(Some(&call.call_id)))
        });
        named.map(Item::item_position).collect()
    }

    /// Adds the hash of the part at `position` if the error names a part, and otherwise that of the item. For an error
    /// about an image that does not point to one, it adds every attachment of the item.
    fn add_contents_at(&self, position: ItemPosition, suspects: &mut Vec<Digest>) {
        let Some(item) = self.request.items.get(position.item) else { return };
        let named_part = item.kind.parts().iter().find(|part| self.names_part && Some(part.position) == position.part);
        if self.kind == RejectionKind::Image && !named_part.is_some_and(is_media) {
            suspects.extend(media_hashes(item));
        } else if let Some(part) = named_part {
            if !is_question(item, part, question_start(&self.request.items)) {
                suspects.push(part_hash(part));
            }
        } else {
            suspects.extend(item_hash(item));
        }
    }

    /// Picks the suspects for an error that does not say which image was rejected.
    ///
    /// These are the attachments that were added since the model's last output, because it has read the earlier ones.
    /// If there is no such attachment, all of them are suspects.
    fn guess_images(&self, already_refused: &HashSet<Digest>) -> Vec<Digest> {
        let items = &self.request.items;
        let recent_items = items.iter().rev().take_while(|item| !item.kind.is_model_output());
        let recent: Vec<Digest> =
            recent_items.flat_map(media_hashes).filter(|hash| !already_refused.contains(hash)).collect();
        if recent.is_empty() { items.iter().flat_map(media_hashes).collect() } else { recent }
    }
}

fn is_media(part: &Part) -> bool {
    matches!(part.content, Content::Media(_))
}

fn media_hashes(item: &Item) -> impl Iterator<Item = Digest> {
    item.kind.parts().iter().filter(|part| is_media(part)).map(part_hash)
}
