//! `reasoning_details`: gathered from a stream, stored without its text, and put together again.

use serde_json::{Map, Value};

use crate::failure::Failure;
use crate::json::{Json, Text, TextBuffer, Writer};
use crate::protocols::decoding::too_large;

/// The stored form of reasoning that is only text.
pub(super) const PLAIN: &str = r#"[{"type":"reasoning.text","text":0}]"#;
/// The members that hold readable text. In the stored form each holds its length in bytes.
const TEXTS: [&str; 2] = ["text", "summary"];
/// The most entries in one reply. A reply with more fails.
const MAX_ENTRIES: usize = 4096;

#[derive(Default)]
pub(super) struct Details {
    entries: Vec<Map<String, Value>>,
    pieces: TextBuffer,
    /// The last entry's text so far, for as long as the stream may be one that repeats it in each piece.
    so_far: Option<String>,
    may_repeat: bool,
    held: usize,
    /// The stream has had the member, if only empty.
    pub(super) is_present: bool,
    /// There is more than was last stored.
    pub(super) is_changed: bool,
}

impl Details {
    pub(super) fn new(may_repeat: bool) -> Self {
        Self { may_repeat, ..Self::default() }
    }

    /// Takes one delta's array, and returns the text that is new.
    pub(super) fn add(&mut self, array: Json<'_>) -> Result<Text, Failure> {
        self.is_present |= array.is_array();
        let mut texts = Vec::new();
        for (position, piece) in array.elements().filter(|piece| piece.is_object()).enumerate() {
            self.is_changed = true;
            let place = self.place_of(piece, position)?;
            for (key, value) in piece.fields() {
                let key = key.str().unwrap_or_default();
                if TEXTS.contains(&&*key) && value.is_string() {
                    let text = self.fresh(value);
                    let length = self.entries[place].entry(key).or_insert(0.into());
                    *length = (length.as_u64().unwrap_or(0) + text.decoded_bytes().len() as u64).into();
                    texts.push(text);
                } else if self.entries[place].get(&*key).is_none_or(|known| known.is_null() || known == "") {
                    self.held += key.len() + value.bytes().len();
                    self.entries[place].insert(key.into(), serde_json::from_slice(value.bytes()).unwrap_or_default());
                }
            }
        }
        Ok(Text::join(&texts, ""))
    }

    /// The entry that `piece` continues, or a new one.
    fn place_of(&mut self, piece: Json<'_>, position: usize) -> Result<usize, Failure> {
        let said = |key: &str| piece.get(key).str().filter(|said| !said.is_empty());
        let agrees = |entry: &Map<String, Value>| {
            let known = |key: &str| entry.get(key).and_then(Value::as_str).filter(|known| !known.is_empty());
            let index = entry.get("index").and_then(Value::as_u64);
            index.zip(piece.get("index").u64()).is_none_or(|(known, said)| known == said)
                && ["type", "id", "signature", "data"]
                    .iter()
                    .all(|key| known(key).zip(said(key)).is_none_or(|(known, said)| known == said))
        };
        // Texts are stored by length alone, so only the last entry may grow. A signature may come late for any.
        let has_text = TEXTS.iter().any(|key| said(key).is_some());
        let is_open =
            |entry: &Map<String, Value>| entry.get("signature").and_then(Value::as_str).is_none_or(str::is_empty);
        let found = match self.entries.last() {
            _ if !has_text => self.entries.iter().rposition(agrees),
            Some(last) if position == 0 && agrees(last) && is_open(last) => Some(self.entries.len() - 1),
            _ => None,
        };
        if let Some(place) = found {
            return Ok(place);
        }
        if self.entries.len() == MAX_ENTRIES {
            return Err(too_large());
        }
        self.entries.push(Map::new());
        self.so_far = self.may_repeat.then(String::new);
        Ok(self.entries.len() - 1)
    }

    fn fresh(&mut self, value: Json<'_>) -> Text {
        let text = self.pieces.pass(value);
        let Some(so_far) = self.so_far.take_if(|_| !text.is_empty()) else { return text };
        let whole = text.decode();
        let Some(new) = whole.strip_prefix(&so_far) else { return text.clone() };
        self.so_far = Some(whole.to_string());
        new.into()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn held(&self) -> usize {
        self.held + self.so_far.as_ref().map_or(0, String::len)
    }

    /// The whole array so far, in its stored form.
    pub(super) fn store(&mut self) -> String {
        self.is_changed = false;
        Value::from_iter(self.entries.iter().cloned()).to_string()
    }
}

/// Writes the array that `stored` and the reasoning's text were taken from.
pub(super) fn write(stored: &str, texts: &[Text], writer: &mut Writer) {
    let entries: Vec<Map<String, Value>> = serde_json::from_str(stored).unwrap_or_default();
    let length = |key: &str, value: &Value| value.as_u64().filter(|_| TEXTS.contains(&key));
    let mut slots = entries.iter().flatten().filter_map(|(key, value)| length(key, value)).count();
    let mut rest = Text::join(texts, "");
    writer.array(|writer| {
        for entry in &entries {
            writer.object(|writer| {
                for (key, value) in entry {
                    let Some(length) = length(key, value) else {
                        writer.key(key).value(value);
                        continue;
                    };
                    slots -= 1;
                    // The last takes all that is left, so the usual single text is never decoded.
                    if slots == 0 {
                        writer.key(key).value(&rest);
                        continue;
                    }
                    let decoded = rest.decode();
                    let (head, tail) = decoded.split_at(decoded.floor_char_boundary(length as usize));
                    writer.key(key).value(head);
                    rest = tail.into();
                }
            });
        }
    });
}
