//! Reads JSON with the slips that models make, where a slip has only one reading. It never supplies a missing end.

use std::iter::Peekable;
use std::str::Chars;

use super::{Document, Nesting};

/// Parses `source`, which may have these slips:
///
/// - a code fence around it, or a control token or more closing braces after it
/// - the same object twice, or an empty object before the real one
/// - a comma before a closing bracket, keys with no quotes, and Python's quotes and constants
/// - line breaks in a string, or backslashes that escape nothing
pub fn parse(source: &str) -> Option<Document> {
    let strict = |source: &str| Document::parse(source.to_owned().into()).ok();
    strict(source).or_else(|| strict(&rewritten(only_value(without_fence(source.trim()))?)?))
}

fn without_fence(source: &str) -> &str {
    let inside = source.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(source, |inside| inside.strip_prefix("json").unwrap_or(inside).trim())
}

/// Returns `None` if something that could matter follows the first object.
fn only_value(source: &str) -> Option<&str> {
    let source = source.strip_prefix("{}").filter(|rest| rest.starts_with('{')).unwrap_or(source);
    if !source.starts_with("{\"") {
        return Some(source);
    }
    let (value, rest) = source.split_at(Nesting::length_of_value(source.as_bytes())?);
    let rest = rest.trim_start();
    let is_control_token = rest.starts_with("<|") && rest.ends_with("|>") && !rest.contains(['{', '"']);
    (rest == value || is_control_token || rest.chars().all(|c| c == '}')).then_some(value)
}

fn rewritten(source: &str) -> Option<String> {
    let mut json = String::with_capacity(source.len());
    let mut chars = source.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '"' | '\'' => json.push_str(&serde_json::to_string(&string_until(c, &mut chars)?).ok()?),
            ',' => {
                while chars.next_if(|c| c.is_whitespace()).is_some() {}
                if !matches!(chars.peek(), Some('}' | ']')) {
                    json.push(',');
                }
            }
            _ if c.is_ascii_alphabetic() || c == '_' => {
                let mut word = String::from(c);
                word.extend(std::iter::from_fn(|| chars.next_if(|c| c.is_ascii_alphanumeric() || *c == '_')));
                json.push_str(&match word.as_str() {
                    _ if chars.peek() == Some(&':') => format!("\"{word}\""),
                    "True" | "False" => word.to_lowercase(),
                    "None" => "null".to_owned(),
                    _ => word,
                });
            }
            _ => json.push(c),
        }
    }
    Some(json)
}

/// Reads and decodes the rest of a string that `quote` opened.
fn string_until(quote: char, chars: &mut Peekable<Chars<'_>>) -> Option<String> {
    let mut escaped = String::from('"');
    let mut has_real_escape = false;
    let mut has_lone_backslash = false;
    loop {
        match chars.next()? {
            c if c == quote => break,
            '\\' => match chars.next_if(|c| "\"'\\/bfnrtu".contains(*c)) {
                Some('\'') if quote == '\'' => escaped.push('\''),
                Some(c) => {
                    has_real_escape |= c != '"';
                    escaped.extend(['\\', c]);
                }
                None => {
                    has_lone_backslash = true;
                    escaped.push_str(r"\\");
                }
            },
            c if c == '"' || c < ' ' => escaped.push_str(&format!("\\u{:04x}", u32::from(c))),
            c => escaped.push(c),
        }
    }
    // In `C:\dir\new`, the `\n` may or may not be a line break.
    if has_real_escape && has_lone_backslash {
        return None;
    }
    escaped.push('"');
    serde_json::from_str(&escaped).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn read(source: &str) -> Option<Value> {
        super::parse(source).map(|document| serde_json::from_slice(document.root().bytes()).unwrap())
    }

    #[test]
    fn a_slip_with_one_reading_is_read() {
        for source in [
            "{\"a\": [\"x,]\n\", true, 1e3,],\n}",
            "```json\n{\"a\": [\"x,]\\n\", true, 1e3]}\n```",
            r"{a: ['x,]\n', True, 1e3]}",
            r#"{}{"a":["x,]\n",true,1e3]}"#,
            r#"{"a":["x,]\n",true,1e3]}{"a":["x,]\n",true,1e3]}"#,
            r#"{"a":["x,]\n",true,1e3]}}"#,
            r#"{"a":["x,]\n",true,1e3]}<|call|>"#,
        ] {
            assert_eq!(read(source), Some(json!({"a": ["x,]\n", true, 1e3]})), "{source}");
        }
        assert_eq!(read(r#"{"a": "grep \"\d\.\""}"#), Some(json!({"a": r#"grep "\d\.""#})));
    }

    #[test]
    fn nothing_is_guessed() {
        for source in [
            r#"{"cmd":"rm -r build/"#,
            r#"{"cmd":"rm -r build/""#,
            r#"{"cmd":"a"}{"cmd":"b"}"#,
            r#"{"path":"C:\dir\new"}"#,
            r#"{"cmd":"echo "a" b"}"#,
            r#"{"cmd":"echo \'a\'"}"#,
            r#"{"cmd": ls}"#,
        ] {
            assert_eq!(read(source), None, "{source}");
        }
    }
}
