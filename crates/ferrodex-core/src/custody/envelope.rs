//! Writes and reads envelopes, which hold readable data in a field where Codex expects ciphertext.
//!
//! Codex requires the result of a compaction to be a blob, but a routed model can only write a summary. So ferrodex
//! encodes the summary as a prefix and base64, and decodes it when Codex replays it. OpenCodex does the same with other
//! prefixes, which are read too. An envelope is not encrypted.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferrodex_wire::json::{Document, Raw, Text};
use ferrodex_wire::model::request::Item;
use ferrodex_wire::protocols::responses::{read_item, write_item};

/// This prefix is followed by base64 of `{"summary":…,"carried":[…]}`. It is a stored format.
pub const FERRODEX_PREFIX: &str = "fdx1:";
/// This prefix is followed by base64 of a summary.
const OPENCODEX_SUMMARY_PREFIX: &str = "ocx1:";
/// This prefix is followed by a routed model's reasoning, which ferrodex does not use.
const OPENCODEX_REASONING_PREFIX: &str = "ocxr1:";

/// What an envelope contains.
#[derive(Debug, Clone, Default)]
pub struct EnvelopeContents {
    /// This is empty if the envelope holds reasoning or is damaged.
    pub summary: Text,
    /// Earlier compaction items that the model which wrote the summary could not read. They are kept so that their
    /// issuer can still get them if the thread returns to it.
    pub carried: Vec<Item>,
}

/// Returns an envelope with `summary` and the `carried` compaction items.
pub(crate) fn encode(summary: &Text, carried: &[Item]) -> Text {
    let json = Raw::written(|writer| {
        writer.object(|writer| {
            writer.field("summary", summary);
            writer.key("carried").array(|writer| {
                for item in carried {
                    write_item(item, writer);
                }
            });
        });
    });
    Text::from(format!("{FERRODEX_PREFIX}{}", STANDARD.encode(json.as_bytes())))
}

pub(super) fn is_envelope(value: &[u8]) -> bool {
    [FERRODEX_PREFIX, OPENCODEX_SUMMARY_PREFIX, OPENCODEX_REASONING_PREFIX]
        .iter()
        .any(|prefix| value.starts_with(prefix.as_bytes()))
}

/// Reads the envelope in `value`, the decoded text of a blob. Returns `None` if it is not an envelope.
pub fn open(value: &[u8]) -> Option<EnvelopeContents> {
    let payload = |prefix: &str| STANDARD.decode(value.strip_prefix(prefix.as_bytes())?).ok();
    if let Some(summary) = payload(OPENCODEX_SUMMARY_PREFIX) {
        return Some(EnvelopeContents {
            summary: Text::from(&*String::from_utf8_lossy(&summary)),
            carried: Vec::new(),
        });
    }
    let Some(document) = payload(FERRODEX_PREFIX).and_then(|json| Document::parse(json.into()).ok()) else {
        return is_envelope(value).then(EnvelopeContents::default);
    };
    Some(EnvelopeContents {
        summary: document.root().get("summary").text().unwrap_or_default(),
        carried: document.root().get("carried").elements().map(|item| read_item(item, 0)).collect(),
    })
}
