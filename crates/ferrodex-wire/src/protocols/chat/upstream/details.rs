//! Handles the `reasoning_details` array, which a model needs back exactly as it sent it.
//!
//! The array is collected from the stream and stored with each text replaced by its length, because the store keeps no
//! conversation text. To send it back, the text that the client kept is cut into those lengths again.

use serde_json::{Map, Value};

use crate::failure::Failure;
use crate::json::{Json, Text, TextBuffer, Writer};
use crate::protocols::decoding::too_large;

/// The stored form of reasoning that is only text.
pub(super) const TEXT_ONLY: &str = r#"[{"type":"reasoning.text","text":0}]"#;
/// The fields that hold readable text. In the stored form, each holds the text's length in bytes.
const TEXT_FIELDS: [&str; 2] = ["text", "summary"];
/// The most entries in one reply. A reply with more fails.
const MAX_ENTRIES: usize = 4096;

/// Collects the `reasoning_details` of one reply.
#[derive(Default)]
pub(super) struct DetailsCollector {
    /// The entries, in their stored form.
    entries: Vec<Map<String, Value>>,
    pieces: TextBuffer,
    /// The text of the last entry so far. It is kept only while each piece may repeat all the earlier text.
    so_far: Option<String>,
    /// The quirk `reasoning-split`: the server may send all the text so far in each piece.
    may_repeat: bool,
    /// The size in bytes of the fields in `entries`.
    held: usize,
    /// Whether the stream has had the field, even as an empty array.
    pub(super) is_present: bool,
    /// Whether anything has arrived since the stored form was last taken.
    pub(super) is_changed: bool,
}

impl DetailsCollector {
    pub(super) fn new(may_repeat: bool) -> Self {
        Self { may_repeat, ..Self::default() }
    }

    /// Adds the array of one delta, and returns the text that is new.
    pub(super) fn add(&mut self, array: Json<'_>) -> Result<Text, Failure> {
        self.is_present |= array.is_array();
        let mut texts = Vec::new();
        for (position, piece) in array.elements().filter(|piece| piece.is_object()).enumerate() {
            self.is_changed = true;
            let index = self.entry_for(piece, position)?;
            for (key, value) in piece.fields() {
                let key = key.str().unwrap_or_default();
                if TEXT_FIELDS.contains(&&*key) && value.is_string() {
                    let text = self.new_text(value);
                    let length = self.entries[index].entry(key).or_insert(0.into());
                    *length = (length.as_u64().unwrap_or(0) + text.decoded_bytes().len() as u64).into();
                    texts.push(text);
                } else if self.entries[index].get(&*key).is_none_or(|known| known.is_null() || known == "") {
                    self.held += key.len() + value.bytes().len();
                    // A field with a number or a depth that cannot be held is left out.
                    if let Ok(value) = serde_json::from_slice(value.bytes()) {
                        self.entries[index].insert(key.into(), value);
                    }
                }
            }
        }
        Ok(Text::join(&texts, ""))
    }

    /// Returns the index of the entry that `piece` continues, or of a new entry. `position` is the index of `piece` in
    /// its delta.
    fn entry_for(&mut self, piece: Json<'_>, position: usize) -> Result<usize, Failure> {
        let received = |key: &str| piece.get(key).str().filter(|value| !value.is_empty());
        // A piece can belong to an entry unless some identifying field has different values in the two.
        let agrees = |entry: &Map<String, Value>| {
            let known = |key: &str| entry.get(key).and_then(Value::as_str).filter(|known| !known.is_empty());
            let index = entry.get("index").and_then(Value::as_u64);
            index.zip(piece.get("index").u64()).is_none_or(|(known, received)| known == received)
                && ["type", "id", "signature", "data"]
                    .iter()
                    .all(|key| known(key).zip(received(key)).is_none_or(|(known, received)| known == received))
        };
        // Only the lengths of the texts are stored, so text can be added only to the last entry. A signature may arrive
        // late for any entry.
        let has_text = TEXT_FIELDS.iter().any(|key| received(key).is_some());
        let is_open =
            |entry: &Map<String, Value>| entry.get("signature").and_then(Value::as_str).is_none_or(str::is_empty);
        let found = match self.entries.last() {
            _ if !has_text => self.entries.iter().rposition(agrees),
            Some(last) if position == 0 && agrees(last) && is_open(last) => Some(self.entries.len() - 1),
            _ => None,
        };
        if let Some(index) = found {
            return Ok(index);
        }
        if self.entries.len() == MAX_ENTRIES {
            return Err(too_large());
        }
        self.entries.push(Map::new());
        self.so_far = self.may_repeat.then(String::new);
        Ok(self.entries.len() - 1)
    }

    /// Returns the text of a piece, without the earlier text if the server repeated it.
    fn new_text(&mut self, value: Json<'_>) -> Text {
        let text = self.pieces.pass_through(value);
        if text.is_empty() {
            return text;
        }
        // `so_far` is put back only if this piece repeats it. After one that does not, nothing more is removed.
        let Some(so_far) = self.so_far.take() else { return text };
        let decoded = text.decode();
        let Some(new) = decoded.strip_prefix(&so_far) else { return text.clone() };
        self.so_far = Some(decoded.to_string());
        new.into()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn held(&self) -> usize {
        self.held + self.so_far.as_ref().map_or(0, String::len)
    }

    /// Returns the stored form of the array so far, and clears `is_changed`.
    pub(super) fn take_stored_form(&mut self) -> String {
        self.is_changed = false;
        Value::from_iter(self.entries.iter().cloned()).to_string()
    }
}

/// Writes the original array, rebuilt from its stored form and the reasoning's text.
pub(super) fn write(stored: &str, texts: &[Text], writer: &mut Writer) {
    let entries: Vec<Map<String, Value>> = serde_json::from_str(stored).unwrap_or_default();
    let length = |key: &str, value: &Value| value.as_u64().filter(|_| TEXT_FIELDS.contains(&key));
    let mut text_fields_left = entries.iter().flatten().filter_map(|(key, value)| length(key, value)).count();
    let text = Text::join(texts, "");
    // In the usual case of one field, nothing is decoded.
    let decoded = (text_fields_left > 1).then(|| text.decode());
    let mut rest = decoded.as_deref();
    writer.array(|writer| {
        for entry in &entries {
            writer.object(|writer| {
                for (key, value) in entry {
                    let Some(length) = length(key, value) else {
                        writer.key(key).value(value);
                        continue;
                    };
                    text_fields_left -= 1;
                    let Some(undivided) = rest else {
                        writer.key(key).value(&text);
                        continue;
                    };
                    // The last field takes all the remaining text.
                    let length = if text_fields_left == 0 { undivided.len() } else { length as usize };
                    let (head, tail) = undivided.split_at(undivided.floor_char_boundary(length));
                    writer.key(key).value(head);
                    rest = Some(tail);
                }
            });
        }
    });
}
