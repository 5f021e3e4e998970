//! Finds quotation marks and objects in a message. The message may be JSON, Python or prose, and may be cut short.

use std::ops::Range;

pub(super) const QUOTE_MARKS: [char; 3] = ['\'', '"', '`'];
/// The fields in which an error object states its own message and codes.
pub(super) const ERROR_FIELDS: &[&str] =
    &["error", "message", "msg", "detail", "code", "type", "status", "reason", "param", "raw"];
/// An object with one of these fields reports an error.
const MESSAGE_FIELDS: &[&str] = &["error", "message", "msg", "detail"];
/// An object with one of these fields is a request or a piece of one, unless it reports an error.
const REQUEST_FIELDS: &[&str] =
    &["messages", "input", "contents", "role", "content", "parts", "text", "call_id", "arguments", "tools"];

/// One quotation mark.
struct QuotationMark {
    position: usize,
    character: u8,
    /// The number of backslashes before it. A mark can only be closed by one that is escaped in the same way.
    backslashes: usize,
    opens: bool,
}

/// Returns the text inside each pair of quotation marks, nested pairs included. A mark that is never closed reaches to
/// the end of the message.
pub(super) fn quoted_ranges(message: &str) -> Vec<Range<usize>> {
    let marks = marks(message);
    let mut ranges = Vec::new();
    for (index, opening) in marks.iter().enumerate().filter(|(_, mark)| mark.opens) {
        let is_alike =
            |mark: &&QuotationMark| mark.character == opening.character && mark.backslashes == opening.backslashes;
        let mut later = marks[index + 1..].iter().filter(is_alike).peekable();
        let mut depth = 1_usize;
        let mut end = message.len();
        while let Some(mark) = later.next() {
            if mark.opens {
                depth += 1;
            } else if depth > 1 {
                depth -= 1;
            } else {
                // In `'the users' keys'` the first closing mark is an apostrophe, since another one follows.
                let follows_s = message[..mark.position].ends_with(['s', 'S']);
                let is_apostrophe = follows_s && later.peek().is_some_and(|next| !next.opens);
                if !is_apostrophe {
                    end = mark.position;
                    break;
                }
            }
        }
        ranges.push(opening.position + 1..end);
    }
    ranges
}

/// Lists the quotation marks of `message`. An apostrophe inside a word is none.
fn marks(message: &str) -> Vec<QuotationMark> {
    let mut marks = Vec::new();
    for (position, _) in message.match_indices(QUOTE_MARKS) {
        let before = message[..position].trim_end_matches('\\');
        let after = &message[position + 1..];
        if before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric) {
            continue;
        }
        let follows_break = before.is_empty() || before.ends_with(|c: char| c.is_whitespace() || "([{=:,".contains(c));
        let ends_clause = after.is_empty() || after.starts_with(|c: char| c.is_whitespace() || ".,;:)]}".contains(c));
        let opens = follows_break && (!ends_clause || after.starts_with("..."));
        marks.push(QuotationMark {
            position,
            character: message.as_bytes()[position],
            backslashes: position - before.len(),
            opens,
        });
    }
    marks
}

/// Returns each JSON or Python object in `message` that is a request or a piece of one.
pub(super) fn request_objects(message: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    // For each object that is still open, its start and its text without the objects inside it.
    let mut open: Vec<(usize, String)> = Vec::new();
    for (position, character) in message.char_indices() {
        match (character, open.last_mut()) {
            ('{', _) => open.push((position, String::new())),
            ('}', Some((start, text))) => {
                if is_request(text) {
                    ranges.push(*start..position + 1);
                }
                open.pop();
            }
            ('\\', _) | (_, None) => {}
            (_, Some((_, text))) => text.push(if character == '\'' { '"' } else { character }),
        }
    }
    let cut_short = open.into_iter().filter(|(_, text)| is_request(text));
    ranges.extend(cut_short.map(|(start, _)| start..message.len()));
    ranges
}

fn is_request(object: &str) -> bool {
    let has_any = |fields: &[&str]| fields.iter().any(|field| object.contains(&format!("\"{field}\":")));
    has_any(REQUEST_FIELDS) && !has_any(MESSAGE_FIELDS)
}
