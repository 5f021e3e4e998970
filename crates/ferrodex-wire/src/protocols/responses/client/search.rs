//! Shows a Responses client the searches that were made for its answer, and their sources.

use serde_json::{Value, json};

use crate::json::{Raw, Text};
use crate::model::request::Part;
use crate::model::search::{SEARCH_ITEM, SearchResult, Source};

/// The client replays every annotation in each later turn, so a reply gets only this many.
const MAX_CITATIONS: usize = 24;

/// A `web_search_call` item. `result` is `None` while the search runs.
pub(super) fn search_item(id: &Text, query: &Text, result: Option<&SearchResult>) -> Raw {
    let status = match result {
        None => "in_progress",
        Some(SearchResult { error: None, .. }) => "completed",
        Some(_) => "failed",
    };
    let item = json!({"type": SEARCH_ITEM, "id": id.decode(), "status": status,
        "action": {"type": "search", "query": query.decode()}});
    Raw::of(&item)
}

/// The address and the title of each source of one reply.
#[derive(Default)]
pub(super) struct Citations(Vec<(String, String)>);

impl Citations {
    pub(super) fn add(&mut self, source: &Source) {
        if self.0.len() < MAX_CITATIONS && !self.0.iter().any(|(url, _)| *url == source.url) {
            self.0.push((source.url.clone(), source.title.clone()));
        }
    }

    /// Each annotation covers the place where `text` has its address, or else nothing at the end of the text.
    pub(super) fn annotations(&self, text: &Text) -> Vec<Value> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let text = text.decode();
        let characters_before = |offset: usize| text[..offset].chars().count();
        let annotation = |(url, title): &(String, String)| {
            let (start, end) = text.find(url).map_or((text.len(), text.len()), |start| (start, start + url.len()));
            json!({"type": "url_citation", "url": url, "title": title,
                "start_index": characters_before(start), "end_index": characters_before(end)})
        };
        self.0.iter().map(annotation).collect()
    }
}

pub(super) fn annotated_part(text: &Text, annotations: &[Value]) -> Part {
    let source = Raw::written(|writer| {
        writer.object(|writer| {
            writer.field("type", "output_text");
            writer.field("text", text);
            writer.field("annotations", annotations);
        });
    });
    Part { source: Some(source), ..Part::text(text.clone(), 0) }
}
