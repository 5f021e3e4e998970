//! Codex's `config.toml`, edited so that the user's comments, order and line endings survive.

use std::fmt::{self, Display};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use toml_edit::{Document, DocumentMut, Item, Table, TableLike, Value};

use crate::clients::edit_record::read;

const BOM: char = '\u{feff}';

/// Keys are given as paths from the root, such as `["model_providers", "ferrodex"]`.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    document: DocumentMut,
    crlf: bool,
    bom: bool,
}

impl Settings {
    /// A file that does not exist holds no settings.
    pub(crate) fn load(file: &Path) -> Result<Self> {
        Self::parse(&read(file)?.unwrap_or_default())
            .with_context(|| format!("{} is not valid TOML; correct it and try again", file.display()))
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let plain = text.trim_start_matches(BOM).replace("\r\n", "\n");
        // The parser's own message quotes the line, which may hold a key.
        let document = plain.parse().map_err(|error: toml_edit::TomlError| {
            let before = plain.bytes().take(error.span().map_or(0, |span| span.start));
            anyhow!("line {}: {}", before.filter(|&byte| byte == b'\n').count() + 1, error.message())
        })?;
        Ok(Self { document, crlf: text.contains("\r\n"), bom: text.starts_with(BOM) })
    }

    pub(crate) fn get(&self, path: &[impl AsRef<str>]) -> Option<&Item> {
        path.iter().try_fold(self.document.as_item(), |item, key| item.get(key.as_ref()))
    }

    pub(crate) fn text(&self, path: &[&str]) -> Option<&str> {
        self.get(path)?.as_str()
    }

    /// Sets a value along with its trailing comment. The key keeps its place and the comments above it.
    pub(crate) fn set(&mut self, path: &[impl AsRef<str>], value: Value) -> Result<()> {
        let (key, parents) = path.split_last().context("a setting needs a key")?;
        let mut item = self.document.as_item_mut();
        for parent in parents {
            let mut implied = Table::new();
            implied.set_implicit(true);
            item = as_table(item)?.entry(parent.as_ref()).or_insert(Item::Table(implied));
        }
        let mut value = value;
        if item.is_inline_table() {
            // A comment cannot stand inside braces.
            value.decor_mut().clear();
        }
        *as_table(item)?.entry(key.as_ref()).or_insert(Item::None) = Item::Value(value);
        Ok(())
    }

    /// Removes a value or a table. Comments on the lines above it stay, as they may be about something else.
    pub(crate) fn remove(&mut self, path: &[impl AsRef<str>]) {
        let Some((key, parents)) = path.split_last().filter(|_| self.get(path).is_some()) else { return };
        let own_lines = |root: &Table| {
            let table = parents.iter().try_fold(root, |table, key| table.get(key.as_ref())?.as_table())?;
            table.get(key.as_ref())?.as_value()?.span()
        };
        if !self.cut_lines(own_lines, false)
            && let Some(table) = self.table_mut(parents)
        {
            table.remove(key.as_ref());
        }
    }

    /// Drops the `[header]` of a table that holds no values of its own, and the blank line above it.
    pub(crate) fn remove_bare_header(&mut self, name: &str) {
        let header = |root: &Table| {
            let table = root.get(name)?.as_table()?;
            table.span().filter(|_| !table.is_implicit() && table.get_values().is_empty())
        };
        self.cut_lines(header, true);
    }

    fn table_mut(&mut self, path: &[impl AsRef<str>]) -> Option<&mut dyn TableLike> {
        path.iter().try_fold(self.document.as_item_mut(), |item, key| item.get_mut(key.as_ref()))?.as_table_like_mut()
    }

    /// Cuts out the whole lines that the span which `find` returns lies on, and says whether there was one.
    fn cut_lines(&mut self, find: impl Fn(&Table) -> Option<Range<usize>>, with_blank_above: bool) -> bool {
        let text = self.document.to_string();
        let shorter = || {
            let span = find(Document::parse(text.as_str()).ok()?.as_table())?;
            let mut before = text.get(..span.start)?.trim_end_matches(|c| c != '\n');
            if with_blank_above && (before == "\n" || before.ends_with("\n\n")) {
                before = before.strip_suffix('\n')?;
            }
            let after = text.get(span.end..)?.split_once('\n').map_or("", |(_, rest)| rest);
            format!("{before}{after}").parse().ok()
        };
        shorter().map(|document| self.document = document).is_some()
    }
}

impl Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.document.to_string();
        let bom = self.bom.then_some(BOM).map(String::from).unwrap_or_default();
        write!(f, "{bom}{}", if self.crlf { text.replace('\n', "\r\n") } else { text })
    }
}

fn as_table(item: &mut Item) -> Result<&mut dyn TableLike> {
    item.as_table_like_mut().context("`model_providers` in Codex's config must hold tables")
}

/// Whether two settings mean the same, however they are laid out. Codex may rewrite the file in its own style.
pub(crate) fn same(left: Option<&Item>, right: Option<&Item>) -> bool {
    let (Some(left), Some(right)) = (left, right) else { return left.is_none() && right.is_none() };
    match (left.as_table_like(), right.as_table_like()) {
        (Some(left), Some(right)) => {
            left.len() == right.len() && left.iter().all(|(key, item)| same(Some(item), right.get(key)))
        }
        _ if left.is_bool() => left.as_bool() == right.as_bool(),
        _ => left.as_str().is_some_and(|text| right.as_str() == Some(text)),
    }
}
