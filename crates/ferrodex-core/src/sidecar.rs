//! What is asked of the sidecars, and what a model is given of their answers.
//!
//! A client replays neither the results of a search nor the description of an image. So the store keeps both,
//! encrypted under a secret that only the thread holds, and they are put back into the history before each send.
//! [`crate::turn`] makes the calls.

pub mod search;
pub(crate) mod stored_search;
pub mod vision;

use ferrodex_wire::ClientProtocol;
use ferrodex_wire::json::Document;
use ferrodex_wire::model::request::Request;
use http::HeaderMap;
use serde_json::json;

/// A Responses request with one message of the user's.
fn request(model: &str, instructions: &str, text: &str, effort: Option<&str>) -> Request {
    let message = json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]});
    let mut body = json!({"model": model, "instructions": instructions, "input": [message], "store": false});
    if let Some(effort) = effort {
        body["reasoning"] = json!({"effort": effort});
    }
    let document = Document::parse(body.to_string().into()).expect("serde_json writes valid JSON");
    ClientProtocol::Responses.read_request(document.root(), &HeaderMap::new()).expect("the body has a model and a list")
}

/// The start of `text`, with a mark if that is not all of it.
fn shortened(text: &str, max_chars: usize) -> String {
    let text = text.trim();
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
