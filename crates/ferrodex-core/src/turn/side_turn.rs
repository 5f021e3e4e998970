//! The turns that ferrodex makes for its own use. Each is routed, sent and logged as a client's turn is.

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::model::request::Request;
use ferrodex_wire::reply::ReplyFormat;
use jiff::Timestamp;

use super::request::Purpose;
use super::{Action, AdmittedRequest, Client, Turn};
use crate::config::{ResolvedConfig, SearchBackend, SearchSidecar, VisionSidecar};
use crate::routing::{self, Route};
use crate::sidecar::search::SearchQuery;
use crate::sidecar::vision::Image;
use crate::thread::ThreadId;

/// A turn whose answer is needed for something else.
pub struct SideTurn {
    pub admitted: AdmittedRequest,
    /// The request names a model from the config, whose route must replace the one in `admitted`.
    pub needs_routing: bool,
}

impl SideTurn {
    /// With no `route`, the server looks the request's model up.
    pub(super) fn new(
        request: Request,
        purpose: Purpose,
        route: Option<Result<Route, Failure>>,
        parent: &Client,
        now: Timestamp,
    ) -> Self {
        // As a thread of its own, it is counted with its parent, and leaves the parent's checkpoint alone.
        let kind = purpose.name().unwrap_or_default();
        let own_thread =
            |thread: &ThreadId| ThreadId::new(parent.key_name.as_deref(), &format!("{}:{kind}", thread.id()));
        let client = Client {
            thread: parent.thread.as_ref().and_then(own_thread),
            parent_thread: parent.thread.clone(),
            agent: Some(kind.replace('-', " ")),
            thread_source: None,
            ..parent.clone()
        };
        let needs_routing = route.is_none();
        let route = route.unwrap_or_else(|| Err(Failure::new(FailureKind::Invalid, "the request was not routed")));
        let admitted =
            AdmittedRequest { purpose, ..AdmittedRequest::new(request, client, route, ReplyFormat::Json, now) };
        Self { admitted, needs_routing }
    }

    /// Its reply is for [`SearchQuery::result`].
    pub fn search(
        query: &SearchQuery,
        sidecar: &SearchSidecar,
        config: &ResolvedConfig,
        parent: &Client,
        now: Timestamp,
    ) -> Self {
        let route = match &sidecar.backend {
            SearchBackend::Api(api) => Some(routing::search_api_route(config, api, sidecar.cost_per_search.is_some())),
            SearchBackend::Model(_) => None,
        };
        let purpose = Purpose::Search { timeout: sidecar.timeout, cost: sidecar.cost_per_search };
        Self::new(query.request(sidecar), purpose, route, parent, now)
    }

    pub fn description(image: &Image, sidecar: &VisionSidecar, parent: &Client, now: Timestamp) -> Self {
        Self::new(image.request(&sidecar.model.id), Purpose::Vision { timeout: sidecar.timeout }, None, parent, now)
    }
}

impl Turn {
    /// Has the driver run `turn`, whose reply comes back with `id`.
    pub(super) fn ask(&mut self, id: usize, mut turn: SideTurn) {
        turn.admitted.for_request = Some(self.record.id().to_owned());
        turn.admitted.client.workspace = self.record.project().map(str::to_owned);
        self.queued.push_back(Action::Ask { id, turn: Box::new(turn) });
    }
}
