//! Finds every fault of a config file in one go. Parsing stops at the first, so each is set aside to find the next.

use jsonc_parser::CollectOptions;
use jsonc_parser::errors::ParseErrorKind;
use serde_json::Value;

use super::edit::Draft;
use super::schema::known_keys;
use super::secret::redact_field;
use super::source::{CURLY_QUOTES, Source, syntax};
use super::{ConfigError, Env, HIDDEN, ResolvedConfig};

const MAX_FAULTS: usize = 50;
const MAX_SHOWN_CHARS: usize = 160;
/// Outside quotes, a word this long may be a key that lacks its quotes.
const MAX_SHOWN_WORD_CHARS: usize = 15;

pub struct Fault {
    pub error: ConfigError,
    /// The line that the error names, without anything that may be a secret.
    pub line_text: Option<String>,
}

/// The faults of `file`, in the order of their lines. It is empty if the file is valid.
pub fn faults(file: &[u8], env: Env<'_>) -> Vec<Fault> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(file);
    let mut errors = Vec::new();
    if is_malformed {
        errors.extend(Source::read(file).err());
    } else if let Some(source) = read_past_syntax_errors(text.to_string(), &mut errors) {
        errors.extend(value_errors(&source, env));
    }
    errors.sort_by_key(|error| error.line);
    let known_keys = known_keys();
    let with_line = |error: ConfigError| {
        let line = error.line.and_then(|number| text.lines().nth(number - 1));
        Fault { line_text: line.map(|line| without_secrets(line.trim(), &known_keys)), error }
    };
    errors.into_iter().map(with_line).collect()
}

/// Returns `None` at a syntax error whose correction is not obvious.
fn read_past_syntax_errors(mut text: String, errors: &mut Vec<ConfigError>) -> Option<Source> {
    while errors.len() < MAX_FAULTS {
        match Source::read(text.as_bytes()) {
            Ok(source) => return Some(source),
            Err(error) => errors.push(error),
        }
        text = correct_syntax(&text)?;
    }
    None
}

/// Corrects a `#` comment, curly quotes or a missing comma, and keeps every line where it is.
fn correct_syntax(text: &str) -> Option<String> {
    let error = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &syntax()).err()?;
    let (before, rest) = text.split_at_checked(error.range().start)?;
    if rest.starts_with('#') {
        return Some(format!("{before}//{rest}"));
    }
    let line = text.lines().nth(error.line_display() - 1)?;
    if line.contains(CURLY_QUOTES) {
        return Some(text.replacen(line, &line.replace(CURLY_QUOTES, "\""), 1));
    }
    matches!(error.kind(), ParseErrorKind::ExpectedComma).then(|| format!("{before},{rest}"))
}

fn value_errors(source: &Source, env: Env<'_>) -> Vec<ConfigError> {
    let Ok(mut draft) = Draft::open(source.text.as_bytes()) else { return Vec::new() };
    let mut errors = Vec::new();
    // Each as it was in the draft at the time.
    let mut removed: Vec<Vec<String>> = Vec::new();
    while errors.len() < MAX_FAULTS
        && let Err(error) = ResolvedConfig::parse(draft.value().to_string().as_bytes(), env)
    {
        let is_missing_provider = |path: &[String]| matches!(path, [map, name] if map == "providers" && error.message.contains(&format!("no provider `{name}`")));
        let follows_from_removal =
            removed.iter().any(|path| path.starts_with(&error.path) || is_missing_provider(path));
        if !follows_from_removal {
            let path = removed
                .iter()
                .rev()
                .fold(error.path.clone(), |path, removed| path_before_removal(path, removed, source));
            errors.push(source.locate(ConfigError { line: None, path, message: error.message }));
        }
        let path: Vec<&str> = error.path.iter().map(String::as_str).collect();
        let Some(length) = (1..=path.len()).rev().find(|length| draft.get(&path[..*length]).is_some()) else { break };
        draft.unset(&path[..length]);
        removed.push(error.path[..length].to_vec());
    }
    errors
}

/// Removing an item of a list moves the later ones up. This gives the path that one of those had before.
fn path_before_removal(mut path: Vec<String>, removed: &[String], source: &Source) -> Vec<String> {
    let Some((removed_key, list)) = removed.split_last() else { return path };
    let is_list = list.iter().try_fold(&source.value, |value, key| value.get(key)).is_none_or(Value::is_array);
    if is_list
        && path.starts_with(list)
        && let Some(key) = path.get_mut(list.len())
        && let (Ok(index), Ok(removed_index)) = (key.parse::<usize>(), removed_key.parse::<usize>())
        && index >= removed_index
    {
        *key = (index + 1).to_string();
    }
    path
}

/// The line may not be valid JSON. So a value is shown only if it follows a key that is known to hold no secret.
fn without_secrets(line: &str, known_keys: &[String]) -> String {
    let is_quote = |character: char| matches!(character, '"' | '\'') || CURLY_QUOTES.contains(&character);
    let pieces: Vec<&str> = line.split_inclusive(is_quote).collect();
    let mut shown = String::new();
    let mut last_key = "";
    for (index, piece) in pieces.iter().enumerate() {
        let text = piece.trim_end_matches(is_quote);
        let is_quoted = index % 2 == 1;
        if is_quoted && pieces.get(index + 1).is_some_and(|next| next.trim_start().starts_with(':')) {
            last_key = text;
            shown.push_str(text);
        } else if is_quoted {
            shown.push_str(&shown_value(last_key, text, known_keys));
        } else {
            for word in text.split_inclusive([' ', ',', ':', '{', '}', '[', ']']) {
                let is_comment = last_key.is_empty() && word.chars().count() <= MAX_SHOWN_WORD_CHARS;
                let is_plain = is_comment || !word.contains(char::is_alphanumeric);
                shown.push_str(&if is_plain { word.to_owned() } else { shown_value(last_key, word, known_keys) });
            }
        }
        shown.push_str(&piece[text.len()..]);
    }
    shown.chars().take(MAX_SHOWN_CHARS).collect()
}

fn shown_value(key: &str, text: &str, known_keys: &[String]) -> String {
    let mut value = Value::from(text);
    redact_field(if known_keys.iter().any(|known| known == key) { key } else { "secret" }, &mut value);
    value.as_str().unwrap_or(HIDDEN).to_owned()
}
