//! Splits text into words in a way that survives quoting.
//!
//! A word is a run of letters and digits, in lower case. Punctuation, white space and escapes such as `\n` only
//! separate words, however many backslashes they have. A text therefore has the same words after JSON or Python has
//! escaped it any number of times.

use std::ops::Range;

/// Scripts from here on are written without spaces, so each of their characters counts as a word.
const FIRST_IDEOGRAPH: char = '\u{2e80}';

/// One word of a message.
pub(super) struct Word {
    /// The word in lower case, with its escapes decoded.
    pub(super) text: String,
    /// Its bytes in the message.
    pub(super) range: Range<usize>,
}

/// One letter or digit of a text.
pub(super) struct Letter {
    pub(super) lower_case: char,
    pub(super) starts_word: bool,
    range: Range<usize>,
}

pub(super) fn split(text: &str) -> Vec<Word> {
    let mut words: Vec<Word> = Vec::new();
    for_each_letter(text.as_bytes(), |letter| match words.last_mut() {
        Some(word) if !letter.starts_word => {
            word.text.push(letter.lower_case);
            word.range.end = letter.range.end;
        }
        _ => words.push(Word { text: letter.lower_case.into(), range: letter.range }),
    });
    words
}

/// Joins `words` with single spaces.
pub(super) fn join(words: &[Word]) -> String {
    words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ")
}

/// Visits the letters and digits of `text`, which is UTF-8 and may be escaped. This allocates nothing.
#[inline]
pub(super) fn for_each_letter(text: &[u8], mut visit: impl FnMut(Letter)) {
    let mut position = 0;
    let mut is_in_word = false;
    while let Some(&byte) = text.get(position) {
        let start = position;
        if byte.is_ascii_alphanumeric() {
            position += 1;
            let lower_case = char::from(byte.to_ascii_lowercase());
            visit(Letter { lower_case, starts_word: !is_in_word, range: start..position });
            is_in_word = true;
            continue;
        }
        let (character, length) = match byte {
            b'\\' => read_escape(&text[start..]),
            0x80.. => read_utf8(&text[start..]),
            _ => (' ', 1),
        };
        position += length;
        if !character.is_alphanumeric() {
            is_in_word = false;
            continue;
        }
        let is_ideograph = character >= FIRST_IDEOGRAPH;
        let lower_case = character.to_lowercase().next().unwrap_or(character);
        visit(Letter { lower_case, starts_word: !is_in_word || is_ideograph, range: start..position });
        is_in_word = !is_ideograph;
    }
}

/// Reads the escape that `text` starts with. Returns its length, and its character or a space if that is no letter.
fn read_escape(text: &[u8]) -> (char, usize) {
    let backslashes = text.iter().take_while(|&&byte| byte == b'\\').count();
    let digit_count = match text.get(backslashes) {
        Some(b'n' | b'r' | b't') => return (' ', backslashes + 1),
        Some(b'x') => 2,
        Some(b'u') => 4,
        Some(b'U') => 8,
        _ => return (' ', backslashes),
    };
    let length = backslashes + 1 + digit_count;
    let digits = text.get(backslashes + 1..length).and_then(|digits| str::from_utf8(digits).ok());
    match digits.and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
        Some(code) => (char::from_u32(code).unwrap_or(' '), length),
        None => (' ', backslashes),
    }
}

/// Reads the character of several bytes that `text` starts with, and returns it with its length.
fn read_utf8(text: &[u8]) -> (char, usize) {
    let length = text.first().map_or(1, |byte| byte.leading_ones() as usize);
    let encoded = text.get(..length).and_then(|bytes| str::from_utf8(bytes).ok());
    let character = encoded.and_then(|encoded| encoded.chars().next());
    // JSON escapes a character above U+FFFF in two halves, which `read_escape` takes for spaces.
    (character.filter(|character| character.len_utf16() == 1).unwrap_or(' '), length)
}
