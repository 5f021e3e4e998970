//! The one way to build the URL of an upstream request.

use url::Url;

/// The URL that a provider's routes are under, with the query that every request to it must carry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BaseUrl {
    /// As the config resolved it. Issuers are hashes of this exact text, so it is not normalised again.
    text: String,
    url: Url,
}

impl BaseUrl {
    /// `base` has no query and no trailing slash.
    pub(crate) fn new(base: &str, query: Option<&str>) -> Result<Self, url::ParseError> {
        let mut url = Url::parse(base)?;
        url.set_query(query);
        Ok(Self { text: base.to_owned(), url })
    }

    /// The URL without its query.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The URL of `route`, which starts with `/`. A query in `route` comes first, and the base URL's follows it.
    pub fn join(&self, route: &str) -> Url {
        let (route_path, route_query) = route.split_once('?').unwrap_or((route, ""));
        let mut url = self.url.clone();
        url.set_path(&[self.url.path().trim_end_matches('/'), route_path].concat());
        match (route_query, self.url.query()) {
            ("", _) => {}
            (route_query, None) => url.set_query(Some(route_query)),
            (route_query, Some(base_query)) => url.set_query(Some(&format!("{route_query}&{base_query}"))),
        }
        url
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_keeps_the_path_and_the_query_of_the_base() {
        for (base, query, route, expected) in [
            ("http://a", None, "/v1/messages", "http://a/v1/messages"),
            ("http://a/v1", Some("v=1"), "/responses", "http://a/v1/responses?v=1"),
            ("http://a", None, "/m%2Fn:stream?alt=sse", "http://a/m%2Fn:stream?alt=sse"),
            ("http://a", Some("tenant=a"), "/m:stream?alt=sse", "http://a/m:stream?alt=sse&tenant=a"),
        ] {
            assert_eq!(BaseUrl::new(base, query).unwrap().join(route).as_str(), expected);
        }
    }
}
