//! Assembles the events of a stream into one message, for a client that did not ask for a stream. Unknown fields are
//! kept.

use crate::json::{Json, Raw, Text, TextBuffer};
use crate::protocols::anthropic::events::STREAMED;

/// The message that the events added so far describe.
#[derive(Default)]
pub(super) struct MessageAssembler {
    fields: MergedFields,
    usage: MergedFields,
    blocks: Vec<PartialBlock>,
}

/// A content block that is being assembled.
#[derive(Default)]
struct PartialBlock {
    fields: MergedFields,
    /// The text so far of each field in [`STREAMED`].
    pieces: [TextBuffer; STREAMED.len()],
    citations: Vec<Raw>,
}

/// The fields of a JSON object, where a later value replaces an earlier one unless the later one is null.
#[derive(Default)]
struct MergedFields(Vec<(Text, Raw)>);

impl MergedFields {
    fn set(&mut self, key: Text, value: Raw) {
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some(_) if value.as_bytes() == "null" => {}
            Some((_, known)) => *known = value,
            None => self.0.push((key, value)),
        }
    }

    fn merge<'a>(&mut self, fields: impl Iterator<Item = (Json<'a>, Json<'a>)>) {
        for (key, value) in fields {
            if let Some((key, value)) = key.text().zip(value.raw()) {
                self.set(key, value);
            }
        }
    }

    fn into_raw(self) -> Raw {
        Raw::written(|writer| {
            writer.object(|writer| {
                for (key, value) in &self.0 {
                    writer.key(key).value(value);
                }
            })
        })
    }
}

impl MessageAssembler {
    /// Applies one event to the message.
    pub(super) fn add(&mut self, event: Json<'_>) {
        let delta = event.get("delta");
        match (&*event.get("type").str().unwrap_or_default(), self.blocks.last_mut()) {
            ("message_start", _) => {
                self.fields.merge(event.get("message").fields());
                self.usage.merge(event.get("message").get("usage").fields());
            }
            ("content_block_start", _) => {
                let mut block = PartialBlock::default();
                block.fields.merge(event.get("content_block").fields());
                self.blocks.push(block);
            }
            ("content_block_delta", Some(block)) => {
                for (field, pieces) in STREAMED.iter().zip(&mut block.pieces) {
                    pieces.push(delta.get(field.delta_key));
                }
                block.citations.extend(delta.get("citation").raw());
            }
            ("message_delta", _) => {
                let others =
                    event.fields().filter(|(key, _)| !["type", "delta", "usage"].iter().any(|name| key.is(name)));
                self.fields.merge(delta.fields().chain(others));
                self.usage.merge(event.get("usage").fields());
            }
            _ => {}
        }
    }

    pub(super) fn into_message(mut self) -> Raw {
        let content: Vec<Raw> = self.blocks.into_iter().map(PartialBlock::into_raw).collect();
        self.fields.set("content".into(), Raw::of(&content[..]));
        self.fields.set("usage".into(), self.usage.into_raw());
        self.fields.into_raw()
    }
}

impl PartialBlock {
    fn into_raw(mut self) -> Raw {
        for (field, pieces) in STREAMED.iter().zip(&mut self.pieces) {
            if pieces.is_empty() {
                continue;
            }
            let text = pieces.take();
            // If the output limit cut a call's input off, it does not parse, and the block keeps its empty object.
            let value = if field.key == "input" { text.parse_object() } else { Some(Raw::of(&text)) };
            if let Some(value) = value {
                self.fields.set(field.key.into(), value);
            }
        }
        if !self.citations.is_empty() {
            self.fields.set("citations".into(), Raw::of(&self.citations[..]));
        }
        self.fields.into_raw()
    }
}
