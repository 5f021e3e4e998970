//! Spells out the characters of outside text that could move a cursor, retitle a window or reorder a line.

/// Escapes control characters and those that change the direction of text, unless `keep` accepts them.
///
/// The escapes are JSON's, so that printed JSON stays valid and keeps its meaning.
pub fn escape_controls(text: &str, keep: fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let changes_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (character.is_control() || changes_direction) && !keep(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Whether a shell would take `text` as one argument, as it is, and a program would not take it for a flag.
pub fn is_shell_word(text: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "/._:@-".contains(character);
    !text.is_empty() && !text.starts_with('-') && text.chars().all(is_plain)
}
