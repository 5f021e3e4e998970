//! What ferrodex adds to a provider's error: how to mend its cause, and why each other target did not answer.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::FailureKind;
use ferrodex_wire::protocols::search_api::SearchApi;
use jiff::Timestamp;

use super::Turn;
use super::error::TurnError;
use super::peer::Peer;
use super::selector::PeerId;
use crate::config::suggestion;

impl Turn {
    /// Completes `error`, which came from the peer `source`, before the client gets it.
    pub(super) fn add_advice(&self, error: &mut TurnError, source: PeerId, now: Timestamp) {
        let failure = &error.for_client.failure;
        if let Some(remedy) = self.remedy(self.selector.peer(source), failure.kind, failure.status) {
            error.append(&remedy);
        }
        for id in self.selector.first_peer_of_each_target().into_iter().filter(|id| id.target != source.target) {
            let Some(cause) = self.selector.trouble(id, now) else { continue };
            let peer = self.selector.peer(id);
            let message = cause.message.trim_end_matches('.');
            error.append(&format!("`{}` failed too: {message}.", peer.target.label()));
            if let Some(remedy) = self.remedy(peer, cause.kind, cause.status) {
                error.append(&remedy);
            }
        }
    }

    fn remedy(&self, peer: &Peer, kind: FailureKind, status: Option<u16>) -> Option<String> {
        // Someone with a client key can run no command on the proxy's machine.
        if peer.is_callers_own() || self.request.client.key_name.is_some() {
            return None;
        }
        match (peer.target.protocol, kind) {
            (UpstreamProtocol::Search(SearchApi::Searxng), FailureKind::Auth) => {
                return Some("(Add `json` to `search.formats` in SearXNG's settings.yml.)".to_owned());
            }
            (UpstreamProtocol::Search(_), FailureKind::Auth) => {
                return Some("(If the key is wrong, correct `webSearchSidecar.apiKey`.)".to_owned());
            }
            (UpstreamProtocol::Search(_), _) => return None,
            _ => {}
        }
        let provider = self.environment.config.provider(peer.provider())?;
        let name = &provider.name;
        match kind {
            // The error of a source that gave no secret has its remedy already.
            FailureKind::Auth if peer.credential().secret_source().is_some() && status.is_none() => None,
            FailureKind::Auth => {
                let key = peer.key_label().map_or_else(|| "key".to_owned(), |label| format!("key `{label}`"));
                let how = provider.how_to_replace_key(peer.credential().id.as_deref());
                Some(format!("(If the {key} of `{name}` is wrong, {how}.)"))
            }
            FailureKind::Quota if self.selector.peer_count() > 1 => {
                Some(format!("(Once you have added credit, run `ferrodex cooldown end {name}`.)"))
            }
            FailureKind::UnknownModel => {
                let listed = peer.target.listed_models.iter().flat_map(|models| models.keys());
                let others = listed.map(String::as_str).chain(self.environment.config.offered_ids(provider));
                let hint = suggestion(peer.model(), others.filter(|model| *model != peer.model()));
                Some(format!("(`ferrodex models list --provider {name}` shows its models{hint}.)"))
            }
            _ => None,
        }
    }
}
