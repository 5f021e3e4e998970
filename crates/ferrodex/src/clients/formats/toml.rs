//! Reads and edits a TOML file, keeping the user's comments, order and line endings.

use std::fmt::{self, Display};
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail};
use toml_edit::{Document, DocumentMut, Item, Table, TableLike, Value};

use super::{BOM, SettingsFile};

/// A parsed TOML file. A setting is named by its path of keys, such as `["model_providers", "ferrodex"]`.
#[derive(Clone, Default)]
pub(crate) struct TomlFile {
    document: DocumentMut,
    uses_crlf: bool,
    has_bom: bool,
}

/// What to do with a blank line above the lines that are cut.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BlankLineAbove {
    Keep,
    Remove,
}

impl TomlFile {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let plain = text.trim_start_matches(BOM).replace("\r\n", "\n");
        // The parser's full message is not used, because it quotes the line, which may hold an API key.
        let document = plain.parse().map_err(|error: toml_edit::TomlError| {
            let before = plain.bytes().take(error.span().map_or(0, |span| span.start));
            anyhow!("line {}: {}", before.filter(|&byte| byte == b'\n').count() + 1, error.message())
        })?;
        Ok(Self { document, uses_crlf: text.contains("\r\n"), has_bom: text.starts_with(BOM) })
    }

    pub(crate) fn get(&self, path: &[impl AsRef<str>]) -> Option<&Item> {
        path.iter().try_fold(self.document.as_item(), |item, key| item.get(key.as_ref()))
    }

    pub(crate) fn text(&self, path: &[&str]) -> Option<&str> {
        self.get(path)?.as_str()
    }

    /// Sets a value along with its trailing comment. The key keeps its place and the comments above it.
    pub(crate) fn set(&mut self, path: &[impl AsRef<str>], value: Value) -> Result<()> {
        self.set_item(path, Item::Value(value))
    }

    fn set_item(&mut self, path: &[impl AsRef<str>], mut new_item: Item) -> Result<()> {
        let (key, parents) = path.split_last().context("a setting needs a key")?;
        let not_tables = || format!("`{}` in the config must hold tables", path[0].as_ref());
        let mut item = self.document.as_item_mut();
        for parent in parents {
            let mut implied = Table::new();
            implied.set_implicit(true);
            let table = item.as_table_like_mut().with_context(not_tables)?;
            item = table.entry(parent.as_ref()).or_insert(Item::Table(implied));
        }
        if item.is_inline_table() {
            // An inline table can hold neither a comment nor a table with a header.
            new_item = new_item.into_value().map_or_else(|item| item, Item::Value);
            if let Some(value) = new_item.as_value_mut() {
                value.decor_mut().clear();
            }
        }
        *item.as_table_like_mut().with_context(not_tables)?.entry(key.as_ref()).or_insert(Item::None) = new_item;
        Ok(())
    }

    /// Removes a value or a table. Comments on the lines above it stay, as they may be about something else.
    pub(crate) fn remove(&mut self, path: &[impl AsRef<str>]) {
        let Some((key, parents)) = path.split_last() else { return };
        if self.get(path).is_none() {
            return;
        }
        // `toml_edit` would remove those comments along with the key, so a value that has its own lines is cut from the
        // text instead.
        let value_span = |root: &Table| {
            let table = parents.iter().try_fold(root, |table, key| table.get(key.as_ref())?.as_table())?;
            table.get(key.as_ref())?.as_value()?.span()
        };
        if let Some(document) = self.without_lines(value_span, BlankLineAbove::Keep) {
            self.document = document;
        } else if let Some(table) = self.table_mut(parents) {
            table.remove(key.as_ref());
        }
    }

    /// Removes the `[header]` of a table that holds no values of its own, and the blank line above it.
    pub(crate) fn remove_empty_header(&mut self, name: &str) {
        let header_span = |root: &Table| {
            let table = root.get(name)?.as_table()?;
            if table.is_implicit() || !table.get_values().is_empty() {
                return None;
            }
            table.span()
        };
        if let Some(document) = self.without_lines(header_span, BlankLineAbove::Remove) {
            self.document = document;
        }
    }

    fn table_mut(&mut self, path: &[impl AsRef<str>]) -> Option<&mut dyn TableLike> {
        path.iter().try_fold(self.document.as_item_mut(), |item, key| item.get_mut(key.as_ref()))?.as_table_like_mut()
    }

    /// Returns the document without the lines that a span touches. Returns `None` if `find_span` finds no span, or if
    /// the remaining text is not valid TOML.
    fn without_lines(
        &self,
        find_span: impl Fn(&Table) -> Option<Range<usize>>,
        blank_line: BlankLineAbove,
    ) -> Option<DocumentMut> {
        // Only a freshly parsed, immutable document has spans.
        let text = self.document.to_string();
        let span = find_span(Document::parse(text.as_str()).ok()?.as_table())?;
        let mut before = text.get(..span.start)?.trim_end_matches(|character| character != '\n');
        if blank_line == BlankLineAbove::Remove && (before == "\n" || before.ends_with("\n\n")) {
            before = before.strip_suffix('\n')?;
        }
        let after = text.get(span.end..)?.split_once('\n').map_or("", |(_, later_lines)| later_lines);
        format!("{before}{after}").parse().ok()
    }
}

impl SettingsFile for TomlFile {
    const FORMAT: &str = "TOML";

    fn from_text(text: &str) -> Result<Self> {
        Self::parse(text)
    }

    fn agrees_with(&self, other: &Self, path: &[String]) -> bool {
        same_value(self.get(path), other.get(path))
    }

    fn set_json(&mut self, path: &[String], value: &serde_json::Value) -> Result<()> {
        self.set_item(path, to_item(value)?)
    }

    fn restore(&mut self, original: &Self, path: &[impl AsRef<str>]) -> Result<()> {
        match original.get(path) {
            Some(item) => self.set_item(path, item.clone())?,
            None => self.remove(path),
        }
        Ok(())
    }
}

impl Display for TomlFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_bom {
            write!(f, "{BOM}")?;
        }
        let text = self.document.to_string();
        if self.uses_crlf { f.write_str(&text.replace('\n', "\r\n")) } else { f.write_str(&text) }
    }
}

fn to_item(value: &serde_json::Value) -> Result<Item> {
    Ok(match value {
        serde_json::Value::String(text) => toml_edit::value(text),
        serde_json::Value::Number(number) => toml_edit::value(number.as_i64().context("a number is out of range")?),
        serde_json::Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| Ok((key.as_str(), to_item(value)?)));
            Item::Table(fields.collect::<Result<_>>()?)
        }
        _ => bail!("only text, whole numbers and tables can be written"),
    })
}

/// Whether two settings have the same value, ignoring their layout, since a client may rewrite the file in its own style.
///
/// Only tables, booleans, whole numbers and strings can be equal, as ferrodex writes nothing else.
pub(crate) fn same_value(left: Option<&Item>, right: Option<&Item>) -> bool {
    let (Some(left), Some(right)) = (left, right) else { return left.is_none() && right.is_none() };
    match (left.as_table_like(), right.as_table_like()) {
        (Some(left), Some(right)) => {
            left.len() == right.len() && left.iter().all(|(key, item)| same_value(Some(item), right.get(key)))
        }
        _ if left.is_integer() => left.as_integer() == right.as_integer(),
        _ if left.is_bool() => left.as_bool() == right.as_bool(),
        _ => left.as_str().is_some_and(|text| right.as_str() == Some(text)),
    }
}
