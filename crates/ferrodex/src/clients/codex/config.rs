//! Reads and edits Codex's `config.toml`, keeping the user's comments, order and line endings.

use std::fmt::{self, Display};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use ferrodex_server::BasePath;
use toml_edit::{Document, DocumentMut, Item, Table, TableLike, Value};

use crate::clients::files;
use crate::clients::gateway::KEY_HEADER;

// Keys of Codex's config.
pub(super) const EFFORT: &str = "model_reasoning_effort";
pub(super) const BASE_URL: &str = "openai_base_url";
pub(super) const PROVIDER: &str = "model_provider";
pub(super) const PROVIDERS: &str = "model_providers";
pub(super) const HEADERS: &str = "http_headers";
pub(super) const HEADERS_FROM_VARIABLES: &str = "env_http_headers";
pub(super) const CATALOG: &str = "model_catalog_json";
pub(super) const REALTIME_URL: &str = "experimental_realtime_ws_base_url";

// Ids of Codex's providers.
pub(super) const OPENAI: &str = "openai";
pub(super) const FERRODEX: &str = "ferrodex";
pub(super) const OPENCODEX: &str = "opencodex";
/// The providers whose tables ferrodex may write.
pub(super) const MANAGED_PROVIDERS: [&str; 2] = [FERRODEX, OPENCODEX];

const BOM: char = '\u{feff}';

/// A parsed `config.toml`. A setting is named by its path of keys, such as `["model_providers", "ferrodex"]`.
#[derive(Clone, Default)]
pub(crate) struct CodexConfig {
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

impl CodexConfig {
    /// A missing file counts as an empty one.
    pub(crate) fn load(file: &Path) -> Result<Self> {
        Self::parse_file(file, &files::read_if_exists(file)?.unwrap_or_default())
    }

    /// Parses `text`, and names `file` in the error.
    pub(crate) fn parse_file(file: &Path, text: &str) -> Result<Self> {
        Self::parse(text).with_context(|| format!("{} is not valid TOML; correct it and try again", file.display()))
    }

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

    /// The id of the provider that Codex gives to new threads.
    pub(crate) fn provider(&self) -> &str {
        self.text(&[PROVIDER]).unwrap_or(OPENAI)
    }

    /// Whether Codex goes through no proxy and no other provider.
    pub(crate) fn points_at_openai(&self) -> bool {
        self.provider() == OPENAI && self.get(&[BASE_URL]).is_none()
    }

    /// The URL of the gateway that the current provider sends a client key to, if it sends one.
    pub(crate) fn gateway_url(&self) -> Option<&str> {
        let provider = self.provider();
        if provider == OPENAI {
            let (url, base_path) = BasePath::split_url(self.text(&[BASE_URL])?.strip_suffix("/v1")?);
            return base_path.secret.map(|_| url);
        }
        [HEADERS, HEADERS_FROM_VARIABLES]
            .into_iter()
            .find_map(|headers| self.get(&[PROVIDERS, provider, headers, KEY_HEADER]))?;
        self.text(&[PROVIDERS, provider, "base_url"])?.strip_suffix("/v1")
    }

    /// Sets a value along with its trailing comment. The key keeps its place and the comments above it.
    pub(crate) fn set(&mut self, path: &[impl AsRef<str>], mut value: Value) -> Result<()> {
        let (key, parents) = path.split_last().context("a setting needs a key")?;
        let mut item = self.document.as_item_mut();
        for parent in parents {
            let mut implied = Table::new();
            implied.set_implicit(true);
            item = as_table(item)?.entry(parent.as_ref()).or_insert(Item::Table(implied));
        }
        if item.is_inline_table() {
            // An inline table cannot hold a comment.
            value.decor_mut().clear();
        }
        *as_table(item)?.entry(key.as_ref()).or_insert(Item::None) = Item::Value(value);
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

impl Display for CodexConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_bom {
            write!(f, "{BOM}")?;
        }
        let text = self.document.to_string();
        if self.uses_crlf { f.write_str(&text.replace('\n', "\r\n")) } else { f.write_str(&text) }
    }
}

fn as_table(item: &mut Item) -> Result<&mut dyn TableLike> {
    item.as_table_like_mut().context("`model_providers` in Codex's config must hold tables")
}

/// Whether two settings have the same value, ignoring their layout, since Codex may rewrite the file in its own style.
///
/// Only tables, booleans and strings can be equal, as ferrodex writes nothing else.
pub(super) fn same_value(left: Option<&Item>, right: Option<&Item>) -> bool {
    let (Some(left), Some(right)) = (left, right) else { return left.is_none() && right.is_none() };
    match (left.as_table_like(), right.as_table_like()) {
        (Some(left), Some(right)) => {
            left.len() == right.len() && left.iter().all(|(key, item)| same_value(Some(item), right.get(key)))
        }
        _ if left.is_bool() => left.as_bool() == right.as_bool(),
        _ => left.as_str().is_some_and(|text| right.as_str() == Some(text)),
    }
}
