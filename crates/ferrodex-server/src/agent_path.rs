//! What an agent's base URL can say about it, as in `/agent/aider/run/ID/project/HEX/v1`.
//!
//! Several agents cannot be given a header, but each takes a URL. This part of it follows that of
//! [`BasePath`](crate::BasePath). The listener turns it into headers, which a client may also send itself.

use ferrodex_wire::AGENT_HEADER;
use http::{HeaderMap, HeaderValue, Request};

/// Identifies one run of an agent.
pub(crate) const RUN_HEADER: &str = "x-ferrodex-run";
/// The folder that the agent works in, as UTF-8.
const PROJECT_HEADER: &str = "x-ferrodex-project";

const AGENT_SEGMENT: &str = "/agent/";
const RUN_SEGMENT: &str = "/run/";
/// The folder is in hexadecimal, because clients differ in how they treat an escaped slash.
const PROJECT_SEGMENT: &str = "/project/";

/// The agent's name, and what a launcher knows of its run.
pub struct AgentPath<'a> {
    /// As the request log has it.
    pub agent: &'a str,
    pub run: Option<&'a str>,
    pub project: Option<&'a str>,
}

impl AgentPath<'_> {
    /// Appends it to a base URL that has no `/v1`.
    pub fn url(&self, base_url: &str) -> String {
        let run = self.run.map(|run| format!("{RUN_SEGMENT}{run}")).unwrap_or_default();
        let project =
            self.project.map(|folder| format!("{PROJECT_SEGMENT}{}", hex::encode(folder))).unwrap_or_default();
        format!("{base_url}{AGENT_SEGMENT}{}{run}{project}", self.agent)
    }
}

/// Takes the agent's part off the request's path, and puts what it says in the headers.
pub(crate) fn move_to_headers<B>(request: &mut Request<B>) {
    let uri = request.uri().clone();
    let mut rest = uri.path_and_query().map_or("", |path| path.as_str());
    if !rest.starts_with(AGENT_SEGMENT) {
        return;
    }
    for (segment, header) in
        [(AGENT_SEGMENT, AGENT_HEADER), (RUN_SEGMENT, RUN_HEADER), (PROJECT_SEGMENT, PROJECT_HEADER)]
    {
        let Some(after) = rest.strip_prefix(segment) else { continue };
        let Some(end) = after.find('/') else { return };
        let (written, later) = after.split_at(end);
        let bytes = if segment == PROJECT_SEGMENT { hex::decode(written).ok() } else { Some(written.into()) };
        if let Some(value) = bytes.and_then(|bytes| HeaderValue::try_from(bytes).ok()) {
            request.headers_mut().insert(header, value);
        }
        rest = later;
    }
    *request.uri_mut() = rest.parse().unwrap_or_default();
}

/// The folder that the request says it works in.
pub(crate) fn project(headers: &HeaderMap) -> Option<&str> {
    let folder = str::from_utf8(headers.get(PROJECT_HEADER)?.as_bytes()).ok()?;
    ferrodex_core::project::is_folder(folder).then_some(folder)
}
