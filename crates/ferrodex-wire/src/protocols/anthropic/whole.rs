//! Between the events of a stream and the one message that says the same. Unknown members survive both ways.

use crate::json::{Json, Raw, Text, TextBuffer, Writer};

/// The members of a block that arrive in pieces, each with the type and the member of its deltas.
const STREAMED: [(&str, &str, &str); 4] = [
    ("text", "text_delta", "text"),
    ("thinking", "thinking_delta", "thinking"),
    ("signature", "signature_delta", "signature"),
    ("input", "input_json_delta", "partial_json"),
];

/// A message, as far as its events have told it.
#[derive(Default)]
pub(super) struct Whole {
    members: Members,
    usage: Members,
    blocks: Vec<Block>,
}

struct Block {
    members: Members,
    pieces: [TextBuffer; STREAMED.len()],
    citations: Vec<Raw>,
}

/// An object in which a later value replaces an earlier one, unless it is null.
#[derive(Default)]
struct Members(Vec<(Text, Raw)>);

impl Members {
    fn set(&mut self, key: Text, value: Raw) {
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some(_) if value.as_bytes() == "null" => {}
            Some((_, known)) => *known = value,
            None => self.0.push((key, value)),
        }
    }

    fn merge<'a>(&mut self, members: impl Iterator<Item = (Json<'a>, Json<'a>)>) {
        members.filter_map(|(key, value)| key.text().zip(value.raw())).for_each(|(key, value)| self.set(key, value));
    }

    fn into_raw(self) -> Raw {
        Raw::written(|writer| writer.object(|writer| self.0.iter().for_each(|(key, it)| writer.key(key).value(it))))
    }
}

impl Whole {
    pub(super) fn add(&mut self, event: Json<'_>) {
        let delta = event.get("delta");
        match (&*event.get("type").str().unwrap_or_default(), self.blocks.last_mut()) {
            ("message_start", _) => {
                self.members.merge(event.get("message").fields());
                self.usage.merge(event.get("message").get("usage").fields());
            }
            ("content_block_start", _) => {
                let mut block =
                    Block { members: Members::default(), pieces: Default::default(), citations: Vec::new() };
                block.members.merge(event.get("content_block").fields());
                self.blocks.push(block);
            }
            ("content_block_delta", Some(block)) => {
                STREAMED.iter().zip(&mut block.pieces).for_each(|((.., key), pieces)| pieces.push(delta.get(key)));
                block.citations.extend(delta.get("citation").raw());
            }
            ("message_delta", _) => {
                let own = event.fields().filter(|(key, _)| !["type", "delta", "usage"].iter().any(|it| key.is(it)));
                self.members.merge(delta.fields().chain(own));
                self.usage.merge(event.get("usage").fields());
            }
            _ => {}
        }
    }

    pub(super) fn into_message(mut self) -> Raw {
        let content: Vec<Raw> = self.blocks.into_iter().map(Block::into_raw).collect();
        self.members.set("content".into(), Raw::of(&content[..]));
        self.members.set("usage".into(), self.usage.into_raw());
        self.members.into_raw()
    }
}

impl Block {
    fn into_raw(mut self) -> Raw {
        for ((key, ..), pieces) in STREAMED.iter().zip(&mut self.pieces).filter(|(_, pieces)| !pieces.is_empty()) {
            // An input that the output cap cut off stays empty.
            let value = if *key == "input" { pieces.take().parse_object() } else { Some(Raw::of(&pieces.take())) };
            value.into_iter().for_each(|value| self.members.set((*key).into(), value));
        }
        if !self.citations.is_empty() {
            self.members.set("citations".into(), Raw::of(&self.citations[..]));
        }
        self.members.into_raw()
    }
}

/// The stream that a server which ignored `stream` should have sent.
pub(super) fn events(message: Json<'_>) -> Vec<Raw> {
    let mut events = vec![event("message_start", |writer| {
        writer.key("message").object(|writer| {
            writer.fields_except(message, &["content"]);
            writer.key("content").array(|_| {});
        });
    })];
    for (index, block) in message.get("content").elements().enumerate() {
        let mut add = |name: &str, members: &dyn Fn(&mut Writer)| {
            events.push(event(name, |writer| {
                writer.field("index", &index);
                members(writer);
            }));
        };
        let streamed = STREAMED.iter().filter(|(key, ..)| block.get(key).is_set());
        add("content_block_start", &|writer| {
            writer.key("content_block").object(|writer| {
                writer.fields_except(block, &STREAMED.map(|(key, ..)| key));
                for (key, ..) in streamed.clone() {
                    if *key == "input" { writer.key(key).object(|_| {}) } else { writer.field(key, "") }
                }
            });
        });
        for (key, type_name, member) in streamed.clone() {
            add("content_block_delta", &|it| write_delta(type_name, member, &block.get(key).source_text(), it));
        }
        add("content_block_stop", &|_| {});
    }
    events.push(event("message_delta", |writer| {
        writer.key("delta").object(|writer| {
            ["stop_reason", "stop_sequence"].iter().for_each(|key| writer.field(key, &message.get(key)));
        });
        writer.key("usage").object(|writer| writer.fields_except(message.get("usage"), &[]));
    }));
    events.push(event("message_stop", |_| {}));
    events
}

pub(super) fn event(name: &str, members: impl FnOnce(&mut Writer)) -> Raw {
    Raw::written(|writer| {
        writer.object(|writer| {
            writer.field("type", name);
            members(writer);
        });
    })
}

pub(super) fn write_delta(type_name: &str, member: &'static str, piece: &Text, writer: &mut Writer) {
    writer.key("delta").object(|writer| {
        writer.field("type", type_name);
        writer.field(member, piece);
    });
}
