//! Reads and edits files that have one setting on each line: `.env` files, and the top-level keys of a YAML file.

use std::fmt::{self, Display};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{BOM, SettingsFile};

pub(crate) type EnvFile = LineFile<'='>;
pub(crate) type YamlFile = LineFile<':'>;

/// A file in which `SEPARATOR` follows each key. The path of a setting is that one key.
pub(crate) struct LineFile<const SEPARATOR: char> {
    /// Each with its line ending.
    lines: Vec<String>,
    has_bom: bool,
}

impl<const SEPARATOR: char> LineFile<SEPARATOR> {
    const IS_YAML: bool = SEPARATOR == ':';

    /// The lines of the last setting of `key`, which is the one that counts.
    fn span(&self, key: &str) -> Option<Range<usize>> {
        let sets_key = |line: &String| {
            let line = if Self::IS_YAML { line } else { line.trim_start().trim_start_matches("export ") };
            line.split_once(SEPARATOR).is_some_and(|(name, _)| name.trim_end().trim_matches(['"', '\'']) == key)
        };
        let start = self.lines.iter().rposition(sets_key)?;
        let continues_value = |line: &&String| Self::IS_YAML && line.starts_with([' ', '\t']) && is_content(line);
        Some(start..start + 1 + self.lines[start + 1..].iter().take_while(continues_value).count())
    }

    fn setting(&self, key: &str) -> &[String] {
        self.span(key).map_or(&[], |span| &self.lines[span])
    }

    fn line_ending(&self) -> &'static str {
        if self.lines.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" }
    }

    fn replace(&mut self, key: &str, lines: Vec<String>) {
        let span = self.span(key).unwrap_or(self.lines.len()..self.lines.len());
        self.lines.splice(span, lines);
        let (ending, count) = (self.line_ending(), self.lines.len());
        // What was the last line may have had no ending.
        for line in self.lines.iter_mut().take(count.saturating_sub(1)).filter(|line| !line.ends_with('\n')) {
            line.push_str(ending);
        }
    }
}

fn is_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

/// The comment at the end of a setting's line, with the space before it.
fn trailing_comment(line: &str) -> &str {
    let mut open_quote = None;
    for (index, character) in line.char_indices() {
        match (open_quote, character) {
            (None, '"' | '\'') => open_quote = Some(character),
            (Some(quote), _) if quote == character => open_quote = None,
            (None, ' ') if line[index..].starts_with(" #") => return line[index..].trim_end(),
            _ => {}
        }
    }
    ""
}

fn only_key(path: &[impl AsRef<str>]) -> &str {
    path.first().map_or("", AsRef::as_ref)
}

impl<const SEPARATOR: char> SettingsFile for LineFile<SEPARATOR> {
    const FORMAT: &str = if Self::IS_YAML { "YAML" } else { "`.env` syntax" };

    fn from_text(text: &str) -> Result<Self> {
        let lines: Vec<String> = text.trim_start_matches(BOM).split_inclusive('\n').map(str::to_owned).collect();
        if Self::IS_YAML {
            let is_marker = |line: &&String| ["---", "..."].contains(&line.trim_end());
            let mut content = lines.iter().filter(|line| is_content(line)).skip_while(is_marker).peekable();
            let is_key = |line: &&String| line.contains(':') && !line.starts_with([' ', '\t', '{', '[', '-']);
            ensure!(
                content.peek().is_none_or(is_key) && !content.any(|line| is_marker(&line)),
                "it must be one document, with each key at the start of a line"
            );
        }
        Ok(Self { lines, has_bom: text.starts_with(BOM) })
    }

    fn agrees_with(&self, other: &Self, path: &[String]) -> bool {
        let without_layout = |file: &Self| -> Vec<String> {
            let lines = file.setting(only_key(path)).iter().map(|line| line.trim_end());
            lines.map(|line| line.trim_end_matches(trailing_comment(line)).trim_end().to_owned()).collect()
        };
        without_layout(self) == without_layout(other)
    }

    fn set_json(&mut self, path: &[String], value: &Value) -> Result<()> {
        value.as_str().context("only text can be written")?;
        let key = only_key(path);
        let comment = self.setting(key).first().map_or("", |line| trailing_comment(line));
        let space = if Self::IS_YAML { " " } else { "" };
        let line = format!("{key}{SEPARATOR}{space}{value}{comment}{}", self.line_ending());
        self.replace(key, vec![line]);
        Ok(())
    }

    fn restore(&mut self, original: &Self, path: &[impl AsRef<str>]) -> Result<()> {
        self.replace(only_key(path), original.setting(only_key(path)).to_vec());
        Ok(())
    }
}

impl<const SEPARATOR: char> Display for LineFile<SEPARATOR> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.has_bom { BOM } else { "" }, self.lines.concat())
    }
}
