//! Finds out which of an error's phrases the conversation contains, in one pass over the conversation.
//!
//! The automaton reads each text as `^ its words $`, one byte at a time, so the history is never copied. A pattern is
//! written in the same way. The patterns come from messages of capped length, which bounds the automaton.

use std::collections::HashSet;

use aho_corasick::Anchored;
use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::contiguous::NFA;

use super::words;
use crate::json::Text;
use crate::model::request::{Content, Item, ItemKind, MediaLocation, OutputFormat, Request, Tool};

/// Stands before the first word of a text.
pub(super) const TEXT_START: &str = "^";
/// Stands after the last word of a text.
pub(super) const TEXT_END: &str = "$";

/// Returns the `patterns` that occur in the conversation of `request`.
pub(super) fn find(patterns: HashSet<String>, request: &Request) -> HashSet<String> {
    let list: Vec<&String> = patterns.iter().collect();
    // The automaton can only fail to build if it has billions of states. Finding everything keeps the log clean.
    let Ok(automaton) = NFA::builder().prefilter(false).build(&list) else { return patterns };
    let Ok(state) = automaton.start_state(Anchored::No) else { return patterns };
    let mut search = Search { automaton: &automaton, state, is_visited: Vec::new(), match_states: Vec::new() };
    search.read_request(request);

    let mut found = HashSet::new();
    for state in search.match_states {
        for index in 0..automaton.match_len(state) {
            found.insert(list[automaton.match_pattern(state, index).as_usize()]);
        }
    }
    found.into_iter().cloned().collect()
}

/// A search in progress. It records states rather than matches, so a byte costs the same however many patterns end
/// there and however often they have matched before.
struct Search<'a> {
    automaton: &'a NFA,
    state: StateID,
    /// Whether a state is in `match_states`, by its id.
    is_visited: Vec<bool>,
    match_states: Vec<StateID>,
}

impl Search<'_> {
    /// Reads what a user, a model or a tool wrote. Ids, signatures and encrypted reasoning are left out, because an
    /// error that repeats one of them is referring to it.
    fn read_request(&mut self, request: &Request) {
        self.read(request.model.as_bytes());
        // The upstream knows the model by the name that follows the provider's.
        if let Some((_, upstream_name)) = request.model.split_once('/') {
            self.read(upstream_name.as_bytes());
        }
        self.read_texts(&request.instructions);
        self.read_texts(&request.options.stop);
        if let Some(OutputFormat::Schema { schema, .. }) = &request.options.format {
            self.read(schema.as_bytes());
        }
        self.read_tools(request.tools.as_deref().unwrap_or_default());
        // The source of the tools also has the descriptions of their parameters.
        if let Some(tools) = request.field("tools") {
            self.read(tools.as_bytes());
        }
        for item in &request.items {
            self.read_item(item);
        }
    }

    fn read_item(&mut self, item: &Item) {
        match &item.kind {
            ItemKind::Call(call) => self.read_texts([&call.tool.name, &call.input]),
            ItemKind::Output(output) => self.read_tools(&output.tools),
            ItemKind::Tools(tools) => self.read_tools(tools),
            ItemKind::Reasoning(reasoning) => self.read_texts(&reasoning.summary),
            ItemKind::Other { readable, .. } => self.read_texts(readable),
            ItemKind::Message { .. }
            | ItemKind::AgentMessage(_)
            | ItemKind::Compaction(_)
            | ItemKind::CompactionTrigger
            | ItemKind::Effort(_)
            | ItemKind::Signature(_) => {}
        }
        for part in item.kind.parts() {
            match &part.content {
                // An encrypted part may turn out to hold plain text.
                Content::Text(text) | Content::Opaque(text) => self.read(text.escaped()),
                Content::Media(media) => {
                    self.read_texts(&media.label);
                    if let MediaLocation::Remote(url) = &media.location {
                        self.read(url.escaped());
                    }
                }
                Content::Other(_) => {}
            }
        }
    }

    fn read_tools(&mut self, tools: &[Tool]) {
        for tool in tools {
            self.read(tool.name.name.escaped());
            self.read_texts(&tool.description);
            self.read_texts(&tool.grammar);
        }
    }

    fn read_texts<'t>(&mut self, texts: impl IntoIterator<Item = &'t Text>) {
        for text in texts {
            self.read(text.escaped());
        }
    }

    fn read(&mut self, text: &[u8]) {
        self.feed(TEXT_START);
        words::for_each_letter(text, |letter| {
            if letter.starts_word {
                self.step(b' ');
            }
            if letter.lower_case.is_ascii() {
                self.step(letter.lower_case as u8);
            } else {
                self.feed(letter.lower_case.encode_utf8(&mut [0; 4]));
            }
        });
        self.step(b' ');
        self.feed(TEXT_END);
    }

    fn feed(&mut self, text: &str) {
        for byte in text.bytes() {
            self.step(byte);
        }
    }

    #[inline]
    fn step(&mut self, byte: u8) {
        self.state = self.automaton.next_state(Anchored::No, self.state, byte);
        if !self.automaton.is_match(self.state) {
            return;
        }
        let id = self.state.as_usize();
        if id >= self.is_visited.len() {
            self.is_visited.resize(id + 1, false);
        }
        if !self.is_visited[id] {
            self.is_visited[id] = true;
            self.match_states.push(self.state);
        }
    }
}
