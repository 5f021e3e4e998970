//! What ferrodex and OpenCodex put where Codex demands a blob. These are encodings, not ciphertext.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferrodex_wire::json::{Document, Raw, Text};
use ferrodex_wire::model::request::Item;
use ferrodex_wire::protocols::responses::{read_item, write_item};

/// Base64 of `{"summary":…,"carried":[…]}` follows. A stored format.
const FERRODEX: &str = "fdx1:";
/// Base64 of a summary follows.
const OPENCODEX_SUMMARY: &str = "ocx1:";
const OPENCODEX_REASONING: &str = "ocxr1:";

#[derive(Debug, Clone, Default)]
pub struct Opened {
    /// Blank for reasoning, and for an envelope that is damaged.
    pub summary: Text,
    /// The compaction items that the summariser could not read.
    pub carried: Vec<Item>,
}

pub(crate) fn seal(summary: &Text, carried: &[Item]) -> Text {
    let json = Raw::written(|writer| {
        writer.object(|writer| {
            writer.field("summary", summary);
            writer.key("carried").array(|writer| carried.iter().for_each(|item| write_item(item, writer)));
        });
    });
    Text::from(format!("{FERRODEX}{}", STANDARD.encode(json.as_bytes())))
}

pub(super) fn is_envelope(value: &[u8]) -> bool {
    [FERRODEX, OPENCODEX_SUMMARY, OPENCODEX_REASONING].iter().any(|tag| value.starts_with(tag.as_bytes()))
}

/// `None` if `value`, the decoded text of a blob, is no envelope.
pub fn open(value: &[u8]) -> Option<Opened> {
    let payload = |tag: &str| STANDARD.decode(value.strip_prefix(tag.as_bytes())?).ok();
    if let Some(summary) = payload(OPENCODEX_SUMMARY) {
        return Some(Opened { summary: Text::from(&*String::from_utf8_lossy(&summary)), carried: Vec::new() });
    }
    let Some(document) = payload(FERRODEX).and_then(|json| Document::parse(json.into()).ok()) else {
        return is_envelope(value).then(Opened::default);
    };
    Some(Opened {
        summary: document.root().get("summary").text().unwrap_or_default(),
        carried: document.root().get("carried").elements().map(|item| read_item(item, 0)).collect(),
    })
}
