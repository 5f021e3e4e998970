//! Formats what a rescue has learned.

use jiff::Timestamp;

use super::change::Change;
use super::memory::{Cause, Evidence, Remembered, ThreadMemory};
use super::quirks::Quirk;
use crate::display::{counted, number, relative};

impl Change {
    /// Says what is done, `count` times. Only a change to a piece of a history is made more than once.
    pub fn description(&self, count: u64) -> String {
        match self {
            Self::Field { path, value: None } => format!("the field `{path}` is left out"),
            Self::Field { path, value: Some(value) } => format!("the field `{path}` is left out when it is {value}"),
            Self::Keyword(keyword) => format!("tool schemas go without `{keyword}`"),
            Self::AlternateRoles => "user and assistant messages are made to alternate".to_owned(),
            Self::NullContent => "a message with calls and no text has a `content` of null".to_owned(),
            Self::Effort => "no reasoning effort is asked for".to_owned(),
            Self::OutputLimit { to: Some(limit), .. } => format!("the output limit is at most {}", number(*limit)),
            Self::OutputLimit { from, to: None } => format!("an output limit of {} or more is left out", number(*from)),
            Self::ImageCount(cap) => format!("only the newest {} sent", counted(*cap as u64, "image")),
            Self::NoImages => "images go as descriptions".to_owned(),
            Self::SystemAsText => "the system prompt goes as a user message".to_owned(),
            Self::FewerNotes => "one note stands for many items".to_owned(),
            Self::Value(_) => format!("{} left out", counted(count, "encrypted value")),
            Self::AsText(_) => format!("{} sent as plain text", counted(count, "history item")),
            Self::Part(_) => format!("{} replaced with a note", counted(count, "message part")),
            Self::Item(_) => format!("{} replaced with a note", counted(count, "call")),
        }
    }
}

impl Remembered {
    /// Says what becomes of the change.
    fn outlook(&self, now: Timestamp) -> String {
        match (self.cause, self.evidence, self.expires_at) {
            (Cause::Policy, ..) => "for good, after a content policy's refusal".to_owned(),
            (_, Evidence::Needed, Some(expiry)) if expiry > now => format!("tried again {}", relative(expiry, now)),
            _ => "tried again in the next turns".to_owned(),
        }
    }
}

impl Quirk {
    /// Says when a request next goes without the change, as a test.
    pub fn next_try(&self, now: Timestamp) -> String {
        if self.expires_at > now { relative(self.expires_at, now) } else { "at the next turn".to_owned() }
    }
}

impl ThreadMemory {
    /// One line for each group of like changes: what is done, and what becomes of it.
    pub fn descriptions(&self, now: Timestamp) -> Vec<String> {
        let mut groups: Vec<(&Change, String, u64)> = Vec::new();
        for entry in &self.changes {
            let outlook = entry.outlook(now);
            let is_like = |change: &Change| change.description(1) == entry.change.description(1);
            match groups.iter_mut().find(|(change, other, _)| *other == outlook && is_like(change)) {
                Some((_, _, count)) => *count += 1,
                None => groups.push((&entry.change, outlook, 1)),
            }
        }
        groups.iter().map(|(change, outlook, count)| format!("{}; {outlook}", change.description(*count))).collect()
    }
}
