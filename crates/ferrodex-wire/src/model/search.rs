//! Web search: what a client asks of it, and what a search finds.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::Json;

/// The name of the hosted search tool in the neutral model, whatever version of it the client declares.
pub const SEARCH_TOOL: &str = "web_search";
/// The type of the history item that records a hosted search.
pub const SEARCH_ITEM: &str = "web_search_call";

/// A longer list of domains is cut. Vendors take at most this many.
const MAX_DOMAINS: usize = 100;

/// What a client says about its searches.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SearchOptions {
    /// If not empty, results come only from these domains. One may have a path.
    pub allowed_domains: Vec<String>,
    pub blocked_domains: Vec<String>,
    /// The most searches for one response.
    pub max_uses: Option<usize>,
    /// The search may read only its index, and must fetch no page.
    pub is_index_only: bool,
    /// The client's `user_location`, which has the same form at OpenAI and at Anthropic.
    pub location: Option<Value>,
    /// Only pages of the last so many days are wanted.
    pub recency_days: Option<u64>,
}

impl SearchOptions {
    /// Whether `type_name` is some version of the hosted search tool, such as `web_search_20250305`.
    pub(crate) fn is_tool_type(type_name: &str) -> bool {
        type_name.starts_with(SEARCH_TOOL)
    }

    /// Reads the first search tool in a list of OpenAI's or Anthropic's tools. Returns `None` if it has none.
    pub(crate) fn in_tools(tools: Json<'_>) -> Option<Self> {
        let is_search = |tool: &Json<'_>| tool.get("type").str().is_some_and(|name| Self::is_tool_type(&name));
        tools.elements().find(is_search).map(Self::read)
    }

    /// Reads a search tool, or the `settings` of Codex's own search route.
    pub fn read(tool: Json<'_>) -> Self {
        let filters = tool.get("filters").or(tool);
        Self {
            allowed_domains: read_domains(filters.get("allowed_domains")),
            blocked_domains: read_domains(filters.get("blocked_domains").or(filters.get("excluded_domains"))),
            max_uses: tool.get("max_uses").u64().map(|count| count as usize),
            is_index_only: tool.get("external_web_access").bool() == Some(false),
            location: serde_json::from_slice(tool.get("user_location").bytes()).ok().filter(Value::is_object),
            recency_days: None,
        }
    }
}

/// Reads a list of domains, which people also write as URLs or with a leading `*.`.
pub fn read_domains(list: Json<'_>) -> Vec<String> {
    let plain = |written: String| {
        let written = written.trim().to_lowercase();
        let without_scheme = written.split_once("://").map_or(&*written, |(_, rest)| rest);
        without_scheme.trim_start_matches(['*', '.']).trim_end_matches(['*', '/']).to_owned()
    };
    list.elements().filter_map(Json::string).map(plain).filter(|domain| !domain.is_empty()).take(MAX_DOMAINS).collect()
}

/// A page that a search found, or that a model cited.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub url: String,
    pub title: String,
    pub snippet: String,
    /// When it was published, in the vendor's words.
    pub date: String,
}

impl Source {
    /// Reads a citation or a result in any model vendor's form. Returns `None` if it has no address.
    pub(crate) fn read(json: Json<'_>) -> Option<Self> {
        let json = json.get("url_citation").or(json.get("web")).or(json);
        Some(Self {
            url: json.get("url").or(json.get("uri")).string()?,
            title: json.get("title").string().unwrap_or_default(),
            snippet: json.get("content").string().unwrap_or_default(),
            date: json.get("page_age").string().unwrap_or_default(),
        })
    }
}

/// How a search that ferrodex ran has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SearchResult {
    /// What a model is to read: the results, or why there are none.
    pub text: String,
    pub sources: Vec<Source>,
    pub error: Option<SearchError>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SearchError {
    /// The backend failed, or did not answer in time.
    Unavailable,
    /// The call had no query.
    InvalidInput,
    /// The response has had as many searches as it may.
    LimitReached,
}
