//! Frames AWS's binary event stream, in which Bedrock replies.
//!
//! Each frame becomes one JSON payload: Claude's own event for a `chunk`, `{"TYPE": …}` for any other event, and
//! `{"error": …}` for an exception.

use aws_smithy_eventstream::frame::read_message_from;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Bytes, BytesMut};
use serde_json::{Value, json};

use crate::framer::{EventTooLarge, Framer};
use crate::json::Document;
use crate::sse::SseFramer;

/// The two lengths and the two checksums.
const MIN_FRAME_BYTES: usize = 16;

pub(crate) struct EventStreamFramer {
    /// The start of a frame whose end has not arrived.
    partial: BytesMut,
    max_frame_bytes: usize,
    has_begun: bool,
    /// Set if the reply is text, as it is from a gateway that does not stream.
    text: Option<SseFramer>,
}

impl EventStreamFramer {
    pub(crate) fn new(max_frame_bytes: usize) -> Self {
        Self { partial: BytesMut::new(), max_frame_bytes, has_begun: false, text: None }
    }

    /// Moves bytes from `chunk` until `length` are held. Returns whether they are.
    fn fill_to(&mut self, length: usize, chunk: &mut Bytes) -> bool {
        let missing = length.saturating_sub(self.partial.len());
        self.partial.extend_from_slice(&chunk.split_to(missing.min(chunk.len())));
        self.partial.len() >= length
    }
}

impl Framer for EventStreamFramer {
    fn next(&mut self, chunk: &mut Bytes) -> Result<Option<Bytes>, EventTooLarge> {
        if !self.has_begun && !chunk.is_empty() {
            self.has_begun = true;
            // A frame starts with its length, which is below 32 MiB.
            self.text = (chunk[0] > 1).then(|| SseFramer::new(self.max_frame_bytes));
        }
        if let Some(text) = &mut self.text {
            return text.next(chunk);
        }
        self.fill_to(size_of::<u32>(), chunk);
        let Some(length) = self.partial.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) else {
            return Ok(None);
        };
        if length > self.max_frame_bytes {
            return Err(EventTooLarge(self.max_frame_bytes));
        }
        if !self.fill_to(length.max(MIN_FRAME_BYTES), chunk) {
            return Ok(None);
        }
        let frame = std::mem::take(&mut self.partial).freeze();
        Ok(Some(payload_of(frame).unwrap_or_else(|| error("damaged_frame", 502, "a frame of the reply is damaged"))))
    }

    fn finish(&mut self) -> Vec<Bytes> {
        self.text.as_mut().map(SseFramer::finish).unwrap_or_default()
    }

    fn held(&self) -> usize {
        self.partial.len() + self.text.as_ref().map_or(0, SseFramer::held)
    }
}

/// Returns `None` if a checksum or the frame's layout is wrong.
fn payload_of(frame: Bytes) -> Option<Bytes> {
    let message = read_message_from(frame).ok()?;
    let header = |name: &str| {
        let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
        Some(header.value().as_string().ok()?.as_str())
    };
    let body = message.payload();
    if let Some(name) = header(":exception-type").or(header(":error-code")) {
        let details: Value = serde_json::from_slice(body).unwrap_or_default();
        let stated = ["originalMessage", "message", "Message"].into_iter().find_map(|key| details[key].as_str());
        let status = details["originalStatusCode"].as_u64().unwrap_or_else(|| status_of(name));
        return Some(error(name, status, stated.or(header(":error-message")).unwrap_or(name)));
    }
    match header(":event-type")? {
        "chunk" => {
            let chunk = Document::parse(body.clone()).ok()?;
            Some(BASE64_STANDARD.decode(&*chunk.root().get("bytes").str()?).ok()?.into())
        }
        name => Some([b"{", json!(name).to_string().as_bytes(), b":", body, b"}"].concat().into()),
    }
}

/// The HTTP status that an exception has when it comes before the stream.
fn status_of(exception: &str) -> u64 {
    match exception.to_ascii_lowercase().trim_end_matches("exception") {
        "validation" => 400,
        "accessdenied" => 403,
        "throttling" | "servicequotaexceeded" | "modelnotready" => 429,
        "serviceunavailable" => 503,
        _ => 500,
    }
}

fn error(name: &str, status: u64, message: &str) -> Bytes {
    json!({"error": {"type": name, "code": status, "message": message}}).to_string().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame that botocore reads as `messageStop`.
    const FRAME: &str = "AAAAWQAAADB2+EJ/DTptZXNzYWdlLXR5cGUHAAVldmVudAs6ZXZlbnQtdHlwZQcAC21lc3NhZ2VTdG9weyJzdG9wUmVhc29uIjoiZW5kX3R1cm4ife9PAsc=";

    fn payloads(body: &[u8], chunk_size: usize) -> Vec<Bytes> {
        let mut framer = EventStreamFramer::new(100);
        let mut payloads = Vec::new();
        for mut chunk in body.chunks(chunk_size).map(Bytes::copy_from_slice) {
            while !chunk.is_empty() {
                payloads.extend(framer.next(&mut chunk).unwrap_or_else(|_| Some(chunk.split_off(0).slice(..0))));
            }
        }
        [payloads, framer.finish()].concat()
    }

    #[test]
    fn frames_are_the_same_wherever_the_chunks_end() {
        let body = BASE64_STANDARD.decode(FRAME).unwrap().repeat(2);
        for size in 1..=body.len() {
            assert_eq!(payloads(&body, size), [r#"{"messageStop":{"stopReason":"end_turn"}}"#; 2]);
        }
        assert_eq!(payloads(b"{\"output\":{}}\n", 5), ["{\"output\":{}}\n"]);
    }

    #[test]
    fn no_damaged_frame_passes_as_an_event() {
        let frame = BASE64_STANDARD.decode(FRAME).unwrap();
        for at in 1..frame.len() {
            let mut damaged = frame.clone();
            damaged[at] ^= 0x40;
            assert!(payloads(&damaged, 1000).iter().all(|payload| !payload.starts_with(br#"{"messageStop"#)), "{at}");
        }
    }
}
