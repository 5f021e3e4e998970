//! Gives each item and part of a history an id that is the same in every later request of its thread.
//!
//! The ids are stored, so the way in which they are computed must never change. They take a pass over the history, so
//! they are computed only for a thread that has been refused.

use std::collections::HashMap;

use ferrodex_wire::json::{Raw, Text};
use ferrodex_wire::model::request::{Content, Item, ItemKind, Part};

use crate::digest::Digest;

/// The two ids by which a change can name an item or a part.
#[derive(Debug, Clone, Copy)]
pub(super) struct ContentId {
    /// Names every item or part with this content.
    pub(super) any: i64,
    /// Names only this one, by its content and by how many with the same content come before it.
    pub(super) own: i64,
}

impl ContentId {
    pub(super) fn both(self) -> [i64; 2] {
        [self.any, self.own]
    }
}

struct ItemIds {
    /// `None` for an item that is never replaced, such as a list of tools.
    item: Option<ContentId>,
    /// With the position of each part.
    parts: Vec<(usize, ContentId)>,
}

/// The ids of one history, by the positions of its items.
pub(crate) struct ContentIds(Vec<ItemIds>);

impl ContentIds {
    pub(crate) fn of(items: &[Item]) -> Self {
        let mut counts: HashMap<Digest, u64> = HashMap::new();
        let mut next_id = |hash: Digest| {
            let count = counts.entry(hash).or_default();
            *count += 1;
            ContentId {
                any: hash.short(),
                own: Digest::derive("occurrence", [&hash.0[..], &count.to_le_bytes()]).short(),
            }
        };
        let mut ids = Vec::with_capacity(items.len());
        for item in items {
            let parts = item.kind.parts();
            let part_hashes: Vec<Digest> = parts.iter().map(part_hash).collect();
            let parts = parts.iter().zip(&part_hashes).map(|(part, hash)| (part.position, next_id(*hash))).collect();
            ids.push(ItemIds { item: item_hash(item, &part_hashes).map(&mut next_id), parts });
        }
        Self(ids)
    }

    pub(super) fn item(&self, position: usize) -> Option<ContentId> {
        self.0.get(position)?.item
    }

    pub(super) fn part(&self, item: usize, part: usize) -> Option<ContentId> {
        let parts = &self.0.get(item)?.parts;
        let index = parts.binary_search_by_key(&part, |(position, _)| *position).ok()?;
        Some(parts[index].1)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = i64> {
        let ids = self.0.iter().flat_map(|ids| ids.parts.iter().map(|(_, id)| *id).chain(ids.item));
        ids.flat_map(ContentId::both)
    }
}

fn part_hash(part: &Part) -> Digest {
    match &part.content {
        Content::Text(text) | Content::Opaque(text) => Digest::derive("text", [&*text.decoded_bytes()]),
        Content::Media(media) => Digest::derive("media", [&Raw::of(&media.location).as_bytes()[..]]),
        Content::Other(kind) => Digest::derive("part", [kind.as_bytes()]),
    }
}

fn item_hash(item: &Item, part_hashes: &[Digest]) -> Option<Digest> {
    let id = item.id.clone().unwrap_or_default();
    let of_parts = |purpose, id: &Text| {
        Digest::derive(purpose, part_hashes.iter().map(|hash| &hash.0[..]).chain([&*id.decoded_bytes()]))
    };
    let hash = match &item.kind {
        ItemKind::Message { .. } => of_parts("message", &Text::default()),
        ItemKind::Call(call) => hash_texts("call", &[&call.call_id, &call.tool.name, &call.input]),
        ItemKind::Output(output) => of_parts("output", &output.call_id),
        ItemKind::AgentMessage(_) => of_parts("agent message", &id),
        ItemKind::Reasoning(reasoning) => hash_texts("reasoning", &[&id, &Text::join(&reasoning.summary, "")]),
        ItemKind::Effort(effort) => Digest::derive("effort", [effort.as_bytes()]),
        ItemKind::Other { kind, readable } => {
            hash_texts("other", &[&Text::from(kind.as_str()), &id, &readable.clone().unwrap_or_default()])
        }
        ItemKind::Compaction(blob) => hash_texts("compaction", &[blob]),
        ItemKind::Tools(_) | ItemKind::CompactionTrigger | ItemKind::Signature(_) => return None,
    };
    Some(hash)
}

fn hash_texts(purpose: &str, texts: &[&Text]) -> Digest {
    let decoded: Vec<_> = texts.iter().map(|text| text.decoded_bytes()).collect();
    Digest::derive(purpose, decoded.iter().map(|text| &**text))
}
