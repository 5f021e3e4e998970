//! Builds the events of a Messages stream, for the client's reply and for relaying a reply that was not streamed.

use crate::json::{Json, Raw, Text, Writer};

/// A field of a content block whose value a stream sends in pieces.
pub(super) struct StreamedField {
    /// The field's name in the block.
    pub(super) key: &'static str,
    /// The `type` of the deltas that carry the pieces.
    delta_type: &'static str,
    /// The field of each delta that holds its piece.
    pub(super) delta_key: &'static str,
}

pub(super) const STREAMED: [StreamedField; 4] = [
    StreamedField { key: "text", delta_type: "text_delta", delta_key: "text" },
    StreamedField { key: "thinking", delta_type: "thinking_delta", delta_key: "thinking" },
    StreamedField { key: "signature", delta_type: "signature_delta", delta_key: "signature" },
    StreamedField { key: "input", delta_type: "input_json_delta", delta_key: "partial_json" },
];

/// Converts a complete message into the events that would have streamed it. Unknown fields are kept.
pub(super) fn from_message(message: Json<'_>) -> Vec<Raw> {
    let mut events = vec![event("message_start", |writer| {
        writer.key("message").object(|writer| {
            writer.fields_except(message, &["content"]);
            writer.key("content").array(|_| {});
        });
    })];
    for (index, block) in message.get("content").elements().enumerate() {
        let mut add = |name: &str, write_fields: &dyn Fn(&mut Writer)| {
            events.push(event(name, |writer| {
                writer.field("index", &index);
                write_fields(writer);
            }));
        };
        let streamed = STREAMED.iter().filter(|field| block.get(field.key).is_set());
        add("content_block_start", &|writer| {
            writer.key("content_block").object(|writer| {
                writer.fields_except(block, &STREAMED.map(|field| field.key));
                for field in streamed.clone() {
                    if field.key == "input" {
                        writer.key(field.key).object(|_| {});
                    } else {
                        writer.field(field.key, "");
                    }
                }
            });
        });
        for field in streamed.clone() {
            let value = block.get(field.key).source_text();
            add("content_block_delta", &|writer| write_delta(field.delta_type, field.delta_key, &value, writer));
        }
        add("content_block_stop", &|_| {});
    }
    events.push(event("message_delta", |writer| {
        writer.key("delta").object(|writer| {
            for key in ["stop_reason", "stop_sequence"] {
                writer.field(key, &message.get(key));
            }
        });
        writer.key("usage").object(|writer| writer.fields_except(message.get("usage"), &[]));
    }));
    events.push(event("message_stop", |_| {}));
    events
}

/// Builds an event whose `type` is `name`.
pub(super) fn event(name: &str, write_fields: impl FnOnce(&mut Writer)) -> Raw {
    Raw::written(|writer| {
        writer.object(|writer| {
            writer.field("type", name);
            write_fields(writer);
        });
    })
}

/// Writes the `delta` field of a `content_block_delta` event.
pub(super) fn write_delta(type_name: &str, key: &'static str, piece: &Text, writer: &mut Writer) {
    writer.key("delta").object(|writer| {
        writer.field("type", type_name);
        writer.field(key, piece);
    });
}
