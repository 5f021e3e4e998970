//! The request walk takes what serde_json takes, and reads the same values.
#![no_main]

use bytes::Bytes;
use ferrodex_wire::json::{Document, Error, Json};
use ferrodex_wire::protocols::responses;
use serde_json::Value;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|source: &[u8]| {
    let is_json = serde_json::from_slice::<&RawValue>(source).is_ok();
    let document = match Document::parse(Bytes::copy_from_slice(source)) {
        Ok(document) => document,
        Err(error) => return assert!(!is_json || matches!(error, Error::TooDeep(_)), "refused: {error}"),
    };
    assert!(is_json, "the walk took what serde_json refuses");
    // serde_json makes no value of a lone surrogate or of a number out of range.
    if let Ok(expected) = serde_json::from_slice::<Value>(source) {
        assert!(rebuilt(document.root()).is_none_or(|read| read == expected));
    }
    let _ = responses::read_request(document.root());
});

/// `None` if a field that a later one of the same name hides has no value in serde_json.
fn rebuilt(json: Json<'_>) -> Option<Value> {
    if json.is_object() {
        json.fields().map(|(key, value)| Some((key.string().expect("a key"), rebuilt(value)?))).collect()
    } else if json.is_array() {
        json.elements().map(rebuilt).collect()
    } else if let Some(text) = json.text() {
        Some(ferrodex_fuzz::read_strictly(&text).into())
    } else {
        serde_json::from_slice(json.bytes()).ok()
    }
}
