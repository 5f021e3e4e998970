//! The codec of the plain search APIs. They differ only in names, which `search_apis.json` has.
//!
//! A search is sent as any other request is. Its query is the conversation's first text, and each result is decoded
//! as an [`Event::Source`].

use std::collections::BTreeMap;
use std::sync::LazyLock;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::EncodedRequest;
use super::decoding::{self, EventReader, StreamEnd};
use crate::failure::{Failure, FailureKind};
use crate::json::{Json, Raw};
use crate::model::conversation::{Conversation, ConversationEntry, Positioned, UserContent};
use crate::model::event::{Decoder, Event, StopReason, Usage};
use crate::model::search::{SearchOptions, Source};

/// The days that each of an API's four values of recency covers.
const RECENCY_DAYS: [u64; 4] = [1, 7, 31, 366];
/// More `site:` operators would crowd out the query. The caller filters the results in any case.
const MAX_SITE_OPERATORS: usize = 5;
/// Brave refuses a longer query, and the others ignore most of one.
const MAX_QUERY_CHARS: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SearchApi {
    Searxng,
    Brave,
    Tavily,
    Exa,
    Zai,
    Ollama,
}

/// Where one API is, and its names for things.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SearchApiFacts {
    pub title: String,
    /// `None` if everyone runs a server of their own.
    pub base_url: Option<String>,
    /// The route under the base URL.
    pub path: String,
    /// `None` stands for a bearer token.
    pub key_header: Option<String>,
    /// The environment variables that usually hold its key. There are none if it needs no key.
    #[serde(default)]
    pub key_variables: Vec<String>,
    /// The parameters go in the URL, and not in a JSON body.
    #[serde(default)]
    is_get: bool,
    query: String,
    max_query_words: Option<usize>,
    fixed: Map<String, Value>,
    /// These replace some of `fixed` if no page may be fetched.
    #[serde(default)]
    index_only: Map<String, Value>,
    /// The parameters for the lists of allowed and of blocked domains.
    domains: Option<(String, String)>,
    /// A parameter that takes one allowed domain.
    one_domain: Option<String>,
    /// A parameter, and its value for each of [`RECENCY_DAYS`].
    recency: Option<(String, [String; 4])>,
    /// The path to the list of results. The next three are members of one result.
    results: Vec<String>,
    url: String,
    snippet: String,
    date: String,
}

static FACTS: LazyLock<BTreeMap<SearchApi, SearchApiFacts>> =
    LazyLock::new(|| serde_json::from_str(include_str!("search_apis.json")).expect("search_apis.json is valid"));

impl SearchApi {
    pub fn all() -> impl Iterator<Item = Self> {
        FACTS.keys().copied()
    }

    /// Its name in the config and in the log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Searxng => "searxng",
            Self::Brave => "brave",
            Self::Tavily => "tavily",
            Self::Exa => "exa",
            Self::Zai => "zai",
            Self::Ollama => "ollama",
        }
    }

    pub fn facts(self) -> &'static SearchApiFacts {
        &FACTS[&self]
    }

    pub(super) fn encode(self, conversation: &Conversation) -> EncodedRequest {
        let facts = self.facts();
        let options = conversation.options.search.clone().unwrap_or_default();
        let parameters = facts.parameters(&query_of(conversation), &options);
        let headers = vec![("accept", "application/json".to_owned())];
        if !facts.is_get {
            let body = Raw::of(&Value::Object(parameters)).into_bytes().into();
            return EncodedRequest { path: facts.path.clone(), headers, body, ..EncodedRequest::default() };
        }
        let pair = |(name, value): (&String, &Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            format!("{name}={}", utf8_percent_encode(&text, NON_ALPHANUMERIC))
        };
        let pairs: Vec<String> = parameters.iter().map(pair).collect();
        EncodedRequest { path: format!("{}?{}", facts.path, pairs.join("&")), headers, ..EncodedRequest::default() }
    }

    pub(super) fn decoder(self) -> Box<dyn Decoder> {
        decoding::decoder(ResultReader(self.facts()))
    }
}

fn query_of(conversation: &Conversation) -> String {
    match conversation.entries.first() {
        Some(ConversationEntry::User(contents)) => match contents.first() {
            Some(Positioned { value: UserContent::Text(text), .. }) => text.to_string(),
            _ => String::new(),
        },
        _ => String::new(),
    }
}

impl SearchApiFacts {
    fn parameters(&self, query: &str, options: &SearchOptions) -> Map<String, Value> {
        let mut parameters = Map::new();
        let mut operators = Vec::new();
        match (&self.domains, &self.one_domain, &options.allowed_domains[..]) {
            (Some((allowed, blocked)), ..) => {
                let lists = [(allowed, &options.allowed_domains), (blocked, &options.blocked_domains)];
                for (name, domains) in lists.into_iter().filter(|(_, domains)| !domains.is_empty()) {
                    parameters.insert(name.clone(), domains.clone().into());
                }
            }
            (None, Some(name), [domain]) => _ = parameters.insert(name.clone(), domain.as_str().into()),
            (None, ..) => operators = site_operators(options),
        }
        if let Some((name, values)) = &self.recency
            && let Some(days) = options.recency_days
            && let Some(index) = RECENCY_DAYS.iter().position(|covered| days <= *covered)
        {
            parameters.insert(name.clone(), values[index].as_str().into());
        }
        parameters.insert(self.query.clone(), self.fitting_query(query, &operators).into());
        parameters.extend(self.fixed.clone());
        if options.is_index_only {
            parameters.extend(self.index_only.clone());
        }
        parameters
    }

    /// As much of `query` as leaves room for the `operators`, followed by them.
    fn fitting_query(&self, query: &str, operators: &[String]) -> String {
        let max_words = self.max_query_words.map_or(usize::MAX, |max| max.saturating_sub(operators.len()));
        let words: Vec<&str> = query.split_whitespace().take(max_words).collect();
        let suffix: String = operators.iter().map(|operator| format!(" {operator}")).collect();
        let max_chars = MAX_QUERY_CHARS.saturating_sub(suffix.chars().count());
        words.join(" ").chars().take(max_chars).chain(suffix.chars()).collect()
    }
}

/// The words that limit a query to the allowed domains, and keep it from the blocked ones.
fn site_operators(options: &SearchOptions) -> Vec<String> {
    let mut words = Vec::new();
    if options.allowed_domains.len() <= MAX_SITE_OPERATORS {
        for domain in &options.allowed_domains {
            words.extend((!words.is_empty()).then(|| "OR".to_owned()));
            words.push(format!("site:{domain}"));
        }
    }
    words.extend(options.blocked_domains.iter().take(MAX_SITE_OPERATORS).map(|domain| format!("-site:{domain}")));
    words
}

struct ResultReader(&'static SearchApiFacts);

impl EventReader for ResultReader {
    fn read(&mut self, reply: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let facts = self.0;
        let results = facts.results.iter().fold(reply, |json, key| json.get(key));
        // Brave leaves the list out if it has found nothing.
        if !results.is_array() && !reply.get("type").is("search") {
            let message = format!("the reply is not a list of results from {}; check `baseUrl`", facts.title);
            return Err(Failure::new(FailureKind::Invalid, message));
        }
        for result in results.elements() {
            let text = |json: Json<'_>| json.string().unwrap_or_default();
            events.push(Event::Source(Box::new(Source {
                url: text(result.get(&facts.url)),
                title: text(result.get("title")),
                snippet: text(result.get(&facts.snippet).or(result.get("highlights").first())),
                date: text(result.get(&facts.date)),
            })));
        }
        events.push(Event::Usage(Usage { cost: reply.get("costDollars").get("total").f64(), ..Usage::default() }));
        events.push(Event::Finish(StopReason::Done));
        Ok(())
    }

    fn end(&mut self, _: StreamEnd, _: &mut Vec<Event>) {}

    fn is_answered(&self) -> bool {
        false
    }

    fn held(&self) -> usize {
        0
    }
}
